"""Turns raw numbers into a tensor that its input's role allows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from equiv.inputs.domain import Extent, Role, Values
from equiv.inputs.fill import LITERAL_KINDS, STRAYING_KINDS, VALUE_KINDS, Filling
from equiv.tolerance import Array, is_float, limits

_WORDS = np.array(
    ["", "a", "A", "the cat", " padded ", "0", "-1.5", "na\xefve", "\u65e5\u672c", "a,b;c", "a\nb"], object
)
_INTEGER_SPREAD = 4
_ELASTIC_LIMIT = 300


def tensor(kind: str, shape: tuple[int, ...], values: Values, point: Mapping[str, int], filling: Filling) -> Array:
    dtype, rng = filling.dtype, filling.rng
    extents = [point.get(extent) if isinstance(extent, str) else extent for extent in values.extents]
    if values.role is Role.MASK:
        numbers = _mask(kind, shape, rng)
    elif values.role is Role.LENGTH:
        numbers = rng.integers(min(1, extents[0] or 0), (extents[0] or 0) + 1, filling.count)
        numbers[: 1 if kind != "positive" else None] = extents[0] or 0
    elif values.role is Role.SHAPE:
        numbers = _new_shape(filling.count, extents, rng)
    elif dtype.kind == "O":
        return np.asarray(
            _WORDS[np.nan_to_num(VALUE_KINDS[kind](filling) * 3).clip(-1e9, 1e9).astype(int) % len(_WORDS)]
        ).reshape(shape)
    elif dtype.kind == "b":
        numbers = VALUE_KINDS[kind](filling) > 0
    elif is_float(dtype):
        numbers = _floats(kind, values, filling)
    else:
        numbers = _integers(kind, values, extents, filling)
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(dtype).reshape(shape)


def allows(values: Values, array: Array) -> bool:
    """Whether a tensor that was edited by hand, as shrinking does, still lies in the domain."""
    if not array.size or array.dtype.kind == "O":
        return True
    if values.role is Role.MASK:
        rows = np.atleast_1d(array).astype(np.int64)
        return bool((rows[..., 0] == 1).all() and (np.diff(rows) <= 0).all() and rows.min() >= 0)
    if values.role is Role.DIVISOR and not is_float(array.dtype):
        return bool(array.astype(bool).all())
    if values.role in (Role.INDEX, Role.RANGE, Role.LENGTH):
        numbers = array.astype(np.float64)
        return bool(values.low <= numbers.min() and numbers.max() <= _ceiling(values))
    return True


def _ceiling(values: Values) -> float:
    return max(values.high, _ELASTIC_LIMIT) if values.elastic else values.high


def _floats(kind: str, values: Values, filling: Filling) -> Array:
    numbers = VALUE_KINDS[kind](filling)
    least, most = limits(filling.dtype)
    low, high = max(values.low, least), min(values.high, most)
    if values.role is Role.INDEX:
        return np.floor(filling.rng.uniform(max(low, 0), min(high, 1e6) + 1, filling.count))
    if values.role is Role.RANGE or (values.role is Role.FINITE and kind not in STRAYING_KINDS):
        numbers = _folded(np.nan_to_num(numbers), low, high, kind, filling)
        with np.errstate(all="ignore"):  # rounding to the type must not step outside
            rounded = numbers.astype(filling.dtype).astype(np.float64)
        return np.where((rounded < low) | (rounded > high), low / 2 + high / 2 if high < most else low + 1, numbers)
    if values.role is Role.DIVISOR and kind not in STRAYING_KINDS:
        numbers = np.where(numbers == 0, 1.0, numbers)
    return np.where(np.isfinite(numbers), numbers.clip(least, most), numbers)


def _folded(numbers: Array, low: float, high: float, kind: str, filling: Filling) -> Array:
    """Keeps what lies inside, and moves the rest there."""
    outside = (numbers < low) | (numbers > high)
    if kind == "extremes":
        return numbers.clip(low, high)
    if high - low < 1e30:
        spread = filling.rng.uniform(low, high, filling.count)
        if kind in ("normal", "uniform"):
            return spread
        return np.where(outside, spread if numbers.size < 2 or np.ptp(numbers) else spread[0], numbers)
    return np.where(outside, low + abs(numbers) if abs(low) < abs(high) else high - abs(numbers), numbers)


def _integers(kind: str, values: Values, extents: list[Any], filling: Filling) -> Array:
    least, most = limits(filling.dtype)
    rows = min(extents, default=math.inf) if values.role is Role.INDEX else math.inf
    low = math.ceil(max(values.low, least, -rows))
    high = max(
        low,
        math.floor(
            min(_ceiling(values) if "constant" in kind or kind == "neighbours" else values.high, most, rows - 1)
        ),
    )
    rng, count = filling.rng, filling.count
    whole_type = np.uint64 if high > 2**63 else np.int64
    if values.role is Role.INDEX and kind != "negative" and kind != "extremes":
        low = max(low, min(0, high))  # negative indices get their own turns
    narrow = values.role in (Role.INDEX, Role.RANGE) or filling.dtype.itemsize == 1
    if kind == "extremes":
        numbers = rng.choice(np.array([low, high, max(low, min(high, 0))], whole_type), count)
    elif narrow and kind in ("normal", "uniform", "near-copy", "wide") and filling.scale >= 1:
        numbers = rng.integers(low, high, count, whole_type, endpoint=True)
    else:
        raw = np.nan_to_num(VALUE_KINDS[kind](filling), posinf=1, neginf=-1) * (
            1 if kind in LITERAL_KINDS else _INTEGER_SPREAD
        )
        numbers = np.rint(abs(raw) if low >= 0 else raw).clip(-(2**52), 2**52)
        stray = (numbers < low) | (numbers > high)
        numbers = np.where(stray, low + (numbers - low) % float(high - low + 1), numbers).astype(whole_type)
    if values.role is Role.DIVISOR:  # integer division by 0, or of the least value by -1, kills the process
        numbers = np.where((numbers == 0) | ((numbers == -1) & (kind == "extremes")), 1, numbers).astype(whole_type)
    return np.asarray(numbers)


def _mask(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if not shape or not shape[-1] or kind in ("positive", "constant", "uniform", "offset"):
        return np.ones(shape)
    lengths = rng.integers(1, shape[-1] + 1, (*shape[:-1], 1))
    if shape[-1] > 64:  # a long input is there to test its far end
        lengths.reshape(-1)[:1] = shape[-1]
    return np.arange(shape[-1]) < lengths


def _new_shape(rank: int, old: Sequence[Extent], rng: np.random.Generator) -> Array:
    """A legal shape for Reshape, which may use -1 for "the rest" and 0 for "as before"."""
    dims = np.ones(rank, np.int64)
    if not rank:
        return dims
    sizes = [size for size in old if isinstance(size, int)]
    copies = rank > 1 and len(sizes) == len(old) > 0 and rng.random() < 0.3
    for size in sizes[copies:]:
        for prime in _factors(size):
            dims[rng.integers(int(copies), rank)] *= prime
    if copies:
        dims[0] = 0
    if len(sizes) < len(old) or rng.random() < 0.3:
        dims[rng.integers(int(copies), rank)] = -1
    return dims


def _factors(number: int) -> list[int]:
    found = []
    for prime in (2, 3, 5, 7):
        while number and number % prime == 0:
            found.append(prime)
            number //= prime
    return [*found, number]
