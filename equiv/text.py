"""Keeps text from a model harmless wherever it is shown."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from platform import python_version

from equiv.advice import AS_FLAGS

# One that stands alone, and not in a name. It has no sign.
NUMBER = r"(?<![\w.])\d{1,40}(?:\.\d{0,40})?(?:e[-+]?\d{1,3})?(?![\w])"
_WORDS_OF_A_CRASH = 5  # later ones tend to be names and sizes
_PACKAGES = (
    "equiv onnx onnx-ir onnxruntime onnxruntime-gpu onnxruntime-openvino onnxruntime-directml onnxruntime-ep-webgpu "
    "onnxoptimizer onnxslim onnxsim onnxscript hypothesis numpy torch apache-tvm tract openvino"
)


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with control characters, terminal escapes among them, spelled out."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@cache
def versions() -> dict[str, str]:
    found = {"python": python_version()}
    for package in _PACKAGES.split():
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def crash_site(message: str) -> str:
    """The signal, or the exception's type and function, with no line number, which any edit would move."""
    kind, _, detail = re.sub(r"^the pass (raised |died of )?| after [\d.]+ s .*", "", AS_FLAGS(message)).partition(": ")
    if place := re.search(r" in (\S+) \(([^()]+):\d+\)$", detail):
        return f"{kind} in {place[1]} ({place[2]})"
    # Native code has no frame, so the first words stand for the place, less those that may come from the model.
    words = re.findall(r"\b[A-Za-z]{3,}\b", re.split(r"['\"(\[{]", detail)[0] if kind.isidentifier() else "")
    return " ".join([f"{kind}:", *words[:_WORDS_OF_A_CRASH]]) if words else kind
