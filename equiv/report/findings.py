"""Groups results by cause, and sums a report up, for every format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from equiv.text import counted
from equiv.verdict import Report, Result, Verdict, grouped_by

CLEARED = (Verdict.EQUIVALENT, Verdict.APPROXIMATE)
PARTIAL = "partial: the run was interrupted"
_MAX_PASSES_SHOWN = 3


@dataclass(frozen=True)
class Topic:
    """Results with one cause."""

    results: Sequence[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def subject(self) -> str:
        passes = list(dict.fromkeys(result.pass_ for result in self.results if result.pass_))
        shown = ", ".join(passes[:_MAX_PASSES_SHOWN])
        if len(passes) > _MAX_PASSES_SHOWN:
            shown += f" and {len(passes) - _MAX_PASSES_SHOWN} more"
        providers = ", ".join(dict.fromkeys(result.provider for result in self.results))
        return "  ".join(filter(None, [models_of(self.first), shown, f"[{providers}]"]))

    @property
    def rules(self) -> str | None:
        """All that share its cause, if the subject does not name them all."""
        names = list(dict.fromkeys(result.pass_ for result in self.results if result.pass_ and result.cause))
        return f"one cause in {len(names)} rules: {', '.join(names)}" if len(names) > _MAX_PASSES_SHOWN else None

    @property
    def cause(self) -> str:
        """What tells it from other findings on the same subject."""
        first = self.first
        return ": ".join(filter(None, [first.culprit if first.culprit != first.pass_ else None, first.fault]))


def models_of(result: Result) -> str:
    return f"{result.model} vs {result.optimized}" if result.optimized else result.model


def findings(report: Report) -> list[Topic]:
    """Everything that needs a reader's attention, the worst first."""
    notable = (result for result in report.results if result.verdict not in (*CLEARED, Verdict.UNCHANGED))
    groups = grouped_by(notable, _topic_of).values()
    topics = [Topic(sorted(group, key=lambda result: result.pass_ != result.culprit)) for group in groups]
    return sorted(topics, key=lambda topic: _urgency(topic.first))


def _topic_of(result: Result) -> object:
    if result.cause:
        return result.cause, result.known
    if result.forms and any(result.forms.values()):  # its figures are its own
        return result.pass_, result.provider
    return result.model, result.label, result.culprit or (result.message, result.mismatch), result.fault, result.known


def _urgency(result: Result) -> tuple[bool, bool, bool, int]:
    """A fault on an ordinary model comes before one that takes an odd model."""
    return result.known, not result.fails(), bool(result.oddity), -result.verdict.severity


def verdict_counts(results: Sequence[Result]) -> list[tuple[Verdict, int]]:
    counts = Counter(result.verdict for result in results)
    return [(verdict, counts[verdict]) for verdict in reversed(Verdict) if counts[verdict]]


def headline(report: Report) -> str:
    if report.partial:
        return "Partial report" + f": {_conclusion(report)} before the interrupt" * (report.exit_code == 1)
    return _conclusion(report)


def _conclusion(report: Report) -> str:
    verdicts = {result.verdict for result in report.results}
    if report.exit_code == 1:
        failing = [finding for finding in findings(report) if finding.first.fails(report.strict)]
        return f"{counted(sum(not finding.first.known for finding in failing), 'fault')} found"
    if report.exit_code:
        return "Not everything could be checked"
    if any(result.known for result in report.results):
        return "No faults beyond the baseline"
    if Verdict.DRIFT in verdicts:
        return "No faults on the inputs tried, but some drift"
    if Verdict.APPROXIMATE in verdicts:
        return "No loss beyond the declared precision on the inputs tried"
    cleared = [result for result in report.results if result.verdict is Verdict.EQUIVALENT]
    if cleared and all(result.proof for result in cleared):
        return "Every change is proved"
    if cleared:
        return "No difference beyond rounding on the inputs tried"
    return "No pass fired, so there is no evidence" if verdicts else "Nothing was checked"


def summary(report: Report) -> str:
    parts = [f"{count} {verdict}" for verdict, count in verdict_counts(report.results)]
    parts = [f"{part} (did not fire, so no evidence)" if part.endswith("unchanged") else part for part in parts]
    if causes := {result.cause for result in report.results if result.cause}:
        parts.append(counted(len(causes), "cause"))
    known = sum(result.known for result in report.results)
    if known:
        parts.append(f"{known} in the baseline")
    if report.errors:
        parts.append(counted(len(report.errors), "error"))
    return f"{', '.join(parts) or 'nothing checked'}; seed {report.seed}" + f"; {PARTIAL}" * report.partial
