"""Takes inputs through the original layer by layer, and keeps what each converted layer loses on them."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from equiv.decide import judge
from equiv.effort import Effort
from equiv.isolation.steps import announce
from equiv.lossy.layer import LayerPair, Span
from equiv.lossy.meter import Loss, Meter, Reading
from equiv.lossy.quality import Sums
from equiv.observation import Observation, Provenance, Symptom
from equiv.ops import record_of
from equiv.ops.call import attempt, op
from equiv.oracle.gaps import Leaves, leaves
from equiv.oracle.side import Side
from equiv.search.conversion.absorption import is_absorbed
from equiv.search.conversion.compensation import made_up_for
from equiv.search.conversion.layers import Layers
from equiv.search.conversion.positions import Positions, merged
from equiv.tolerance import Array, Feeds, is_float
from equiv.verdict import Origin

HALF_LIMIT = float(np.finfo(np.float16).max)
_STRAY_ROWS = 8  # few, so that the worst row of a table is not lost among the others
_PROOFS_OF_HARMLESSNESS = 3  # inputs, each of which costs several runs of the whole model


class ScoredInput(NamedTuple):
    feeds: Feeds
    provenance: Provenance
    is_typical: bool  # a sample or, without any, a generated input of usual size; the figures come from these
    sample: str | None = None  # its name


class Failure(NamedTuple):
    given: ScoredInput
    loss: Loss
    layer: LayerPair
    operands: Feeds


@dataclass
class Record:
    """Of one layer that was converted."""

    pattern: str
    nodes: tuple[str, ...]  # the original's, by their first results
    sums: dict[str, Sums] = field(default_factory=lambda: defaultdict(Sums))
    ratios: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    clipped: int = 0
    elements: int = 0
    failure: Failure | None = None
    harmless: int = 0  # inputs on which it lost more than it declares, and no output moved
    is_presumed_harmless: bool = False  # on further ones
    moves_weights: bool = False
    # For each operand that picks a branch or a stray row of a table, or counts: the values that it has yet to take.
    unreached: dict[str, set[int]] = field(default_factory=dict)


class Survey:
    def __init__(
        self,
        layers: Layers,
        original: Side,
        optimized: Side,
        effort: Effort,
        positions: Positions,
        skipped: Collection[str],
    ) -> None:
        """Results in `skipped` draw random numbers."""
        self.layers, self._original, self._optimized = layers, original, optimized
        self._effort, self._positions, self._skipped = effort, positions, skipped
        self.records: dict[Span, Record] = {}
        self.overflows: list[Failure] = []  # on hostile inputs
        self.too_large: set[str] = set()  # for float16, on the other inputs
        self.runs = 0
        self._looked_into: set[Span] = set()

    def walk(self, inputs: Sequence[ScoredInput], guessed: Collection[str] = ()) -> None:
        """`guessed` cuts are given up as soon as the layers around them pass as one."""
        self._walk(inputs, self.layers.spans)
        failed = [span for span, record in self.records.items() if record.failure and span not in self._looked_into]
        self._looked_into.update(failed)
        joined: set[Span] = set()
        for span in failed:
            failure = self.records[span].failure
            if failure and not failure.loss.overflows and self.layers.opened.isdisjoint(span.results):
                is_guess = all(name in guessed for name in span.results)
                joined.update(
                    made_up_for(self.layers, span, partial(self._fed, [failure.given.feeds]), is_guess=is_guess)
                )
        if joined:
            for span in [span for span in self.records if span in joined or self.layers.opened & set(span.results)]:
                del self.records[span]
            self._walk(inputs, joined)

    def alone(self, span: Span, feeds: Sequence[Feeds]) -> list[Reading]:
        meter, operands = self._fed(feeds, span)
        return [meter.read(entry, meter.before.run(entry)) for entry in operands]

    def _fed(self, feeds: Sequence[Feeds], span: Span) -> tuple[Meter, list[Feeds]]:
        meter = Meter(self.layers.layer(span), self._original, self._optimized)
        names = meter.layer.operands
        return meter, [{name: values[name] for name in names} for values in map(self._original.probe(names), feeds)]

    def _walk(self, inputs: Sequence[ScoredInput], chosen: Collection[Span]) -> None:
        spans, wanted = self.layers.spans, set(chosen)
        last_read = {name: span for span in spans for name in self.layers.operands(span)}
        states = [dict(entry.feeds) for entry in inputs]
        for done, span in enumerate(spans):
            announce("status", f"layer {done + 1:,} of {len(spans):,}")
            meter = Meter(self.layers.layer(span), self._original, self._optimized)
            layer, is_wanted = meter.layer, span in wanted and span.results[0] not in self._skipped
            record = self._record(meter) if is_wanted and not meter.is_unchanged else None
            for entry, values in zip(inputs, states, strict=True):
                operands = {name: values[name] for name in layer.operands if name in values}
                results = meter.before.values(operands)
                if record and not record.failure and all(entry is not other.given for other in self.overflows):
                    self._measure(record, meter, entry, operands, leaves(results))
                if record and self._effort.generated_inputs and not record.failure:
                    self._aim(record, meter, entry, operands)
                for name, alias in zip(span.results, layer.names, strict=True):
                    values[name] = value = results[alias]
                    if record and _is_too_large(value) and _overflow_fails(entry):
                        self.too_large.add(name)
                for name in [name for name in (*operands, *span.results) if last_read.get(name, span) == span]:
                    values.pop(name, None)

    def _record(self, meter: Meter) -> Record:
        layer, graph = meter.layer, self.layers.original
        if layer.span not in self.records:
            nodes = tuple(node.output[0] for node in layer.nodes[0] if node.output[0] in graph.dynamic)
            record = self.records[layer.span] = Record(layer.pattern, nodes)
            record.moves_weights = any(w.match and not w.is_rounded and w.stored.array.ndim > 1 for w in meter.weights)
            if self._effort.generated_inputs:
                record.unreached |= self._positions.first_to_merge(layer)
            strays = {weight.match.name: weight.match.strays for weight in meter.weights if weight.match}
            for node in layer.nodes[0]:
                if op(node) == "If" and node.input[0] in layer.operands:
                    record.unreached[node.input[0]] = {0, 1}
                for table, indices, axes in attempt(record_of(node).lookups, graph.call(node)) or ():
                    excess = strays.get(node.input[table]) if list(axes) == [0] else None
                    if excess is not None and node.input[indices] in layer.operands:
                        worst = np.argsort(-excess)[: min(_STRAY_ROWS, np.count_nonzero(excess))]
                        record.unreached.setdefault(node.input[indices], set()).update(worst.tolist())
        return self.records[layer.span]

    def _aim(self, record: Record, meter: Meter, entry: ScoredInput, operands: Feeds) -> None:
        for name, rows in record.unreached.items():
            while rows and not record.failure and operands[name].size and operands[name].dtype != bool:
                count, aimed = len(rows), np.resize(sorted(rows), operands[name].shape).astype(operands[name].dtype)
                feeds = entry.feeds | ({name: aimed} if name in entry.feeds else {})
                given = ScoredInput(
                    feeds, Provenance(Origin.EVERYDAY if name in entry.feeds else Origin.FREE), is_typical=False
                )
                self._measure(
                    record, meter, given, operands | {name: aimed}, meter.before.run(operands | {name: aimed})
                )
                if len(rows) == count:
                    break

    def _measure(self, record: Record, meter: Meter, entry: ScoredInput, operands: Feeds, exact: Leaves) -> None:
        reading, layer = meter.read(operands, exact), meter.layer
        names = dict(zip(layer.names, layer.span.results, strict=True))
        self.runs += 1
        for name, values in record.unreached.items():
            values.difference_update(np.unique(operands[name]).tolist())
        for loss in reading.losses:
            name = names.get(loss.name, loss.name)
            is_excusable = loss.ratio > 1 and (loss.overflows or meter.may_be_absorbed)
            if loss.ratio <= 1 and not (loss.clipped or reading.clipped) and self._positions.are_in(name):
                loss = _unless_numbers_merge(loss, exact[loss.name], reading.results[loss.name])
            failure = Failure(entry, loss, layer, reading.operands)
            if is_excusable and self._is_harmless(record, name, exact[loss.name], failure):
                record.ratios[name] += 0
                continue
            if loss.overflows and not _overflow_fails(entry):
                self.overflows.append(failure._replace(loss=replace(loss, name=name)))
                continue
            record.ratios[name] = max(record.ratios[name], loss.ratio)
            if loss.ratio > 1 and (not record.failure or loss.ratio > record.failure.loss.ratio):
                record.failure = failure._replace(loss=replace(loss, name=name))
            a = exact[loss.name]
            if reading.results and is_float(a.dtype) and (entry.is_typical or loss.ratio > 1):
                record.clipped += loss.clipped + reading.clipped
                record.elements += a.size + (sum(np.size(v) for v in operands.values()) if reading.clipped else 0)
                # A mask's penalty would drown all else.
                masked = np.abs(a) > HALF_LIMIT if "float16" in record.pattern and _is_too_large(a) else None
                record.sums[name].add(a if masked is None else np.where(masked, np.nan, a), reading.results[loss.name])

    def _is_harmless(self, record: Record, name: str, like: Array, failure: Failure) -> bool:
        if name in self._original.outputs or name not in self.layers.original.position:
            return False
        if record.harmless >= _PROOFS_OF_HARMLESSNESS and (failure.given.is_typical or not failure.loss.overflows):
            record.is_presumed_harmless = True
            return True
        is_harmless = is_absorbed(self._original, name, failure.given.feeds, failure.loss, like)
        record.harmless += is_harmless
        return is_harmless


def _overflow_fails(entry: ScoredInput) -> bool:
    return judge(Observation.of(Symptom.OVERFLOWS, "", entry.provenance)).is_fault


def _unless_numbers_merge(loss: Loss, exact: Array, result: Array) -> Loss:
    if (numbers := merged(exact, result)) is None:
        return loss
    form = f"merges whole numbers: {numbers[0]:g} and {numbers[1]:g} become one"
    return Loss(loss.name, math.inf, form, Symptom.WIPED_OUT, arrays=(exact, result, np.zeros(())))


def _is_too_large(value: object) -> bool:
    is_real = isinstance(value, np.ndarray) and is_float(value.dtype) and value.size
    return bool(is_real and max(np.max(value), -np.min(value)) > HALF_LIMIT)  # type: ignore[call-overload]
