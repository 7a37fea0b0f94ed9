"""Cuts pieces out of a graph, with captured values as their inputs. What captures runs in a worker."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx
from onnx import NodeProto, ValueInfoProto

from equiv.diff.changes import Diff
from equiv.graph.cut import declared, transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import inputs
from equiv.graph.validity import checker_complaint
from equiv.graph.walk import constant_tensor, producers, replace_nodes
from equiv.ops.call import op
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.tolerance import Array, Feeds

Piece = tuple[Model, Feeds]
_MAX_REGIONS = 20  # each costs a recheck, and the guilty one is mostly the first
_GROWTHS = (0, 1, 4)  # the symptom may take some readers to show


def captured(model: Model, names: Sequence[str], feeds: Feeds, runtime: Runtime) -> dict[str, Array] | None:
    """None unless each is a tensor."""
    try:
        values = Session(Graph(model).extract(names), runtime.on_cpu, "capture", lean=True).run(feeds) if names else {}
    except RuntimeFailure:
        return None
    return values if all(isinstance(value, np.ndarray) for value in values.values()) else None


def piece(model: Model, kept: Collection[str], feeds: Feeds, runtime: Runtime, loose: bool) -> Piece | None:
    """The nodes whose first outputs are `kept`. A `loose` piece fixes neither shapes nor shape-like values."""
    graph = Graph(model)
    inside = {at: node for at, node in operators(graph).items() if key_of(node) in kept}
    outside = {at: node for at, node in operators(graph).items() if at not in inside}
    read, read_outside = ({name for at in nodes for name in graph.reads[at]} for nodes in (inside, outside))
    entries = [name for name in producers(outside.values()) if name in read]
    # A tensor that the piece itself reads is an output only if it was one: a second consumer stops most rewrites.
    wanted = {*graph.outputs, *(read_outside if loose else read_outside - read)}
    exits = [name for name in producers(inside.values()) if name in wanted]
    values = captured(model, entries + exits, feeds, runtime) if exits else None
    if values is None:
        return None
    part = graph.extract(exits, [_described(name, values[name], loose) for name in entries])
    _make_constant(part, {name: values[name] for name in entries if not loose and name not in graph.live})
    for value in part.proto.graph.output:
        if not value.type.tensor_type.HasField("shape"):
            value.CopyFrom(_described(value.name, values[value.name], loose=True))
    if checker_complaint(part, "piece") and not checker_complaint(model, "piece"):
        return None
    return part, _feeds_for(part, feeds | values)


def feeds_of_a_piece(model: Model, part: Model, feeds: Feeds, runtime: Runtime) -> Feeds | None:
    """What the inputs of a piece hold when the model runs on `feeds`."""
    made = Graph(model).position
    values = captured(model, [port.name for port in inputs(part.proto) if port.name in made], feeds, runtime)
    return None if values is None else _feeds_for(part, feeds | values)


def is_sound(model: Model, feeds: Feeds, runtime: Runtime) -> bool:
    names = [value.name for value in model.proto.graph.output]
    return not checker_complaint(model, "piece") and captured(model, names, feeds, runtime) is not None


def operators(graph: Graph) -> dict[int, NodeProto]:
    """The nodes that are no constants, by position."""
    return {at: node for at, node in enumerate(graph.nodes) if op(node) != "Constant"}


def rings(graph: Graph, centre: Sequence[int]) -> Iterator[list[int]]:
    """The positions in `centre`, then those of the operators next to them, and so on outwards."""
    ring, rest = list(centre), {at: node for at, node in operators(graph).items() if at not in centre}
    while ring:
        yield ring
        read = {name for at in ring for name in graph.reads[at]}
        made = {name for at in ring for name in graph.nodes[at].output}
        ring = [at for at, node in rest.items() if read.intersection(node.output) or made.intersection(graph.reads[at])]
        for at in ring:
            del rest[at]


def key_of(node: NodeProto) -> str:
    return next(filter(None, node.output), "")


def without_constant_nodes(model: Model) -> Model:
    model = model.copy()
    graph = model.proto.graph
    held = {key_of(node): tensor for node in graph.node if (tensor := constant_tensor(node)) is not None}
    for name, tensor in held.items():
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name
    replace_nodes(graph, [node for node in graph.node if key_of(node) not in held])
    return model


def resized(model: Model, feeds: Feeds, size: int, window: slice) -> Piece:
    """Every input axis of `size` elements cropped to `window`."""
    model = model.copy()
    graph = model.proto.graph
    cropped = {
        name: value[tuple(window if extent == size else slice(None) for extent in value.shape)].copy()
        for name, value in feeds.items()
        if isinstance(value, np.ndarray) and size in value.shape
    }
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value == size and value.name in cropped:
                dim.dim_value = len(range(size)[window])
            elif (dim.dim_value == size or dim.dim_param) and value in graph.output:
                dim.Clear()
    return model, feeds | cropped


def regions(
    original: Model, optimized: Model, first_tensor: str | None, feeds: Feeds, runtime: Runtime
) -> list[tuple[Model, Feeds, Model]]:
    """The two versions of the change at `first_tensor`, or else of each, with their inputs."""
    diff, found = Diff(Graph(transparent(original)), Graph(transparent(optimized))), []
    changes = [change for change in diff.changes if change.results]
    chosen = [change for change in changes if first_tensor in dict(change.results)] or changes
    for change in [diff.grown(change, layers) for layers in _GROWTHS for change in chosen][:_MAX_REGIONS]:
        inner = [name for name in change.all_operands if name not in feeds]
        if (values := captured(diff.graphs[0].model, inner, feeds, runtime)) is None:
            continue
        types = {name: diff.graphs[0].facts[name].type_proto for name in feeds}
        parts = diff.models(change, types | {name: declared(name, value).type for name, value in values.items()})
        before, after = (captured(part, change.names, feeds | values, runtime) for part in parts)
        if before:
            for part, results in zip(parts, (before, after or before), strict=True):
                for value in part.proto.graph.output:
                    value.CopyFrom(_described(value.name, results[value.name], loose=True))
            found.append((parts[0], _feeds_for(parts[0], feeds | values), parts[1]))
    return found


def _described(name: str, value: Array, loose: bool) -> ValueInfoProto:
    described = declared(name, value)
    for dim in described.type.tensor_type.shape.dim if loose else ():
        dim.Clear()
    return described


def _make_constant(model: Model, values: dict[str, Array]) -> None:
    graph = model.proto.graph
    used = [value.name for value in graph.input if value.name in values]
    graph.initializer.extend(onnx.numpy_helper.from_array(values[name], name) for name in used)
    if model.proto.ir_version >= 4:
        kept = [value for value in graph.input if value.name not in values]
        del graph.input[:]
        graph.input.extend(kept)


def _feeds_for(model: Model, values: Feeds) -> Feeds:
    return {port.name: values[port.name] for port in inputs(model.proto) if port.name in values}
