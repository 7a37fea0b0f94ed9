"""Fills templates. The filters keep text from a model as text, in Python and in Markdown."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2

from equiv.diagnose.literals import string_literal
from equiv.source.program import as_code
from equiv.text import printable


def templates(package: str, **options: Any) -> jinja2.Environment:
    layout: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package), undefined=jinja2.StrictUndefined, **layout, **options
    )


def render(template: str, values: Mapping[str, Any]) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    """Compiling a template takes longer than all else in writing a small reproducer."""
    environment = templates("equiv.diagnose")
    environment.filters |= {"literal": ascii, "quoted_string": string_literal, "code": as_code}
    environment.filters |= {"fenced": _fenced, "quoted": _quoted}
    return environment


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _fenced(text: str, language: str = "") -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{printable(text, keep_lines=True).rstrip()}\n{fence}"


def _quoted(value: object) -> str:
    text = printable(str(value))
    return f"`{text}`" if "`" not in text else f"{_backticks(text, 1)} {text} {_backticks(text, 1)}"
