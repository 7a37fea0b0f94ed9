"""Generates values to stand in for the user's. They keep a tensor's order of magnitude and sign, and nothing finer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from equiv.tolerance import Array, is_float, is_integer, limits

_GRAIN = 64  # steps to the unit, which keeps a number short in a report
_LARGEST_ID = 9
_MEASURED = 2**16  # elements, which tell an order of magnitude
_MOSTLY = 0.9


def stand_in(value: Any, rng: np.random.Generator, factor: float = 1) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [stand_in(item, rng, factor) for item in value]
    if isinstance(value, dict):
        keys = (f"key {at}" if isinstance(key, str) else at for at, key in enumerate(value))
        return dict(zip(keys, stand_in(np.array(list(value.values()), np.float32), rng, factor).tolist(), strict=True))
    if value.dtype.kind == "O":
        return np.array([f"text {number}" for number in rng.integers(100, size=value.size)], object).reshape(
            value.shape
        )
    if is_float(value.dtype):
        return _floats(value, rng, factor)
    if not is_integer(value.dtype):
        return np.asarray(rng.integers(2, size=value.shape)).astype(value.dtype)
    low, high = int(value.min()), int(value.max())
    # An index has to stay inside its table. Narrower integers are quantized numbers, which fill their type.
    most = (
        min(_LARGEST_ID, max(high, 1))
        if value.itemsize >= 4
        else min(int(limits(value.dtype)[1]), 2 ** high.bit_length())
    )
    return np.asarray(rng.integers(-most if low < 0 else 0, most, value.shape, endpoint=True)).astype(value.dtype)


def _floats(array: Array, rng: np.random.Generator, factor: float) -> Array:
    """What is not finite, or is a limit of its type, as in a mask, stays."""
    top = limits(array.dtype)[1]
    some = array.reshape(-1)[:: max(1, array.size // _MEASURED)].astype(np.float64)
    some = some[abs(some) < 0.99 * top]
    typical = float(abs(some).mean()) if some.any() else 1
    drawn = np.asarray(rng.standard_normal(array.shape, np.float32))
    drawn = np.copysign(
        np.ceil(abs(drawn) * _GRAIN) / _GRAIN, drawn if (some < 0).any() or (array.size > 1 and not some.any()) else 1
    )
    with np.errstate(all="ignore"):
        values = np.clip(drawn * np.float64(factor * 2.0 ** round(math.log2(typical))), -top / 2, top / 2).astype(
            array.dtype
        )
        return np.where(abs(array) < 0.99 * top, values, array).astype(array.dtype)


def rearranged(old: Sequence[Array], new: Sequence[Array], rng: np.random.Generator) -> tuple[list[Array], bool] | None:
    """Stand-ins for both, where the new are mostly the old numbers, moved or negated; and whether any stays real.

    Each magnitude gets a random number. That would be a cipher that can be broken if magnitudes came back often.
    """
    if not all(array.dtype in (np.float32, np.float64) for array in (*old, *new)):
        return None
    theirs, ours = (np.concatenate([abs(array).reshape(-1) for array in some]) for some in (old, new))
    common = np.intersect1d(theirs, ours)
    common = common[np.isfinite(common) & (common != 0)]
    if (
        len(common) < min(len(theirs), len(ours)) / 2
        or min(np.isin(s, common).mean() for s in (theirs, ours)) < _MOSTLY
    ):
        return None
    substitutes = _floats(np.concatenate([common, -common]), rng, 1)[: len(common)]
    found, keeps_some = [], False
    for array in (*old, *new):
        at = np.searchsorted(common, abs(array)).clip(max=len(common) - 1)
        is_common = common[at] == abs(array)
        found.append(np.where(is_common, np.sign(array) * substitutes[at], array).astype(array.dtype))
        keeps_some |= bool((~is_common & np.isfinite(array) & (array != 0)).any())
    return found, keeps_some
