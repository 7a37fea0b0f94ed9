"""The flags that commands share. `equiv.options` declares those that are settings, and validates their values."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from equiv.options import OPTIONS

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)

_FILES = {
    "config": "Settings file.  [default: the nearest equiv.toml or pyproject.toml]",
    "json": "Write the JSON report. For any report, - is standard output.",
    "junit": "Write JUnit XML.",
    "html": "Write a self-contained page.",
    "markdown": "Write a summary for a pull request, or add it to $GITHUB_STEP_SUMMARY.",
    "baseline": "Known findings, which do not fail the run.",
}
_SWITCHES = {
    "update_baseline": "Record this run's findings in --baseline.",
    "verbose": "Also print the measurements, and all that each result rests on.",
}
# Those of every command that reaches verdicts.
SHARED = (
    *(name for name in OPTIONS if name not in ("cross_provider", "rename", "scheduler", "keep_going")),
    *_FILES,
    *_SWITCHES,
)


def options(*names: str) -> Callable[[F], F]:
    return lambda command: reduce(lambda decorated, name: _option(name)(decorated), reversed(names), command)


def passes_option(**keywords: Any) -> Callable[[F], F]:
    keywords.setdefault("help", "Passes, such as all,-ort:default or a+b or my_pass.py:func. See `equiv passes`.")
    return click.option("--passes", metavar="SPEC", show_default=True, **keywords)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


def _option(name: str) -> Callable[[F], F]:
    if name in _FILES:
        return click.option(f"--{name}", type=FILE, help=_FILES[name])
    if name in _SWITCHES:
        return click.option(f"--{name.replace('_', '-')}", is_flag=True, default=None, help=_SWITCHES[name])
    flag, *value = OPTIONS[name].usage.split()
    kind = {"metavar": value[0], "multiple": "..." in value} if value else {"is_flag": True, "default": None}
    return click.option(flag, help=OPTIONS[name].help, **kind)
