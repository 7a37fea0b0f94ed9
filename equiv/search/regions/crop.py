"""Cuts a region's operands down along the axes on which it treats each position alike, such as time or height."""

from collections.abc import Callable, Collection

import numpy as np

from equiv.oracle.closeness import are_within_rtol
from equiv.oracle.gaps import Leaves
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds

_SHORTEST = 16  # positions, of which half lie clear of the border of a usual window
_MOST_TRIED = 3  # lengths; each try is a run


def cropped(run: Callable[[Feeds], Leaves], operands: Feeds, live: Collection[str], elements: float) -> Feeds | None:
    """With about so many `elements` in the largest of those that are `live`. None if no axis can be cut."""
    names = [name for name in live if isinstance(operands[name], np.ndarray)]
    if not names:
        return None
    largest, kept = max(names, key=lambda name: operands[name].size), operands
    lengths = sorted({length for length in operands[largest].shape if length >= 2 * _SHORTEST}, reverse=True)
    try:
        whole = run(operands)
    except RuntimeFailure:
        return None
    for length in lengths[:_MOST_TRIED]:
        share = (elements / kept[largest].size) ** (1 / kept[largest].shape.count(length))
        if (shorter := max(_SHORTEST, int(share * length))) > length / 2:
            break
        candidate = kept | {name: _cut(kept[name], length, shorter) for name in names}
        if _gives_the_start_of(whole, run, candidate):
            kept = candidate
    return None if kept is operands else kept


def _cut(array: Array, length: int, shorter: int) -> Array:
    return np.array(array[tuple(slice(shorter if own == length else None) for own in array.shape)], order="C")


def _gives_the_start_of(whole: Leaves, run: Callable[[Feeds], Leaves], operands: Feeds) -> bool:
    """An axis that is summed or normalized over does not, and its length decides what overflows."""
    try:
        part = run(operands)
    except RuntimeFailure:
        return False
    for name, full in whole.items():
        if name not in part or part[name].ndim != full.ndim or not 0 < part[name].size < full.size:
            return False
        start = tuple(slice(a if a == b else a // 2) for a, b in zip(part[name].shape, full.shape, strict=True))
        if not are_within_rtol({name: full[start].copy()}, {name: part[name][start].copy()}):
            return False
    return True
