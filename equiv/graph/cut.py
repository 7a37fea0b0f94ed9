"""Makes smaller or more transparent models out of a model."""

import contextlib
import graphlib
from collections.abc import Iterable, Mapping

import onnx
import onnx.inliner
from onnx import FunctionProto, ModelProto, NodeProto, ValueInfoProto

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_graphs, all_nodes, opsets, replace_nodes
from equiv.ops.call import MICROSOFT, domain_of, is_the_runtimes, signature, versions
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
            if (f.domain, f.name) not in called and not _is_shadowed(f) and _shares_its_opsets(f, model.proto)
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
    domain = domain_of(function.domain)
    return (
        domain.startswith(MICROSOFT) or onnx.defs.has(function.name, domain) or is_the_runtimes(function.name, domain)
    )


def _shares_its_opsets(function: FunctionProto, model: ModelProto) -> bool:
    """Whether its operators mean the same among the model's imports as among its own."""
    own, outer = versions((entry.domain, entry.version) for entry in function.opset_import), opsets(model)

    def version(node: NodeProto, imports: Mapping[str, int]) -> int | None:
        domain = domain_of(node.domain)
        formal = signature(node.op_type, imports.get(domain, 0), domain)
        return formal.schema.since_version if formal else None

    return all(version(node, own) == version(node, outer) for node in all_nodes(function.node))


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
