"""Reads the structure of a graph: nested graphs, attributes, constants and dependencies."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from equiv.ops import record_of
from equiv.ops.call import op, versions

_LITERALS = {"float": np.float32, "int": np.int64, "string": object}
_PLAIN = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING)
_NESTING = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


def opsets(model: ModelProto) -> dict[str, int]:
    return dict(sorted(versions((entry.domain, entry.version) for entry in model.opset_import).items()))


def opset(model: ModelProto) -> int:
    return opsets(model).get("", 0)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    kept = [entry for entry in node.attribute if entry.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


def subgraphs(node: NodeProto) -> Sequence[GraphProto]:
    if not node.attribute or op(node) == "Constant":  # most; protobuf is slow to iterate
        return ()
    nested = [entry for entry in node.attribute if entry.type in _NESTING]
    return [graph for entry in nested for graph in ([entry.g] if entry.type == AttributeProto.GRAPH else entry.graphs)]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those nested in them, each after everything that it reads."""
    for node in nodes:
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)
        yield node


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in all_nodes(graph.node):
        yield from subgraphs(node)


def all_attributes(model: ModelProto) -> Iterator[tuple[NodeProto | None, AttributeProto]]:
    """Each with its node; the defaults of functions have none."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from ((node, entry) for node in all_nodes(nodes) for entry in node.attribute)
    yield from ((None, entry) for function in model.functions for entry in function.attribute_proto)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    sparse = list(model.graph.sparse_initializer)
    yield from model.graph.initializer
    for _, entry in all_attributes(model):
        if entry.type in _PLAIN:  # most; reading an empty protobuf field is slow
            continue
        if entry.type == AttributeProto.TENSOR and entry.HasField("t"):
            yield entry.t
            continue
        yield from [entry.t] * entry.HasField("t") + list(entry.tensors)
        sparse += [entry.sparse_tensor] * entry.HasField("sparse_tensor") + list(entry.sparse_tensors)
        for graph in [entry.g] * entry.HasField("g") + list(entry.graphs):
            sparse += graph.sparse_initializer
            yield from graph.initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
        names.extend(name for name in used if name not in local)
    return names


def first_result(node: NodeProto) -> str:
    """Which tells it from the other nodes of its graph."""
    return next(filter(None, node.output), "")


def producers(nodes: Iterable[NodeProto]) -> dict[str, NodeProto]:
    return {name: node for node in nodes for name in node.output if name}


def ancestors(nodes: Sequence[NodeProto], names: Iterable[str], stop: Collection[str] = ()) -> list[int]:
    """The positions of the nodes that compute `names`, going back no further than the tensors in `stop`."""
    position = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    found: set[int] = set()
    pending = list(names)
    while pending:
        index = position.get(pending.pop())
        if index is not None and index not in found:
            found.add(index)
            pending.extend(name for name in reads(nodes[index]) if name not in stop)
    return sorted(found)


def dependents(graph: GraphProto, names: Iterable[str], *, through_shapes: bool = True) -> set[str]:
    """`names` and every tensor computed from them; or, without `through_shapes`, from their values."""
    reached = set(names)

    def visit(nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            if not through_shapes and record_of(node).measures:
                continue
            if not reached.isdisjoint(reads(node)):
                reached.update(filter(None, node.output))
                for inner in subgraphs(node):
                    reached.update(value.name for value in inner.input)
                    visit(inner.node)

    visit(graph.node)
    return reached


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """What a Constant node holds, in whichever attribute."""
    if op(node) != "Constant" or len(node.attribute) != 1:
        return None
    entry = node.attribute[0]
    if entry.name == "value":
        return entry.t
    dtype = _LITERALS.get(entry.name.removeprefix("value_").removesuffix("s"))
    return onnx.numpy_helper.from_array(np.array(onnx.helper.get_attribute_value(entry), dtype)) if dtype else None


def constant_tensors(graph: GraphProto) -> dict[str, TensorProto]:
    """Initializers and Constant nodes, nested ones too."""
    found = {tensor.name: tensor for inner in all_graphs(graph) for tensor in inner.initializer}
    for node in all_nodes(graph.node):
        if node.output and (tensor := constant_tensor(node)) is not None:
            found[node.output[0]] = tensor
    return found


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    detached = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(detached.node)
