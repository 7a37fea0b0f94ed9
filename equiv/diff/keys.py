"""Keys for a baseline. None depends on the names of inner tensors, on the order of nodes, or on a diagnosis."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any

from onnx import ModelProto, TensorProto

from equiv.diff.changes import Change, Diff
from equiv.graph.cut import transparent
from equiv.graph.hashes import Numbering, attribute_digests, digest
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.graph.walk import all_tensors, first_result, reads
from equiv.ops.call import op


def key_of_a_pair(*models: Model) -> str:
    """All that each computes and declares, weights included. They need not be valid."""

    def of_one(proto: ModelProto) -> object:
        numbers = Numbering(proto, undefined="undefined").own
        ports = [port.outline for port in (*inputs(proto), *outputs(proto))]
        return ports, [numbers.get(value.name) for value in proto.graph.output], sorted(set(numbers.values()))

    return digest([of_one(transparent(model).proto) for model in models])


def key_of_an_outline(*models: Model) -> str:
    """As `key_of_a_pair`, but for the values of weights. Shapes, axes and flags still count."""
    outlines = [model.copy() for model in models]
    for outline in outlines:
        for tensor in all_tensors(outline.proto):
            if tensor.data_type not in (TensorProto.INT64, TensorProto.BOOL):
                tensor.CopyFrom(
                    TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=b"0")
                )
    return key_of_a_pair(*outlines)


class ChangeKeys:
    """A key says where in the original a change is, and what each side computes there.

    A constant that both sides read counts by its use and not by its values, so retraining keeps most keys.
    """

    def __init__(self, diff: Diff) -> None:
        self._diff, self._original = diff, diff.graphs[0]
        self._places: dict[str, dict[str, str]] = {}

    def of(self, change: Change) -> str:
        if not change.results:
            return digest(change.label)
        uses = self._uses_of_constants(change)
        before, after = (self._computed(change, side, uses) for side in (0, 1))
        return digest(sorted(digest(self._place(old), before[old], after[new]) for old, new in change.results))

    def _uses_of_constants(self, change: Change) -> dict[str, str]:
        """By their numbers in the original."""
        graph, uses = self._original, defaultdict(set)
        for node in change.before:
            for slot, name in enumerate(reads(node)):
                if name in graph.constants and name not in graph.ports:
                    uses[self._diff.numbers[0][name]].add((op(node), slot, tuple(graph.constants[name].dims)))
        return _told_apart({number: digest(sorted(own)) for number, own in uses.items()})

    def _computed(self, change: Change, side: int, uses: dict[str, str]) -> dict[str, str]:
        graph, numbers, made = self._diff.graphs[side], self._diff.numbers[side], dict[str, str]()
        own = self._diff.numbering if side else graph.numbering

        def operand(name: str) -> str:
            if name in made or not name:
                return made.get(name, "")
            if (cut := self._diff.cut_of(side, name)) is not None:
                return digest(self._place(cut))
            return uses.get(numbers.get(name, "")) or numbers.get(name, "")

        for node in (change.before, change.after)[side]:
            operands = list(map(operand, node.input))
            bodies = sorted(
                (e.name, own.subgraphs.get(("".join(node.output[:1]), e.name)))
                for e in node.attribute
                if e.HasField("g")
            )
            whole = digest(op(node), attribute_digests(graph.call(node, {})), operands, bodies)
            results = operands if op(node) == "Identity" else [f"{whole}.{at}" for at in range(len(node.output))]
            made |= dict(zip(node.output, results, strict=False))
        return {end[side]: operand(end[side]) for end in change.results}

    def _place(self, name: str) -> Hashable:
        graph = self._original
        if name not in graph.position:
            return list(graph.ports).index(name) if name in graph.ports else "a constant"
        node = graph.nodes[graph.position[name]]
        if op(node) == "Identity":
            return (
                (self._place(node.input[0]), graph.outputs.index(name))
                if name in graph.outputs
                else self._place(node.input[0])
            )
        if op(node) not in self._places:
            self._places[op(node)] = self._places_of(op(node))
        return self._places[op(node)][first_result(node)], list(node.output).index(name)

    def _places_of(self, operator: str) -> dict[str, str]:
        """Of its nodes: how many of them come before, and between which inputs and outputs they lie."""
        graph, depths = self._original, dict[str, int]()
        found: dict[str, str] = {}
        for node, operands in zip(graph.nodes, graph.reads, strict=True):
            depth = max((depths.get(name, 0) for name in operands), default=0) + (op(node) == operator)
            depths |= dict.fromkeys(filter(None, node.output), depth)
            if op(node) == operator and (name := first_result(node)):
                found[name] = digest(operator, depth, self._ports_around[name])
        return _told_apart(found, lambda name: (self._uses.get(name, ""), self._diff.numbers[0].get(name, "")))

    @cached_property
    def _uses(self) -> dict[str, str]:
        """For each tensor, a digest of the operators that follow from it."""
        graph, readers, found = self._original, defaultdict[str, list[str]](list), dict[str, str]()
        for node, operands in zip(graph.nodes[::-1], graph.reads[::-1], strict=True):
            found |= {name: digest(sorted(readers[name])) for name in node.output}
            for slot, name in enumerate(operands):
                readers[name].append(digest(op(node), slot, [found[own] for own in node.output]))
        return found

    @cached_property
    def _ports_around(self) -> dict[str, tuple[int, int]]:
        """For each node, a bit for each input that it follows from, and for each output that follows from it."""
        graph = self._original
        sources, sinks = ({name: 1 << at for at, name in enumerate(names)} for names in (graph.ports, graph.outputs))
        for node, operands in zip(graph.nodes, graph.reads, strict=True):
            sources |= dict.fromkeys(node.output, _union(sources, operands))
        for node, operands in zip(graph.nodes[::-1], graph.reads[::-1], strict=True):
            after = _union(sinks, node.output)
            sinks |= {name: sinks.get(name, 0) | after for name in operands}
        return {
            first_result(node): (sources[first_result(node)], _union(sinks, node.output))
            for node in graph.nodes
            if first_result(node)
        }


def _union(bits: dict[str, int], names: Iterable[str]) -> int:
    found = 0
    for name in names:
        found |= bits.get(name, 0)
    return found


def _told_apart(labels: dict[str, str], order: Callable[[str], Any] = str) -> dict[str, str]:
    """Twins, such as a query's and a key's projection, get a rank each."""
    ranks: dict[str, int] = defaultdict(int)
    found = {}
    for name in sorted(labels, key=order):
        found[name] = f"{labels[name]}/{ranks[labels[name]]}"
        ranks[labels[name]] += 1
    return found
