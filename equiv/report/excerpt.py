"""Picks what to show of a graph and words it, with what the other graph lacks marked."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from equiv.diagnose.cutting import rings, without_constant_nodes
from equiv.diff.changes import Diff
from equiv.graph.index import Graph
from equiv.graph.model import Model, is_external
from equiv.graph.signature import Port, outputs
from equiv.graph.walk import all_nodes, constant_tensor, producers, subgraphs
from equiv.ops.call import op
from equiv.text import counted

MAX_NODES = 12
_MAX_CENTRES, _MAX_ENDS, _MAX_VALUES = 4, 8, 16


class Line(NamedTuple):
    text: str
    style: str = ""  # "marked" where the other graph has no such line


@dataclass(frozen=True)
class Box:
    kind: str  # "node", "port", "elided" or "undefined"
    title: str
    lines: Sequence[Line] = ()
    changed: bool = False


@dataclass(frozen=True)
class Excerpt:
    boxes: list[Box]
    edges: list[tuple[int, int]]
    caption: str


def excerpt_of(model: ModelProto, other: ModelProto | None, focus: str | None = None) -> Excerpt:
    """A small graph whole; of a large one, the nodes around the change and the tensor `focus`.

    Neither graph need be valid. Constants are written inside the nodes that read them.
    """
    mine, theirs = (Graph(without_constant_nodes(Model(proto, Path()))) for proto in (model, other or model))
    changed = _changed(mine, theirs) if other else []
    shown = list(range(len(mine.nodes)))
    if len(shown) > MAX_NODES:
        centre = list(dict.fromkeys([*([mine.position[focus]] if focus in mine.position else []), *changed]))
        shown = sorted(islice(chain.from_iterable(rings(mine, centre[:_MAX_CENTRES] or [0])), MAX_NODES))
    known = {(op(node), text) for node in theirs.nodes for text in _facts(theirs, node)}
    boxes = []
    for at in shown:
        node = mine.nodes[at]
        flow = f"{_names(node.input)} \N{RIGHTWARDS ARROW} {_names(node.output)}".strip()
        facts = [
            Line(text, "marked" * (at in changed and (op(node), text) not in known)) for text in _facts(mine, node)
        ]
        boxes.append(Box("node", op(node), [Line(flow, "flow"), *facts], at in changed))
    edges, ends_left_out = _connect(mine, theirs, shown, boxes)
    caption = counted(len(mine.nodes), "node")
    if len(shown) < len(mine.nodes):
        caption = f"{len(shown)} of {caption}" + (f"; {len(changed):,} changed in all" if changed else "")
    if ends_left_out:
        caption += f"; {ends_left_out:,} more inputs or outputs not drawn"
    return Excerpt(boxes, edges, caption)


def _facts(graph: Graph, node: NodeProto) -> Iterator[str]:
    for name in dict.fromkeys(node.input):
        if name not in graph.ports and (value := _constant(graph, name)):
            yield f"{name} = {value}"
    for entry in node.attribute:
        yield f"{entry.name} = {_value(entry)}"
    for inner in all_nodes(inner for body in subgraphs(node) for inner in body.node):
        if constant_tensor(inner) is None:
            operands = [_constant(graph, name) or name for name in inner.input]
            settings = [f"{entry.name}={_value(entry)}" for entry in inner.attribute]
            yield f"inside: {op(inner)}({_names([*operands, *settings])})"


def _changed(mine: Graph, theirs: Graph) -> list[int]:
    touched = set(producers(node for change in Diff(mine, theirs).changes for node in change.before))
    # A dropped Identity or a merged twin leaves every hash as it was.
    surplus = Counter(map(op, mine.nodes)) - Counter(map(op, theirs.nodes))
    kept = {(op(node), name) for node in theirs.nodes for name in node.output if name}
    return [
        at
        for at, node in enumerate(mine.nodes)
        if not touched.isdisjoint(node.output)
        or (op(node) in surplus and not any((op(node), name) in kept for name in node.output))
    ]


def _connect(mine: Graph, theirs: Graph, shown: Sequence[int], boxes: list[Box]) -> tuple[list[tuple[int, int]], int]:
    """Adds to `boxes` where the shown nodes' tensors come from and go. Returns the edges, and how many did not fit."""
    whole = len(shown) == len(mine.nodes)
    place = {name: box for box, at in enumerate(shown) for name in mine.nodes[at].output if name}
    uses = [(name, box) for box, at in enumerate(shown) for name in mine.reads[at]]
    sinks = {
        p.name: _port(mine, theirs, p, outputs(theirs.proto)) for p in outputs(mine.proto) if whole or p.name in place
    }
    hidden = Counter(name for at, names in enumerate(mine.reads) if at not in shown for name in set(names))
    for name in filter(hidden.get, place):
        sinks.setdefault(name, Box("elided", name, [Line(f"to {counted(hidden[name], 'more node')}")]))
    sources = {}
    for name in [*(name for name, _ in uses), *sinks, *(mine.ports if whole else ())]:
        if name in mine.ports:
            sources[name] = _port(mine, theirs, mine.ports[name], theirs.ports.values())
        elif name in mine.position and name not in place:
            sources[name] = Box("elided", name, [Line(f"from {op(mine.makers[name])}")])
        elif name not in place and not _constant(mine, name):
            sources[name] = Box("undefined", name, [Line("nothing defines this")])
    for name, end in _first_few(sources):
        place[name] = len(boxes)
        boxes.append(end)
    for name, end in _first_few(sinks):
        uses.append((name, len(boxes)))
        boxes.append(end)
    edges = dict.fromkeys((place[name], box) for name, box in uses if place.get(name, box) != box)
    return list(edges), sum(max(0, len(ends) - _MAX_ENDS) for ends in (sources, sinks))


