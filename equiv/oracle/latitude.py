"""Finds the output elements on which two runtimes may differ, since ONNX leaves some result before them open."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto
from onnx.helper import make_node, make_tensor_value_info

from equiv.graph.cut import forget_shapes
from equiv.graph.walk import all_graphs, opset, replace_nodes
from equiv.ops.call import op
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import REALS, numpy_type
from equiv.oracle.gaps import Leaves, distance
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Feeds, is_integer, limits

_WAY = "equiv/way"  # 0 as the CPU does, 1 the nearest value that fits, and -1 the other end
# On integers these can overflow, where some runtimes wrap around and others saturate.
_OVERFLOWING = frozenset(
    "Add Sub Mul Neg Abs Pow PRelu MatMul Gemm Einsum CumSum ReduceSum ReduceProd ReduceL1 ReduceSumSquare".split()  # noqa: SIM905
)
_WHERE_OPSET, _DEFINED_MASK_OPSET = 9, 12
Emit = Callable[..., str]


class Latitude:
    """A copy of the graph takes each open result in three ways. What they move is open too."""

    def __init__(self, side: Side) -> None:
        self._side, self._names = side, (f"equiv/open/{number}" for number in count())

    def reached(self, feeds: Feeds) -> Leaves | None:
        """For each output, its flat elements that are open. None if even a shape is, or whether the graph runs."""
        if self._copy is None:
            return {}
        runs = []
        for way in (0, 1, -1):
            try:
                runs.append(self._copy.run(feeds | {_WAY: np.array(way, np.float64)}))
            except RuntimeFailure:
                return None if runs else {}
        base, *others = runs
        if any(name not in other or other[name].shape != base[name].shape for other in others for name in base):
            return None
        return {name: sum(distance(value, other[name]) for other in others) > 0 for name, value in base.items()}  # type: ignore[misc]

    @cached_property
    def _copy(self) -> Side | None:
        model = self._side.graph.model.copy()
        before = model.proto.ByteSize()
        for graph in list(all_graphs(model.proto.graph))[::-1] if opset(model.proto) >= _WHERE_OPSET else ():
            replace_nodes(graph, [each for node in graph.node for each in self._opened(node)])
        if model.proto.ByteSize() == before:
            return None
        forget_shapes(model.proto)
        model.proto.graph.input.append(make_tensor_value_info(_WAY, TensorProto.DOUBLE, []))
        return self._side.derived(model, "probe of open results")

    def _opened(self, node: NodeProto) -> list[NodeProto]:
        """The node, and those that give its open results another value."""
        nodes = [node]

        def emit(operator: str, *operands: str, **attributes: Any) -> str:
            nodes.append(make_node(operator, operands, [next(self._names)], **attributes))
            return nodes[-1].output[0]

        types = [self._side.graph.facts.get(name, UNKNOWN).dtype for name in (*node.input[:1], *node.output[:1])]
        gives_integers = len(types) == 2 and bool(types[1]) and is_integer(numpy_type(types[1]))
        if gives_integers and op(node) in _OVERFLOWING:
            self._beyond_its_type(node, emit, nodes, self._in_float64(node, emit, nodes))
        elif gives_integers and op(node) in ("Cast", "CastLike") and types[0] in REALS:
            self._beyond_its_type(node, emit, nodes, _wide(emit, node.input[0]))
        elif op(node) == "DynamicQuantizeLinear":  # of zeros, its scale is 0 and its codes are 0 / 0
            peak = _wide(emit, emit("ReduceMax", emit("Abs", node.input[0]), keepdims=0))
            is_zero = emit("Not", emit("Greater", peak, _number(emit, 0)))
            for at in range(len(node.output)):
                self._replace(node, at, emit, nodes, is_zero, emit("Add", _WAY, _number(emit, 1)))
        elif op(node) == "Dropout" and node.output[1:] and opset(self._side.model.proto) < _DEFINED_MASK_OPSET:
            self._replace(node, 1, emit, nodes, _is_another_way(emit), emit("Add", _WAY, _number(emit, 1)))
        return nodes

    def _in_float64(self, node: NodeProto, emit: Emit, nodes: list[NodeProto]) -> str:
        has_parameters = op(node).startswith("Reduce") or op(node) == "CumSum"
        operands = [
            name if not name or (at and has_parameters) else _wide(emit, name) for at, name in enumerate(node.input)
        ]
        exact = emit(node.op_type, *operands)
        nodes[-1].attribute.extend(node.attribute)
        return exact

    def _beyond_its_type(self, node: NodeProto, emit: Emit, nodes: list[NodeProto], exact: str) -> None:
        low, high = limits(numpy_type(self._side.graph.facts[node.output[0]].dtype))
        number = partial(_number, emit)
        fits = emit("And", emit("Greater", exact, number(low - 1)), emit("Less", exact, number(high + 1)))
        is_upward = emit("Greater", emit("Mul", exact, _WAY), number(0))
        end = emit("Where", is_upward, number(np.nextafter(float(high), 0) + (high < 2**53) / 2), number(low))
        self._replace(node, 0, emit, nodes, emit("Not", fits), end)

    def _replace(self, node: NodeProto, at: int, emit: Emit, nodes: list[NodeProto], where: str, value: str) -> None:
        name = node.output[at]
        if not name or not (dtype := self._side.graph.facts.get(name, UNKNOWN).dtype):
            return
        node.output[at] = next(self._names)
        chosen = emit("Where", emit("And", where, _is_another_way(emit)), value, _wide(emit, node.output[at]))
        nodes.append(make_node("Cast", [chosen], [name], to=dtype))


def _wide(emit: Emit, name: str) -> str:
    return emit("Cast", name, to=TensorProto.DOUBLE)


def _number(emit: Emit, value: float) -> str:
    return emit("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.float64)))


def _is_another_way(emit: Emit) -> str:
    return emit("Greater", emit("Abs", _WAY), _number(emit, 0))
