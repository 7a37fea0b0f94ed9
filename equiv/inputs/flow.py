"""Follows an input's values forwards, through moves, casts and constant offsets, to the operators that use them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from equiv.graph.operators import MOVES_FIRST_OPERAND, SIZE_OPERANDS
from equiv.graph.walk import all_nodes, attribute, consumers, producers, small_constants
from equiv.ops.call import op
from equiv.tolerance import Array

_MAX_USES = 2000
# Past these, a value no longer scales what follows.
_FORGET_MAGNITUDE = ("Shape", "Size", "NonZero", "ArgMax", "ArgMin", "Equal", "Less", "Greater", "Softmax", "Sigmoid")


@dataclass(frozen=True)
class Use:
    """Operand `operand` of `node` holds `scale * x + offset`, where the offset lies between `least` and `most`."""

    node: NodeProto
    operand: int
    scale: float = 1
    least: float = 0
    most: float = 0

    def pulled_back(self, low: float, high: float) -> tuple[float, float]:
        """The range of x that keeps the operand within low..high."""
        ends = (low - self.least) / self.scale, (high - self.most) / self.scale
        return ends if self.scale > 0 else (ends[1], ends[0])


class Flow:
    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._nodes = list(all_nodes(graph.node))
        self.readers = consumers(self._nodes)
        self.makers = producers(self._nodes)

    @cached_property
    def constants(self) -> dict[str, Array]:
        found = small_constants(self._graph)
        for node in self._nodes:
            if op(node) in ("Identity", "Cast", "CastLike") and node.input[0] in found:
                found[node.output[0]] = found[node.input[0]]
        return found

    def uses(self, name: str) -> Iterator[Use]:
        """Every use, those that pass the value on included."""
        pending, seen = [(name, 1.0, 0.0, 0.0)], {name}
        while pending and len(seen) < _MAX_USES:
            tensor, *affine = pending.pop()
            for node in self.readers.get(tensor, ()):
                for operand in (index for index, entry in enumerate(node.input) if entry == tensor):
                    use = Use(node, operand, *affine)
                    yield use
                    if onward := self._passed_on(use):
                        outputs = [entry for entry in node.output if entry and entry not in seen]
                        seen.update(outputs)
                        pending += [(entry, *onward) for entry in outputs]

    def other_constant(self, use: Use) -> Array | None:
        value = self.constants.get(use.node.input[1 - use.operand]) if len(use.node.input) == 2 else None
        return value.astype(np.float64) if value is not None and value.size else None

    def _passed_on(self, use: Use) -> tuple[float, float, float] | None:
        name, same = op(use.node), (use.scale, use.least, use.most)
        if name in MOVES_FIRST_OPERAND or name in ("CastLike", "ReduceMax", "ReduceMin"):
            return same if use.operand == 0 else None
        if name == "Cast":
            return None if attribute(use.node, "to") == TensorProto.BOOL else same
        if name == "Concat" or (name == "Where" and use.operand):
            return same
        other = self.other_constant(use)
        if other is None or not np.isfinite(other).all():
            return None
        low, high = float(other.min()), float(other.max())
        if name == "Add":
            return use.scale, use.least + low, use.most + high
        if name == "Sub" and use.operand == 0:
            return use.scale, use.least - high, use.most - low
        if name == "Sub":
            return -use.scale, low - use.most, high - use.least
        if low == high != 0 and (name == "Mul" or (name == "Div" and use.operand == 0)):
            factor = low if name == "Mul" else 1 / low
            least, most = sorted((use.least * factor, use.most * factor))
            return (use.scale * factor, least, most) if use.scale * factor else None
        return None

    def downstream(self, name: str, stop: tuple[str, ...] = ("Shape", "Size")) -> Iterator[Use]:
        """The uses of everything computed from the tensor's values, however indirectly."""
        pending, seen = [name], {name}
        while pending:
            tensor = pending.pop()
            for node in self.readers.get(tensor, ()):
                yield Use(node, list(node.input).index(tensor))
                if op(node) not in stop:
                    pending += [entry for entry in node.output if entry and entry not in seen]
                    seen.update(node.output)

    def sets_a_size(self, name: str) -> NodeProto | None:
        uses = self.downstream(name, _FORGET_MAGNITUDE)
        return next((use.node for use in uses if use.operand in SIZE_OPERANDS.get(op(use.node), ())), None)

    def reaches_attention(self, name: str) -> bool:
        return any("Softmax" in use.node.op_type or "Attention" in use.node.op_type for use in self.downstream(name))

    def origin(self, name: str) -> NodeProto | None:
        """The node that made a tensor's values, before any move or cast."""
        node = self.makers.get(name)
        for _ in range(_MAX_USES):
            if node is None or not (op(node) in MOVES_FIRST_OPERAND or op(node) == "Cast"):
                break
            node = self.makers.get(node.input[0])
        return node
