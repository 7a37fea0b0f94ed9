"""Takes some changes back, so that the others can be judged without them."""

from collections.abc import Sequence

from onnx.helper import make_node

from equiv.diff.changes import Change, Diff
from equiv.graph.cut import transparent
from equiv.graph.hashes import digest
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import all_graphs, all_nodes, producers


def undone(diff: Diff, changes: Sequence[Change], whole: Model) -> Model:
    """The optimized graph with the original's version of these changes. It takes the inputs that `whole` does."""
    old, new = diff.graphs
    region, model = diff.joined(changes), new.model.copy()
    prefix, graph = f"equiv/undone {digest(list(new.position))[:6]}/", model.proto.graph
    part = diff.models(region)[0]
    stored = (tensor.name for inner in all_graphs(part.proto.graph) for tensor in inner.initializer)
    own = [name for name in (*producers(all_nodes(part.proto.graph.node)), *stored) if name not in new.ports]
    part = renamed(
        part, {name: prefix + name for name in own} | {name: diff.twin_of(name) for name in region.all_operands}
    )
    ends = {end[1]: value.name for end, value in zip(region.results, part.proto.graph.output, strict=True)}
    for node in graph.node:
        node.output[:] = [f"{prefix}unread/{name}" if name in ends else name for name in node.output]
    kept = [tensor for tensor in graph.initializer if tensor.name not in ends]
    added = [tensor for tensor in part.proto.graph.initializer if tensor.name not in new.ports]
    del graph.initializer[:], graph.value_info[:]
    graph.initializer.extend([*kept, *added])
    graph.node.extend([*part.proto.graph.node, *(make_node("Identity", [made], [name]) for name, made in ends.items())])
    for value in (value for value in graph.output if value.name in old.outputs):
        value.CopyFrom(old.proto.graph.output[old.outputs.index(value.name)])
    model.proto.opset_import.extend(entry for entry in old.proto.opset_import if entry.domain not in new.opsets)
    model.proto.ir_version = max(model.proto.ir_version, 4)  # from which a weight need not be an input
    # A node that nothing read before may still fail, so it stays.
    needed = set(new.upstream(new.outputs))
    unread = [name for name, at in new.position.items() if at not in needed]
    model = Graph(transparent(model)).extract([*new.outputs, *unread])
    del model.proto.graph.output[len(set(new.outputs)) :]
    return _with_the_inputs_of(whole, model)


def _with_the_inputs_of(whole: Model, model: Model) -> Model:
    graph, given = model.proto.graph, whole.proto.graph
    unread = {value.name for value in given.input} - {value.name for value in graph.input}
    graph.initializer.extend(tensor for tensor in given.initializer if tensor.name in unread)
    del graph.input[:]
    graph.input.extend(given.input)
    return model
