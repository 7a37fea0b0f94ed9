"""Keeps text from a model harmless wherever it is shown."""

from functools import cache
from importlib import metadata
from platform import python_version

_PACKAGES = (
    "equiv onnx onnx-ir onnxruntime onnxruntime-gpu onnxruntime-openvino onnxruntime-directml onnxruntime-ep-webgpu "
    "onnxoptimizer onnxslim onnxsim onnxscript hypothesis numpy"
)


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with control characters, terminal escapes among them, spelled out."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


@cache
def versions() -> dict[str, str]:
    found = {"python": python_version()}
    for package in _PACKAGES.split():
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found
