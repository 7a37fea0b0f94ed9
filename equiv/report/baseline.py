"""Known findings, so that only new ones fail a run. docs/reports.md gives the rules."""

import os
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from equiv.files import is_stream, real
from equiv.provider_names import with_its_path
from equiv.report.baseline_file import BaselineEntry, read_entries, write_entries
from equiv.report.findings import CLEARED
from equiv.scratch import locked
from equiv.verdict import WHOLE_PAIR, Report, Result, Verdict, grouped_by

# The verdict of every failure under `fuzz`, where it is chance whether a fault shows as a shape, a value or a crash.
_GUILTY = "guilty"
_INTERPRETER = re.compile(r"/(bin|Scripts)/python[\w.]*$")
_MOST_NAMED = 5  # of a result's new findings


class Baseline:
    def __init__(self, path: Path, *, may_be_absent: bool = False) -> None:
        self._path, self._may_be_absent = path, may_be_absent
        self._entries = self._read()
        self._folder = Path.cwd() if is_stream(path) else path.absolute().parent

    def applied(self, report: Report) -> Report:
        results = [self._judged(result) if _is_finding(result, report) else result for result in report.results]
        fixed = [str(entry) for entry in sorted(self._fixed(report), key=str)]
        broad = dict.fromkeys(warning for result in report.results for warning in self._too_broad(result, report))
        return replace(report, results=results, fixed=fixed, warnings=[*report.warnings, *broad])

    def update(self, report: Report) -> list[str]:
        """Entries for what this run did not check are kept. An older one gives way to the findings that it covered.

        Returns what it did, in words.
        """
        before = self._entries
        findings = [result for result in report.results if _is_finding(result, report)]
        older = {entry for result in findings for entry in self._by_its_cause(result)}
        found = {entry for result in findings for entry in self._entries_for(result)}
        self._entries = self._entries - self._fixed(report) - older - found | found
        done = {"added to": self._entries - before, "removed from": before - self._entries}
        return [f"{what} the baseline: {entry}" for what, some in done.items() for entry in sorted(some, key=str)]

    def save(self, report: Report) -> None:
        """Another run may have written the file since it was read."""
        with nullcontext() if is_stream(self._path) else locked(_folder_of(self._path)):
            self._entries = self._read()
            self.update(report)
            write_entries(self._path, self._entries)

    def _read(self) -> set[BaselineEntry]:
        is_new = self._may_be_absent and (is_stream(self._path) or not self._path.exists())
        return set() if is_new else read_entries(self._path)

    def _judged(self, result: Result) -> Result:
        # The key names the change, so the second model's file may have another name by now.
        known = {replace(entry, optimized=None) for entry in self._entries}
        own = self._entries_for(result)
        new = [entry for entry in own if replace(entry, optimized=None) not in known]
        if not new or self._entries.intersection(self._by_its_cause(result)):
            return replace(result, known=True)
        if len(new) == len(own):
            return result
        named = "; ".join(f"{entry.about} ({entry.verdict})" for entry in new[:_MOST_NAMED])
        note = f"the baseline holds some of this, but not: {named}" + "; ..." * (len(new) > _MOST_NAMED)
        return replace(result, message=f"{note}. Of the first fault that was met: {result.message}")

    def _too_broad(self, result: Result, report: Report) -> Iterator[str]:
        if result.items and _is_finding(result, report):
            for entry in sorted(self._entries.intersection(self._by_its_cause(result)), key=str):
                cause = "is broader than one change, and may hide a new fault"
                yield f"the baseline's entry '{entry}' {cause}; narrow it with --update-baseline"

    def _fixed(self, report: Report) -> set[BaselineEntry]:
        """The entries that this run would have met again, and did not."""
        if report.partial:
            return set()
        ran = (
            result for result in report.results if result.verdict is not Verdict.SKIPPED and not result.was_cut_short
        )
        checked = grouped_by(ran, lambda result: self._by_its_cause(result)[0].subject)

        def is_fixed(entry: BaselineEntry) -> bool:
            results = [
                r
                for r in checked.get(entry.subject, ())
                if not entry.change or self._path_of(r.optimized) == entry.optimized
            ]
            findings = [result for result in results if _is_finding(result, report)]
            if not results or (entry.verdict == Verdict.DRIFT and not report.strict):
                return False
            if entry.verdict == _GUILTY:  # which of a pass's faults the fuzzer meets is chance
                return all(result.verdict in CLEARED for result in results)
            if entry.change and any(_leaves_unchecked(result, entry) for result in findings):
                return False
            if entry.change:
                return not any(entry in self._entries_for(result) for result in findings)
            causes = [self._by_its_cause(result) for result in findings]
            is_undiagnosed = any(not any(own.cause) and wide == replace(entry, cause=()) for own, wide in causes)
            return not is_undiagnosed and not any(entry in both for both in causes)

        return set(filter(is_fixed, self._entries))

    def _entries_for(self, result: Result) -> list[BaselineEntry]:
        """Under `fuzz` there is no pair, so a fault goes by its cause."""
        caused, optimized = self._by_its_cause(result)[0], self._path_of(result.optimized)
        if _is_fuzzed(result) or not result.items:
            return [caused]
        return [
            BaselineEntry(*caused.subject, str(item.verdict), optimized=optimized, change=item.key, about=item.about)
            for item in result.items
        ]

    def _by_its_cause(self, result: Result) -> tuple[BaselineEntry, BaselineEntry]:
        """Its entry in version 2, and in version 1."""
        verdict, kind = str(result.verdict), result.kind and str(result.kind)
        if _is_fuzzed(result) and result.fails(strict=True):
            verdict, kind = _GUILTY, None
        # However it was spelled, and whether by its interpreter or by its folder.
        provider = with_its_path(result.provider, lambda path: _INTERPRETER.sub("", self._path_of(path) or path))
        entry = BaselineEntry(self._path_of(result.model) or "", _spec(result.pass_), provider, verdict, kind)
        culprit = result.culprit and result.culprit.replace(f"{result.provider}:", f"{provider}:")
        return replace(entry, cause=(_spec(culprit), result.fault)), entry

    def _path_of(self, model: str | None) -> str | None:
        """So that the file holds from any working folder."""
        is_a_file = model and os.path.exists(model)  # noqa: PTH110 (Path's raises at a long name, such as a test's id)
        return Path(os.path.relpath(model, self._folder)).as_posix() if model and is_a_file else model


def _leaves_unchecked(result: Result, entry: BaselineEntry) -> bool:
    """A crash says nothing of any pair, and a finding about the whole pair nothing of one change."""
    if result.verdict is Verdict.CRASHED or entry.verdict == Verdict.CRASHED:
        return entry.verdict != Verdict.CRASHED
    is_whole = any(item.key.startswith(WHOLE_PAIR) and item.verdict is Verdict.DIFFERENT for item in result.items)
    return is_whole and not str(entry.change).startswith(WHOLE_PAIR)


def _is_fuzzed(result: Result) -> bool:
    return result.graphs is not None and result.forms is None


def _folder_of(path: Path) -> Path:
    """The nearest that exists."""
    return next(folder for folder in real(path).parents if folder.is_dir())


def _is_finding(result: Result, report: Report) -> bool:
    """What the time cut off may hold anything, so a baseline neither records nor excuses it."""
    return not result.was_cut_short and (result.fails(report.strict) or result.verdict is Verdict.INCONCLUSIVE)


def _spec(spec: str | None) -> str | None:
    return spec and re.sub(r"(^|\+)\./", r"\1", spec)
