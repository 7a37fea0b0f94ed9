"""Picks what to show of a graph and words it, with what the other graph lacks marked."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from equiv.diff.changes import Diff
from equiv.graph.index import Graph
from equiv.graph.model import Model, is_external
from equiv.graph.signature import Port, inputs, outputs
from equiv.graph.walk import all_nodes, constant_tensor, constant_tensors, producers, reads, subgraphs
from equiv.ops.call import op
from equiv.text import counted

MAX_NODES = 12
_MAX_SEEDS, _MAX_ENDS, _MAX_VALUES = 4, 8, 16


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
    mine, theirs = _Graph(model), _Graph(other or model)
    changed = _changed(mine, theirs)
    shown = _neighbourhood(mine, [*([mine.source[focus]] if focus in mine.source else []), *changed])
    known = {(op(node), text) for node in theirs.nodes for text in theirs.facts(node)}
    boxes = []
    for at in shown:
        node = mine.nodes[at]
        flow = f"{_names(node.input)} \N{RIGHTWARDS ARROW} {_names(node.output)}".strip()
        facts = [Line(text, "marked" * (at in changed and (op(node), text) not in known)) for text in mine.facts(node)]
        boxes.append(Box("node", op(node), [Line(flow, "flow"), *facts], at in changed))
    edges, ends_left_out = _connect(mine, theirs, shown, boxes)
    caption = counted(len(mine.nodes), "node")
    if len(shown) < len(mine.nodes):
        caption = f"{len(shown)} of {caption}" + (f"; {len(changed):,} changed in all" if changed else "")
    if ends_left_out:
        caption += f"; {ends_left_out:,} more inputs or outputs not drawn"
    return Excerpt(boxes, edges, caption)


class _Graph:
    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.nodes = [node for node in model.graph.node if constant_tensor(node) is None]
        self.source = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}
        self.constants = constant_tensors(model.graph)
        self.constants |= {sparse.values.name: sparse.values for sparse in model.graph.sparse_initializer}
        self.inputs = {port.name: _declared(port) for port in inputs(model)}
        self.outputs = {port.name: _declared(port) for port in outputs(model)}
        self.readers: dict[str, list[int]] = {}
        for at, node in enumerate(self.nodes):
            for name in reads(node):
                self.readers.setdefault(name, []).append(at)

    def facts(self, node: NodeProto) -> Iterator[str]:
        for name in dict.fromkeys(node.input):
            if name in self.constants and name not in self.inputs:
                yield f"{name} = {_tensor(self.constants[name])}"
        for entry in node.attribute:
            yield f"{entry.name} = {_attribute(entry)}"
        for inner in all_nodes(inner for graph in subgraphs(node) for inner in graph.node):
            if constant_tensor(inner) is None:
                operands = [_tensor(self.constants[name]) if name in self.constants else name for name in inner.input]
                settings = [f"{entry.name}={_attribute(entry)}" for entry in inner.attribute]
                yield f"inside: {op(inner)}({_names([*operands, *settings])})"

    def port(self, name: str, *, is_input: bool) -> list[str]:
        declared = (self.inputs if is_input else self.outputs).get(name)
        value = [f"= {_tensor(self.constants[name])}"] if name in self.constants else []
        return [declared, *value] if declared else []


def _changed(mine: _Graph, theirs: _Graph) -> list[int]:
    if mine.model is theirs.model:
        return []
    changes = Diff(Graph(Model(mine.model, Path())), Graph(Model(theirs.model, Path()))).changes
    touched = set(producers(node for change in changes for node in change.before))
    # A dropped Identity or a merged twin leaves every hash as it was.
    surplus = Counter(map(op, mine.nodes)) - Counter(map(op, theirs.nodes))
    return [
        at
        for at, node in enumerate(mine.nodes)
        if not touched.isdisjoint(node.output)
        or (op(node) in surplus and not any(_makes(theirs, name, op(node)) for name in node.output))
    ]


def _makes(graph: _Graph, name: str, operator: str) -> bool:
    return name in graph.source and op(graph.nodes[graph.source[name]]) == operator


def _neighbourhood(graph: _Graph, seeds: Sequence[int]) -> list[int]:
    if len(graph.nodes) <= MAX_NODES:
        return list(range(len(graph.nodes)))
    found = list(dict.fromkeys(seeds))[:_MAX_SEEDS] or [0]
    for at in found:  # breadth first, since the list grows meanwhile
        node = graph.nodes[at]
        near = [graph.source[name] for name in reads(node) if name in graph.source]
        near += [reader for name in node.output for reader in graph.readers.get(name, ())]
        found += [other for other in dict.fromkeys(near) if other not in found][: MAX_NODES - len(found)]
    return sorted(found)


def _connect(mine: _Graph, theirs: _Graph, shown: Sequence[int], boxes: list[Box]) -> tuple[list[tuple[int, int]], int]:
    """Adds to `boxes` where the shown nodes' tensors come from and go. Returns the edges, and how many did not fit."""
    whole = len(shown) == len(mine.nodes)
    place = {name: box for box, at in enumerate(shown) for name in mine.nodes[at].output if name}
    uses = [(name, box) for box, at in enumerate(shown) for name in reads(mine.nodes[at])]
    sinks = {name: _port(mine, theirs, name, is_input=False) for name in mine.outputs if whole or name in place}
    for name in place:
        if hidden := set(mine.readers.get(name, ())) - set(shown):
            sinks.setdefault(name, Box("elided", name, [Line(f"to {counted(len(hidden), 'more node')}")]))
    sources = {}
    for name in [*(name for name, _ in uses), *sinks, *(mine.inputs if whole else ())]:
        if name in mine.inputs:
            sources[name] = _port(mine, theirs, name, is_input=True)
        elif name in mine.source and name not in place:
            sources[name] = Box("elided", name, [Line(f"from {op(mine.nodes[mine.source[name]])}")])
        elif name not in place and name not in mine.constants:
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


def _port(mine: _Graph, theirs: _Graph, name: str, *, is_input: bool) -> Box:
    facts, known = mine.port(name, is_input=is_input), theirs.port(name, is_input=is_input)
    return Box("port", name, [Line(text, "flow" if text in known else "marked") for text in facts], facts != known)


def _declared(port: Port) -> str:
    unnamed = {f"{port.name}[{axis}]" for axis in range(len(port.shape or ()))}
    return str(replace(port, shape=port.shape and tuple("?" if dim in unnamed else dim for dim in port.shape)))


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


def _attribute(entry: AttributeProto) -> str:
    try:
        return _value(onnx.helper.get_attribute_value(entry))
    except ValueError:
        return "(unreadable)"


def _value(value: object) -> str:
    match value:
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
