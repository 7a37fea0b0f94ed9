"""The numbers worth trying: the graphs' constants, and the inputs that bring a tensor to a threshold."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from equiv.graph.operators import COMPARES, MOVES_FIRST_OPERAND
from equiv.graph.walk import all_nodes, attribute
from equiv.inputs.flow import Flow
from equiv.ops.call import op
from equiv.tolerance import is_float, is_integer, limits

_MAX_HINTS = 48
_FEW = 16
_MAX_DEPTH = 12
_MAX_NODES = 400
_FIRST_LOST: dict[int, float] = {
    TensorProto.INT8: 2**7 + 1,
    TensorProto.UINT8: 2**8 + 1,
    TensorProto.INT16: 2**15 + 1,
    TensorProto.UINT16: 2**16 + 1,
    TensorProto.INT32: 2**31 + 1,
    TensorProto.UINT32: 2**32 + 1,
    TensorProto.BFLOAT16: 2**8 + 1,
    TensorProto.FLOAT16: 2**11 + 1,
    TensorProto.FLOAT: 2**24 + 1,
}
_THRESHOLDS = COMPARES | {"Clip", "Min", "Max"}
_PASS_THROUGH = MOVES_FIRST_OPERAND | {"Cast", "Relu", "Clip", "Floor", "Ceil", "Round"}
# Filled with the value, or for a sum with the value and zeros, these give it back.
_KEEP_A_CONSTANT_FILL = {
    "ReduceSum",
    "ReduceMean",
    "ReduceMax",
    "ReduceMin",
    "AveragePool",
    "GlobalAveragePool",
    "MaxPool",
}
_INVERSES: dict[str, Callable[[float], tuple[float, ...]]] = {
    "Neg": lambda y: (-y,),
    "Abs": lambda y: (y, -y, 0.0),
    "Sqrt": lambda y: (y * y,),
    "Exp": lambda y: (math.log(y),),
    "Log": lambda y: (math.exp(y),),
    "Tanh": lambda y: (math.atanh(y),),
    "Sigmoid": lambda y: (math.log(y / (1 - y)),),
    "Reciprocal": lambda y: (1 / y,),
}
# (operator, the unknown operand): x from the result y and the constant c.
_BINARY_INVERSES: dict[tuple[str, int], Callable[[float, float], float]] = {
    ("Add", 0): lambda y, c: y - c,
    ("Add", 1): lambda y, c: y - c,
    ("Sub", 0): lambda y, c: y + c,
    ("Sub", 1): lambda y, c: c - y,
    ("Mul", 0): lambda y, c: y / c,
    ("Mul", 1): lambda y, c: y / c,
    ("Div", 0): lambda y, c: y * c,
    ("Div", 1): lambda y, c: c / y,
    ("Pow", 0): lambda y, c: math.pow(y, 1 / c),
}


@dataclass(frozen=True)
class Hints:
    """Those of the changed nodes come first."""

    values: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()


def gather_hints(graphs: Sequence[tuple[ModelProto, Sequence[NodeProto]]]) -> Hints:
    """From each model and the nodes of it that changed."""
    flows = [Flow(model.graph) for model, _ in graphs]
    rounds = [(flow, nodes) for flow, (_, nodes) in zip(flows, graphs, strict=True)]
    rounds += [(flow, list(all_nodes(model.graph.node))) for flow, (model, _) in zip(flows, graphs, strict=True)]
    values: list[float] = []
    sizes: list[float] = []
    for turn, (flow, nodes) in enumerate(rounds):
        changed = turn < len(graphs)
        nodes = [node for node in nodes if op(node) != "Constant"][:_MAX_NODES]
        values += [x for node in nodes for tensor, y in _thresholds(node, flow) for x in _pulled_back(tensor, y, flow)]
        values += [
            x for node in nodes if changed for y in _cast_limits(node) for x in _pulled_back(node.input[0], y, flow)
        ]
        constants = [number for node in nodes for number in _constants(node, flow)]
        values += [number for number, is_whole in constants if not is_whole or abs(number) > 3]
        sizes += [abs(number) for number, _ in constants if number % 1 == 0 and 4 <= abs(number) <= 2**16]
    return Hints(_first(filter(math.isfinite, values)), tuple(map(int, _first(sizes))))


def _first(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(numbers))[:_MAX_HINTS]


def _numbers(name: str, flow: Flow) -> list[float]:
    value = flow.constants.get(name)
    if value is None or value.size > _FEW or not (is_float(value.dtype) or is_integer(value.dtype)):
        return []
    return [float(number) for number in value.astype(np.float64).reshape(-1)]


def _constants(node: NodeProto, flow: Flow) -> Iterator[tuple[float, bool]]:
    for name in node.input:
        yield from ((number, is_integer(flow.constants[name].dtype)) for number in _numbers(name, flow))
    for entry in node.attribute:
        if entry.type == AttributeProto.FLOAT:
            yield entry.f, False
        elif entry.type == AttributeProto.INTS:
            yield from ((float(number), True) for number in entry.ints[:_FEW])


def _cast_limits(node: NodeProto) -> tuple[float, ...]:
    """The first whole numbers that the type of a Cast cannot hold."""
    first = _FIRST_LOST.get(attribute(node, "to")) if op(node) == "Cast" else None
    return (first, -first) if first else ()


def _thresholds(node: NodeProto, flow: Flow) -> Iterator[tuple[str, float]]:
    """Tensors, each with a value at which this node changes its behaviour."""
    name = op(node)
    if name in _THRESHOLDS:
        bounds = [number for operand in node.input for number in _numbers(operand, flow)]
        bounds += [bound for key in ("min", "max") if (bound := attribute(node, key)) is not None]
        yield from ((operand, bound) for operand in node.input if operand not in flow.constants for bound in bounds)
    elif name in ("Relu", "LeakyRelu", "Sign", "Abs", "Sqrt", "Log", "Reciprocal"):
        yield node.input[0], 0.0
    elif name in ("Round", "Floor", "Ceil"):
        yield from ((node.input[0], level) for level in (0.5, 2.5, -1.5, 1.0))
    elif name == "QuantizeLinear":
        zero = flow.constants.get(node.input[2]) if len(node.input) > 2 else None
        low, high = (0, 255) if zero is None else limits(zero.dtype)
        shift = (_numbers(node.input[2], flow) or [0])[0] if zero is not None else 0
        levels = (0.5, 1.5, -2.5, low - shift - 0.5, high - shift + 0.5, high - shift)
        yield from ((node.input[0], level * scale) for scale in _numbers(node.input[1], flow)[:2] for level in levels)


def _pulled_back(tensor: str, value: float, flow: Flow, depth: int = _MAX_DEPTH) -> Iterator[float]:
    """Input values that make `tensor` equal `value`, as far as the operators on the way can be inverted."""
    node = flow.makers.get(tensor)
    if node is None:
        yield value
        return
    name, unknown = op(node), next((at for at, entry in enumerate(node.input) if entry not in flow.constants), None)
    if depth <= 0 or unknown is None:
        return
    try:
        if name in _PASS_THROUGH or name in _KEEP_A_CONSTANT_FILL:
            before: tuple[float, ...] = (value,)
        elif name in _INVERSES:
            before = _INVERSES[name](value)
        elif (name, unknown) in _BINARY_INVERSES:
            constants = _numbers(node.input[1 - unknown], flow)[:1]
            before = tuple(_BINARY_INVERSES[name, unknown](value, constant) for constant in constants)
        else:
            return
    except (ValueError, ZeroDivisionError, OverflowError):  # no input gives that value
        return
    for number in dict.fromkeys(before):
        yield from _pulled_back(node.input[unknown], number, flow, depth - len(before))
