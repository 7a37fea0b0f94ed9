"""The shapes that ONNX's inference gives, which a runtime acts on whether or not they are true."""

import contextlib
from collections import defaultdict

from onnx import ModelProto, shape_inference

from equiv.graph.signature import port
from equiv.graph.walk import all_graphs

# By a tensor's name, which several subgraphs may use.
InferredShapes = defaultdict[str, set[tuple[int | str, ...] | None]]


def inferred_shapes(proto: ModelProto, *, data_prop: bool = False) -> InferredShapes:
    with contextlib.suppress(shape_inference.InferenceError, RuntimeError, ValueError):
        proto = shape_inference.infer_shapes(proto, data_prop=data_prop)
    shapes: InferredShapes = defaultdict(set)
    for graph in all_graphs(proto.graph):
        for name, info in {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}.items():
            shapes[name].add(port(info).shape)
    return shapes
