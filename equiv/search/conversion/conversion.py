"""Writes the ledger of a conversion to fewer bits. docs/conversions.md explains it."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from equiv.advice import Flag
from equiv.deadline import TimeEnded
from equiv.decide import findings_in, worst_of
from equiv.errors import EquivError
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.inputs.expand import point_of
from equiv.isolation.steps import until
from equiv.ledger import Ledger, Obligation
from equiv.lossy import emulate
from equiv.lossy.codes import has_fewer_bits
from equiv.ops import record_of
from equiv.ops.call import attempt
from equiv.oracle.side import Side
from equiv.search.conversion import entries
from equiv.search.conversion.cuts import find_cuts
from equiv.search.conversion.layers import Layers
from equiv.search.conversion.positions import Positions
from equiv.search.conversion.scoring import Scoring
from equiv.search.conversion.survey import ScoredInput, Survey
from equiv.search.limitations import planned_limitations
from equiv.search.pair import Pair, Refused, require_valid
from equiv.search.search import search
from equiv.search.task import Task, Witness
from equiv.search.whole.given import with_rejections
from equiv.text import counted
from equiv.verdict import Kind

_NO_KERNEL = re.compile("Could not find an implementation|Kernel not found")
# A batch of inputs shares the cost of loading each layer. A few tensors of each are alive at once.
_BATCH_BYTES, _ALIVE, _MOST_IN_A_BATCH = 512e6, 4, 64
_HINT = f"the optimized model has fewer bits; {Flag.LOSSY} judges it by the precision that it declares"


def with_hint(task: Task, ledger: Ledger) -> Ledger:
    worst = worst_of(findings_in(ledger, task.settings))
    if worst.kind in (None, Kind.INVALID, Kind.EDGE):
        return ledger
    is_narrower = has_fewer_bits(*(Graph(transparent(model)) for model in (task.original, task.optimized)))
    return replace(ledger, notes=(*ledger.notes, _HINT)) if is_narrower else ledger


def check_conversion(task: Task) -> Ledger:
    try:
        conversion = Conversion(task)
    except Refused as refused:
        return refused.ledger
    if conversion.is_narrower:
        return conversion.ledger()
    # It declares no loss, so it must be equivalent, and within any budget.
    ledger = search(replace(task, optimized=conversion.adapted))
    if worst_of(findings_in(ledger, task.settings)).is_fault:
        cause = "has more bits; is the order of the two right?" if conversion.is_wider else "declares no loss"
        return replace(ledger, notes=(*ledger.notes, f"{Flag.LOSSY} allows nothing here: the optimized model {cause}"))
    scored = conversion.scored()
    return replace(
        ledger,
        observations=(*ledger.observations, *conversion.scoring.over_budget()),
        obligations=(*ledger.obligations, *scored.obligations),
        quality=scored.quality,
        quality_from=scored.quality_from,
    )


def recheck_conversion(task: Task, witness: Witness, otherwise: Callable[[Task, Witness], Ledger]) -> Ledger:
    """The ledger of this one input."""
    settings = replace(task.settings, samples_only=True, budget={})
    domain = replace(task.domain, samples=(witness.feeds or {},), sample_names=())
    try:
        conversion = Conversion(replace(task, settings=settings, domain=domain), witness)
    except Refused as refused:
        return refused.on(witness.feeds)
    if conversion.is_narrower and witness.feeds is not None:
        return conversion.ledger()
    return otherwise(conversion.pair.task, witness)


class Conversion:
    def __init__(self, task: Task, witness: Witness | None = None) -> None:
        """Raises Refused."""
        if task.function:
            raise EquivError("`lossy` compares layer by layer, so it needs the original as an ONNX model")
        self.adapted = emulate.with_interface_of(task.original, transparent(task.optimized))
        self._notes: list[str] = []
        fed = {name for sample in task.domain.samples for name in sample}
        self._require_valid(task)
        models = (emulate.without_defaults(model, fed) for model in (task.original, self.adapted))
        old, new = (Side(model, task.runtime, "model", []).graph for model in models)
        self._as_given, self.is_narrower, self.is_wider = new, has_fewer_bits(old, new), has_fewer_bits(new, old)
        domain = replace(task.domain, ports=tuple(port for port in task.domain.ports if port.name in old.ports))
        original, optimized = (self._emulated(graph, task) for graph in (old, new))
        self.pair = Pair(
            replace(task, original=original, optimized=optimized, domain=domain, use_checker=False), witness
        )
        self.scoring = Scoring(self.pair, (task.original, task.optimized))

    def survey(self, inputs: Iterator[ScoredInput]) -> Survey | None:
        """None if there is no input."""
        pair, survey, guessed = self.pair, None, set[str]()
        original, optimized = map(self._without_saturation, (pair.oracle.original, pair.oracle.optimized))
        for batch in self._in_the_time(inputs):
            if survey is None:
                stand_ins, guessed = find_cuts(original, optimized, self._as_given, batch[0].feeds)
                layers = Layers(original.graph, optimized.graph, stand_ins, original.outputs)
                random = (n for n in original.graph.nodes if attempt(record_of(n).random, original.graph.call(n)))
                skipped = pair.unshared_draws.intersection(name for node in random for name in node.output)
                survey = Survey(layers, original, optimized, pair.task.effort, Positions(pair), skipped)
            survey.walk(batch, guessed)
        return survey

    def ledger(self) -> Ledger:
        try:
            with until(self.pair.task.settings.deadline):
                survey = self.survey(self.scoring.inputs())
        except TimeEnded:
            so_far = self.of_the_runs() if self.scoring.examples else Ledger()
            return so_far.cut_short("before the loss of each layer was measured")
        ledger = self.of_the_runs()
        if survey is None or self.scoring.refusals:
            return replace(ledger, quality=None, quality_from=None)
        # A layer that overflows says more than the NaN that follows from it, so it comes first.
        observations = tuple(entries.observations(survey))
        mismatches = (entry.mismatch for seen in observations for entry in seen.discrepancies)
        return replace(
            ledger,
            observations=(*observations, *ledger.observations),
            entries=entries.entries(survey),
            layers=entries.layers(survey),
            first_tensor=next((mismatch.output for mismatch in mismatches if mismatch), None),
            unproved="a conversion to fewer bits cannot be proved equal",
            region_runs=survey.runs,
            notes=(*ledger.notes, *entries.notes(survey)),
            limitations=(*ledger.limitations, *entries.limitations(survey)),
        )

    def scored(self) -> Ledger:
        """What the whole graphs show on the typical inputs alone."""
        for _ in self.scoring.inputs(typical_only=True):
            pass
        return self.of_the_runs()

    def of_the_runs(self) -> Ledger:
        scoring, pair = self.scoring, self.pair
        notes = [*pair.notes, *self._notes, *pair.domain.sample_notes]
        if scoring.steps:
            notes.append(f"the quality covers {counted(scoring.steps, 'decoding step')}, each graph with its own cache")
        if scoring.reshaped:
            inputs = counted(scoring.reshaped, "input")
            notes.append(f"the quality leaves out {inputs} on which an output's shape moved")
        ledger = Ledger(
            observations=(*scoring.observations(), *pair.observations),
            obligations=tuple(map(Obligation.unless, self._lacks())),
            limitations=(*planned_limitations(pair.task), *scoring.limitations()),
            notes=tuple(dict.fromkeys(notes)),
            examples=scoring.examples,
            rejected=scoring.rejections.complaints.total() + len(scoring.refused_samples),
            sizes={name: span for name, span in scoring.sizes.items() if name in pair.domain.sizes},
            nodes_on_provider=pair.placed,
            nodes=pair.nodes,
            quality=scoring.card.quality,
            quality_from="samples" if scoring.is_from_samples else "generated",
        )
        return with_rejections(ledger, pair.task, scoring.refused_samples)

    def _lacks(self) -> Iterator[str]:
        scoring = self.scoring
        if scoring.examples == scoring.empty:
            cause = (
                "the samples have no elements, or give only NaN"
                if scoring.empty
                else next(iter(scoring.refused_samples.values()), "")
            )
            yield f"no input could be compared: {cause or scoring.rejections.advice()}"
            return
        for name, figure, limit, value in scoring.card.limits():
            if value is None:
                yield f"the budget {figure}={limit:g} could not be measured on {repr(name) if name else 'any output'}"

    def _require_valid(self, task: Task) -> None:
        try:
            side = Side(self.adapted, task.runtime, "converted", [])
            require_valid(task.original, side, use_checker=task.use_checker)
        except Refused as refused:
            lacks_a_kernel = _NO_KERNEL.search(refused.message) or "bfloat16" in refused.message
            if task.runtime.provider.name != "cpu" or not lacks_a_kernel:
                raise
            self._notes.append(f"it was emulated in float32, since {refused.message}")

    def _emulated(self, graph: Graph, task: Task) -> Model:
        return emulate.rounded_after_each_node(graph) if task.runtime.provider.name == "cpu" else graph.model

    def _without_saturation(self, side: Side) -> Side:
        if not (side.plain and emulate.saturates()):
            return side
        shifted = emulate.with_unsigned_weights(side.graph)
        if shifted.proto == side.graph.proto:
            return side
        self._notes.append("this processor's uint8 by int8 kernels saturate, which only the quality includes")
        return replace(side.derived(shifted, f"shifted {side.role}"), outputs=side.outputs)

    def _in_the_time(self, inputs: Iterator[ScoredInput]) -> Iterator[list[ScoredInput]]:
        """A batch that is cut short shows nothing, so further inputs start only if the last would fit again."""
        task = self.pair.task
        while True:
            start = time.monotonic()
            yield from self._batches(inputs)
            has_room = time.monotonic() - start < task.settings.deadline.left
            if not (task.effort.fills_the_time and has_room) or self.scoring.refusals:
                return
            inputs = self.scoring.further_inputs()

    def _batches(self, inputs: Iterator[ScoredInput]) -> Iterator[list[ScoredInput]]:
        batch, taken = [], 0.0
        for entry in inputs:
            trace = self.pair.oracle.original.graph.interpreter.trace(point_of(entry.feeds, self.pair.domain))
            batch.append(entry)
            taken += _ALIVE * trace.largest_bytes + sum(np.size(v) * 4 for v in entry.feeds.values())
            if taken > _BATCH_BYTES or len(batch) >= _MOST_IN_A_BATCH:
                yield batch
                batch, taken = [], 0
        if batch:
            yield batch
