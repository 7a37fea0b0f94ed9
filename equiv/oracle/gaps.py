"""Lines two sets of outputs up, element by element."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from equiv.observation import Symptom
from equiv.tolerance import Array, epsilon, fixed_rule, is_float, limits, widened

# A gap is rounding if some noisy run moved the element at least 1/MARGIN as far. Just under two, so that a flip by
# one quantization step never explains two.
MARGIN = 1.9
_SAMPLE = 2**16  # elements, which is plenty for a median
# Measured on int8 transformers: above this share of a tensor, noise comes from flipped steps and not from rounding.
_CHAOTIC, _CHAOTIC_IN_EPS = 2e-3, 64

Leaves = dict[str, Array]


def leaves(outputs: Mapping[str, Any]) -> Leaves:
    """Every tensor of the outputs, with sequences and maps opened."""
    return dict(pair for name, value in outputs.items() for pair in _opened(name, value))


def _opened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if (
        isinstance(value, list)
        and value
        and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value)
    ):
        # A classifier's scores, which have a column for each label.
        columns = {key: np.array([row[key] for row in value]) for key in value[0]}
        yield from _opened(
            name, {key: own.astype(np.float32) if own.dtype == float else own for key, own in columns.items()}
        )
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _opened(f"{name}[{key}]", item)
    elif value is not None:
        array = np.asarray(np.float32(value) if isinstance(value, float) else value)
        yield name, array.astype(object) if array.dtype.kind in "US" else array


def structural_difference(a: Leaves, b: Leaves) -> tuple[Symptom, str] | None:
    if a.keys() != b.keys():
        name = min(a.keys() ^ b.keys())
        return Symptom.OTHER_SHAPE, f"only the {'original' if name in a else 'optimized model'} gives {name!r}"
    for name, value in a.items():
        if value.dtype != b[name].dtype:
            return Symptom.OTHER_TYPE, f"output {name!r} was {value.dtype}, and is now {b[name].dtype}"
        if value.shape != b[name].shape:
            return (
                Symptom.OTHER_SHAPE,
                f"output {name!r} had shape {list(value.shape)}, and now has {list(b[name].shape)}",
            )
    return None


def has_no_elements(feeds: Mapping[str, Any], outputs: Leaves) -> bool:
    """Whether a run is no evidence. Beside an empty input, a lone number is only a parameter."""
    sizes = [value.size for value in leaves(feeds).values()]
    return 0 in sizes and (max(sizes) <= 1 or not any(value.size for value in outputs.values()))


def identical(a: Array, b: Array) -> bool:
    if a.dtype.kind == "O":
        return bool(np.array_equal(a, b))
    bits = np.dtype(f"V{a.dtype.itemsize}" if a.dtype.itemsize > 8 else f"u{a.dtype.itemsize}")
    return bool(np.array_equal(a.view(bits), b.view(bits)))


def distance(a: Array, b: Array) -> Array:
    """|a - b|, flat. Infinite where they differ and either is not finite."""
    a, b = a.reshape(-1), b.reshape(-1)
    if a.dtype.kind in "Oc":
        return np.asarray(a != b, np.float64)
    x, y = widened(a), widened(b)
    with np.errstate(all="ignore"):
        gap = np.abs(x - y)
        if not is_float(a.dtype):  # float64 cannot tell large integers apart
            return np.where(a != b, np.maximum(gap, 1), 0)
        odd = np.flatnonzero(~np.isfinite(gap))
        gap[odd] = np.where((x[odd] == y[odd]) | (np.isnan(x[odd]) & np.isnan(y[odd])), 0, np.inf)
    return np.asarray(gap)


def rms(values: Array) -> float:
    finite = values[np.isfinite(values)].astype(np.float64)
    peak = float(np.abs(finite).max(initial=0))
    return peak and peak * float(np.sqrt(np.mean(np.square(finite / peak))))


def shifts_between(before: Leaves, after: Leaves) -> dict[str, float]:
    """How far each output moved, in the mean square. Infinite if the outputs no longer line up."""
    if structural_difference(before, after):
        return dict.fromkeys(before, float("inf"))
    moved = {name: distance(value, after[name]) for name, value in before.items()}
    return {name: float("inf") if np.isinf(value).any() else rms(value) for name, value in moved.items()}


def thinned(values: Array) -> Array:
    return values.reshape(-1)[_thinning(values.size)]


def _thinning(size: int) -> slice:
    return slice(None, None, (size // _SAMPLE) | 1)


class Gap:
    """One tensor on both sides, and how much of the difference the noise so far explains."""

    def __init__(self, name: str, a: Array, b: Array, *, is_index: bool = False) -> None:
        self.name, self.a, self.b, self._is_index = name, a, b, is_index
        is_identical = identical(a, b)
        self.size = np.zeros(a.size, np.float32) if is_identical else distance(a, b)
        self.noise = np.zeros_like(self.size)
        self.resolution: float | None = None
        self.is_presumed_rounding = False
        self.aside = np.empty(0, np.intp)  # where they differ and the original is not finite
        self.signs = np.empty(0, np.intp)  # where they are zeros of opposite sign
        if is_float(a.dtype) and not is_identical:
            x, y = widened(a).reshape(-1), widened(b).reshape(-1)
            apart, flipped = np.flatnonzero(np.isinf(self.size)), np.flatnonzero(np.signbit(x) != np.signbit(y))
            # Some kernels, MaxPool among them, give the largest number for an infinite one.
            saturated = np.isinf(y[apart]) & (x[apart] == np.sign(y[apart]) * limits(a.dtype)[1])
            self.aside = apart[~np.isfinite(x[apart]) | saturated]
            self.size[self.aside] = 0
            self.signs = flipped[(x[flipped] == 0) & (y[flipped] == 0)]
        self.open = np.flatnonzero(self.size != 0)

    def magnitude(self, where: Any = slice(None)) -> Array:
        values = self.a.reshape(-1)[where]
        return np.ones(values.shape) if values.dtype.kind in "Oc" else np.abs(widened(values))

    def is_finite(self, where: Array) -> Array:
        """Whether the optimized graph's elements are."""
        values = self.b.reshape(-1)[where]
        return np.isfinite(widened(values)) if is_float(values.dtype) else np.ones(values.shape, bool)

    def beyond(self, atol: float, rtol: float) -> Array:
        """The open elements that break a fixed rule."""
        with np.errstate(all="ignore"):
            return self.open[self.size[self.open] > atol + rtol * self.magnitude(self.open)]

    def beyond_rtol(self) -> Array:
        """The open elements that even rtol, on top of their noise, does not cover."""
        slack = fixed_rule(self.a.dtype)[1] * self.magnitude(self.open) + MARGIN * self.noise[self.open]
        return self.open[~(self.size[self.open] <= slack)]

    @property
    def relative(self) -> float:
        """The largest gap against the tensor's size."""
        largest = float(self.size.max(initial=0))
        return largest and largest / (rms(self.magnitude(_thinning(self.a.size))) or 1e-300)

    def allow(self, moved: Array) -> None:
        """Takes in how far one noisy run moved each element."""
        if self.resolution is None:
            self.resolution = self._resolution(thinned(moved), thinned(self.magnitude()))
        np.maximum(self.noise, moved, out=self.noise, casting="unsafe")
        if self.is_chaotic:
            np.maximum(self.noise, self.noise[np.isfinite(self.noise)].max(initial=0), out=self.noise)
        noise = self.noise[self.open]
        with np.errstate(all="ignore"):
            # An index that noise can change at all may land anywhere.
            explained = noise > 0 if self._is_index else self.size[self.open] <= MARGIN * noise
        self.open = self.open[~explained]

    def presume_rounding(self, resolution: float) -> None:
        """In place of measuring noise."""
        self.open, self.resolution, self.is_presumed_rounding = self.open[:0], resolution, True

    def allow_stragglers(self, long_row: float) -> None:
        """Closes the elements that noise reached and by chance moved little, if most of their row moved further."""
        length = self.a.shape[-1] if self.a.ndim else 0
        if self.open.size and length >= long_row and is_float(self.a.dtype):
            typical = np.partition(self.noise.reshape(-1, length), length // 4)[:, length // 4]
            covered = self.size[self.open] <= MARGIN * typical[self.open // length]
            self.open = self.open[(self.noise[self.open] == 0) | ~covered]

    @property
    def is_chaotic(self) -> bool:
        """Once flips have spread through a tensor, more noise moves it no further than real rounding does.

        Noise then has no margin over the gap, and by chance some element always outruns its own noisy runs.
        """
        if not is_float(self.a.dtype) or self.resolution is None:
            return False
        return max(_CHAOTIC, _CHAOTIC_IN_EPS * epsilon(self.a.dtype)) < self.resolution < float("inf")

    def _resolution(self, moved: Array, magnitude: Array) -> float:
        if not is_float(self.a.dtype):
            return float(np.median(moved) / (rms(magnitude) or 1)) if moved.size else 0.0
        telling = np.isfinite(magnitude) & (magnitude > 0)
        if not telling.any():
            return float("inf")
        return max(float(np.median(moved[telling])) / rms(magnitude[telling]), epsilon(self.a.dtype) / 2)
