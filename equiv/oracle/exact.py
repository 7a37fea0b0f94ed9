"""Finds float arithmetic that cannot round, where noise would only blind the check."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, TensorProto

from equiv.graph.operators import MOVES_FIRST_OPERAND, SIZE_OPERANDS, names
from equiv.graph.signature import inputs
from equiv.graph.walk import all_nodes, ancestors, attribute, dependents, small_constants
from equiv.ops.call import op
from equiv.tolerance import is_float

_KEEP_WHOLE = names("Add Sub Mul Neg Abs Min Max Concat Cast CumSum ReduceSum Range")
_SMALL_WHOLE_SOURCES = (TensorProto.BOOL, TensorProto.INT64, TensorProto.INT32)
_ACCUMULATORS = ("MatMulInteger", "ConvInteger")
FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def exact_tensors(model: ModelProto, types: Mapping[str, int]) -> set[str]:
    return _masks(model, types) | _size_arithmetic(model)


def powers_of_two(model: ModelProto) -> set[str]:
    """Constants of float32 or wider. Half precision may be computed in float32, and is then rounded all the same."""
    floats = ((name, v) for name, v in small_constants(model.graph).items() if v.dtype.kind == "f" and v.itemsize >= 4)
    return {name for name, value in floats if (abs(np.frexp(value)[0]) == 0.5).all()}


def _masks(model: ModelProto, types: Mapping[str, int]) -> set[str]:
    """Whole numbers, such as `(1 - mask) * -3.4e38`, in which noise would drown the attention scores."""
    constants = small_constants(model.graph)
    with np.errstate(all="ignore"):
        whole = {n for n, value in constants.items() if is_float(value.dtype) and not (value.astype(float) % 1).any()}
    large: set[str] = set()
    for node in all_nodes(model.graph.node):
        name, operands = op(node), [entry for entry in node.input if entry]
        if name in _ACCUMULATORS or not large.isdisjoint(operands):
            large.update(node.output)
        elif (
            (name == "Cast" and types.get(operands[0]) in _SMALL_WHOLE_SOURCES)
            or (name in MOVES_FIRST_OPERAND and operands[0] in whole)
            or (name == "Where" and whole.issuperset(operands[1:]))
            or (name in _KEEP_WHOLE and whole.issuperset(operands))
        ):
            whole.update(node.output)
    return whole


def _size_arithmetic(model: ModelProto) -> set[str]:
    """Floats computed from shapes alone on their way to being a size, which noise would push off by one."""
    nodes = list(all_nodes(model.graph.node))
    live = dependents(model.graph, [port.name for port in inputs(model)], through_shapes=False)
    sinks: list[str] = []
    for node in nodes:
        if op(node) == "Cast" and attribute(node, "to") not in FLOATS:
            sinks += node.input
        sinks += [node.input[at] for at in SIZE_OPERANDS.get(op(node), ()) if at < len(node.input)]
    sources = ancestors(nodes, [name for name in sinks if name not in live], live)
    return {name for position in sources for name in nodes[position].output}
