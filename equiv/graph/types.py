"""The element type of each tensor."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto

from equiv.graph.cut import forget_shapes
from equiv.graph.model import Model
from equiv.graph.walk import all_graphs

_FLOAT_BITS = {TensorProto.DOUBLE: 53, TensorProto.FLOAT: 24, TensorProto.FLOAT16: 11, TensorProto.BFLOAT16: 8}


def element_types(model: Model, known: Mapping[str, int] | None = None) -> dict[str, int]:
    """What ONNX's inference finds, given `known` for the outputs of operators that it has no rule for."""
    proto = model.copy().proto
    forget_shapes(proto)
    outputs = {value.name for value in proto.graph.output}
    proto.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, elem_type, None)
        for name, elem_type in (known or {}).items()
        if name not in outputs
    )
    try:
        proto = onnx.shape_inference.infer_shapes(proto)
    except Exception:  # an ill-formed graph still has its declared types
        proto = model.proto
    types: dict[str, int] = {}
    clashing = set()
    for graph in all_graphs(proto.graph):
        entries = [(v.name, v.type.tensor_type.elem_type) for v in (*graph.input, *graph.value_info, *graph.output)]
        for name, elem_type in entries + [(tensor.name, tensor.data_type) for tensor in graph.initializer]:
            if elem_type and types.setdefault(name, elem_type) != elem_type:
                clashing.add(name)  # sibling subgraphs may reuse a name
    return {name: elem_type for name, elem_type in types.items() if name not in clashing}


def narrowest_float(types: Mapping[str, int]) -> int:
    """The bits of precision in the least precise float type in use."""
    return min((bits for elem_type, bits in _FLOAT_BITS.items() if elem_type in types.values()), default=53)
