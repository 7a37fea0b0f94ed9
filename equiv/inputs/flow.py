"""Follows what is wanted of a tensor backwards, through the operators in between, to the model's inputs."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from equiv.graph.index import Graph
from equiv.ops import record_of
from equiv.ops.call import Call, attempt
from equiv.tolerance import Array

T = TypeVar("T")
_MAX_VISITED = 256  # paths from a mask or an index are far shorter; this bounds the walk on any other


def traced_back(
    graph: Graph, tensor: str, wanted: T, step: Callable[[Call, int, T], T | None]
) -> Iterator[tuple[str, T]]:
    """Each tensor on the way, the nearest first. `step` says what is wanted of one operand, or None to stop."""
    pending, seen = deque([(tensor, wanted)]), {tensor}
    while pending and len(seen) <= _MAX_VISITED:
        name, wanted = pending.popleft()
        yield name, wanted
        node = graph.makers.get(name)
        if node is None or (name != node.output[0] and not record_of(node).carries):
            continue
        for slot, operand in enumerate(node.input):
            if operand in graph.live and operand not in seen:
                earlier = attempt(step, graph.call(node), slot, wanted)
                if earlier is not None:
                    seen.add(operand)
                    pending.append((operand, earlier))


def pulled_back(graph: Graph, tensor: str, values: Any) -> Iterator[tuple[str, Array]]:
    """The values that bring `tensor` to these, as far as the operators on the way can be inverted."""
    for name, wanted in traced_back(graph, tensor, np.ravel(values), _inverted):
        yield name, wanted
        if graph.counters.get(name):  # a loop must take that turn, and the next
            yield from pulled_back(graph, graph.counters[name], wanted.astype(float) + 2)


def _inverted(call: Call, slot: int, wanted: Array) -> Array | None:
    record = record_of(call.node)
    if slot in record.carries:
        return wanted
    if record.inverse is None:
        return None
    values = np.ravel(record.inverse(call, slot, wanted if wanted.dtype.kind == "O" else wanted.astype(float)))
    if values.dtype.kind != "f":
        return values
    # No operand gives the rest. They keep their places, so that the others stay lined up.
    possible = np.isfinite(values)
    return np.where(possible, values, values[possible][0]) if possible.any() else None
