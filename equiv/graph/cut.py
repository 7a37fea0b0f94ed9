"""Makes smaller or more transparent models out of a model."""

import contextlib
import graphlib
from collections.abc import Iterable, Mapping

import onnx
import onnx.inliner
from onnx import FunctionProto, ModelProto, ValueInfoProto

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_graphs, all_nodes, replace_nodes
from equiv.ops.call import domain_of
from equiv.tolerance import Array


def transparent(model: Model) -> Model:
    """The model with its functions expanded and its nodes in order, which ONNX Runtime does not insist on."""
    model = _inlined(model)
    graph = Graph(model)
    needs = {
        at: [graph.position[name] for name in names if name in graph.position] for at, names in enumerate(graph.reads)
    }
    if any(earlier >= at for at, positions in needs.items() for earlier in positions):
        model = model.copy()
        with contextlib.suppress(graphlib.CycleError):  # the runtime will refuse it
            replace_nodes(
                model.proto.graph, [graph.nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
            )
    return model


def _inlined(model: Model) -> Model:
    """Callers first, since ONNX's inliner forgets the defaults of attributes, and each call must be given its own."""
    while functions := model.proto.functions:
        called = {(node.domain, node.op_type) for function in functions for node in all_nodes(function.node)}
        outermost = {
            (f.domain, f.name, f.overload): f
            for f in functions
            if (f.domain, f.name) not in called and not _is_shadowed(f)
        }
        proto = model.copy().proto
        for node in all_nodes(proto.graph.node):
            if function := outermost.get((node.domain, node.op_type, node.overload)):
                given = {entry.name for entry in node.attribute}
                node.attribute.extend(entry for entry in function.attribute_proto if entry.name not in given)
        try:
            proto = onnx.inliner.inline_selected_functions(proto, [key[:2] for key in outermost])
        except Exception:  # the runtime may still load it; its calls then count as unknown operators
            break
        if len(proto.functions) >= len(functions):
            break
        model = Model(proto, model.folder)
    return model


def _is_shadowed(function: FunctionProto) -> bool:
    """Whether a runtime may have a kernel of that name, which it would then run in the function's place."""
    return function.domain == "com.microsoft" or onnx.defs.has(function.name, domain_of(function.domain))


def declared(name: str, value: Array, *, with_shape: bool = True) -> ValueInfoProto:
    elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, elem_type, value.shape if with_shape else None)


def overridden(model: Model, values: Mapping[str, Array], outputs: Iterable[str]) -> Model:
    """Whatever read a tensor of `values` reads an input of that name instead."""
    model = model.copy()
    for node in model.proto.graph.node:
        node.output[:] = [f"equiv/unread/{name}" if name in values else name for name in node.output]
    return Graph(model).extract(outputs, [declared(name, value, with_shape=False) for name, value in values.items()])


def forget_shapes(proto: ModelProto) -> None:
    """Drops the declared shapes of everything computed."""
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
    for value in proto.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
