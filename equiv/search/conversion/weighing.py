"""Tells which layers of a conversion are most worth keeping in float32."""

from dataclasses import replace
from typing import NamedTuple

from equiv.decide import decide
from equiv.ledger import Ledger
from equiv.lossy.layer import Span
from equiv.lossy.quality import Sums
from equiv.oracle.gaps import structural_difference
from equiv.runtime.backend import RuntimeFailure
from equiv.search.conversion.conversion import Conversion
from equiv.search.conversion.survey import ScoredInput, Survey
from equiv.search.nudged import Nudged
from equiv.search.pair import Refused
from equiv.search.task import Task
from equiv.tolerance import is_float
from equiv.verdict import Verdict

# Each costs two loads of the model and a few runs. The other layers are ranked by their own loss.
_TRACED_LAYERS, _TRACED_INPUTS = 64, 8


class Weighing(NamedTuple):
    """A node goes by its first result."""

    at_fault: frozenset[str] = frozenset()
    # If a budget is broken, or an output wiped out: the nodes of each layer, those that cost the outputs most first.
    ranked: tuple[tuple[str, ...], ...] = ()


def weigh(task: Task) -> Weighing:
    try:
        conversion = Conversion(task)
    except Refused:
        return Weighing()
    inputs = list(conversion.scoring.inputs())
    if not conversion.is_narrower or (survey := conversion.survey(iter(inputs))) is None:
        return Weighing()
    if at_fault := _at_fault(survey):
        return Weighing(at_fault)
    if _is_good_enough(task, conversion.of_the_runs()):
        return Weighing()
    losses = {span: sum(map(_share, record.sums.values())) for span, record in survey.records.items() if record.nodes}
    spans = sorted(filter(losses.__getitem__, losses), key=losses.__getitem__, reverse=True)
    inputs = [entry for entry in inputs if entry.is_typical] or inputs
    inputs = inputs[:: -(-len(inputs) // _TRACED_INPUTS)]
    spans[:_TRACED_LAYERS] = sorted(spans[:_TRACED_LAYERS], key=lambda span: -_cost(conversion, survey, span, inputs))
    return Weighing(ranked=tuple(survey.records[span].nodes for span in spans))


def meets_budget(task: Task) -> bool:
    try:
        conversion = Conversion(task)
    except Refused:
        return False
    return conversion.is_narrower and _is_good_enough(task, conversion.scored())


def _is_good_enough(task: Task, ledger: Ledger) -> bool:
    """As far as the whole graphs' runs show: no output is wiped out, and the budget is met."""
    result = decide(ledger, replace(task.settings, strict=False, require_proof=False)).result
    return not result.fails() and result.verdict is not Verdict.INCONCLUSIVE


def _at_fault(survey: Survey) -> frozenset[str]:
    """The layers that fail, and those that must then read a tensor which float16 cannot hold."""
    pending = [span for span, record in survey.records.items() if record.failure]
    found: set[Span] = set()
    while pending:
        if (span := pending.pop()) not in found and span in survey.records:
            found.add(span)
            pending += survey.layers.readers(span) if survey.too_large.intersection(span.results) else ()
    return frozenset(name for span in found for name in survey.records[span].nodes)


def _cost(conversion: Conversion, survey: Survey, span: Span, inputs: list[ScoredInput]) -> float:
    """The outputs' relative squared error when this layer alone is converted."""
    original, name, sums = conversion.pair.oracle.original, span.results[0], dict[str, Sums]()
    try:
        results = [next(iter(r.results.values())) for r in survey.alone(span, [entry.feeds for entry in inputs])]
        nudged = Nudged(original, {name: results[0]})
        for entry, result in zip(inputs, results, strict=True):
            a, b = original.run(entry.feeds), nudged.run(entry.feeds, {name: result})
            if structural_difference(a, b):
                return float("inf")
            for output in (output for output in a if is_float(a[output].dtype)):
                sums.setdefault(output, Sums()).add(a[output], b[output])
    except RuntimeFailure:
        return float("inf")
    return max(map(_share, sums.values()), default=0)


def _share(sums: Sums) -> float:
    return sums.gap / sums.original if sums.original else 0
