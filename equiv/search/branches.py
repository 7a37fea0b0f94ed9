"""Watches both sides of each If, Where and Clip, and each changed subgraph, to know which no input has reached."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from onnx import NodeProto

from equiv.graph.cut import extract
from equiv.graph.operators import COMPARES
from equiv.graph.signature import inputs
from equiv.graph.walk import all_nodes, attribute, dependents, producers
from equiv.inputs.domain import cite
from equiv.ops.call import op
from equiv.oracle.gaps import Leaves
from equiv.oracle.side import Side
from equiv.runtime.session import RuntimeFailure
from equiv.search.pair import Pair
from equiv.search.tripwire import Tripwire
from equiv.tolerance import Array, Feeds, widened

_MAX_SIDES = 64
_MAX_TRIPWIRES = 16  # each is a copy of the model
_MAX_DEPTH = 6
_SUBGRAPHS = {
    "If": {"then_branch": "the then side", "else_branch": "the else side"},
    "Loop": {"body": "the body"},
}
_NUDGE = 1e-9  # the distance of a strict comparison that sits on its boundary

# How far each element of a run's tensors is from making a condition true (0 where it is).
Distance = Callable[[Leaves], Array]


@dataclass
class Branch:
    text: str
    distance: Distance | Tripwire
    steerable: bool  # it follows the inputs' values, not just their shapes
    changed: bool  # the rewrite touched what lies behind it
    best: float = math.inf
    closest: Feeds | None = None


class Branches:
    def __init__(self, pair: Pair) -> None:
        side = pair.oracle.original
        proto = side.flat.proto
        names = [port.name for port in inputs(proto)]
        self._by_value = dependents(proto.graph, names, through_shapes=False)
        self._makers = producers(proto.graph.node)
        self._watched: dict[str, None] = {}
        self._touched = {name for nodes in pair.touched for node in nodes for name in node.output}
        self._optimized = producers(all_nodes(pair.oracle.optimized.flat.proto.graph.node))
        by_shape = dependents(proto.graph, names)
        forks = [node for node in proto.graph.node if op(node) in ("If", "Where", "Clip") and node.input[0] in by_shape]
        forks = [node for node in forks if op(node) == "If" or node.input[0] in self._by_value]
        if pair.task.costly or not pair.changed_outputs:  # each watch costs a run
            forks = [node for node in forks if op(node) == "If" or not self._touched.isdisjoint(node.output)]
        forks = [node for node in forks if op(node) == "If" or not pair.task.hasty]
        forks.sort(key=lambda node: (op(node) != "If", self._touched.isdisjoint(node.output)))
        del forks[_MAX_SIDES // 2 :]
        self._all = [branch for node in forks for branch in self._sides(node)]
        watched = list(self._watched)
        self._probe = side.derived(extract(side.flat, watched), watched, "branch probe") if self._all else None
        hidden = list(self._changed_subgraphs(side, by_shape, producers(forks))) if self._touched else []
        hidden.sort(key=lambda entry: not entry[1])
        self._all += [Branch(text, wire(), steerable, True) for text, steerable, wire in hidden[:_MAX_TRIPWIRES]]
        # Those that the inputs' values decide, and that there was no room to watch.
        self.unwatched = [text for text, steerable, _ in hidden[_MAX_TRIPWIRES:] if steerable]

    @property
    def unreached(self) -> list[Branch]:
        return [branch for branch in self._all if branch.best > 0]

    def observe(self, feeds: Feeds) -> None:
        """Records an input that ran on both graphs."""
        seen = cache(lambda: self._run(feeds))
        for branch in self.unreached:
            if (distance := _distance(branch, feeds, seen)) < branch.best or branch.closest is None:
                branch.best, branch.closest = distance, feeds if distance else None

    def distance(self, branch: Branch, feeds: Feeds) -> float:
        return _distance(branch, feeds, lambda: self._run(feeds))

    def _run(self, feeds: Feeds) -> Leaves | None:
        try:
            return self._probe.run(feeds) if self._probe else None
        except RuntimeFailure:
            return None

    def _sides(self, node: NodeProto) -> Iterator[Branch]:
        steerable = node.input[0] in self._by_value
        if op(node) == "Clip":
            for at, (word, comparison) in enumerate((("lower", "Less"), ("upper", "Greater")), 1):
                bound = node.input[at] if at < len(node.input) else ""
                if bound or attribute(node, ("min", "max")[at - 1]) is not None:
                    limit = bound or attribute(node, ("min", "max")[at - 1])
                    distance = self._compare(comparison, node.input[0], limit, True)
                    yield Branch(f"the {word} bound of {cite(node)}", distance, steerable, False)
            return
        for wanted, word in ((True, "then"), (False, "else")):
            changed = op(node) == "If" and self._branch_changed(node, f"{word}_branch")
            distance = self._condition(node.input[0], wanted, _MAX_DEPTH)
            yield Branch(f"the {word} side of {cite(node)}", distance, steerable, changed)

    def _changed_subgraphs(
        self, side: Side, live: Collection[str], probed: Collection[str]
    ) -> Iterator[tuple[str, bool, Callable[[], Tripwire]]]:
        """Of those out of the probe's sight: each one's name, whether values decide if it runs, and its tripwire."""
        for position, node in enumerate(all_nodes(side.flat.proto.graph.node)):
            if op(node) not in _SUBGRAPHS or node.output[0] in probed:
                continue
            deciders = node.input[: 1 if op(node) == "If" else 2]
            for key, part in _SUBGRAPHS[op(node)].items():
                if any(name in live for name in deciders) and self._branch_changed(node, key):
                    steerable = not self._by_value.isdisjoint(deciders)
                    yield f"{part} of {cite(node)}", steerable, partial(Tripwire, side, position, key)

    def _branch_changed(self, node: NodeProto, key: str) -> bool:
        twin = self._optimized.get(node.output[0])
        if twin is None or op(twin) != op(node):
            return not self._touched.isdisjoint(node.output)
        graphs = attribute(node, key), attribute(twin, key)
        inner = {name for graph in graphs for entry in all_nodes(graph.node) for name in entry.output}
        return not self._touched.isdisjoint(inner) or graphs[0].initializer != graphs[1].initializer

    def _condition(self, name: str, wanted: bool, depth: int) -> Distance:
        node = self._makers.get(name)
        kind = op(node) if node is not None and depth else ""
        if node is not None and kind in COMPARES:
            return self._compare(kind, node.input[0], node.input[1], wanted)
        if node is not None and (kind in ("Not", "Identity", "Squeeze", "Unsqueeze", "Reshape")):
            return self._condition(node.input[0], wanted != (kind == "Not"), depth - 1)
        if node is not None and kind in ("And", "Or"):
            left, right = (self._condition(operand, wanted, depth - 1) for operand in node.input)
            combine = np.add if (kind == "And") == wanted else np.minimum
            return lambda seen: combine(left(seen), right(seen))
        self._watched[name] = None
        return lambda seen: np.asarray(seen[name] != wanted, float)

    def _compare(self, kind: str, left: str, right: str | float, wanted: bool) -> Distance:
        self._watched |= dict.fromkeys(name for name in (left, right) if isinstance(name, str))
        test = {
            "Less": np.less,
            "LessOrEqual": np.less_equal,
            "Greater": np.greater,
            "GreaterOrEqual": np.greater_equal,
        }

        def distance(seen: Leaves) -> Array:
            a, b = widened(seen[left]).astype(float), widened(seen[right]) if isinstance(right, str) else right
            return np.where(test.get(kind, np.equal)(a, b) == wanted, 0, np.abs(a - b) + _NUDGE)

        return distance


def _distance(branch: Branch, feeds: Feeds, run_probe: Callable[[], Leaves | None]) -> float:
    if isinstance(branch.distance, Tripwire):
        return float(not branch.distance.is_tripped_by(feeds))
    if (seen := run_probe()) is None:
        return math.inf
    try:
        with np.errstate(all="ignore"):
            return float(np.nanmin(branch.distance(seen), initial=math.inf))
    except (ValueError, TypeError):  # strings, or operands that a move on the way reshaped
        return math.inf
