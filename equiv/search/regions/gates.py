"""Lets each changed weight act, where a unit that is seldom active stands between it and a region's results."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto
from onnx.helper import make_node

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes, attribute
from equiv.inputs.landmarks import thresholds
from equiv.ops import record_of
from equiv.ops.call import attempt
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import REALS
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.aiming.steer import Setpoint
from equiv.tolerance import Array, Feeds, widened

_FLAT = 1e-4  # of the most active unit's range; a fault behind less would be within rtol
_PAST = 0.1  # of the way to a threshold, by which a unit is taken beyond it
_OVERTAKING = 2  # times the way to the winner, which may move too


class Unit(NamedTuple):
    """One channel of a gate's result."""

    gate: str
    channel: int


def gates_in(graph: Graph) -> list[NodeProto]:
    return [node for node in graph.nodes if _is_a_gate(graph, node)]


def with_open_gates(graph: Graph) -> Model:
    """Each gate passes its operand on as it is, and so does each activation that is fused into a node."""
    model = graph.model.copy()
    for node in all_nodes(model.proto.graph.node):
        if _is_a_gate(graph, node) and _can_open(graph, node):
            for output in (output for output in model.proto.graph.output if output.name == node.output[0]):
                output.ClearField("type")
            node.CopyFrom(make_node("Identity", [_gated(graph, node)], node.output))
        elif attribute(node, "activation") is not None:
            for at in reversed(range(len(node.attribute))):
                if node.attribute[at].name.startswith("activation"):
                    del node.attribute[at]
    return model


class GateWatch:
    """Keeps the range of each unit of the original's gates, over the operands that it is shown."""

    def __init__(self, side: Side, gates: Sequence[NodeProto]) -> None:
        graph = self._graph = side.graph
        self._gates = {node.output[0]: node for node in gates}
        self._probe = side.probe([*self._gates, *(_gated(graph, node) for node in gates)])
        self._has_images = any("Conv" in node.op_type for node in graph.nodes)
        self._ranges: dict[str, tuple[Array, Array]] = {}

    def observe(self, operands: Feeds) -> None:
        with contextlib.suppress(RuntimeFailure):
            tensors = self._probe(operands)
            for name, node in self._gates.items():
                values = self._activity(node, tensors)
                if not values.size:
                    continue
                low, high = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
                if name in self._ranges and self._ranges[name][0].shape != low.shape:  # that axis holds no channels
                    continue
                before = self._ranges.get(name, (low, high))
                self._ranges[name] = np.fmin(before[0], low), np.fmax(before[1], high)

    def idle(self) -> Iterator[Unit]:
        for name, (low, high) in self._ranges.items():
            with np.errstate(all="ignore"):
                spans = np.nan_to_num(high - low)
            yield from (Unit(name, int(at)) for at in np.flatnonzero(spans <= _FLAT * spans.max()))

    def target(self, unit: Unit, operands: Feeds) -> Setpoint:
        """What would wake it: its operand's element that is nearest to a threshold, taken past that."""
        node = self._gates[unit.gate]
        name = _gated(self._graph, node)
        values = widened(self._probe(operands)[name])
        places = self._by_channel(np.arange(values.size).reshape(values.shape))
        places = places[unit.channel % len(places)]
        own = values.reshape(-1)[places].astype(float)
        if sign := _contest(self._graph, node):
            behind = np.nan_to_num((sign * self._by_channel(values)).max(axis=0) - sign * own, nan=np.inf)
            best = int(np.argmin(behind))
            return Setpoint(name, float(own[best] + sign * behind[best] * _OVERTAKING), int(places[best]))
        levels = np.concatenate([[], *(found for tensor, found in thresholds(self._graph, [node]) if tensor == name)])
        gaps = np.nan_to_num((levels if levels.size else np.zeros(1))[:, None] - own, nan=np.inf)
        level, nearest = np.unravel_index(np.argmin(abs(gaps)), gaps.shape)
        return Setpoint(name, float(own[nearest] + gaps[level, nearest] * (1 + _PAST)), int(places[nearest]))

    def _activity(self, node: NodeProto, tensors: Feeds) -> Array:
        """Each channel's results or, where the gate keeps only a winner, whether it won."""
        result = widened(tensors[node.output[0]])
        if not _keeps_the_winner(node):
            return self._by_channel(result)
        scores = _contest(self._graph, node) * self._by_channel(widened(tensors[_gated(self._graph, node)]))
        if not result.size or result.size != scores.shape[1]:  # it is not the channels that compete
            return np.empty((0, 0))
        won = scores == scores.max(axis=0)
        return np.pad(won, ((0, 0), (1, 0))).astype(float)  # from 0, so that one which always wins has a range too

    def _by_channel(self, values: Array) -> Array:
        axis = 1 if self._has_images and values.ndim > 2 else -1
        values = np.moveaxis(np.atleast_1d(values), axis, 0)
        return values.reshape(len(values), values.size // max(len(values), 1))


def _is_a_gate(graph: Graph, node: NodeProto) -> bool:
    if not _has_one_live_operand(graph, node) or graph.facts.get(_gated(graph, node), UNKNOWN).dtype not in REALS:
        return False
    return record_of(node).gates or (bool(_contest(graph, node)) and _follows_a_layer(graph, node))


def _can_open(graph: Graph, node: NodeProto) -> bool:
    """Whether its readers could take its operand in place of its result."""
    return not graph.readers.get(node.output[0]) if _keeps_the_winner(node) else not record_of(node).steps


def _contest(graph: Graph, node: NodeProto) -> int:
    return attempt(record_of(node).contest, graph.call(node)) or 0


def _keeps_the_winner(node: NodeProto) -> bool:
    return record_of(node).contest is not None and not record_of(node).attends


def _follows_a_layer(graph: Graph, node: NodeProto) -> bool:
    """Whether its operand has channels with weights of their own, which attention scores do not."""
    while (maker := graph.makers.get(_gated(graph, node))) is not None and _has_one_live_operand(graph, maker):
        if maker.op_type.endswith(("Gemm", "MatMul", "Conv")):
            return True
        node = maker
    return False


def _has_one_live_operand(graph: Graph, node: NodeProto) -> bool:
    return sum(name in graph.live for name in node.input) == 1


def _gated(graph: Graph, node: NodeProto) -> str:
    return next(name for name in node.input if name in graph.live)
