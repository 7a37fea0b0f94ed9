"""A file of known findings, so that only new ones fail a run."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from equiv.errors import EquivError, brief
from equiv.files import is_stream, write_text
from equiv.report.findings import CLEARED
from equiv.verdict import Report, Result, Verdict, grouped_by

BASELINE_VERSION = 2
_KEYS, _CAUSE_KEYS = ("model", "pass", "provider", "verdict", "kind"), ("culprit", "fault")
_NEVER_NULL = ("model", "provider", "verdict")
# The verdict of every failure under `fuzz`, where it is chance whether a fault shows as a shape, a value or a crash.
_GUILTY = "guilty"


class BaselineEntry(NamedTuple):
    model: str
    pass_: str | None
    provider: str
    verdict: str
    kind: str | None
    cause: tuple[str | None, ...] = ()  # culprit and fault; an entry of version 1 has none, and covers any

    @property
    def subject(self) -> tuple[str, str | None, str]:
        return self.model, self.pass_, self.provider

    @property
    def widened(self) -> "BaselineEntry":
        return self._replace(cause=())

    @property
    def texts(self) -> tuple[str | None, ...]:
        return *self.subject, self.verdict, self.kind, *self.cause


class Baseline:
    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self._path = path
        is_new = may_be_absent and (is_stream(path) or not path.exists())
        self._entries = set() if is_new else self._read()
        self._folder = Path.cwd() if is_stream(path) else path.absolute().parent

    def applied(self, report: Report) -> Report:
        known = {entry for entry in self._findings(report) if {entry, entry.widened} & self._entries}
        results = [replace(r, known=_is_finding(r, report) and self._entry(r) in known) for r in report.results]
        fixed = [" ".join(filter(None, entry.texts)) for entry in sorted(self._fixed(report), key=str)]
        return replace(report, results=results, fixed=fixed)

    def update(self, report: Report) -> None:
        """Entries for what this run did not check are kept. One of version 1 gives way to the findings it covered."""
        found = self._findings(report)
        self._entries = self._entries - self._fixed(report) - {entry.widened for entry in found} | found

    def save(self) -> None:
        listed = [dict(zip(_KEYS + _CAUSE_KEYS, entry.texts, strict=False)) for entry in sorted(self._entries, key=str)]
        write_text(self._path, json.dumps({"version": BASELINE_VERSION, "findings": listed}, indent=1) + "\n")

    def _findings(self, report: Report) -> set[BaselineEntry]:
        return {self._entry(result) for result in report.results if _is_finding(result, report)}

    def _fixed(self, report: Report) -> set[BaselineEntry]:
        """The entries that this run would have met again, and did not."""
        if report.partial:
            return set()
        ran = (result for result in report.results if result.verdict is not Verdict.SKIPPED)
        checked, found = grouped_by(ran, lambda result: self._entry(result).subject), self._findings(report)
        met = found | {entry.widened for entry in found}
        undiagnosed = {entry.widened for entry in found if not any(entry.cause)}

        def is_fixed(entry: BaselineEntry) -> bool:
            if entry.verdict == _GUILTY:  # which of a pass's faults the fuzzer meets is chance
                return all(result.verdict in CLEARED for result in checked[entry.subject])
            return entry.widened not in undiagnosed and (report.strict or entry.verdict != Verdict.DRIFT)

        return {entry for entry in self._entries - met if entry.subject in checked and is_fixed(entry)}

    def _entry(self, result: Result) -> BaselineEntry:
        model = result.model
        if Path(model).exists():  # so that the file holds from any working folder
            model = Path(os.path.relpath(model, self._folder)).as_posix()
        verdict, kind = str(result.verdict), result.kind and str(result.kind)
        if result.graphs is not None and result.fails(strict=True):
            verdict, kind = _GUILTY, None
        return BaselineEntry(
            model, _spec(result.pass_), result.provider, verdict, kind, (_spec(result.culprit), result.fault)
        )

    def _read(self) -> set[BaselineEntry]:
        try:
            return _entries_of(json.loads(self._path.read_bytes()))
        except FileNotFoundError:
            raise EquivError(f"{self._path}: no such baseline; create it with --update-baseline") from None
        except (OSError, ValueError, RecursionError) as error:
            raise EquivError(f"{self._path}: cannot read the baseline: {brief(error)}") from None


def _is_finding(result: Result, report: Report) -> bool:
    return result.fails(report.strict) or result.verdict is Verdict.INCONCLUSIVE


def _spec(spec: str | None) -> str | None:
    return spec and re.sub(r"(^|\+)\./", r"\1", spec)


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
    has_cause = version > 1 and any(key in finding for key in _CAUSE_KEYS)
    return entry._replace(cause=tuple(map(text, _CAUSE_KEYS))) if has_cause else entry


def _field(holder: Any, key: str, where: str, types: tuple[type, ...], expected: str) -> Any:
    if not isinstance(holder, dict):
        raise ValueError(f"{where} must be a JSON object")
    if key not in holder:
        raise ValueError(f"{where} lacks {key!r}")
    if type(holder[key]) not in types:
        raise ValueError(f"{key!r} of {where} must be {expected}")
    return holder[key]
