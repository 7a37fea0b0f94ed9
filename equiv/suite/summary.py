"""Words a failing test's message, and the section at the end of pytest's output."""

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import NamedTuple

from equiv.errors import brief
from equiv.report.findings import CLEARED, PARTIAL
from equiv.suite.journal import Entry
from equiv.suite.outcome import Outcome
from equiv.suite.reasons import Reason
from equiv.text import counted, printable
from equiv.verdict import Verdict

_MOST_FINDINGS = 3  # in one test's message; a loop in a test tends to repeat one fault
_EXAMPLE_WIDTH = 160  # characters, enough for the runtime to name an operator


class Line(NamedTuple):
    text: str
    is_loud: bool = False


def failure_text(failures: Sequence[Entry]) -> str:
    """Its first line is the one that pytest's short summary shows."""
    distinct = list({(entry.pair, entry.result.provider): entry for entry in failures}.values())
    blocks = []
    for entry in distinct[:_MOST_FINDINGS]:
        result = entry.result
        origin = "" if result.model == result.test else f", in {result.model},"
        heading = f"equiv: {result.pass_}{origin} changed what the model computes: {result.label}"
        blocks.append(f"{printable(heading)}\n\n{entry.judgement.finding}")
    if len(distinct) > _MOST_FINDINGS:
        blocks.append(f"... and {len(distinct) - _MOST_FINDINGS:,} more; --equiv-json lists them all")
    return "\n\n".join(blocks)


def summary_lines(outcome: Outcome, *, is_verbose: bool) -> Iterator[Line]:
    report, entries = outcome.report, outcome.entries
    failures = [entry for entry in entries if entry.result.fails(report.strict) and not entry.result.known]
    for entry in failures:
        if not entry.has_a_test:
            yield Line(failure_text([entry]) + "\n", is_loud=True)
    yield from _counts(outcome)
    yield from _unjudged(entries, is_verbose)
    for entry in failures:
        yield Line(printable(f"{entry.result.label}: {entry.result.test or entry.result.model}"), is_loud=True)
    for entry in entries:
        if is_verbose and entry.result.verdict is Verdict.DRIFT and not report.strict:
            yield Line(_described(entry))
    for text in outcome.updates:
        yield Line(printable(text))
    for text in report.fixed:
        yield Line(printable(f"no longer fails, so --equiv-update-baseline would remove it: {text}"))
    for text in report.warnings:
        yield Line(printable(f"warning: {text}"), is_loud=True)
    for text in report.errors:
        yield Line(printable(f"error: {text}"), is_loud=True)
    if report.partial:
        yield Line(PARTIAL, is_loud=True)


def _counts(outcome: Outcome) -> Iterator[Line]:
    if not outcome.entries and outcome.report.partial:
        return
    if not outcome.entries:
        advice = "no test called a tool that equiv knows; name your own with --equiv-watch module:function"
        yield Line(f"NOTHING WAS RECORDED: {advice}", is_loud=True)
        return
    worst: dict[str | None, Entry] = {}  # of each pair, over its providers and its tests
    for entry in sorted(outcome.entries, key=lambda entry: (entry.result.verdict.severity, not entry.result.known)):
        if entry.pair:
            worst[entry.pair] = entry
    counts = Counter(map(_standing, worst.values()))
    order = ("different", "in the baseline", "drift", "proved", "tested", "unchanged", "not judged")
    parts = [f"{counts[standing]:,} {standing}" for standing in order if counts[standing]]
    if parts:
        pairs = counted(len(worst), "distinct pair")
        yield Line(f"{pairs}: {', '.join(parts)}; seed {outcome.report.seed}; {outcome.seconds:.1f} s")
    if counts["unchanged"] + counts["not judged"] == len(worst):
        yield Line("NOTHING WAS JUDGED: this run is no evidence that any rewrite is right", is_loud=True)


def _standing(entry: Entry) -> str:
    result = entry.result
    if entry.judgement.reason:
        return "not judged"
    if result.known:
        return "in the baseline"
    if result.verdict in CLEARED:
        return "proved" if result.proof else "tested"
    return str(result.verdict)


def _unjudged(entries: Sequence[Entry], is_verbose: bool) -> Iterator[Line]:
    for reason in Reason:
        own = [entry for entry in entries if entry.judgement.reason is reason]
        if not own:
            continue
        pairs = {entry.pair for entry in own if entry.pair}
        count = counted(len(pairs), "pair") if pairs else counted(len(own), "call")
        yield Line(f"not judged, {count}: {reason}", is_loud=reason is Reason.BROKE)
        for entry in own if is_verbose else own[:1]:
            yield Line(indent(_described(entry), "    " if is_verbose else "    such as "))


def _described(entry: Entry) -> str:
    result = entry.result
    message = result.message.removeprefix(str(entry.judgement.reason)).removeprefix(": ")
    if entry.judgement.reason is None:
        message = f"{result.label}, {message}"
    return printable(": ".join(filter(None, [result.test or result.model, brief(message, _EXAMPLE_WIDTH)])))
