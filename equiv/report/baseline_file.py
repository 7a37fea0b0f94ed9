"""Reads a baseline of any version, and writes one of the newest."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from equiv.errors import EquivError, brief
from equiv.files import write_text

BASELINE_VERSION = 3
_KEYS, _CAUSE_KEYS = ("model", "pass", "provider", "verdict"), ("culprit", "fault")
_NEVER_NULL = ("model", "provider", "verdict", "change")


@dataclass(frozen=True)
class BaselineEntry:
    """It has a `change`, or else a kind and a cause. One of version 1 has no cause, and covers any."""

    model: str
    pass_: str | None
    provider: str
    verdict: str
    kind: str | None = None
    cause: tuple[str | None, ...] = ()  # culprit and fault
    optimized: str | None = None
    change: str | None = None
    about: str | None = field(default=None, compare=False)  # for the reader

    @property
    def subject(self) -> tuple[str, str | None, str]:
        return self.model, self.pass_, self.provider

    def __str__(self) -> str:
        texts = self.model, self.optimized, self.pass_, self.provider, self.verdict, self.kind, *self.cause, self.about
        return " ".join(filter(None, texts))

    def to_dict(self) -> dict[str, str | None]:
        common = dict(zip(_KEYS, (*self.subject, self.verdict), strict=True))
        if self.change:
            return common | {"optimized": self.optimized, "change": self.change, "about": self.about}
        return common | {"kind": self.kind} | dict(zip(_CAUSE_KEYS, self.cause, strict=False))


def write_entries(path: Path, entries: Iterable[BaselineEntry]) -> None:
    listed = [entry.to_dict() for entry in sorted(entries, key=lambda entry: (str(entry), entry.change or ""))]
    write_text(path, json.dumps({"version": BASELINE_VERSION, "findings": listed}, indent=1) + "\n")


def read_entries(path: Path) -> set[BaselineEntry]:
    try:
        return _entries_of(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise EquivError(f"{path}: no such baseline; create it with --update-baseline") from None
    except (OSError, ValueError, RecursionError) as error:
        raise EquivError(f"{path}: cannot read the baseline: {brief(error)}") from None


def _entries_of(document: Any) -> set[BaselineEntry]:
    version = _field(document, "version", "the file", (int,), "a whole number")
    if version > BASELINE_VERSION:
        raise ValueError(f"baseline version {version} is newer than this equiv reads")
    if version < 1:
        raise ValueError(f"there is no baseline version {version}")
    findings = _field(document, "findings", "the file", (list,), "a list")
    return {_entry_of(finding, f"finding {number}", version) for number, finding in enumerate(findings, 1)}


def _entry_of(finding: Any, where: str, version: int) -> BaselineEntry:
    def text(key: str) -> Any:
        if key in _NEVER_NULL:
            return _field(finding, key, where, (str,), "text")
        return _field(finding, key, where, (str, type(None)), "text or null")

    entry = BaselineEntry(*map(text, _KEYS))
    if version > 2 and "change" in finding:
        optional = {key: text(key) for key in ("optimized", "about") if key in finding}
        return replace(entry, change=text("change"), **optional)
    has_cause = version > 1 and any(key in finding for key in _CAUSE_KEYS)
    return replace(entry, kind=text("kind"), cause=tuple(map(text, _CAUSE_KEYS)) if has_cause else ())


def _field(holder: Any, key: str, where: str, types: tuple[type, ...], expected: str) -> Any:
    if not isinstance(holder, dict):
        raise ValueError(f"{where} must be a JSON object")
    if key not in holder:
        raise ValueError(f"{where} lacks {key!r}")
    if type(holder[key]) not in types:
        raise ValueError(f"{key!r} of {where} must be {expected}")
    return holder[key]
