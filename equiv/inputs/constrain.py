"""Turns raw numbers into a tensor that the original accepts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from equiv.inputs.fill import AIMED_KINDS, LITERAL_KINDS, STRAYING_KINDS, VALUE_KINDS, Filling
from equiv.ops.demands import Extent, Role, Values
from equiv.tolerance import Array, is_float, limits, widened

_WORDS = ("", "a", "A", "the cat", " padded ", "0", "-1.5", "na\xefve", "\u65e5\u672c", "a,b;c", "a\nb")
_SENTENCE = "abcdefghijkl"  # joined by each key, since a key may be a separator
_PLAIN_LANDMARKS = np.array([0.0, 1.0, -1.0, 0.5])
_INTEGER_SPREAD = 4  # so that normal values do not all round to -1, 0 and 1
# What sets a size strays to this multiple of its usual values, or to a landmark while its product stays below this.
_STRAYING_SIZE, _AIMED_SIZE = 3, 2**16
_LONG = 64  # positions; only the inputs that aim at a length have more


def tensor(kind: str, values: Values, point: Mapping[str, int], filling: Filling) -> Array:
    shape, dtype, rng = filling.shape, filling.dtype, filling.rng
    extents = [point.get(extent) if isinstance(extent, str) else extent for extent in values.extents]
    if dtype.kind == "O":
        return _strings(kind, filling).reshape(shape)
    filling = replace(
        filling, landmarks=filling.landmarks.astype(float) if filling.landmarks.size else _PLAIN_LANDMARKS
    )
    with np.errstate(all="ignore"):
        if values.role is Role.MASK:
            numbers = _mask(kind, shape, filling)
            numbers = _with_enough_ones(numbers.reshape(shape), extents[0] or 1) if extents else numbers
        elif values.role is Role.COUNT:
            numbers = np.full(shape, sum(extent or 0 for extent in extents))
        elif values.choices and kind not in STRAYING_KINDS and len(values.choices[0]) == filling.count:
            chosen = values.choices[filling.shared_seed % len(values.choices)]
            numbers = np.array([point[size] if isinstance(size, str) else size or 1 for size in chosen])
        elif values.role is Role.SHAPE:
            numbers = _new_shape(filling.count, extents, rng)
        elif values.role is Role.PARTS and filling.count:
            numbers = np.bincount(rng.integers(filling.count, size=extents[0] or 0), minlength=filling.count)
        elif dtype.kind == "b":
            numbers = (VALUE_KINDS[kind](filling) > 0).clip(max(values.least, 0), min(values.most, 1))
        elif is_float(dtype) and values.role is not Role.INDEX:
            numbers = _floats(kind, values, filling)
        else:
            numbers = _integers(kind, shape, values, [extent or 0 for extent in extents], filling)
        return np.asarray(numbers).astype(dtype).reshape(shape)


def allows(values: Values, array: Array) -> bool:
    """Whether a tensor that was edited, as by steering or shrinking, still lies in the domain."""
    numbers = widened(array)
    if values.role is Role.DIVISOR and not is_float(array.dtype):
        return bool(numbers.all())
    return not ((numbers < values.least) | (numbers > values.most)).any()


def _span(kind: str, values: Values, filling: Filling) -> tuple[float, float]:
    low, high = max(values.low, values.least), min(values.high, values.most)
    if kind in STRAYING_KINDS:
        reach = _STRAYING_SIZE * max(-low, high) if values.sets_size else math.inf
        reach = max(reach, _AIMED_SIZE ** (1 / max(filling.count, 1))) if kind in AIMED_KINDS else reach
        trespasses = not values.firm and kind in ("outside", "tiled", "one-constant")
        low, high = (-reach, reach) if trespasses else (max(values.least, -reach), min(values.most, reach))
    least, most = limits(filling.dtype)
    return max(low, least), min(high, most)


def _strings(kind: str, filling: Filling) -> Array:
    keys = [str(key) for key in filling.landmarks]
    if kind in AIMED_KINDS and keys:
        keys = keys[filling.pick % len(keys) :] + keys[: filling.pick % len(keys)]
        near = [variant for key in keys for variant in (key, key.upper(), f"{key} ", key[:-1])]
        return np.resize(
            np.array(keys[:1] if "-" in kind else near if kind == "neighbours" else keys, object), filling.count
        )
    words = np.array([*_WORDS, *keys, *(key.join(_SENTENCE) for key in (" ", *keys[:2]))], object)
    return np.asarray(words[filling.rng.integers(len(words) if kind != "zeros" else 1, size=filling.count)])


def _floats(kind: str, values: Values, filling: Filling) -> Array:
    numbers = VALUE_KINDS[kind](filling)
    low, high = _span(kind, values, filling)
    if _is_open_ended(values):
        numbers = _mirrored(np.nan_to_num(numbers), values).clip(low, high)
    elif (low, high) == limits(filling.dtype):
        numbers = np.where(np.isfinite(numbers), numbers.clip(low, high), numbers)
    else:
        numbers = _folded(np.nan_to_num(numbers), low, high, kind, filling)
    if values.grain:
        numbers = np.round(numbers / values.grain) * values.grain
    if values.role is Role.DIVISOR and kind not in STRAYING_KINDS:
        numbers = np.where(numbers == 0, 1.0, numbers)
    rounded = numbers.astype(filling.dtype).astype(np.float64)  # rounding to the type must not step outside
    inside = low / 2 + high / 2 if high - low < 1e30 else low + 1 if abs(low) < abs(high) else high - 1
    return np.where((rounded < values.least) | (rounded > values.most), inside, numbers) if values.firm else numbers


def _is_open_ended(values: Values) -> bool:
    """Whether it is a range such as the user's 0..inf, whose values keep their scale and do not fill the type."""
    ends = (values.low, values.least), (values.high, values.most)
    return values.role is Role.RANGE and any(math.isinf(usual) and math.isfinite(last) for usual, last in ends)


