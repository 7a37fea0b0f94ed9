"""A few lines of Python that run a tool, for a script that needs no equiv."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

WIDTH = 116  # of generated code


@dataclass(frozen=True)
class SessionSetup:
    """How a session runs ONNX Runtime's optimizer."""

    level: str
    entries: tuple[str, ...] = ()  # session entries to turn on
    off: tuple[str, ...] = ()


@dataclass(frozen=True)
class Snippet:
    """Its `body` replaces the ModelProto `model` with what the tool makes of it. `onnx` and `sys` are imported."""

    body: str
    imports: tuple[str, ...] = ()
    call: str = ""  # the function that a user of the tool would know it by
    session: SessionSetup | None = None  # in place of a body: the model is optimized as it loads
    with_defaults: bool = False  # it runs the tool's default rules besides the ones that were asked for


def in_a_row(snippets: Iterable[Snippet]) -> Snippet:
    """None of them may be a session."""
    parts = list(snippets)
    return Snippet(
        "\n".join(part.body for part in parts),
        tuple(dict.fromkeys(line for part in parts for line in part.imports)),
        " + ".join(dict.fromkeys(part.call for part in parts if part.call)),
        with_defaults=any(part.with_defaults for part in parts),
    )


def call_source(start: str, first: str, options: dict[str, object]) -> str:
    """A call on as many lines as it takes. No option may hold a space within a string."""
    arguments = ", ".join([first, *(f"{key}={value!a}" for key, value in options.items())])
    return wrapped(f"{start}({arguments})")


def wrapped(statement: str, indent: int = 4) -> str:
    """Breaks it at spaces, so those near the end of a line must lie within brackets and outside of strings."""
    return textwrap.fill(
        statement, WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
