"""Makes one report of the entries of all processes, and holds it against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from equiv.errors import EquivError
from equiv.report.baseline import Baseline
from equiv.report.machine import write_json
from equiv.settings import Settings
from equiv.suite.journal import Closing, Entry, Journal
from equiv.suite.request import Request
from equiv.text import versions
from equiv.verdict import Report


@dataclass
class Outcome:
    entries: list[Entry]
    report: Report
    seconds: float
    updates: list[str] = field(default_factory=list)  # of the baseline, in words


def with_known(entries: Sequence[Entry], baseline: Baseline, settings: Settings) -> list[Entry]:
    """Marks the failures that the baseline excuses."""
    marked = []
    for entry in entries:
        if entry.result.fails(settings.strict):
            (result,) = baseline.applied(Report([entry.result], strict=settings.strict)).results
            entry = replace(entry, judgement=replace(entry.judgement, result=result))
        marked.append(entry)
    return marked


def concluded(journal: Journal, request: Request, baseline: Baseline | None, *, is_partial: bool) -> Outcome:
    """Writes the files. One that cannot be written is an error, and costs no other."""
    settings, entries, closings = request.settings, _distinct(journal.entries()), journal.closings()
    errors, warnings = _about_the_watches(request, closings)
    report = Report([], settings.seed, settings.strict, errors, versions(), warnings=warnings, partial=is_partial)
    updates: list[str] = []
    if baseline:
        evidence = replace(report, results=[entry.result for entry in _evidence(entries, settings)])
        if request.updates_the_baseline and not is_partial and not errors:
            try:
                updates = baseline.update(evidence)
                baseline.save(evidence)
            except EquivError as error:
                errors.append(str(error))
        elif request.updates_the_baseline:
            warnings.append("the baseline was not updated, since the run was incomplete")
        report = replace(report, fixed=baseline.applied(evidence).fixed)
        entries = with_known(entries, baseline, settings)
    report = replace(report, results=[entry.result for entry in entries])
    if request.json:
        from equiv.report.discretion import discreet

        try:
            write_json(discreet(report), request.json)
        except EquivError as error:
            errors.append(str(error))
    return Outcome(entries, report, sum(closing.seconds for closing in closings), updates)


def _distinct(entries: list[Entry]) -> list[Entry]:
    """In an order that does not depend on which process ran a test. Each of them imports every module."""
    by_key = {}
    for entry in entries:
        result = entry.result
        by_key[result.test, result.model, result.pass_, result.provider, entry.pair or result.message] = entry
    return sorted(by_key.values(), key=lambda entry: entry.result.test or "")


def _evidence(entries: list[Entry], settings: Settings) -> list[Entry]:
    """What the baseline may go by. A pair that was not judged may be the one that an entry is about."""
    in_doubt = {(entry.result.model, entry.result.pass_) for entry in entries if entry.judgement.reason is not None}
    evidence = []
    for entry in entries:
        result = entry.result
        if result.fails(settings.strict) or (result.model, result.pass_) not in in_doubt:
            evidence.append(entry)
    return evidence


def _about_the_watches(request: Request, closings: list[Closing]) -> tuple[list[str], list[str]]:
    """Errors and warnings."""
    problems = {name: problem for closing in closings for name, problem in closing.problems.items()}
    called = {name for closing in closings for name in closing.called}
    errors, warnings = [], []
    for name in map(str, request.watched):
        problem = problems.pop(name, None)
        if name in called:  # perhaps in only one process, which could find the module
            continue
        if problem:
            errors.append(f"--equiv-watch {name}: {problem}")
        else:
            warnings.append(f"--equiv-watch {name}: no test called it by that name")
    for name, problem in problems.items():
        warnings.append(f"calls of {name} were not recorded, since this version of the tool differs: {problem}")
    return errors, warnings
