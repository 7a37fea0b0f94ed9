"""Cuts a conversion into layers."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from onnx import NodeProto, ValueInfoProto
from onnx.helper import make_node, make_tensor_value_info

from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import replace_nodes
from equiv.lossy.codes import Encoding, dtype_of, misread, widens
from equiv.lossy.emulate import WIDENED
from equiv.lossy.layer import LayerPair, Span, dequantization, quantization
from equiv.ops.call import op
from equiv.ops.interval import HALF_PRECISION, REALS

_MARK = "'"


class Layers:
    def __init__(self, original: Graph, optimized: Graph, stand_ins: dict[str, str], outputs: Sequence[str]) -> None:
        self.original, self.outputs = original, outputs
        # Marked, so that the original's names are free for the operands and results.
        marks = {name: name + _MARK for name in (*optimized.ports, *optimized.makers)}
        self._optimized = Graph(renamed(optimized.model, marks))
        self._types = {marks.get(name, name): dtype_of(optimized, name) for name in optimized.facts}
        self._optimized.facts = {marks.get(name, name): fact for name, fact in optimized.facts.items()}
        needed = {name for at in original.upstream(outputs) for name in original.nodes[at].output}
        self._stand_ins = {name: marks[new] for name, new in stand_ins.items() if name in needed}
        groups: dict[int, list[str]] = defaultdict(list)
        for name, new in self._stand_ins.items():
            groups[self._optimized.position[new]].append(name)
        self._rank = {
            name: max(map(original.position.__getitem__, group)) for group in groups.values() for name in group
        }
        self._groups = sorted(groups.values(), key=lambda group: self._rank[group[0]])
        self._stand_ins |= {name: marks[name] for name in original.ports if name in marks}
        self._rank |= dict.fromkeys(original.ports, -1)
        self._stood_for = {new: name for name, new in self._stand_ins.items()}
        self._marks = marks
        self.opened: frozenset[str] = frozenset()  # cuts given up: their readers compute them

    @property
    def spans(self) -> list[Span]:
        """In an order in which they can run."""
        loose = (name for name in self.outputs if not self._is_a_cut(name))
        groups = (group for group in self._groups if self.opened.isdisjoint(group))
        return [*(Span(tuple(group)) for group in groups), *(Span((name,), True) for name in loose)]

    def operands(self, span: Span) -> tuple[str, ...]:
        reads = (self._walk(side, span)[1] for side in (0, 1))
        return tuple(dict.fromkeys(name for part in reads for name in part.values()))

    def layer(self, span: Span) -> LayerPair:
        old, new, operands = self.original, self._optimized, self.operands(span)
        (old_nodes, _), (new_nodes, cuts) = self._walk(0, span), self._walk(1, span)
        ports = {value.name: value for value in old.proto.graph.input}
        inputs = [ports.get(name) or make_tensor_value_info(name, dtype_of(old, name), None) for name in operands]
        names = [f"{name}/result" if name in operands else name for name in span.results]
        before = old.extract(span.results, inputs)
        copies = (make_node("Identity", [a], [b]) for a, b in zip(span.results, names, strict=True) if a != b)
        _finish(before, [*before.proto.graph.node, *copies], inputs, names)

        ends = self._ends(1, span)
        first = [node for name, operand in cuts.items() for node in self._recoded(operand, name, encodes=True)]
        last = [
            node
            for end, result, name in zip(ends, span.results, names, strict=True)
            for node in self._recoded(result, end, encodes=False, alias=name)
        ]
        parameters = [name for node in (*first, *last) for name in node.input[1:] if name]
        after = new.extract([*ends, *parameters], [ValueInfoProto(name=name) for name in cuts])
        _finish(after, [*first, *after.proto.graph.node, *last], inputs, names)
        encoded = {operand: self._types[name] for name, operand in cuts.items() if operand not in old.ports}
        nodes = [old.nodes[at] for at in old_nodes], [new.nodes[at] for at in new_nodes]
        read = (name for node in nodes[1] if op(node) != "Cast" for name in node.input)
        is_half = any(WIDENED in name or self._types.get(name) in HALF_PRECISION for name in read)
        disputed = dict.fromkeys(cuts[name] for node in nodes[1] for name in misread(new, node) if name in cuts)
        return LayerPair(span, operands, before, transparent(after), encoded, nodes, is_half, tuple(disputed))

    def readers(self, span: Span) -> list[Span]:
        """As they were before any cut was given up."""
        return list(dict.fromkeys(reader for name in span.results for reader in self._readers[name]))

    @cached_property
    def _readers(self) -> dict[str, list[Span]]:
        found, opened, self.opened = defaultdict(list), self.opened, frozenset()
        for span in self.spans:
            for name in self.operands(span):
                found[name].append(span)
        self.opened = opened
        return found

    def _is_a_cut(self, output: str) -> bool:
        """Whether the output is its own stand-in, at most cast to a wider type."""
        name, graph = self._marks.get(output, output), self._optimized
        if dtype_of(graph, name) != dtype_of(self.original, output):
            return False
        while name != self._stand_ins.get(output):
            if (
                (maker := graph.makers.get(name)) is None
                or op(maker) not in ("Cast", "Identity")
                or not widens(graph, maker)
            ):
                return False
            name = maker.input[0]
        return True

    def _ends(self, side: int, span: Span) -> list[str]:
        names = self._marks if span.is_output else self._stand_ins
        return [names.get(name, name) if side else name for name in span.results]

    def _walk(self, side: int, span: Span) -> tuple[list[int], dict[str, str]]:
        """One side's nodes, and the original's name for each operand."""
        graph, ends = (self.original, self._optimized)[side], self._ends(side, span)
        rank = math.inf if span.is_output else self._rank[span.results[0]]

        def cut(name: str) -> str | None:
            known = self._stood_for.get(name) if side else name
            return known if known and self._rank.get(known, math.inf) < rank and known not in self.opened else None

        positions = graph.upstream(ends, lambda name: cut(name) is not None)
        made = {name for at in positions for name in graph.nodes[at].output}
        read = [*(name for at in positions for name in graph.reads[at]), *ends]
        return positions, {name: known for name in read if name not in made and (known := cut(name))}

    def _recoded(self, real: str, stand_in: str, *, encodes: bool, alias: str = "") -> list[NodeProto]:
        """The nodes that turn a tensor of the original into its stand-in, or back."""
        wide, narrow = dtype_of(self.original, real), self._types.get(stand_in, 0)
        encoding = Encoding.of(self._optimized, stand_in) if wide in REALS and wide != narrow else None
        source, target = (real, stand_in) if encodes else (stand_in, alias)
        if not encoding:
            return [make_node("Identity", [source], [target])]
        if not encoding.node or not encoding.grid:
            return [make_node("Cast", [source], [target], to=narrow if encodes else wide)]
        scale_type, between = self._types[encoding.operands[0]], f"{stand_in}/{'encodes' if encodes else 'decoded'}"
        if encodes:
            return [make_node("Cast", [source], [between], to=scale_type), quantization(encoding, between, target)]
        return [
            dequantization(encoding.node, encoding.operands, source, between),
            make_node("Cast", [between], [target], to=wide),
        ]


def _finish(model: Model, nodes: Sequence[NodeProto], inputs: Sequence[ValueInfoProto], outputs: Sequence[str]) -> None:
    graph = model.proto.graph
    replace_nodes(graph, nodes)
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(inputs)
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
