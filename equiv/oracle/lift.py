"""Runs a graph in float64, where rounding all but vanishes and a bug does not."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from itertools import chain

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_graphs, all_nodes, constant_tensor, set_attribute
from equiv.ops import record_of
from equiv.ops.call import attribute_values
from equiv.ops.interval import HALF_PRECISION, REALS
from equiv.oracle.gaps import Leaves, leaves
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import REFERENCE
from equiv.tolerance import Feeds, is_float

_MAX_BYTES = 128e6  # both graphs are copied whole, at twice the size
_MAX_REFERENCE_BYTES = 1e6  # onnx.reference is slow


class Lifted:
    def __init__(self, side: Side) -> None:
        self._sides: list[Side] = []
        self._side = side
        source = side.graph.model
        self._kept = _always_single(side.graph)
        if side.function is None and not side.stateful and source.size() <= _MAX_BYTES:
            model = Model(_in_float64(source.whole(), self._kept), source.folder)
            runtimes = [side.runtime.on_cpu]
            if source.size() <= _MAX_REFERENCE_BYTES:  # the CPU provider lacks float64 for Conv, Erf and others
                runtimes.append(replace(side.runtime, provider=REFERENCE))
            self._sides = [Side(model, runtime, "float64 copy", side.outputs) for runtime in runtimes]

    def run(self, feeds: Feeds) -> Leaves | None:
        if (function := self._side.function) and function.uses_torch:
            with contextlib.suppress(RuntimeFailure):
                return leaves(
                    {name: value for name, value in function.in_float64(feeds).items() if name in self._side.outputs}
                )
        wide = {name: value if name in self._kept else _lifted_value(value) for name, value in feeds.items()}
        for side in self._sides:
            with contextlib.suppress(RuntimeFailure):
                return side.run(wide)
        return None


def has_half_constants(graph: Graph) -> bool:
    return any(tensor.data_type in HALF_PRECISION for tensor in graph.constants.values())


def _always_single(graph: Graph) -> set[str]:
    """Operands that their operator takes as float32 whatever its data, as Resize does its scales."""
    calls = (graph.call(node) for node in graph.all_nodes)
    slots = (zip(call.node.input, call.formal.schema.inputs, strict=False) for call in calls if call.formal)
    return {name for name, formal in chain(*slots) if formal.type_str == "tensor(float)"}


def _lifted_value(value: object) -> object:
    if isinstance(value, list):
        return list(map(_lifted_value, value))
    return value.astype(np.float64) if isinstance(value, np.ndarray) and is_float(value.dtype) else value


def _in_float64(proto: ModelProto, kept: Collection[str]) -> ModelProto:
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            kind = value.type.sequence_type.elem_type if value.type.HasField("sequence_type") else value.type
            if kind.tensor_type.elem_type in REALS and value.name not in kept:
                kind.tensor_type.elem_type = TensorProto.DOUBLE
        for tensor in graph.initializer:
            if tensor.name not in kept:
                tensor.CopyFrom(_lifted_tensor(tensor))
    for node in (node for node in all_nodes(proto.graph.node) if not set(node.output) & set(kept)):
        held = constant_tensor(node)
        if held is not None:
            del node.attribute[:]
        settings = {"value": held} if held is not None else {**record_of(node).defaults, **attribute_values(node)}
        for name, setting in settings.items():
            if isinstance(setting, TensorProto):
                set_attribute(node, name, _lifted_tensor(setting))
            elif name in ("to", "dtype") and setting in REALS:
                set_attribute(node, name, TensorProto.DOUBLE)
    return proto


def _lifted_tensor(tensor: TensorProto) -> TensorProto:
    array = numpy_helper.to_array(tensor)
    return numpy_helper.from_array(array.astype(np.float64) if tensor.data_type in REALS else array, tensor.name)
