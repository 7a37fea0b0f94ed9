"""Runs code that works on onnx-ir, which reads only the weights that it asks for."""

from collections.abc import Callable
from typing import Any

from equiv.graph.model import Model, shelved


def run_ir_pass(the_pass: Callable[[Any], Any], model: Model) -> Model:
    import onnx_ir as ir

    graph = ir.from_proto(model.copy().proto)
    for owner in (graph.graph, *(function.graph for function in graph.functions.values())):
        ir.external_data.set_base_dir(owner, model.folder)
    result = the_pass(graph)
    changed = result.model if isinstance(result, ir.passes.PassResult) else graph
    return shelved(ir.to_proto(changed), model.folder)
