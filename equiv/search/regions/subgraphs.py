"""Tells which changed branches and loop bodies an input enters, however deep they lie.

No tensor can be brought out of a subgraph that may not run, so a copy of the graph fails on entering an armed one.
"""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node, make_tensor_value_info

from equiv.graph.index import Graph
from equiv.graph.walk import replace_nodes
from equiv.inputs.landmarks import at_inputs
from equiv.ops import record_of
from equiv.ops.call import cite
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds

_NAME = "equiv/tripwire"


class Tripwires:
    def __init__(self, side: Side, other: Graph, deciding: Collection[str]) -> None:
        """Watches the subgraphs that `other` lacks, and that one of the tensors in `deciding` may keep from running."""
        graph, model = side.graph, side.graph.model.copy()
        theirs = {(key, number) for (_, key), number in other.numbering.subgraphs.items()}
        self._labels: list[tuple[str, int | None]] = []  # each with the watched subgraph around it, if any
        self._graph, self._conditions = graph, list[dict[str, bool]]()  # those of the Ifs that lead to each

        def wire(nodes: Iterable[NodeProto], parent: int | None) -> None:
            for node, entry in ((n, entry) for n in nodes for entry in n.attribute if entry.HasField("g")):
                record, at = record_of(node), len(self._labels)
                if (entry.name, graph.numbering.subgraphs["".join(node.output[:1]), entry.name]) in theirs:
                    continue
                deciders = [name for slot, name in enumerate(node.input) if slot in record.deciders and name]
                may_vary = (
                    graph.facts[name].interval.lo < graph.facts[name].interval.hi
                    for name in deciders
                    if name in deciding
                )
                self._labels.append(
                    (f"{record.subgraphs[entry.name]} of {cite(node)}" if any(may_vary) else "", parent)
                )
                own = {node.input[0]: entry.name == "then_branch"} if record.branch_taken else {}
                self._conditions.append(own if parent is None else self._conditions[parent] | own)
                wire(entry.g.node, at)
                replace_nodes(entry.g, [*_tripwire(at), *entry.g.node])

        wire(model.proto.graph.node, None)
        model.proto.graph.input.append(make_tensor_value_info(_NAME, TensorProto.INT64, None))
        self._side = side.derived(model, "branch probe", side.runtime.on_cpu)
        self._armed = np.ones(len(self._labels), np.int64)

    @property
    def unentered(self) -> list[str]:
        """What lies within a subgraph that no input can enter does not count."""
        armed = self._armed
        return [
            text
            for at, (text, parent) in enumerate(self._labels)
            if text and armed[at] and (parent is None or not armed[parent])
        ]

    def ways_in(self) -> Iterator[dict[str, Array]]:
        """Inputs' values that may lead into what is unentered, the deepest first. Chance passes few Ifs."""
        for at in sorted(range(len(self._labels)), key=lambda at: -len(self._conditions[at])):
            wanted = ((name, np.array([value])) for name, value in self._conditions[at].items())
            if self._armed[at] and self._labels[at][0] and (aims := dict(at_inputs(self._graph, wanted))):
                yield aims

    def observe(self, feeds: Feeds) -> None:
        while self._armed.any():
            try:
                self._side.run(feeds | {_NAME: self._armed})
                return
            except RuntimeFailure as failure:
                tripped = re.search(rf"{_NAME}/(\d+)'", str(failure.__context__))  # the message proper is cut short
                if not tripped:
                    return
                self._armed[int(tripped[1])] = 0


def _tripwire(index: int) -> list[NodeProto]:
    """Reads element 1 of a vector of one if armed, and element 0 otherwise."""
    name = f"{_NAME}/{index}"
    return [
        make_node("Constant", [], [f"{name}/at"], value=numpy_helper.from_array(np.array([index], np.int64))),
        make_node("Gather", [_NAME, f"{name}/at"], [f"{name}/armed"]),
        make_node("Gather", [f"{name}/at", f"{name}/armed"], [f"{name}/read"], name=name),
    ]
