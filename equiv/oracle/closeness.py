"""Tells in one quick pass how near two results are, so that noise need be measured only on the others."""

import math

import numpy as np

from equiv.oracle.gaps import Leaves, distance, identical, rms, structural_difference, thinned
from equiv.tolerance import Array, fixed_rule, is_float, widened

_BLOCK = 2**16  # elements, which stay in the processor's cache
_SAMPLE = 2**12  # elements, for a typical size
_MOST_MEDIANS = 4  # so that a few huge elements do not set the typical size


def share_of_rtol(expected: Leaves, found: Leaves) -> float:
    """The widest relative gap, over the rtol of its type. It is 0 only for the same bits."""
    if structural_difference(expected, found):
        return math.inf
    gaps = ((relative_gap(a, found[name]), fixed_rule(a.dtype)[1]) for name, a in expected.items())
    return max((gap / rtol if rtol else math.inf for gap, rtol in gaps if gap), default=0)


def relative_gap(a: Array, b: Array) -> float:
    """The widest gap, against the sum of the element's size and the typical one. It is 0 only for the same bits."""
    if identical(a, b):
        return 0
    if not is_float(a.dtype):
        return math.inf
    x, y = widened(a).reshape(-1), widened(b).reshape(-1)
    typical = _typical(thinned(x, _SAMPLE), thinned(y, _SAMPLE))
    blocks = (slice(start, start + _BLOCK) for start in range(0, x.size, _BLOCK))
    return max(*(_widest(x[block], y[block], typical) for block in blocks), math.ulp(0))


def _typical(x: Array, y: Array) -> float:
    """Of the elements that differ, which leaves out a mask's penalties."""
    sizes = np.abs(x[(x != y) & np.isfinite(x)])
    return min(rms(sizes), _MOST_MEDIANS * float(np.median(sizes))) if sizes.size else 0


def _widest(x: Array, y: Array, typical: float) -> float:
    with np.errstate(all="ignore"):
        if math.isfinite(widest := float((np.abs(x - y) / (np.abs(x) + typical)).max())):
            return widest
        gap = distance(x, y)  # which is 0 for the same NaN or Inf
        ratios = np.where(gap == 0, 0, gap / (np.nan_to_num(np.abs(x), posinf=0) + typical))
        return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max())