def _mirrored(numbers: Array, values: Values) -> Array:
    numbers = np.where(numbers < values.low, values.low + abs(numbers), numbers)
    return np.where(numbers > values.high, values.high - abs(numbers), numbers)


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


def _integers(kind: str, shape: tuple[int, ...], values: Values, extents: list[int], filling: Filling) -> Array:
    rng, count = filling.rng, filling.count
    low, high = (np.full(count, float(end)) for end in _span(kind, values, filling))
    if extents and (values.firm or kind != "outside"):
        rows = np.resize(extents, count) if shape[-1:] == (len(extents),) else min(extents)
        low, high = np.maximum(low, -rows), np.minimum(high, rows - (values.role is Role.INDEX))
    low, high = np.ceil(low), np.maximum(np.floor(high), np.ceil(low))
    if kind == "extremes":
        numbers = np.choose(rng.integers(3, size=count), [low, high, np.clip(0, low, high)])
    elif kind in ("normal", "uniform", "near-copy") and filling.scale >= 1 and (high - low < 2**24).all():
        numbers = np.floor(rng.uniform(low, high + 1)).clip(low, high)
    else:
        raw = np.nan_to_num(VALUE_KINDS[kind](filling), posinf=1, neginf=-1)
        raw = np.rint(raw * (1 if kind in LITERAL_KINDS else _INTEGER_SPREAD))
        raw = np.where(low >= 0, abs(raw), raw)
        raw = np.rint(_mirrored(raw, values)) if _is_open_ended(values) else raw
        numbers = np.where((raw < low) | (raw > high), low + (raw - low) % (high - low + 1), raw)
    if values.role is Role.LENGTH and kind not in STRAYING_KINDS:  # a batch is padded to its longest
        numbers[: 1 if kind != "positive" else None] = extents[0]
    if values.role is Role.DIVISOR:  # integer division by 0, or of the least value by -1, kills the process
        numbers = np.where((numbers == 0) | ((numbers == -1) & (kind == "extremes")), 1, numbers)
    if values.distinct is not None and count and -len(shape) <= values.distinct < len(shape):
        numbers = _without_repeats(numbers.reshape(shape), values.distinct, extents or [int(values.high) + 1], rng)
    most = limits(filling.dtype)[1]  # which float64 may round up
    return np.where(numbers >= float(most), np.array(most, filling.dtype), numbers.astype(filling.dtype))


def _without_repeats(numbers: Array, axis: int, extents: list[int], rng: np.random.Generator) -> Array:
    """Each line along `axis` keeps its first index, and the signs of the rest, which follow at even strides."""
    if min(extents) < 1:
        return numbers
    rows, length = math.prod(extents), numbers.shape[axis]
    first = np.take(numbers, [0], axis).astype(np.int64)
    steps = (np.array([0, *(1 + rng.permutation(length - 1))]) * max(1, rows // length)).reshape(
        -1, *[1] * (numbers.ndim - 1 - axis % numbers.ndim)
    )
    if len(extents) > 1 and numbers.shape[-1] == len(extents):  # each row of columns is one place
        places = np.ravel_multi_index(tuple(np.moveaxis(first % extents, -1, 0)), extents)[..., None]
        return np.concatenate(np.unravel_index((places + steps) % rows, extents), -1)
    return np.asarray((first + steps) % rows - rows * (numbers < 0))


def _mask(kind: str, shape: tuple[int, ...], filling: Filling) -> Array:
    """Each row is padded on the right, padded on the left, or has holes."""
    if kind in AIMED_KINDS[1:3] or kind == "zeros":
        return VALUE_KINDS[kind](filling) > 0.5
    if not shape or not shape[-1] or kind in ("positive", "constant", "uniform", "offset"):
        return np.ones(shape)
    rng, rows = filling.rng, (*shape[:-1], 1)
    lengths = rng.integers(1, shape[-1] + 1, rows)
    if shape[-1] > _LONG:  # a long input is there to test its far end
        lengths.reshape(-1)[:1] = shape[-1]
    right = np.arange(shape[-1]) < lengths
    return np.choose(rng.integers(3, size=rows), [right, right[..., ::-1], rng.permuted(right, axis=-1)])


def _with_enough_ones(mask: Array, query: int) -> Array:
    """For an operator that counts them. A prompt may be padded, but a later query has to fit among the keys."""
    zeros = mask == 0
    missing = (query if query < mask.shape[-1] else 1) - (~zeros).sum(-1, keepdims=True)
    return np.asarray(~zeros | (zeros.cumsum(-1) <= missing))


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
