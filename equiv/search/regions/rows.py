"""Looks up each changed row of a table."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from equiv.diff.changes import Diff
from equiv.inputs.flow import pulled_back
from equiv.search.regions.goals import ChangedRows
from equiv.tolerance import Array, Feeds

_AT_ONCE, _MOST_RUNS = 2048, 1024  # together past the largest vocabularies
_SINGLY = 8  # so few rows each get a run of their own, where no other can mask them


def are_in_the_samples(diff: Diff, rows: ChangedRows, tensors: Sequence[Feeds]) -> bool:
    """Whether the original's own operands name one of them."""
    places = _reachable(diff, rows)
    columns = rows.places.shape[1]

    def named(array: Array) -> set[tuple[object, ...]]:
        return set() if array.size % columns else set(map(tuple, array.reshape(-1, columns).tolist()))

    operands = ((name, values) for name, values in _indices(diff, rows, places) if name in tensors[0])
    return not places.size or any(
        named(values) & named(np.asarray(entry[name])) for name, values in operands for entry in tensors
    )


def look_up(
    diff: Diff, rows: ChangedRows, real: Feeds, free: Collection[str], run: Callable[[str, Array], bool]
) -> bool:
    """Whether each that the indices can name has run. `run` takes one operand, and says whether to go on."""
    places = _reachable(diff, rows)
    if not places.size:
        return True
    name, values = next(((name, values) for name, values in _indices(diff, rows, places) if name in free), ("", places))
    if not name:
        return False
    like, columns = real[name], places.shape[1]
    last_axes = (_AT_ONCE, columns) if columns > 1 else (_AT_ONCE,)
    wide = (*[1] * (like.ndim - len(last_axes)), *last_axes)
    # Along the batch, no pooling lets one row mask another. Either new shape may not fit the other operands.
    shapes = dict.fromkeys((wide[::-1], wide, like.shape) if columns == 1 else (wide, like.shape))
    for shape in (like.shape,) if len(places) <= _SINGLY else shapes:
        step = columns if len(places) <= _SINGLY else max(1, math.prod(shape))
        batches = (np.resize(values[at : at + step], shape).astype(like.dtype) for at in range(0, values.size, step))
        if values.size <= step * _MOST_RUNS and all(run(name, batch) for batch in batches):
            return True
    return False


def _reachable(diff: Diff, rows: ChangedRows) -> Array:
    graph = diff.graphs[rows.side]
    if rows.indices not in graph.live:  # positions, which are a limit on sizes
        return rows.places[:0]
    known = graph.facts[rows.indices].interval
    return np.asarray(rows.places[((rows.places >= known.lo) & (rows.places <= known.hi)).all(axis=1) | (known.lo < 0)])


def _indices(diff: Diff, rows: ChangedRows, places: Array) -> Iterator[tuple[str, Array]]:
    """The shared tensors on the way to the lookup, each with the values that lead to these places."""
    for name, values in pulled_back(diff.graphs[rows.side], rows.indices, places):
        if cut := diff.cut_of(rows.side, name):
            yield cut, values
