"""Measures one layer's loss, on the original's own activations, against what the layer declares.

The original is given the operands and the weights as the converted layer rounds them. What is then left of the gap
must lie within half a step of the result, or within what noise of the declared size does to the layer.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto
from onnx.helper import make_node

from equiv.graph.index import Graph
from equiv.graph.walk import reads
from equiv.lossy.codes import (
    Encoding,
    constant,
    division_error,
    dtype_of,
    half_step,
    narrows,
    operand,
    result_grid,
    widens,
)
from equiv.lossy.decoding import Stored
from equiv.lossy.excess import FEWEST_RUNS, MOST_RUNS, Excess
from equiv.lossy.layer import LayerPair, dequantization
from equiv.lossy.weights import Weight, converted_weights, fed
from equiv.observation import Symptom
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, op
from equiv.ops.interval import HALF_PRECISION, numpy_type
from equiv.oracle.gaps import MARGIN, Leaves, distance, leaves, rms, structural_difference, thinned
from equiv.oracle.noise import Noise
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds, epsilon, is_float, is_integer, limits, widened

_ROUNDED = "/rounded"
_LOWEST_CAP = 1e4  # that a float16 converter puts on constants
_KERNEL_ROUNDING = 64  # epsilons of float32, by which two kernels' results usually differ; noisy runs cover more
_TYPICAL_QUANTILE = 0.25  # of a result's sizes; low, since a causal mask's penalty fills half of a tensor


@dataclass(frozen=True)
class Loss:
    """Of one result, on one input."""

    name: str
    ratio: float
    form: str = ""  # what the loss looks like, if it is beyond the declared one
    symptom: Symptom = Symptom.BEYOND_DECLARED_LOSS  # if it is
    clipped: int = 0  # elements
    # What it should be, what it is, and the declared loss of each element.
    arrays: tuple[Array, Array, Array] | None = None

    @property
    def overflows(self) -> bool:
        return self.symptom is Symptom.OVERFLOWS


class Reading(NamedTuple):
    losses: list[Loss]
    results: Leaves  # the converted layer's
    operands: Feeds  # as it got them
    clipped: int = 0  # elements of the operands


class Meter:
    def __init__(self, layer: LayerPair, original: Side, optimized: Side) -> None:
        self.layer, self._optimized = layer, optimized
        self.before = original.derived(layer.before, "layer of the original")
        self._before, self._after = (
            Graph(layer.before),
            optimized.derived(layer.after, "layer of the optimized model"),
        )
        self._rng, self._nudged = np.random.default_rng(0), list[dict[str, Array]]()

    @cached_property
    def is_unchanged(self) -> bool:
        kinds = [[(op(node), node.attribute) for node in nodes] for nodes in self.layer.nodes]
        if (
            kinds[0] == kinds[1]
            and len(kinds[0]) == len(self.layer.operands) == 1
            and record_of(self.layer.nodes[0][0]).measures
        ):
            return True
        old, new = self._before.numbering.own, Graph(self.layer.after).numbering.own
        return all(old[name] == new[name] for name in self.layer.names)

    @cached_property
    def weights(self) -> list[Weight]:
        return converted_weights(self._before, self._after.graph)

    @cached_property
    def may_be_absorbed(self) -> bool:
        """Whether an excess is excused if no output shows it. Wrong weights are a fault whatever comes after them."""
        return all(
            weight.stored.array.size == 1 or (weight.match and np.abs(weight.match.values).max() >= _LOWEST_CAP)
            for weight in self.weights
        )

    def read(self, operands: Feeds, exact: Leaves) -> Reading:
        """`exact` is what the original's layer gives for these operands."""
        reading = self._read(operands, exact)
        if any(loss.ratio > 1 for loss in reading.losses) and self._unclipped:
            second = self._unclipped._read(operands, exact)
            return reading._replace(losses=second.losses) if all(loss.ratio <= 1 for loss in second.losses) else reading
        return reading

    def gap(self, operands: Feeds) -> Array | None:
        """Between the two layers' results, flat and unjudged. None if their shapes differ."""
        a, b = self.before.run(operands), self._after.run(operands)
        if structural_difference(a, b):
            return None
        return np.concatenate([_finite(widened(b[name]) - widened(a[name])).reshape(-1) for name in a], dtype=float)

    def _read(self, operands: Feeds, exact: Leaves) -> Reading:
        given = {name: self._saturated(name, value) for name, value in operands.items()}
        try:
            values = self._with_entries.values(given)
        except RuntimeFailure as failure:
            return Reading([Loss(name, math.inf, str(failure), Symptom.REFUSED) for name in exact], {}, given)
        results, rounded, clipped = leaves({name: values[name] for name in self.layer.names}), {}, 0
        for name, (node, _) in self._entries.items():
            value, wanted = values[name + _ROUNDED], given[name]
            rounded[name] = np.asarray(np.where(np.isfinite(value), value, wanted), wanted.dtype)
            scale = constant(self._after.graph, operand(node, 1))
            if name not in self.layer.encoded and scale is not None:
                step = np.abs(widened(scale)).max()
                reach = step + division_error(self._after.graph, node, wanted, step)
                clipped += int(np.count_nonzero(np.abs(rounded[name] - wanted) > reach))
        is_exact = not (rounded or self._substitutes) and all(given[name] is operands[name] for name in given)
        expected = exact if is_exact else self._substituted.run(given | rounded | self._substitutes)
        if difference := structural_difference(expected, results):
            return Reading([Loss(name, math.inf, difference[1], difference[0]) for name in exact], {}, given)
        losses = [self._loss(name, value, results, given) for name, value in expected.items()]
        return Reading(losses, results, given, clipped)

    def _saturated(self, name: str, value: Any) -> Any:
        """If an operand overflows, that is the fault of the layer that makes it."""
        if self.layer.encoded.get(name) not in HALF_PRECISION or not value.size:
            return value
        low, high = limits(numpy_type(self.layer.encoded[name]))
        if low <= value.min() and value.max() <= high:
            return value
        return np.where(np.isinf(value), value, value.clip(low, high))

    def _loss(self, name: str, expected: Array, results: Leaves, operands: Feeds) -> Loss:
        result = results[name]
        if expected.dtype.kind in "Oc" or not expected.size:
            return Loss(name, math.inf if distance(expected, result).any() else 0, "throughout")
        a, b, graph = np.asarray(widened(expected)), np.asarray(widened(result)), self._after.graph
        slack, clipped = np.zeros((), a.dtype), 0
        if not (is_finite := np.isfinite(a)).all():  # the original has lost these itself
            a, b = np.where(is_finite, a, 0), np.where(is_finite, b, 0)
        if is_float(expected.dtype):
            if encoding := self._exits.get(name, (None, ""))[0]:
                within, slack = encoding.rounding(graph, a)
                clipped, a = int(np.count_nonzero(np.abs(within - a) > slack)) if encoding.grid else 0, within
            typical = np.quantile(np.abs(thinned(a)), _TYPICAL_QUANTILE, method="lower")
            slack = slack + _KERNEL_ROUNDING * epsilon(a.dtype) * (np.abs(a) + typical) + np.finfo(a.dtype).tiny
            slack = slack + half_step(a, expected.dtype) if expected.itemsize < a.itemsize else slack
        gap = np.asarray(b - a if is_float(expected.dtype) else distance(expected, result).reshape(a.shape))
        if not np.isfinite(b).all():
            halves = any(dtype_of(graph, entry) == TensorProto.FLOAT16 for entry in graph.makers)
            symptom = Symptom.OVERFLOWS if halves else Symptom.NOT_FINITE
            return Loss(name, math.inf, "it gives NaN or Inf", symptom, arrays=(a, b, slack))
        if (np.abs(gap) > slack).any() and is_float(expected.dtype):
            slack = slack + self._original_rounding(name, operands)
        over = np.abs(gap) - slack
        if over.max() <= 0:
            own = rms(thinned(gap / slack)) if gap.any() else 0
            shares = [weight.match.loss for weight in self.weights if weight.match and weight.is_rounded]
            return Loss(name, min(max([own, *shares]), 1) / MARGIN, clipped=clipped)
        noises = (
            _finite(widened(run[name]) - widened(base[name])) for base, run in self._noisy_runs(operands, results)
        )
        excess = Excess(a, np.copysign(np.maximum(over, 0), gap), slack, next(noises, np.zeros(())) + np.zeros_like(a))
        while not excess.is_settled:
            excess.allow(next(noises, np.zeros(())) + np.zeros_like(a))
        ratio, form = excess.worst()
        return Loss(name, ratio, form, clipped=clipped, arrays=(a, b, excess.declared) if ratio > 1 else None)

    def _original_rounding(self, name: str, operands: Feeds) -> float:
        """Of a typical element. Where terms cancel, the original's own sum is less exact than one of integers."""
        base = self.before.run(operands)
        runs = (run for run in self._original_noise.runs(operands, base, 1) if not structural_difference(*run))
        return max((float(np.median(_finite(distance(*(thinned(r[name]) for r in run))))) for run in runs), default=0)

    @cached_property
    def _original_noise(self) -> Noise:
        return Noise(self.before, None)

    def _noisy_runs(self, operands: Feeds, results: Leaves) -> Iterator[tuple[Leaves, Leaves]]:
        """Each with what it is measured from."""
        side, noise, stored = self._noise
        unmoved = operands | {entry.name: entry.array for entry in stored}
        if not side.plain and not noise.problem:
            base = noise.run(unmoved, only=()) or results
        elif stored:  # a weight that is fed is not packed, which may select another kernel
            base = side.run(unmoved)
        else:
            base = results
        for count in range(MOST_RUNS):
            nudged = self._nudged[count] if count < len(self._nudged) else {s.name: s.nudged(self._rng) for s in stored}
            if count == len(self._nudged) and count < FEWEST_RUNS:  # every input needs these; more would cost memory
                self._nudged.append(nudged)
            noisy = (
                side.run(operands | nudged) if noise.problem or not noise.operators else noise.run(operands | nudged)
            )
            if noisy and not structural_difference(base, noisy):
                yield base, noisy

    @cached_property
    def _noise(self) -> tuple[Side, Noise, list[Stored]]:
        graph, stored = self._after.graph, [weight.stored for weight in self.weights if not weight.is_rounded]
        side = self._after.derived(
            fed(self.layer.after, {entry.name: entry.array for entry in stored}), self._after.role
        )
        known = {node.output[0] for node, _ in self._entries.values()} | {end for _, end in self._exits.values()}
        shared = set(self._before.numbering.own.values())
        dithered = {
            node.output[0]
            for node in graph.all_nodes
            if _quantizes(graph, node)
            and node.output[0] not in known
            and graph.numbering.own[node.output[0]] not in shared
        }
        return side, Noise(side, None, known if side.plain else (), dithered), stored

    @cached_property
    def _substitutes(self) -> dict[str, Array]:
        return {weight.match.name: weight.match.values for weight in self.weights if weight.match and weight.is_rounded}

    @cached_property
    def _substituted(self) -> Side:
        if not self._substitutes:
            return self.before
        return self.before.derived(fed(self.layer.before, self._substitutes), self.before.role)

    @cached_property
    def _entries(self) -> dict[str, tuple[NodeProto, NodeProto]]:
        """For each operand that the layer reads only rounded: the node that rounds it, and one that undoes that."""
        graph, found = self._after.graph, {}
        for start in self.layer.operands:
            name, dtype = start, dtype_of(graph, start)
            while dtype in (TensorProto.FLOAT, TensorProto.DOUBLE):
                readers = [node for node in graph.nodes if name in reads(node) and not record_of(node).measures]
                if len(readers) != 1 or readers[0].input[0] != name:
                    break
                node, name = readers[0], readers[0].output[0]
                if narrows(graph, node) and op(node) == "Cast":
                    found[start] = node, make_node("Cast", [name], [start + _ROUNDED], to=dtype)
                elif narrows(graph, node):
                    grid = node.input[1:] or node.output[1:]
                    found[start] = node, dequantization(node, grid, name, start + _ROUNDED)
                if not widens(graph, node):
                    break
        return found

    @cached_property
    def _with_entries(self) -> Side:
        model = self.layer.after.copy()
        model.proto.graph.node.extend(node for _, node in self._entries.values())
        model.proto.graph.output.extend(ValueInfoProto(name=name + _ROUNDED) for name in self._entries)
        return self._after.derived(model, self._after.role)

    @cached_property
    def _exits(self) -> dict[str, tuple[Encoding, str]]:
        """For each result that is rounded last of all: how, and the rounded tensor."""
        graph, found = self._after.graph, {}
        for result in self.layer.names:
            name = result
            while (maker := graph.makers.get(name)) is not None and widens(graph, maker):
                name = maker.input[0]
            encoding = Encoding.of(graph, name) if name != result else None
            if encoding and (encoding.grid or encoding.dtype in HALF_PRECISION):
                found[result] = encoding, name
        return found

    @cached_property
    def _unclipped(self) -> "Meter | None":
        """The layer without the round trips in its midst, which may clip or divide coarsely as no noise does."""
        graph, model = self._after.graph, self.layer.after.copy()
        known = {node.output[0] for node, _ in self._entries.values()} | {end for _, end in self._exits.values()}
        for node in model.proto.graph.node:
            maker = graph.makers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
            is_inner = maker and maker.op_type == "QuantizeLinear" and maker.output[0] in graph.live - known
            if maker and is_inner and _share_a_grid(graph, maker, node):
                node.CopyFrom(make_node("Cast", maker.input[:1], node.output, to=dtype_of(graph, node.output[0])))
        if model.proto == self.layer.after.proto:
            return None
        return Meter(replace(self.layer, after=model), self.before, self._optimized)


def _quantizes(graph: Graph, node: NodeProto) -> bool:
    if result_grid(node):
        dtype = numpy_type(dtype_of(graph, node.output[0]))
        return is_integer(dtype) and dtype.kind in "iu"
    return bool(attempt(record_of(node).quantizes_inside, Call(node, [], 1)))


def _share_a_grid(graph: Graph, quantizer: NodeProto, dequantizer: NodeProto) -> bool:
    """By values, since each node gets a widened copy of a half-precision scale."""

    def are_equal(slot: int) -> bool:
        names = operand(quantizer, slot), operand(dequantizer, slot)
        a, b = (constant(graph, name) for name in names)
        return names[0] == names[1] or (a is not None and b is not None and np.array_equal(a, b))

    return _axis(quantizer) == _axis(dequantizer) and are_equal(1) and are_equal(2)


def _axis(node: NodeProto) -> tuple[int, int]:
    call = Call(node, [], 1)
    return call.get("axis", 1), call.get("block_size", 0)


def _finite(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values, nan=0, posinf=0, neginf=0))
