"""Runs code that works on onnx-ir, which reads only the weights that it asks for."""

from collections.abc import Callable
from typing import Any

from equiv.graph.load import fetch_external_data
from equiv.graph.model import Model, externalized
from equiv.graph.walk import all_nodes
from equiv.optimizers.family import CannotApply


def run_ir_pass(the_pass: Callable[[Any], Any], model: Model) -> Model:
    import onnx_ir as ir

    attributes = (entry for node in all_nodes(model.proto.graph.node) for entry in node.attribute)
    if model.proto.graph.sparse_initializer or any(entry.HasField("sparse_tensor") for entry in attributes):
        raise CannotApply("onnx-ir does not read sparse tensors")
    addressed, base = model.copy().addressed()
    graph = ir.from_proto(addressed)
    for owner in (graph.graph, *(function.graph for function in graph.functions.values())):
        ir.external_data.set_base_dir(owner, base)
    result = the_pass(graph)
    changed = result.model if isinstance(result, ir.passes.PassResult) else graph
    proto = ir.to_proto(changed)
    fetch_external_data(model.reclaim(proto, base), None, model.folder)
    return externalized(proto, model.folder)
