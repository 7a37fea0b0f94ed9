"""Finds inputs on which a threshold flips in one graph, and not yet in the other.

It moves an input along a line until some step of the original flips, and bisects to where each graph does. That needs
to know nothing of the step, be it a tree, a comparison, an ArgMax or an index.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np
from onnx import NodeProto

from equiv.graph.index import Graph
from equiv.inputs.origins import contents_of
from equiv.ops import record_of
from equiv.ops.demands import Values
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import REALS
from equiv.oracle.gaps import Leaves, identical, leaves
from equiv.runtime.backend import RuntimeFailure
from equiv.search.aiming.steer import movable, within
from equiv.tolerance import Array, Feeds, epsilon, is_float, widened

# A function from feeds to inner tensors, and the results of the steps among those.
StepProbe = tuple[Callable[[Feeds], Feeds], Sequence[str]]

_LADDER = [0.0, *(4.0**power for power in range(-2, 11))]  # from a nudge to a million, as for an income
_HALVINGS = 22  # which leave about a rounding of the way
_FLIPS_ON_A_LINE = 2  # the nearest; the other lines need their turns
_APART = 64  # epsilons, below which two flips are one that rounding moved


class _OutOfRuns(Exception):
    pass


def steps_in(graph: Graph, nodes: Iterable[NodeProto]) -> list[str]:
    """The results of those nodes that make something discrete of floats. A quantizer flips on any input by itself."""
    found = []
    for node in nodes:
        record = record_of(node)
        takes_floats = any(name in graph.live and graph.facts.get(name, UNKNOWN).dtype in REALS for name in node.input)
        results = [name for name in node.output if name in graph.position]
        truncates = record.carries and all(graph.facts.get(name, UNKNOWN).dtype not in (0, *REALS) for name in results)
        if takes_floats and (record.steps or truncates) and not record.grids:
            # A classifier's scores and TopK's values move all the way, and only a tree's are discrete.
            discrete = [name for name in results if graph.facts.get(name, UNKNOWN).dtype not in REALS]
            found += results if record.handles_nan else discrete or results
    return found


def straddling(
    starts: Sequence[Feeds], probes: Sequence[StepProbe], accepted: Mapping[str, Values], runs: int
) -> Iterator[Feeds]:
    """`probes` are the original's and the optimized graph's, which get `runs` between them."""
    search = _Bisection(probes, runs)
    for start, name, direction in _lines(chain(starts, search.beyond_flips), accepted):
        origin = widened(start[name]).astype(np.float64)

        def at(
            distance: float, start: Feeds = start, name: str = name, line: Array = direction, origin: Array = origin
        ) -> Feeds:
            return start | {name: within(origin + distance * line, accepted[name], start[name].dtype)}

        try:
            for old, new in search.flips(at):
                size = max(abs(old), float(np.abs(origin[direction != 0]).min()))
                if abs(old - new) > _APART * epsilon(start[name].dtype) * size:
                    yield at((old + new) / 2)
        except RuntimeFailure:
            continue
        except _OutOfRuns:
            return


def _lines(starts: Iterable[Feeds], accepted: Mapping[str, Values]) -> Iterator[tuple[Feeds, str, Array]]:
    """Both ways along a random direction, and then along each column, since a tree tests one feature at a time."""
    rng = np.random.default_rng(0)
    for start in starts:
        arrays = {name: start[name] for name in movable(start, accepted) if is_float(start[name].dtype)}
        widths = {name: array.shape[-1] if array.ndim else 1 for name, array in arrays.items()}
        for column in range(-1, max(widths.values(), default=0)):
            for name in (name for name in arrays if column < widths[name]):
                shape = arrays[name].shape
                one_hot = np.broadcast_to(np.arange(widths[name]) == column, (*shape[:-1], widths[name])).reshape(shape)
                direction = np.asarray(rng.standard_normal(shape) if column < 0 else one_hot, float)
                yield from ((start, name, direction), (start, name, np.asarray(-direction)))


class _Bisection:
    def __init__(self, probes: Sequence[StepProbe], runs: int) -> None:
        self._probes, self._runs = probes, runs
        self.beyond_flips: list[Feeds] = []  # one for each outcome, to start from: a split may stand behind another
        self._outcomes: set[bytes] = set()

    def flips(self, at: Callable[[float], Feeds]) -> Iterator[tuple[float, float]]:
        """How far along the line the original flips, and how far the optimized graph does."""
        before, count = self._steps(0, at(0)), 0
        for near, far in pairwise(_LADDER):
            after = self._steps(0, at(far))
            if not _are_alike(before, after):
                yield self._first_flip(0, at, near, far), self._first_flip(1, at, near, far)
                count += 1
                if (outcome := contents_of(after)) not in self._outcomes:
                    self._outcomes.add(outcome)
                    self.beyond_flips.append(at(far))
            if count == _FLIPS_ON_A_LINE:
                return
            before = after

    def _first_flip(self, side: int, at: Callable[[float], Feeds], near: float, far: float) -> float:
        """It is `far` if there is none before that."""
        before = self._steps(side, at(near))
        for _ in range(_HALVINGS):
            middle = (near + far) / 2
            near, far = (middle, far) if _are_alike(before, self._steps(side, at(middle))) else (near, middle)
        return far

    def _steps(self, side: int, feeds: Feeds) -> Leaves:
        if self._runs <= 0:
            raise _OutOfRuns
        self._runs -= 1
        probe, names = self._probes[side]
        tensors = probe(feeds)
        return leaves({name: tensors[name] for name in names})


def _are_alike(a: Leaves, b: Leaves) -> bool:
    return a.keys() == b.keys() and all(a[name].shape == b[name].shape and identical(a[name], b[name]) for name in a)
