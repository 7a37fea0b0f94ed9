"""Makes smaller or more transparent models out of a model."""

from collections.abc import Iterable, Mapping

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, ValueInfoProto

from equiv.graph.model import Model
from equiv.graph.walk import all_graphs, ancestors, reads, rename_reads
from equiv.tolerance import Array

FED = "equiv/fed/"


def inlined(model: Model) -> Model:
    """The model with its functions expanded, so that every operator is in sight."""
    if not model.proto.functions:
        return model
    try:
        return Model(onnx.inliner.inline_local_functions(model.proto), model.folder)
    except Exception:  # the runtime may still load it; its calls then count as unknown operators
        return model


def declared(name: str, value: Array, *, with_shape: bool = True) -> ValueInfoProto:
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, elem_type, value.shape if with_shape else None)


def extract(model: Model, outputs: Iterable[str], new_inputs: Iterable[ValueInfoProto] = ()) -> Model:
    """What computes `outputs` from `new_inputs` and the model's own inputs."""
    graph = model.proto.graph
    cuts = {value.name: value for value in new_inputs}
    names = list(dict.fromkeys(outputs))
    nodes = [graph.node[index] for index in ancestors(graph.node, [n for n in names if n not in cuts], cuts)]
    made = {name for node in nodes for name in node.output}
    used = {name for node in nodes for name in reads(node)} | set(names)
    described = {value.name: value for value in (*graph.value_info, *graph.output)}
    own_inputs = [value for value in graph.input if value.name not in cuts]
    part = GraphProto(
        name=graph.name,
        node=nodes,
        input=[value for value in (*own_inputs, *cuts.values()) if value.name in used and value.name not in made],
        output=[described.get(name) or ValueInfoProto(name=name) for name in names],
        initializer=[tensor for tensor in graph.initializer if tensor.name in used and tensor.name not in cuts],
        sparse_initializer=[sparse for sparse in graph.sparse_initializer if sparse.values.name in used],
        value_info=[value for value in graph.value_info if value.name in made and value.name not in names],
    )
    source = model.proto
    proto = ModelProto(
        ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions, graph=part
    )
    return Model(proto, model.folder)


def severed(model: Model, values: Mapping[str, Array], outputs: Iterable[str]) -> Model:
    """Whatever read a tensor of `values` reads an input `FED + name` instead, so each stretch runs on its own."""
    model = model.copy()
    rename_reads(model.proto.graph.node, {name: FED + name for name in values})
    model.proto.graph.input.extend(declared(FED + name, value, with_shape=False) for name, value in values.items())
    return extract(model, outputs)


def forget_shapes(proto: ModelProto) -> None:
    """Drops the declared shapes of everything computed."""
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
    for value in proto.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
