"""The names of providers that hold a path: `PROVIDER@PYTHON`, `file.py:NAME` and `package.module:NAME`."""

from collections.abc import Callable


def runs_code_of_the_users(name: str) -> bool:
    """Whether a provider of this name starts an interpreter, or imports a file, that the name chooses."""
    return "@" in name or ":" in name


def with_its_python(name: str) -> tuple[str, str] | None:
    """The provider and the interpreter. The path of a backend's file may have an @ too."""
    base, at, python = name.partition("@")
    return (base, python) if at and ".py:" not in python and "/" not in base else None


def with_its_path(name: str, changed: Callable[[str], str]) -> str:
    if elsewhere := with_its_python(name):
        return f"{elsewhere[0]}@{changed(elsewhere[1])}"
    source, _, member = name.rpartition(":")
    return f"{changed(source)}:{member}" if source.endswith(".py") else name
