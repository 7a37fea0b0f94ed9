"""Keys for a baseline. None depends on the names of inner tensors, on the order of nodes, or on a diagnosis."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

from onnx import NodeProto

from equiv.diff.changes import Change, Diff
from equiv.graph.cut import transparent
from equiv.graph.hashes import Numbering, attribute_digests, digest
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.graph.walk import first_result, reads
from equiv.ops.call import op


def key_of_a_model(model: Model) -> str:
    """All that it computes, weights included. It need not be valid."""
    proto = transparent(model).proto
    numbers = Numbering(proto, undefined="undefined").own
    results = [(port.name, port.type_name, numbers.get(port.name)) for port in outputs(proto)]
    return digest(results, [(port.name, port.type_name, port.has_default) for port in inputs(proto)])


class ChangeKeys:
    """A key says where in the original a change is, and what each side computes there.

    A constant that both sides read counts by its use and not by its values, so retraining keeps most keys.
    """

    def __init__(self, diff: Diff) -> None:
        self._diff, self._original = diff, diff.graphs[0]
        self._places: dict[str, dict[str, Hashable]] = {}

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
        while name in graph.position and op(node := graph.nodes[graph.position[name]]) == "Identity":
            name = node.input[0]
        if name not in graph.position:
            return list(graph.ports).index(name) if name in graph.ports else "a constant"
        node = graph.nodes[graph.position[name]]
        if op(node) not in self._places:
            self._places[op(node)] = self._places_of(op(node))
        return self._places[op(node)][self._number(node)], list(node.output).index(name)

    def _places_of(self, operator: str) -> dict[str, Hashable]:
        """Of its nodes: how many of them come before, and between which inputs and outputs they lie."""
        graph, depths = self._original, dict[str, int]()
        found: dict[str, str] = {}
        for node, operands in zip(graph.nodes, graph.reads, strict=True):
            depth = max((depths.get(name, 0) for name in operands), default=0) + (op(node) == operator)
            depths |= dict.fromkeys(filter(None, node.output), depth)
            if op(node) == operator:
                found[self._number(node)] = digest(operator, depth, self._ports_around[first_result(node)])
        return dict(_told_apart(found))

    def _number(self, node: NodeProto) -> str:
        return digest(self._diff.numbers[0].get(first_result(node)), self._ports_around.get(first_result(node)))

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


def _told_apart(labels: dict[str, str]) -> dict[str, str]:
    """Twins, such as a query's and a key's projection, are ranked by their numbers."""
    ranks: dict[str, int] = defaultdict(int)
    found = {}
    for number, label in sorted(labels.items()):
        found[number] = f"{label}/{ranks[label]}"
        ranks[label] += 1
    return found
