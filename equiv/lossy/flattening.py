"""Finds the columns and channels of an output that vary in the original, and are constant in the conversion."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from equiv.graph.signature import Port
from equiv.oracle.gaps import Leaves
from equiv.tolerance import Array, widened

_FEWEST_LOST = 8  # values; fewer may all round to one by chance
_LOST_SHARE = 0.25  # of its values, so that a unit which is nearly always 0 in the original too does not count
# A spread counts if it is this share of a column's own size, so that 0.9999 may become 1. It must also be this much
# in itself or, on an output of a small scale, this share of the output's peak: a class that is never likely may get 0.
_OWN_SHARE, _LEAST_SPREAD, _PEAK_SHARE = 0.01, 0.01, 0.05


class Flattened(NamedTuple):
    output: str
    axis: int | None  # None if it is the whole output
    at: int
    message: str

    def places_in(self, shape: tuple[int, ...]) -> Array:
        """Flat."""
        places = np.arange(math.prod(shape)).reshape(shape)
        is_whole = self.axis is None or self.axis >= len(shape) or self.at >= shape[self.axis]
        return np.ravel(places if is_whole else places.take(self.at, self.axis))


@dataclass
class _Slices:
    """Along one axis of one output, over all inputs. Each field has an element for each slice."""

    low: Array
    high: Array
    new_low: Array
    new_high: Array
    lost: Array
    count: int

    @classmethod
    def of(cls, a: Array, b: Array, others: tuple[int, ...]) -> "_Slices":
        ends = (np.ravel(pick.reduce(side, others)) for side in (a, b) for pick in (np.fmin, np.fmax))
        lost = np.ravel(np.count_nonzero(a != b, others))
        return cls(*ends, lost, a.size // lost.size)  # type: ignore[call-arg, arg-type]

    def __or__(self, other: "_Slices") -> "_Slices":
        return _Slices(
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            np.fmin(self.new_low, other.new_low),
            np.fmax(self.new_high, other.new_high),
            self.lost + other.lost,
            self.count + other.count,
        )

    def flattened(self, own_share: float) -> Array:
        with np.errstate(all="ignore"):
            spread, size = self.high - self.low, np.maximum(abs(self.low), abs(self.high))
            least = np.maximum(own_share * size, min(_LEAST_SPREAD, _PEAK_SHARE * size.max()))
        is_lost = self.lost >= max(_FEWEST_LOST, _LOST_SHARE * self.count)
        return np.flatnonzero((self.new_low == self.new_high) & (spread > least) & is_lost)


class Flattening:
    def __init__(self, outputs: Sequence[Port]) -> None:
        self._declared = {port.name: port.shape for port in outputs}
        self._slices: dict[tuple[str, int | None, int], _Slices] = {}  # by output, axis and length

    def add(self, a: Leaves, b: Leaves) -> None:
        for name, value in a.items():
            if not value.size or value.dtype.kind in "Oc":
                continue
            old, new = widened(value), widened(b[name])
            for axis in (None, *self._fixed_axes(name, value.shape)):
                key = name, axis, 1 if axis is None else value.shape[axis]
                found = _Slices.of(old, new, tuple(other for other in range(value.ndim) if other != axis))
                self._slices[key] = self._slices[key] | found if key in self._slices else found

    def flattened(self) -> Iterator[Flattened]:
        for (name, axis, length), slices in self._slices.items():
            if not (places := slices.flattened(0 if axis is None else _OWN_SHARE)).size:
                continue
            at = int(places[0])
            what = f"output {name!r}" if axis is None else f"index {at} of axis {axis} of output {name!r}"
            more = f"; {len(places):,} of the {length:,} are constant" if len(places) > 1 else ""
            span = f"{slices.low[at]:.3g} to {slices.high[at]:.3g}"
            message = f"{what} ranged from {span}, and is now constant at {slices.new_low[at]:.3g}{more}"
            yield Flattened(name, axis, at, message)

    def _fixed_axes(self, name: str, shape: tuple[int, ...]) -> list[int]:
        """Where none is declared, all but the batch."""
        declared = self._declared.get(name) or ()
        fixed = [axis for axis, size in enumerate(declared) if isinstance(size, int) and size > 1]
        axes = fixed if fixed and len(declared) == len(shape) else range(1, len(shape))
        return [axis for axis in axes if shape[axis] > 1]
