"""Groups results by cause, and words them, for every format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from equiv.report.changes import counts_text, heading, proof_lines
from equiv.report.losses import loss_lines
from equiv.text import counted
from equiv.verdict import Measurement, Origin, Report, Result, Verdict, grouped_by

CLEARED = (Verdict.EQUIVALENT, Verdict.APPROXIMATE)
PARTIAL = "partial: the run was interrupted"
PRIVATE = "private: the reproducer holds some of your weights, samples or metadata; do not publish it"
_INPUTS: dict[Origin | None, str] = {
    Origin.SAMPLE: "sample input",
    Origin.EVERYDAY: "everyday input",
    Origin.HOSTILE: "hostile input",
    Origin.FREE: "free input",
}
_MAX_INPUTS_SHOWN, _MAX_GROUPS_SHOWN, _MAX_PASSES_SHOWN = 6, 3, 3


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


def details(result: Result, seed: int) -> Iterator[str]:
    if result.private:
        yield PRIVATE
    if result.condition:
        yield f"among the forms that were tried, it is {result.condition}"
    if result.message:
        yield result.message
    if result.oddity:
        yield f"it takes {result.oddity}"
    if mismatch := result.mismatch:
        where = f"{mismatch.output}{list(mismatch.index)}"
        share = f"{mismatch.count:,} of {counted(mismatch.size, 'element')}"
        first, second = sides_of(result)
        yield f"worst element {where}: {first} {mismatch.original}, {second} {mismatch.optimized} ({share})"
    if result.measurement and (figures := gap_and_noise(result.measurement)):
        yield figures
    if result.measurement and (advice := _tolerance(result.measurement)):
        yield advice
    if result.input_shapes:
        shown = _shapes(result.input_shapes)
        yield f"{_INPUTS.get(result.origin, 'input')} {shown}; seed {seed}; {counted(result.examples, 'example')} run"
    if result.earlier_inputs:
        earlier = "; then ".join(map(_shapes, result.earlier_inputs))
        yield f"it shows only once the same session has run another input: {earlier}"
    if result.changes and result.graphs is None:
        yield counts_text(result.changes)
        yield from _rewrites(result, ("different", "open")) if sum(result.changes.values()) > 1 else ()
    yield from loss_lines(result)
    yield from filter(None, [_sizes(result), _limits(result)])
    yield from proof_lines(result.proof, result.assumptions)
    if result.forms is not None:
        yield _forms_text(result.forms)
    elif result.graphs is not None:
        yield _graphs_text(result)
    pointers = {
        "stage": result.stage,
        "source": result.source,
        "culprit": result.culprit,
        "cause": result.cause,
        "fault": result.fault,
        "graphs part at": result.first_tensor,
        "reproducer": result.reproducer,
    }
    yield from (f"{label}: {value}" for label, value in pointers.items() if value)
    yield from result.notes


def sides_of(result: Result) -> tuple[str, str]:
    """What the two values of its mismatch came from."""
    return (result.against, result.provider) if result.against else ("original", "optimized")


def _shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    texts = [f"{name}{list(shape)}" for name, shape in shapes.items()]
    return ", ".join(texts[:_MAX_INPUTS_SHOWN]) + (", ..." if len(texts) > _MAX_INPUTS_SHOWN else "")


def _graphs_text(result: Result) -> str:
    tried = counted(result.graphs or 0, "graph")
    return (
        f"it loaded {result.fired:,} of {tried}"
        if result.against
        else f"{tried} tried; the pass fired on {result.fired:,}"
    )


def cleared_lines(result: Result) -> list[str]:
    """How much an `equivalent` or an `approximate` is worth."""
    figures = [(f"{counts_text(result.changes)}; " if result.changes else "") + counted(result.examples, "input")]
    if result.forms is not None:
        figures = [_forms_text(result.forms)]
    elif result.graphs is not None:
        figures.append(
            f"{'loaded' if result.against else 'fired on'} {result.fired:,} of {counted(result.graphs, 'graph')}"
        )
    if result.provider not in ("cpu", "reference") and not result.is_on_a_guest and result.nodes is not None:
        figures.append(f"{result.nodes_on_provider} of {counted(result.nodes, 'node')} there")
    if measurement := result.measurement:
        figures += ["no gap"] * (measurement.gap == 0) + [gap_and_noise(measurement)]
    advice = _tolerance(measurement) if measurement else ""
    proof = [*proof_lines(result.proof, result.assumptions), *_rewrites(result, ("tested", "proved"))]
    lines = [
        ", ".join(filter(None, figures)),
        *loss_lines(result),
        _sizes(result),
        _limits(result),
        *proof,
        advice,
        *result.notes,
    ]
    return list(filter(None, lines))


def _forms_text(forms: Mapping[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in forms.items() if count)
    return counted(sum(forms.values()), "form") + (f": {states}" if states else "")


def _sizes(result: Result) -> str:
    spans = [f"{name} {low}" + f"..{high}" * (high > low) for name, (low, high) in result.sizes.items()]
    shown = ", ".join(spans[:_MAX_INPUTS_SHOWN]) + ", ..." * (len(spans) > _MAX_INPUTS_SHOWN)
    return shown and f"sizes reached: {shown}"


def _limits(result: Result) -> str:
    """Those that vary from run to run stand among the notes."""
    others = [limit for limit in result.limits if limit not in result.notes]
    return f"limits: {'; '.join(others)}" if others else ""


def _rewrites(result: Result, states: Sequence[str]) -> list[str]:
    """The first groups of changes in these states."""
    groups = [group for state in states for group in result.groups if group.state == state and group.tensors]
    rest = sum(group.count for group in groups[_MAX_GROUPS_SHOWN:])
    return [*map(heading, groups[:_MAX_GROUPS_SHOWN]), *[f"... and {rest:,} more; --json lists them all"] * bool(rest)]


def gap_and_noise(measurement: Measurement) -> str:
    parts = [f"gap {measurement.gap:.2g}"] if measurement.gap else []
    if parts and measurement.noise is not None:
        parts.append(f"noise there {measurement.noise:.2g}")
    if parts and measurement.ratio is not None:
        parts.append(f"ratio {measurement.ratio:.3g}")
    if measurement.run_to_run:
        parts.append(f"run-to-run spread {measurement.run_to_run:.2g}")
    if measurement.smallest_fault:
        parts.append(f"sees relative faults from {measurement.smallest_fault:.0e}")
    return ", ".join(parts)


def _tolerance(measurement: Measurement) -> str:
    if not (measurement.suggested_atol or measurement.suggested_rtol):
        return ""
    text = f"ordinary inputs kept atol={measurement.suggested_atol or 0:g} rtol={measurement.suggested_rtol or 0:g}"
    if measurement.unit_scale_atol != measurement.suggested_atol:
        text += f" (atol={measurement.unit_scale_atol or 0:g} at unit scale)"
    return text + (f"; most noise comes from {measurement.noisiest_operator}" if measurement.noisiest_operator else "")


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
