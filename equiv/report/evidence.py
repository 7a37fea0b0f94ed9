"""What a result rests on: one line for a cleared one, and the measurements for those who ask."""

from collections.abc import Iterator, Mapping, Sequence

from equiv.decide import DOES_NOT_COUNT
from equiv.report.changes import counts_text, heading, proof_lines
from equiv.report.losses import loss_lines, worst_quality
from equiv.text import counted
from equiv.verdict import Measurement, Result

_MAX_SIZES, _MAX_GROUPS = 6, 3
_SHORTCUT = "noise was not measured"  # which every large model would say


def cleared_line(result: Result) -> str:
    """How much an `equivalent` or an `approximate` is worth."""
    parts = [_extent(result), worst_quality(result)]
    if result.provider not in ("cpu", "reference") and not result.is_on_a_guest and result.nodes is not None:
        parts.append(f"{result.nodes_on_provider} of {counted(result.nodes, 'node')} there")
    return "; ".join(filter(None, parts))


def caveats(results: Sequence[Result]) -> list[tuple[str, str]]:
    """What cleared results assumed, and what narrowed them, once each and with a label."""
    found = [*premises(results), *(("note:", text) for result in results for text in main_notes(result))]
    if any(result.quality_from == "generated" for result in results):
        found.append(("note:", "the quality was measured on generated inputs; real ones give figures that mean more"))
    return sorted(dict.fromkeys(found), key=lambda entry: not entry[1].startswith("warning: "))


def premises(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """Their assumptions, and the limits that are not among their notes."""
    yield from (("assuming that", text) for result in results for text in result.assumptions)
    limits = (text for result in results for text in result.limits if text not in result.notes)
    yield from (("limit:", text) for text in limits if not text.startswith(_SHORTCUT))


def main_notes(result: Result) -> list[str]:
    return [note for note in result.notes if not note.endswith(DOES_NOT_COUNT)]


def evidence(result: Result) -> Iterator[str]:
    yield _extent(result)
    groups = [group for group in result.groups if group.tensors]
    yield from map(heading, groups[:_MAX_GROUPS])
    if rest := sum(group.count for group in groups[_MAX_GROUPS:]):
        yield f"and {counted(rest, 'more change')}"
    yield from proof_lines(result.proof, result.assumptions) or (f"assuming that {text}" for text in result.assumptions)
    yield from measurement_lines(result.measurement) if result.measurement else ()
    yield from loss_lines(result)
    if spans := [f"{name} {low}" + f"..{high}" * (high > low) for name, (low, high) in result.sizes.items()]:
        yield f"sizes reached: {', '.join(spans[:_MAX_SIZES])}" + ", ..." * (len(spans) > _MAX_SIZES)
    yield from (f"limit: {limit}" for limit in result.limits if limit not in result.notes)
    pointers = {"cause": result.cause, "fault": result.fault, "graphs part at": result.first_tensor}
    yield from (f"{label}: {value}" for label, value in pointers.items() if value)


def measurement_lines(measured: Measurement) -> Iterator[str]:
    if measured.gap and measured.noise is not None:
        rounding = f"by up to {measured.noise:.2g}" if measured.noise else "not at all"
        yield f"on the worst input the largest gap is {measured.gap:.2g}, and rounding moves that value {rounding}"
    elif measured.gap is not None:
        yield f"on the worst input the largest gap is {measured.gap:.2g}" if measured.gap else "the outputs had no gap"
    if measured.run_to_run:
        yield f"two runs of one model differ by up to {measured.run_to_run:.2g}"
    if measured.smallest_fault:
        yield f"an error of {measured.smallest_fault:.0e} of a tensor's size, or more, would have shown"
    if measured.suggested_atol or measured.suggested_rtol:
        rule = f"atol={measured.suggested_atol or 0:g} rtol={measured.suggested_rtol or 0:g}"
        text = f"all ordinary inputs would pass {rule}"
        if measured.unit_scale_atol != measured.suggested_atol:
            text += f" (atol={measured.unit_scale_atol or 0:g} for inputs near 1)"
        yield text + f"; most rounding comes from {measured.noisiest_operator}" * bool(measured.noisiest_operator)


def forms_text(forms: Mapping[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in forms.items() if count)
    return counted(sum(forms.values()), "form") + (f": {states}" if states else "")


def _extent(result: Result) -> str:
    if result.forms is not None:
        return forms_text(result.forms) + f" ({result.proof})" * bool(result.proof)
    if result.graphs is not None:
        return (
            f"{'loaded' if result.against else 'fired on'} {result.fired or 0:,} of {counted(result.graphs, 'graph')}"
        )
    return (f"{counts_text(result.changes)}; " if result.changes else "") + counted(result.examples, "input")
