"""Cuts two graphs at the tensors that they share. What lies between the cuts, and differs, is a change."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from onnx import NodeProto, TypeProto, ValueInfoProto
from onnx.helper import make_node

from equiv.diff.align import counterparts
from equiv.graph.hashes import Numbering
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import all_nodes, first_result, producers, subgraphs
from equiv.ops.call import op
from equiv.ops.fact import UNKNOWN

# A result's name in the original, and in the optimized graph.
End = tuple[str, str]
Nodes = tuple[NodeProto, ...]


@dataclass(frozen=True, eq=False)
class Change:
    """A region of each graph, with shared operands, whose results meet again. Tensors go by the original's names."""

    before: Nodes = ()
    after: Nodes = ()
    results: tuple[End, ...] = ()
    operands: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # those that each side reads
    opened: frozenset[str] = frozenset()  # shared tensors that the region computes for itself
    label: str = ""  # for a change that has no region
    proof: str | None = None  # why such a change is equal for all inputs
    is_interface: bool = False
    is_opset: bool = False

    @property
    def all_operands(self) -> list[str]:
        return list(dict.fromkeys(chain(*self.operands)))

    @cached_property
    def core(self) -> tuple[list[NodeProto], list[NodeProto]]:
        """The nodes of each side, less the last ones, which only read another tensor now."""
        old, new = ([n for n in all_nodes(nodes) if op(n) != "Constant"] for nodes in (self.before, self.after))
        kinds = [[(op(node), node.attribute) for node in nodes] for nodes in (old, new)]
        while kinds[0] != kinds[1] and old and new and kinds[0][len(old) - 1] == kinds[1][len(new) - 1]:
            old, new = old[:-1], new[:-1]
        return old, new

    @property
    def place(self) -> str | None:
        """The original's tensor at which the graphs part."""
        last = (node.output[0] for node in self.core[0][-1:] if node in self.before[:-1] and len(self.results) == 1)
        return next(last, self.results[0][0] if self.results else None)

    @property
    def names(self) -> list[str]:
        """What the region's models call the results."""
        return [f"{old}'" if old in self.all_operands else old for old, _ in self.results]


