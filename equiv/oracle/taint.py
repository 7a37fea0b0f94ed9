"""Finds the output elements that an overflow, or a result that the specification leaves open, reaches."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from onnx import NodeProto
from onnx.helper import make_node

from equiv.graph.cut import overridden
from equiv.graph.index import Graph
from equiv.graph.model import is_external
from equiv.graph.walk import dependents, subgraphs
from equiv.ops import record_of
from equiv.ops.call import attempt
from equiv.ops.fact import UNKNOWN, Source, fact_of_array
from equiv.ops.interval import HALF_PRECISION, REALS, float_limits
from equiv.ops.rounding import EXACT
from equiv.ops.tensors import DOUBLE, FLOAT
from equiv.oracle.gaps import Leaves, distance
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds, widened

_PEAK, _POISON = "equiv/peak/", "equiv/poison/"
# An element that none of these moves does not depend on what they replace. Each scales a ramp, which breaks ties.
_STAND_INS = (0, 1, -7, np.nan)
_FIRST_AND_LAST = (1e30, -1e30)  # in any order
_LATER_NODES = 8  # about one normalization; each is held in memory


class Spoilt(NamedTuple):
    """A node that turned finite operands into Inf or NaN."""

    node: NodeProto
    overflowed: bool  # and did not merely leave its domain, as Log(0) does


def _lost(names: Sequence[str], overflowed: bool, values: Feeds) -> Leaves:
    numbers = {name: widened(values[name]) for name in names}
    return {name: ~np.isfinite(value) if overflowed else np.isinf(value) for name, value in numbers.items()}


class Taint:
    def __init__(self, side: Side) -> None:
        # Another provider may lose a NaN, simplify `x - x` away, or die of these odd graphs, as OpenVINO does.
        # But half precision overflows only there, since the CPU computes it in float32.
        has_halves = any(fact.dtype in HALF_PRECISION for fact in side.graph.facts.values())
        self._side, self._graph = side if has_halves else side.on_cpu or side, side.graph
        self._overridden: dict[tuple[str, ...], Side] = {}
        self._probe = lru_cache(maxsize=2 * _LATER_NODES)(self._side.probe)

    def spoilt(self, feeds: Feeds) -> list[Spoilt] | None:
        """None if it cannot be told."""
        try:
            seen = self._peaks.run(feeds) if self._peaks.outputs else {}
        except RuntimeFailure:
            return None

        def poisoned(names: Iterable[str]) -> bool:
            return any(np.isnan(seen.get(_POISON + name, 0)) for name in names)

        def huge(name: str) -> bool:
            peak = float(seen.get(_PEAK + name, 0))
            return peak > 0 and peak >= math.sqrt(float_limits(self._graph.facts[name].dtype)[2])

        found = [
            Spoilt(node, record.overflows_early or any(map(huge, operands)))
            for node, operands in zip(self._graph.nodes, self._graph.reads, strict=True)
            if poisoned(node.output) and not poisoned(operands)
            if (record := record_of(node)).rounding is not EXACT or subgraphs(node) or any(map(huge, operands))
        ]
        # Where one row has overflowed, another may do so a few nodes later.
        first = [name for entry in found if entry.overflowed for name in entry.node.output]
        after = dependents(self._graph.proto.graph, first, through_shapes=False).difference(first)
        later = (node for node in self._graph.nodes if poisoned(after.intersection(node.output)))
        return found + [Spoilt(node, True) for node in islice(later, _LATER_NODES)]

    def of_spoilt(self, feeds: Feeds, spoilt: Sequence[Spoilt], *, infinities: bool = False) -> Leaves:
        """What an overflow reaches; with `infinities`, also what any Inf from finite operands does."""
        reached: Leaves = {}
        # One at a time, since a later tensor that is held at its value would hide an earlier one.
        for node, overflowed in (entry for entry in spoilt if infinities or entry.overflowed):
            names = tuple(name for name in node.output if name and self._graph.facts[name].dtype in REALS)
            for name, mask in self._reached(feeds, names, partial(_lost, names, overflowed)).items():
                reached[name] = mask | reached.get(name, False)
        return reached

    def of_unordered(self, feeds: Feeds) -> Leaves:
        """What depends on where a NaN is sorted."""
        ordered = dict.fromkeys(node.input[0] for node in self._graph.nodes if record_of(node).orders)
        names = tuple(name for name in ordered if self._graph.facts.get(name, UNKNOWN).dtype in REALS)
        return self._reached(
            feeds, names, lambda values: {name: np.isnan(widened(values[name])) for name in names}, _FIRST_AND_LAST
        )

    def of_undefined(self, feeds: Feeds) -> Leaves:
        nodes = [node for node in self._graph.nodes if self._may_be_undefined(node)]

        def marks(values: Feeds) -> Leaves:
            facts = self._graph.facts | {
                name: fact_of_array(value, Source.DEFAULT)
                for name, value in values.items()
                if isinstance(value, np.ndarray)
            }
            found = {node.output[0]: attempt(record_of(node).defined, self._graph.call(node, facts)) for node in nodes}
            return {name: ~np.asarray(defined) for name, defined in found.items() if defined is not None}

        return self._reached(
            feeds, tuple(name for node in nodes for name in (*node.input, node.output[0]) if name), marks
        )

    def of_ties(self, feeds: Feeds) -> Leaves:
        """ONNX gives the first of equal elements first, and PyTorch any."""
        nodes = [node for node in self._graph.nodes if node.op_type == "TopK" and len(node.output) > 1]

        def tied(node: NodeProto, values: Feeds) -> Array:
            axis = self._graph.call(node).get("axis", -1)
            rows, picked = (np.moveaxis(values[name], axis, -1) for name in (node.input[0], node.output[0]))
            ordered = np.sort(rows, -1)
            repeated = np.unique(ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]])
            return np.moveaxis(np.isin(picked, repeated), -1, axis)

        names = tuple(name for node in nodes for name in (node.input[0], *node.output))
        return self._reached(feeds, names, lambda values: {node.output[1]: tied(node, values) for node in nodes})

    def _may_be_undefined(self, node: NodeProto) -> bool:
        # A rule that needs no values to say yes spares a run.
        rule = record_of(node).defined
        if self._side.function and node.op_type.startswith("Scatter"):  # the source says what a repeated index does
            return False
        return rule is not None and not np.all(attempt(rule, self._graph.call(node)))

    def _reached(
        self,
        feeds: Feeds,
        names: tuple[str, ...],
        marks: Callable[[Feeds], Leaves],
        stand_ins: Sequence[float] = _STAND_INS,
    ) -> Leaves:
        """For each output, the flat elements that move when the marked ones are replaced."""
        if not names:
            return {}
        try:
            values = self._probe(names)(feeds)
            marked = {name: mask for name, mask in marks(values).items() if mask.any()}
            if not marked:
                return {}
            side = self._with_inputs({name: values[name] for name in marked})
            base = side.run(feeds | values)
        except RuntimeFailure:
            return {}
        reached = {name: np.zeros(value.size, bool) for name, value in base.items()}
        for number in stand_ins:
            with np.errstate(all="ignore"), contextlib.suppress(RuntimeFailure):
                ramps = {n: number * np.linspace(1, 9, mask.size).reshape(mask.shape) for n, mask in marked.items()}
                others = {n: np.where(marked[n], ramp.astype(values[n].dtype), values[n]) for n, ramp in ramps.items()}
                for name, value in side.run(feeds | others).items():
                    if name in base:
                        reached[name] |= distance(base[name], value) > 0 if value.shape == base[name].shape else True
        return reached

    def _with_inputs(self, values: Leaves) -> Side:
        if tuple(values) not in self._overridden:
            model = overridden(self._graph.model, values, self._side.outputs)
            self._overridden[tuple(values)] = self._side.derived(model, "overflow probe")
        return self._overridden[tuple(values)]

    @cached_property
    def _peaks(self) -> Side:
        """Two numbers for each float tensor, since the tensors themselves might not fit in memory."""
        model, facts = self._graph.model.copy(), self._graph.facts
        used = dict.fromkeys([*chain(*self._graph.reads), *self._graph.position])
        weights = {name for name, tensor in self._graph.constants.items() if is_external(tensor)}
        watched = [name for name in used if facts.get(name, UNKNOWN).dtype in REALS and name not in weights]
        for name in watched:
            wide, zero = f"equiv/wide/{name}", f"equiv/zero/{name}"
            model.proto.graph.node.extend(
                [
                    make_node("Cast", [name], [wide], to=DOUBLE if facts[name].dtype == DOUBLE else FLOAT),
                    make_node("Abs", [wide], [f"{wide}/abs"]),
                    make_node("ReduceMax", [f"{wide}/abs"], [_PEAK + name], keepdims=0),
                    make_node("Sub", [wide, wide], [zero]),  # NaN unless finite
                    make_node("ReduceSum", [zero], [_POISON + name], keepdims=0),
                ]
            )
        outputs = [prefix + name for name in watched for prefix in (_PEAK, _POISON)]
        return self._side.derived(Graph(model).extract(outputs), "overflow probe")
