"""Runs a graph in float64, where rounding all but vanishes and a bug does not."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto

from equiv.graph.model import Model
from equiv.graph.operators import SIZE_OPERANDS
from equiv.graph.walk import all_graphs, all_nodes, attribute, constant_tensor, set_attribute
from equiv.ops.call import op
from equiv.oracle.exact import FLOATS
from equiv.oracle.gaps import Leaves
from equiv.oracle.side import Side
from equiv.runtime.providers import REFERENCE
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Feeds, is_float

_MAX_BYTES = 128e6
_MAX_REFERENCE_BYTES = 1e6  # onnx.reference is slow


class Lifted:
    def __init__(self, side: Side) -> None:
        self._sides: list[Side] = []
        if side.function is None and not side.stateful and side.flat.size() <= _MAX_BYTES:
            model = Model(_in_float64(side.flat.whole()), side.model.folder)
            runtimes = [side.runtime.on_cpu]
            if side.flat.size() <= _MAX_REFERENCE_BYTES:  # the CPU provider lacks float64 for Conv, Erf and others
                runtimes.append(replace(side.runtime, provider=REFERENCE))
            self._sides = [Side(model, runtime, "float64 copy", side.outputs) for runtime in runtimes]

    def run(self, feeds: Feeds) -> Leaves | None:
        wide = {name: _lifted_value(value) for name, value in feeds.items()}
        for side in self._sides:
            try:
                return side.run(wide)
            except RuntimeFailure:
                continue
        return None


def _lifted_value(value: object) -> object:
    if isinstance(value, list):
        return list(map(_lifted_value, value))
    return value.astype(np.float64) if isinstance(value, np.ndarray) and is_float(value.dtype) else value


def _in_float64(proto: onnx.ModelProto) -> onnx.ModelProto:
    nodes = list(all_nodes(proto.graph.node))
    # Resize takes its scales as float32 whatever the data.
    scales = {
        name
        for node in nodes
        if op(node) in ("Resize", "Upsample")
        for name in node.input[SIZE_OPERANDS[op(node)][0] :]
    }
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            kind = value.type.sequence_type.elem_type if value.type.HasField("sequence_type") else value.type
            if kind.tensor_type.elem_type in FLOATS and value.name not in scales:
                kind.tensor_type.elem_type = TensorProto.DOUBLE
        for tensor in graph.initializer:
            if tensor.name not in scales:
                tensor.CopyFrom(_lifted_tensor(tensor))
    for node in nodes:
        if (held := constant_tensor(node)) is not None and node.output[0] not in scales:
            lifted = _lifted_tensor(held)
            del node.attribute[:]
            set_attribute(node, "value", lifted)
        elif op(node) == "ConstantOfShape":
            zero = onnx.numpy_helper.from_array(np.zeros(1, np.float32))
            set_attribute(node, "value", _lifted_tensor(attribute(node, "value", zero)))
        for key in ("to", "dtype"):
            if attribute(node, key) in FLOATS:
                set_attribute(node, key, TensorProto.DOUBLE)
    return proto


def _lifted_tensor(tensor: TensorProto) -> TensorProto:
    array = onnx.numpy_helper.to_array(tensor)
    return onnx.numpy_helper.from_array(array.astype(np.float64) if tensor.data_type in FLOATS else array, tensor.name)
