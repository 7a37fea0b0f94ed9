"""Intervals, and what an element type does to them: limits, rounding and wrap-around."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from equiv.tolerance import is_integer, limits

HALF_PRECISION = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# The types that round and overflow to infinity. The 8-bit and 4-bit floats are not modelled.
REALS = (TensorProto.FLOAT, TensorProto.DOUBLE, *HALF_PRECISION)


@dataclass(frozen=True, slots=True)
class Interval:
    """Every element that is not NaN lies in [lo, hi], ends included. Integer bounds are Python ints, so are exact."""

    lo: float = -math.inf
    hi: float = math.inf
    nan: bool = False  # an element may be NaN
    # An infinite end is reached in earnest, as by a mask of -Inf, and not only by an overflow of unbounded numbers.
    # It matters only where overflows are not followed, and `nan` implies it.
    inf: bool = False

    def __add__(self, other: Interval) -> Interval:
        lo, hi = self.lo + other.lo, self.hi + other.hi
        return Interval(-math.inf if math.isnan(lo) else lo, math.inf if math.isnan(hi) else hi)

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        # 0 * inf is NaN, which the bounds do not cover.
        corners = [a * b if a and b else 0 for a in (self.lo, self.hi) for b in (other.lo, other.hi)]
        return Interval(min(corners), max(corners))

    def __truediv__(self, other: Interval) -> Interval:
        """The divisor must not hold 0."""
        corners = [0 if math.isinf(b) else a / b for a in (self.lo, self.hi) for b in (other.lo, other.hi)]
        return Interval(min(corners), max(corners))

    def __abs__(self) -> Interval:
        return Interval(max(self.lo, -self.hi, 0), max(-self.lo, self.hi))

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.lo, other.lo), max(self.hi, other.hi), self.nan or other.nan, self.inf or other.inf)

    @property
    def open_ends(self) -> set[float]:
        return {end for end in (self.lo, self.hi) if math.isinf(end)}

    def within(self, other: Interval) -> bool:
        return other.lo <= self.lo and self.hi <= other.hi


ANYTHING = Interval()
NON_NEGATIVE = Interval(0, math.inf)
ZERO = Interval(0, 0)


@cache
def numpy_type(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def of_type(dtype: int) -> Interval:
    """All that a tensor of this type can hold."""
    is_whole = dtype == TensorProto.BOOL or (dtype and is_integer(numpy_type(dtype)))
    return Interval(*limits(numpy_type(dtype))) if is_whole else ANYTHING


@cache
def float_limits(dtype: int) -> tuple[float, float, float]:
    """Epsilon, the smallest normal number and the largest finite one."""
    info = ml_dtypes.finfo(numpy_type(dtype))
    return float(info.eps), float(info.smallest_normal), float(info.max)


def computed_in(exact: Interval, dtype: int, error: float = 0.0) -> Interval:
    """Where a result lands when its exact value is in `exact` and a kernel computes it in `dtype`.

    Integers wrap. Floats round, flush to zero and overflow, but keep their sign. `error` is the kernel's
    relative error beyond a few roundings.
    """
    if dtype not in REALS:
        room = of_type(dtype)
        return exact if room != ANYTHING and exact.within(room) else room
    eps, tiny, largest = float_limits(dtype)
    slack = 4 * eps + error

    def above(bound: float) -> float:
        if bound > 0:
            bound = max(bound * (1 + slack), tiny)
            return math.inf if bound > largest else bound
        bound = max(bound * (1 - slack), -largest)
        return 0.0 if bound > -tiny else bound

    landed = Interval(-above(-exact.lo), above(exact.hi))
    return Interval(landed.lo, landed.hi, inf=landed.open_ends > exact.open_ends)
