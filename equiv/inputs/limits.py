"""Finds the input sizes at which a tensor passes a limit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from equiv.graph.index import Graph
from equiv.graph.interpreter import Point
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import fits_in_memory
from equiv.inputs.sizes import last_that_holds
from equiv.tolerance import Array

# Exporters write "to the end" as 999999999, or as the largest integer.
NO_LIMIT = 999_999_999
_MAX_DOUBLINGS = 32  # which is past NO_LIMIT
_AGAINST_ONE = 3  # the least size that is neither 1 nor as common a constant as 2
_TRIAL_SIZES = (2, 19)  # far enough apart that a stride does not hide the difference


@dataclass(frozen=True)
class Limit:
    graph: Graph
    tensor: str
    axis: int | None  # whose size it limits; None for the tensor's values
    size: int


def point_with(domain: Domain, sizes: Mapping[str, int], others: int = 1) -> dict[str, int]:
    """The nearest legal sizes to these, and to `others` for the rest."""
    point = {name: size.nearest(sizes.get(name, others)) for name, size in domain.sizes.items()}
    return domain.settled(completed(point, domain.sizes), sizes)


def crossings(domain: Domain, limit: Limit, run: Callable[[Point], Array | None]) -> list[dict[str, int]]:
    """For each dimension that can take the tensor past the limit, the least size that does. Empty if none can.

    `run` gives the tensor at some sizes, for when the interpreter cannot.
    """
    free = [name for name, size in domain.sizes.items() if size.free]

    def measure(names: Sequence[str], size: int) -> float | None:
        fact = limit.graph.trace_at(point_with(domain, dict.fromkeys(names, size))).sized(limit.tensor)
        if fact is None or (fact.raw is None if limit.axis is None else not -fact.rank <= limit.axis < fact.rank):
            return None
        return float(np.abs(fact.data).max(initial=0)) if limit.axis is None else fact.shape[limit.axis]

    def stays(names: Sequence[str]) -> bool:
        values = [run(point_with(domain, dict.fromkeys(names, size), 2)) for size in _TRIAL_SIZES]
        seen = [
            np.abs(v).max(initial=0) if limit.axis is None else v.shape[limit.axis :][:1]
            for v in values
            if v is not None
        ]
        return len(seen) == len(values) and len(set(seen)) == 1

    def crossing(names: Sequence[str]) -> dict[str, int] | None:
        def within(size: int) -> bool:
            return (found := measure(names, size)) is not None and found <= limit.size

        if (start := measure(names, 1)) is None:  # the interpreter cannot tell, so guess that it is the size itself
            least = limit.size + 1
            is_legal = all(domain.sizes[name].nearest(least) >= least for name in names)
            return dict.fromkeys(names, least) if is_legal and not stays(names) else None
        if start > limit.size or within(NO_LIMIT):
            return None
        low = limit.size if within(limit.size) else 0
        high = next(size for size in (low + 2**n for n in range(_MAX_DOUBLINGS)) if not within(min(size, NO_LIMIT)))
        sizes = dict.fromkeys(names, low + 1 + last_that_holds(lambda extra: within(low + extra), high - low - 1))
        return None if limit.graph.trace_at(point_with(domain, sizes)).conflict and not domain.unsolved else sizes

    found = [sizes for name in free if (sizes := crossing([name]))]
    found.sort(key=lambda sizes: limit.graph.trace_at(point_with(domain, sizes)).work)  # a long cache before a prompt
    return found or [sizes for sizes in ([crossing(free)] if len(free) > 1 else []) if sizes]


def broadcasts(graph: Graph, domain: Domain, name: str) -> list[dict[str, int]]:
    """The sizes at which a dimension that is tied by broadcasting is 1 against n, and those at which it is n against 1.

    Only those at which every node's operands fit.
    """
    usual = point_with(domain, {}, _AGAINST_ONE)
    leaders = {leader: 1 for leader in domain.sizes[name].terms if domain.sizes[leader].nearest(1) == 1}
    points = [usual | {name: 1}]
    if leaders:
        points.append(usual | leaders)
        points.append(completed(usual | leaders, domain.sizes) | {name: usual[name]})  # as do its other followers
    distinct = {tuple(point.items()): point for point in points if point != usual}.values()
    return [point for point in distinct if not graph.trace_at(point).conflict]


def is_affordable(graph: Graph, domain: Domain, point: Mapping[str, int], work: float) -> bool:
    if not fits_in_memory(domain, point):
        return False
    trace = graph.trace_at(point)
    return trace.work <= work and domain.room.holds(trace)