def _first_few(ends: dict[str, Box]) -> list[tuple[str, Box]]:
    kept = sorted(ends, key=lambda name: not (ends[name].changed or ends[name].kind == "undefined"))[:_MAX_ENDS]
    return [(name, box) for name, box in ends.items() if name in kept]


def _port(mine: Graph, theirs: Graph, port: Port, their_ports: Iterable[Port]) -> Box:
    facts = _declared(mine, port)
    known = next((_declared(theirs, other) for other in their_ports if other.name == port.name), None)
    lines = [Line(text, "flow" if text in (known or ()) else "marked") for text in facts]
    # The results of a change's region declare no type, which is not worth a line.
    return Box("port", port.name, lines if port.elem_type or facts != known else (), facts != known)


def _declared(graph: Graph, port: Port) -> list[str]:
    unnamed = {f"{port.name}[{axis}]" for axis in range(len(port.shape or ()))}
    kind = replace(port, shape=port.shape and tuple("?" if dim in unnamed else dim for dim in port.shape))
    value = _constant(graph, port.name)
    return [str(kind), f"= {value}"] if value else [str(kind)]


def _constant(graph: Graph, name: str) -> str | None:
    sparse = (entry.values for entry in graph.proto.graph.sparse_initializer if entry.values.name == name)
    tensor = next(sparse, graph.constants.get(name))
    return None if tensor is None else _tensor(tensor) or '""'


def _names(names: Sequence[str]) -> str:
    return ", ".join(str(name) or "_" for name in names)


def _tensor(tensor: TensorProto) -> str:
    try:
        kind = f"{TensorProto.DataType.Name(tensor.data_type).lower()}{list(tensor.dims)}".replace(" ", "")
        if is_external(tensor) or not 0 < math.prod(tensor.dims) <= _MAX_VALUES:
            return kind
        values = ", ".join(map(str, onnx.numpy_helper.to_array(tensor).flat))
    except (ValueError, TypeError, KeyError):  # a broken pass can leave a tensor without its data or its type
        return "(unreadable)"
    return f"{kind} {{{values}}}" if len(tensor.dims) > 1 else f"[{values}]" if tensor.dims else values


def _value(value: object) -> str:
    match value:
        case AttributeProto():
            try:
                return _value(onnx.helper.get_attribute_value(value))
            except ValueError:
                return "(unreadable)"
        case list():
            return f"[{', '.join(map(_value, value[:_MAX_VALUES]))}{', ...' * (len(value) > _MAX_VALUES)}]"
        case TensorProto():
            return _tensor(value)
        case onnx.GraphProto():
            return f"{{{', '.join(map(op, value.node))}}}"
        case bytes():
            return f'"{value.decode(errors="backslashreplace")}"'
        case float():
            return f"{value:.7g}"
        case int():
            return str(value)
    return f"({type(value).__name__})"