class Diff:
    def __init__(self, original: Graph, optimized: Graph) -> None:
        self.graphs = original, optimized
        old = original.numbering.own
        outputs = [name for name in original.outputs if name in optimized.outputs]
        known, needed = set(old.values()), set(optimized.upstream(outputs))
        guesses = {
            new: old for new, old in counterparts(original, optimized).items() if optimized.position[new] in needed
        }
        # Past a change the optimized graph goes on with the original's number, so that the rest matches again.
        self.numbering = Numbering(
            optimized.proto, lambda name, own: own if own in known else old.get(guesses.get(name, ""), own)
        )
        adopted = {name: guess for name, guess in guesses.items() if self.numbering.own[name] not in known}
        self.numbers = old, self.numbering.own | {name: old[guess] for name, guess in adopted.items()}
        self._shared = known.intersection(self.numbers[1].values())
        names = [
            {n[name]: name for name in reversed([*g.ports, *g.position])}
            for g, n in zip(self.graphs, self.numbers, strict=True)
        ]
        cuttable = original.dynamic - {name for name, port in original.ports.items() if port.has_default}
        self._cuts = {n: (name, names[1][n]) for n, name in names[0].items() if n in names[1] and name in cuttable}
        ends = [(guess, name) for name, guess in adopted.items()]
        self._ends = dict.fromkeys(
            ends + [(name, name) for name in outputs if old.get(name) != self.numbers[1].get(name)]
        )

    @cached_property
    def changes(self) -> list[Change]:
        """Those with a region come first, in the original's order."""
        owners: dict[tuple[int, str], list[End]] = {}
        groups: dict[int, list[End]] = {}
        for end in self._ends:
            change, group = self._region([end]), [end]
            nodes = [
                (s, name)
                for s, part in enumerate((change.before, change.after))
                for node in part
                for name in node.output
            ]
            for key in (key for key in nodes if key[1] in self.graphs[key[0]].live):
                if (other := owners.setdefault(key, group)) is not group and id(other) in groups:
                    group += groups.pop(id(other))
                    owners |= {taken: group for taken, owner in owners.items() if owner is other}
            groups[id(group)] = group
        regions = sorted(
            map(self._region, groups.values()), key=lambda c: self.graphs[0].position.get(c.results[0][0], -1)
        )
        found = [*regions, *self._declarations(), *self._leftovers(regions), *self._hoisted()]
        old, new = (
            Counter(
                (numbers.get(name), len(node.attribute), len(graph.readers.get(name, ())))
                for name, node in graph.makers.items()
            )
            for graph, numbers in zip(self.graphs, self.numbers, strict=True)
        )
        return (
            found
            if found or old == new
            else [Change(label="a default was written out, or a node reads another tensor", proof="the same value")]
        )

    def cut_of(self, side: int, name: str) -> str | None:
        """The original's name for a tensor that both graphs have."""
        cut = self._cuts.get(self.numbers[side].get(name, ""))
        return cut and cut[0]

    def twin_of(self, cut: str) -> str:
        """The optimized graph's name for it."""
        return self._cuts[self.numbers[0][cut]][1]

    def is_shared(self, side: int, name: str) -> bool:
        return self.numbers[side].get(name) in self._shared

    def each_node(self) -> list[Change]:
        """A region for every shared node, for when it is the kernels that differ."""
        return [
            self._region([cut], [cut[0]]) for cut in reversed(self._cuts.values()) if cut[0] in self.graphs[0].position
        ]

    def joined(self, changes: Iterable[Change]) -> Change:
        """One region with the results of all of these."""
        return self._region([end for change in changes for end in change.results])

    def grown(self, change: Change, downstream: int, opened: Iterable[str] = ()) -> Change:
        """With this many more layers of readers, and with the makers of the operands in `opened`."""
        inside, results = {*change.opened, *opened}, list(change.results)
        for _ in range(downstream):
            passed = {self.cut_of(side, result[side]) or "" for result in results for side in (0, 1)}
            inside |= passed
            readers = [end for cut in sorted(passed) for end in self._readers.get(cut, ())]
            last = [result for result in results if result[0] in self.graphs[0].outputs or not readers]
            results = list(dict.fromkeys([*last, *readers]))
            inside |= {self.cut_of(0, old) or "" for old, _ in results}
        return self._region(results, inside)

    @cached_property
    def _readers(self) -> dict[str, list[End]]:
        found: dict[str, list[End]] = {}
        original = self.graphs[0]
        aliases = [(name, name) for name in original.outputs if self.cut_of(0, name) not in (None, name)]
        for end in dict.fromkeys([*self._ends, *self._cuts.values(), *aliases]):
            if end[0] in original.live or end[0] in original.outputs or original.is_a_float_size(end[0]):
                own = [] if end in self._ends or end in aliases else [end[0]]
                for name in self._region([end], own).all_operands:
                    found.setdefault(name, []).append(end)
        return found

    def _region(self, results: Sequence[End], opened: Iterable[str] = ()) -> Change:
        own = (self.cut_of(0, old) for old, new in results if self.cut_of(0, old) == self.cut_of(1, new))
        inside = frozenset({*opened, *filter(None, own)})
        nodes, operands = [], []
        for side, graph in enumerate(self.graphs):
            positions, cuts = self._walk(side, results, inside)
            changed = (graph.nodes[at] for at in positions if op(graph.nodes[at]) != "Constant")
            # Constants that both compute alike are in the region, yet no part of the change.
            nodes.append(
                tuple(
                    n for n in changed if any(o in graph.dynamic or not self.is_shared(side, o) for o in n.output if o)
                )
            )
            operands.append(tuple(dict.fromkeys(cuts.values())))
        return Change(nodes[0], nodes[1], tuple(results), (operands[0], operands[1]), inside)

    def _walk(self, side: int, results: Sequence[End], inside: Collection[str]) -> tuple[list[int], dict[str, str]]:
        """One side's nodes, and the original's name for each operand."""
        graph, ends = self.graphs[side], [result[side] for result in results]

        def stops(name: str) -> bool:
            return (cut := self.cut_of(side, name)) is not None and (cut not in inside or name in graph.ports)

        positions = graph.upstream(ends, stops)
        read = [*(name for at in positions for name in graph.reads[at]), *ends]
        made = {name for at in positions for name in graph.nodes[at].output}
        return positions, {name: self.cut_of(side, name) or "" for name in read if stops(name) and name not in made}

    def models(self, change: Change, types: Mapping[str, TypeProto] | None = None) -> tuple[Model, Model]:
        """The two versions alone, with the same inputs and outputs.

        `types` describes the operands; without it, they are as the original's facts have them.
        """
        if types is None:
            types = {name: self.graphs[0].facts.get(name, UNKNOWN).type_proto for name in change.all_operands}
        models = []
        for side, graph in enumerate(self.graphs):
            cuts, ends = self._walk(side, change.results, change.opened)[1], [r[side] for r in change.results]
            names = dict(zip(ends[::-1], change.names[::-1], strict=True)) | {name: name for name in graph.ports} | cuts
            part = renamed(graph.extract(ends, [ValueInfoProto(name=name) for name in cuts]), names)
            proto = part.proto.graph
            defaults = [value for value in proto.input if value.name not in change.all_operands]
            copies = ((names[end], name) for end, name in zip(ends, change.names, strict=True) if names[end] != name)
            proto.node.extend(make_node("Identity", [source], [name]) for source, name in copies)
            del proto.input[:], proto.output[:], proto.value_info[:]
            proto.input.extend(
                [*(ValueInfoProto(name=name, type=types[name]) for name in change.all_operands), *defaults]
            )
            proto.output.extend(ValueInfoProto(name=name) for name in change.names)
            models.append(part)
        return models[0], models[1]

    def _declarations(self) -> Iterator[Change]:
        old, new = self.graphs
        for name in old.ports | new.ports:
            before, after = (graph.ports.get(name) for graph in self.graphs)
            if (before and before.outline) != (after and after.outline):
                yield Change(label=f"input {name}: {before or 'none'} → {after or 'none'}", is_interface=True)
        if list(dict.fromkeys(old.outputs)) != list(dict.fromkeys(new.outputs)):
            yield Change(label=f"outputs {', '.join(old.outputs)} → {', '.join(new.outputs)}", is_interface=True)
        for domain in sorted(old.opsets.keys() & new.opsets.keys()):
            if old.opsets[domain] != new.opsets[domain]:
                label = f"opset {domain} {old.opsets[domain]} → {new.opsets[domain]}".replace("  ", " ")
                yield Change(label=label, proof="any operator that it affects is listed apart", is_opset=True)

    def _hoisted(self) -> Iterator[Change]:
        """Such a node gives the same value, but also runs where the original's branch or loop does not."""
        old, new = (_depths(graph.nodes, numbers) for graph, numbers in zip(self.graphs, self.numbers, strict=True))
        for number, (depth, operator) in new.items():
            if number in old and depth < old[number][0]:
                yield Change(label=f"{operator} moved out of a subgraph")

    def _leftovers(self, regions: Sequence[Change]) -> Iterator[Change]:
        """Nodes and constants outside every region: copies, twins, other spellings, and what nothing reads."""
        makers: dict[str, tuple[Counter[str], Counter[str]]] = defaultdict(lambda: (Counter(), Counter()))
        for side, graph in enumerate(self.graphs):
            nodes = list(all_nodes(node for change in regions for node in (change.before, change.after)[side]))
            within = {*producers(nodes), *(name for node in nodes for name in node.input)}
            results = {end[side] for change in regions for end in change.results}
            stored = [(name, "initializer") for name in graph.constants if name not in graph.makers]
            stored += [(name, "input") for name in graph.ports if self.is_shared(side, name)]
            for name, kind in [*stored, *((max(node.output, default=""), op(node)) for node in graph.all_nodes)]:
                is_stand_in = kind == "Identity" and name in results  # for the nodes that a region lost
                if name and (name not in within or self.is_shared(side, name)) and not is_stand_in:
                    first = (
                        min(self.numbers[side][n] for n in graph.makers[name].output if n)
                        if name in graph.makers
                        else None
                    )
                    makers[first or self.numbers[side][name]][side][kind] += 1
        ends = {self.numbers[0].get(old, "").partition(".")[0] for change in regions for old, _ in change.results}
        for number, (before, after) in makers.items():
            if before != after and number.partition(".")[0] not in ends:
                label = " → ".join(", ".join(a - b) or "nothing" for a, b in ((before, after), (after, before)))
                # A new node that nothing reads may still fail.
                proof = "the same value" if before and after else "nothing reads it" if before else None
                yield Change(label=label, proof=proof)


def _depths(nodes: Iterable[NodeProto], numbers: Mapping[str, str]) -> dict[str, tuple[int, str]]:
    """For each value, the least number of subgraphs around a node that computes it, and that node's operator."""
    found: dict[str, tuple[int, str]] = {}
    level, depth = list(nodes), 0
    while level:
        for node in (node for node in level if op(node) not in ("Constant", "Identity") and first_result(node)):
            found.setdefault(numbers[first_result(node)], (depth, op(node)))
        level, depth = [inner for node in level for body in subgraphs(node) for inner in body.node], depth + 1
    return found
