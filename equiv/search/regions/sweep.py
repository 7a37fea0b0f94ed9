"""Runs a change's arithmetic on sizes at thousands of sizes. That is cheap, since it needs no data but shapes."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from onnx.helper import make_tensor_value_info

from equiv.diff.changes import Change, Diff
from equiv.graph.index import Graph
from equiv.graph.walk import all_nodes
from equiv.inputs.expand import fits_in_memory
from equiv.inputs.limits import point_with
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.tensors import INT64
from equiv.oracle.gaps import Leaves, identical, structural_difference
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.pair import Pair
from equiv.search.regions.trial import Trial
from equiv.tolerance import Array, Feeds, fixed_rule, is_float, widened

_LARGEST = 2**20  # beyond the longest contexts, and still exact in float32
_ELEMENTS = 3e7  # read or made in one sweep, which takes some tenths of a second
_TRACED_SIZES = 8  # fewer by this factor where each takes a trace, which costs as much as so many runs
_SCATTERED_TRACES = 64  # likewise where all dimensions move, since few of those sizes add anything
_OCTAVES = 4  # over which scattered sizes are spread, so that the smaller ones get their share
_ROUND_NUMBERS = (1, 10, 16)  # of which real sizes are multiples; their ratios land on whole numbers
_MOST_PARTINGS = 3  # for one dimension; the first is nearly always a witness
_OTHERS = 2  # the size of the dimensions that stay, since 1 hides a product

Sizes = Mapping[str, int]
_Shapes = Callable[[int], list[Array] | None]


class Sweep(NamedTuple):
    partings: list[Sizes]  # at which the two versions are apart
    cut_short: dict[str, int]  # the dimensions that were not swept as far as planned, and how far they were


def computes_sizes(diff: Diff, change: Change) -> bool:
    """Whether it does more with a size than move it."""
    for graph, nodes in zip(diff.graphs, change.core, strict=True):
        for node in all_nodes(nodes):
            record, result = record_of(node), "".join(node.output[:1])
            only_moves = record.measures or (record.carries and op(node) not in ("Cast", "CastLike"))
            if result in graph.dynamic and result not in graph.live and not only_moves:
                return True
    return False


def swept(pair: Pair, trial: Trial) -> Sweep:
    sweep, free = Sweep([], {}), [name for name, size in pair.domain.sizes.items() if size.free]
    sweeper = _Sweeper(pair, trial)
    for names in [*([name] for name in free), *([free] if len(free) > 1 else [])]:
        sweeper.along(names, sweep)
    sweeper.scattered(sweep)
    return sweep


class _Sweeper:
    def __init__(self, pair: Pair, trial: Trial) -> None:
        self._pair, self._trial, self._graph = pair, trial, pair.diff.graphs[0]
        graph, change, original = self._graph, trial.change, pair.oracle.original
        self._live = [name for name in change.all_operands if name in graph.live]
        self._computed = [name for name in change.all_operands if name not in graph.live]
        self._results = {name: old for name, (old, _) in zip(change.names, change.results, strict=True)}
        followers = _followers(graph, self._results.values())
        upstream = graph.upstream([*self._computed, *followers], lambda name: _is_measured(graph, name))
        read = chain(self._computed, (name for at in upstream for name in graph.reads[at]))
        self._measured = [name for name in dict.fromkeys(read) if _is_measured(graph, name)]
        self._computed = [name for name in self._computed if name not in self._measured]
        cuts = [make_tensor_value_info(name, INT64, None) for name in self._measured]
        self._operands = original.derived(graph.extract(self._computed, cuts), "sizes of the original")
        floats = (old for old in self._results.values() if graph.is_a_float_size(old))
        cuts += [make_tensor_value_info(old, graph.facts[old].dtype, None) for old in floats]
        self._followers = original.derived(graph.extract(followers, cuts), "sizes of the original")
        self._sides = [
            Side(model, side.runtime, f"part of the {side.role}", change.names, side.stateful)
            for side, model in zip((original, pair.oracle.optimized), trial.models, strict=True)
        ]
        positions = (graph.position[name] for name in (*self._measured, *self._live) if name in graph.position)
        self._scope = graph.interpreter.leading_to(positions)
        self._reads_data = any(old in graph.live for old, _ in change.results)
        self._data: dict[str, Array] = {}
        self._lines: dict[str, _Shapes | None] = {}  # for each dimension that reaches the change, if it is straight

    def along(self, names: Sequence[str], sweep: Sweep) -> None:
        size = self._pair.domain.sizes[names[0]]
        line = self._extrapolated(names)
        shapes = line or (lambda number: self._traced(self._sizes(names, number)))
        count = self._pair.task.effort.swept_sizes // (1 if line else _TRACED_SIZES)
        first, later = shapes(size.nearest(_OTHERS)), shapes(size.nearest(count))
        if first is None or later is None:
            sweep.cut_short[names[0]] = 0
            return
        if all(map(np.array_equal, first, later)):  # this dimension does not reach it
            return
        if len(names) == 1:
            self._lines[names[0]] = line
        in_a_row = [size.nearest(size.low + steps * size.step) for steps in range(count)]
        sparse = [size.nearest(2**power + offset) for power in range(_LARGEST.bit_length()) for offset in (-1, 0, 1)]
        spent, partings = 0.0, 0
        for number in sorted({*in_a_row, *sparse}):
            found = shapes(number)
            spent += self._elements_read(found)
            is_affordable = spent <= _ELEMENTS and (number <= in_a_row[-1] or self._fits(names, number))
            if not is_affordable and number <= in_a_row[-1]:
                sweep.cut_short[names[0]] = number - 1
            if not is_affordable or partings >= _MOST_PARTINGS:
                return
            agrees, elements = self._compared(found) if found else (True, 0)
            spent += elements
            if not agrees:
                sweep.partings.append(self._sizes(names, number))
                partings += 1

    def scattered(self, sweep: Sweep) -> None:
        """Sizes that are all large and unequal, as an image's are."""
        if len(self._lines) < 2 or sweep.partings:
            return
        domain, count = self._pair.domain, self._pair.task.effort.swept_sizes
        rng = np.random.default_rng(self._pair.task.settings.seed)
        drawn = rng.integers(1, count, (count, len(self._lines))) >> rng.integers(_OCTAVES, size=(count, 1))
        grains = rng.choice(_ROUND_NUMBERS, (count, 1))
        rows = sorted((-(-drawn // grains) * grains).tolist(), key=math.prod)
        others = self._sizes([], _OTHERS)
        points = [
            others | {name: domain.sizes[name].nearest(n) for name, n in zip(self._lines, row, strict=True)}
            for row in rows
        ]
        shapes, spent = self._summed, 0.0
        if not all(_are_equal(self._summed(sizes), self._traced(sizes)) for sizes in points[count // 4 :: count // 3]):
            shapes, points = self._traced, points[::_SCATTERED_TRACES]
        for sizes in points:
            found = shapes(sizes)
            spent += self._elements_read(found)
            too_large = any(math.prod(shape.tolist()) > _ELEMENTS for shape in (found or [])[len(self._measured) :])
            if spent > _ELEMENTS or too_large or len(sweep.partings) >= _MOST_PARTINGS:
                return
            agrees, elements = self._compared(found) if found else (True, 0)
            spent += elements
            if not agrees:
                sweep.partings.append(sizes)

    def _summed(self, sizes: Sizes) -> list[Array] | None:
        """The shapes, if what each dimension does to them adds up."""
        name, first = next(iter(self._lines.items()))
        base = first(self._pair.domain.sizes[name].nearest(_OTHERS)) if first else None
        moved = [found for name, line in self._lines.items() if line and (found := line(sizes[name])) is not None]
        if base is None or len(moved) < len(self._lines):
            return None
        return [start + sum(end - start for end in ends) for start, *ends in zip(base, *moved, strict=True)]

    def _elements_read(self, shapes: Sequence[Array] | None) -> int:
        live = shapes[len(self._measured) :] if shapes and self._reads_data else []
        return sum(math.prod(shape.tolist()) for shape in live)

    def _sizes(self, names: Sequence[str], number: int) -> dict[str, int]:
        point = point_with(self._pair.domain, dict.fromkeys(names, number), _OTHERS)
        return {name: point[name] for name, size in self._pair.domain.sizes.items() if size.free}

    def _fits(self, names: Sequence[str], number: int) -> bool:
        return fits_in_memory(self._pair.domain, point_with(self._pair.domain, self._sizes(names, number)))

    def _traced(self, sizes: Sizes) -> list[Array] | None:
        """What the operands measure, and then the shapes of those that hold data."""
        trace = self._graph.interpreter.trace(point_with(self._pair.domain, sizes), self._scope)
        measured, live = ([trace.sized(name) for name in names] for names in (self._measured, self._live))
        if trace.conflict or not all(fact and fact.raw is not None for fact in measured) or not all(live):
            return None
        return [*(fact.data for fact in measured if fact), *(np.array(fact.shape, np.int64) for fact in live if fact)]

    def _extrapolated(self, names: Sequence[str]) -> _Shapes | None:
        """Most shapes follow a dimension in a straight line, which spares a trace for each size."""
        size = self._pair.domain.sizes[names[0]]
        # Far apart and unlike, so that no stride and no cap passes for a line.
        numbers = list(dict.fromkeys(size.nearest(size.low + steps * size.step) for steps in (0, 1, 2, 37, 2053)))
        traced = [self._traced(self._sizes(names, number)) for number in numbers]
        if len(traced) < 2 or traced[0] is None or traced[1] is None:
            return None
        start, slopes = traced[0], [b - a for a, b in zip(traced[0], traced[1], strict=True)]

        def shapes(number: int) -> list[Array]:
            steps = (number - numbers[0]) // size.step
            return [np.asarray(a + steps * slope) for a, slope in zip(start, slopes, strict=True)]

        checks = zip(traced, map(shapes, numbers), strict=True)
        return shapes if all(_are_equal(found, line) for found, line in checks) else None

    def _compared(self, shapes: Sequence[Array]) -> tuple[bool, int]:
        """Whether the versions agree, and how many elements that took. A size that the original refuses agrees."""
        feeds: Feeds = dict(zip(self._measured, shapes, strict=False))
        for name, shape in zip(self._live, shapes[len(self._measured) :], strict=True):
            feeds[name] = self._shaped(name, tuple(shape.tolist()))
        try:
            feeds |= self._operands.values(feeds) if self._computed else {}
            a = self._sides[0].run(feeds)
        except RuntimeFailure:
            return True, 0
        elements = sum(np.size(feeds[name]) for name in self._computed) + sum(value.size for value in a.values())
        with contextlib.suppress(RuntimeFailure):
            b = self._sides[1].run(feeds)
            return not (_are_apart(a, b) or self._part_later(feeds, a, b)), elements
        return False, elements

    def _part_later(self, feeds: Feeds, a: Leaves, b: Leaves) -> bool:
        """The last bit of a float decides where it is cut to a whole number."""
        if not self._followers.outputs or all(identical(a[name], b[name]) for name in a):
            return False
        old, new = ({self._results[name]: side[name] for name in side if name in self._results} for side in (a, b))
        return _are_apart(self._followers.run(feeds | old), self._followers.run(feeds | new))

    def _shaped(self, name: str, shape: tuple[int, ...]) -> Array:
        """A view of the real operand's elements, repeated."""
        count = math.prod(shape)
        if name not in self._data or self._data[name].size < count:
            real = self._trial.real[name]
            is_read = self._reads_data or real.dtype.kind == "O"
            self._data[name] = np.resize(real, 2 * count) if is_read else np.empty(2 * count, real.dtype)
        return self._data[name][:count].reshape(shape)


def _are_equal(a: Sequence[Array] | None, b: Sequence[Array] | None) -> bool:
    return a is not None and b is not None and all(map(np.array_equal, a, b))


def _is_measured(graph: Graph, name: str) -> bool:
    return name in graph.position and record_of(graph.makers[name]).measures


def _followers(graph: Graph, names: Iterable[str]) -> list[str]:
    """What is computed from these with no data, for as long as it stays a float, and the first whole numbers."""
    floats, found = {name for name in names if graph.is_a_float_size(name)}, list[str]()
    for node, operands in zip(graph.nodes, graph.reads, strict=True):
        if floats.intersection(operands) and graph.live.isdisjoint(operands) and not record_of(node).measures:
            found += filter(None, node.output)
            floats.update(name for name in node.output if graph.is_a_float_size(name))
    return found


def _are_apart(a: Leaves, b: Leaves) -> bool:
    """By the fixed rule, which only picks the sizes that the oracle then looks at."""

    def are_near(old: Array, new: Array) -> bool:
        atol, rtol = fixed_rule(old.dtype)
        return is_float(old.dtype) and np.allclose(widened(new), widened(old), rtol, atol, equal_nan=True)

    if structural_difference(a, b):
        return True
    return not all(identical(a[name], b[name]) or are_near(a[name], b[name]) for name in a)
