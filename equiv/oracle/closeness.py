"""Tells in one quick pass how near two results are, so that noise need be measured only on the others."""

import math
from collections.abc import Sequence

import numpy as np

from equiv.oracle.gaps import Gap, Leaves, distance, identical, rms, structural_difference, thinned
from equiv.tolerance import Array, fixed_rule, is_float, widened

_BLOCK = 2**16  # elements, which stay in the processor's cache
_SAMPLE = 2**12  # elements, for a typical size
# Of normal values, so many times the fifth percentile is about their mean square's root. Mixed scales make it less.
_LOW_QUANTILE, _PER_LOW_QUANTILE = 0.05, 16
_FEWEST_IN_A_CHANNEL = 16  # elements, whose mean is no longer chance
_HUGE = 1e30  # from which the sum of two sizes may overflow


def presume_rounding(gaps: Sequence[Gap], share: float) -> bool:
    """Closes the gaps if all lie within this share of rtol, and says whether it did."""
    if not gaps or share_of_rtol({gap.name: gap.a for gap in gaps}, {gap.name: gap.b for gap in gaps}) > share:
        return False
    for gap in gaps:
        gap.presume_rounding(share * fixed_rule(gap.a.dtype)[1])
    return True


def share_of_rtol(expected: Leaves, found: Leaves) -> float:
    """The widest relative gap, over the rtol of its type. It is 0 only for the same bits."""
    if structural_difference(expected, found):
        return math.inf
    gaps = ((relative_gap(a, found[name]), fixed_rule(a.dtype)[1]) for name, a in expected.items())
    return max((gap / rtol if rtol else math.inf for gap, rtol in gaps if gap), default=0)


def are_within_rtol(expected: Leaves, found: Leaves) -> bool:
    """Against each element's size and that of its whole tensor, which is enough to tell a wrong proof."""

    def is_within(a: Array, b: Array) -> bool:
        x, y = widened(a).reshape(-1), widened(b).reshape(-1)
        with np.errstate(all="ignore"):
            return _widest(x, y, np.abs(x), np.array(min(rms(thinned(x)), _HUGE), x.dtype)) <= fixed_rule(a.dtype)[1]

    if structural_difference(expected, found):
        return False
    pairs = ((a, found[name]) for name, a in expected.items())
    return all(identical(a, b) or (is_float(a.dtype) and is_within(a, b)) for a, b in pairs)


def relative_gap(a: Array, b: Array) -> float:
    """The widest gap, against the sum of the element's size and the typical one. It is 0 only for the same bits.

    The typical size is the least of the tensor's and of the element's channels on each axis, so that boxes beside
    scores, or a mask's penalties, hide nothing.
    """
    if identical(a, b):
        return 0
    if not is_float(a.dtype):
        return math.inf
    x, y = (widened(own).reshape(-1, a.shape[-1] if a.ndim else 1) for own in (a, b))
    overall = min(_typical(x.reshape(-1), y.reshape(-1)), _HUGE)
    with np.errstate(all="ignore"):
        sizes = np.abs(x)
        by_row, by_column = (np.fmin(means, overall) for means in _channel_means(sizes, a.shape))
        step = max(1, _BLOCK // x.shape[1])
        blocks = (slice(start, start + step) for start in range(0, len(x), step))
        gaps = (_widest(x[rows], y[rows], sizes[rows], np.minimum(by_row[rows], by_column)) for rows in blocks)
        return max(*gaps, math.ulp(0))


def _typical(x: Array, y: Array) -> float:
    if x.size > _SAMPLE:  # at random, since a stride could step over a channel
        some = np.random.default_rng(0).integers(x.size, size=_SAMPLE)
        x, y = x[some], y[some]
    sizes = np.abs(x[(x != y) & np.isfinite(x)])
    return min(rms(sizes), _PER_LOW_QUANTILE * float(np.quantile(sizes, _LOW_QUANTILE))) if sizes.size else 0


def _channel_means(sizes: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """For each row, the least mean of the channels that it lies in; and each column's. Infinite for short ones."""
    rows, columns = sizes.shape
    of_rows = (sizes @ np.full(columns, 1 / columns, sizes.dtype)).reshape(shape[:-1])
    by_row = np.full(of_rows.shape, np.inf, sizes.dtype)
    for axis, extent in enumerate(of_rows.shape):
        if sizes.size >= _FEWEST_IN_A_CHANNEL * extent:
            others = tuple(other for other in range(of_rows.ndim) if other != axis)
            by_row = np.fmin(by_row, of_rows.mean(others, keepdims=True))
    has_long_columns = rows >= _FEWEST_IN_A_CHANNEL
    by_column = np.full(rows, 1 / rows, sizes.dtype) @ sizes if has_long_columns else np.full(1, np.inf, sizes.dtype)
    return by_row.reshape(-1, 1), by_column


def _widest(x: Array, y: Array, sizes: Array, typical: Array) -> float:
    if math.isfinite(widest := float((np.abs(x - y) / (sizes + typical)).max())):
        return widest
    gap = distance(x, y).reshape(x.shape)  # which is 0 for the same NaN or Inf
    ratios = np.where(gap == 0, 0, gap / (np.nan_to_num(sizes, posinf=0) + typical))
    return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max())
