"""Tells a sample from an everyday input, and that from a hostile one. docs/inputs.md defines them."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from equiv.inputs.domain import Domain
from equiv.observation import Oddity, Provenance
from equiv.ops.demands import Special
from equiv.tolerance import Array, Feeds, is_float, is_integer, limits, widened
from equiv.verdict import Origin

# Raw pixels, audio samples and logits stay below the first. The square of the second still fits float16.
_EVERYDAY, _EVERYDAY_IN_HALF = 1e4, 100


@dataclass(frozen=True)
class Origins:
    # The samples, and any input that was cut from one of another model, each with the origin of that.
    known: Sequence[tuple[Feeds, Origin | None]] = ()
    may_be_empty: Collection[tuple[str, int]] = ()  # (input, axis)
    specials: Mapping[str, Special] = field(default_factory=dict)
    computes_in_half: bool = False  # whatever the types of the inputs

    @classmethod
    def within(cls, domain: Domain, *known: tuple[Feeds, Origin | None]) -> "Origins":
        specials = {name: values.specials for name, values in domain.values.items()}
        return cls([*((sample, Origin.SAMPLE) for sample in domain.samples), *known], domain.may_be_empty, specials)

    def of(self, feeds: Feeds) -> Provenance:
        arrays = [(name, array) for name, value in feeds.items() for array in _arrays(value)]
        floats = [array for _, array in arrays if is_float(array.dtype)]
        has_nan_or_inf = not all(np.isfinite(widened(array)).all() for array in floats)
        known = self._by_contents.get(contents_of(feeds)) if self.known else None
        if known in (Origin.SAMPLE, Origin.EVERYDAY):
            return Provenance(known, None, has_nan_or_inf)
        is_empty = any(self._is_empty(name, array) for name, array in arrays)
        measured = [(array.dtype, self._sizes(name, array)) for name, array in arrays if _is_wide(array.dtype)]
        oddities = {_oddity(dtype, sizes) for dtype, sizes in measured} | {Oddity.EMPTY if is_empty else None}
        oddity = next((oddity for oddity in Oddity if oddity in oddities), None)
        is_large = any(not sizes.max(initial=0) <= self._largest(dtype) for dtype, sizes in measured if is_float(dtype))
        return Provenance(Origin.HOSTILE if oddity or is_large else Origin.EVERYDAY, oddity, has_nan_or_inf)

    @cached_property
    def _by_contents(self) -> dict[bytes, Origin | None]:
        return {contents_of(feeds): origin for feeds, origin in self.known}

    def _is_empty(self, name: str, array: Array) -> bool:
        return any(not size and (name, axis) not in self.may_be_empty for axis, size in enumerate(array.shape))

    def _sizes(self, name: str, array: Array) -> Array:
        """Of its elements, but for those that the original handles on purpose."""
        values, specials = widened(array), self.specials.get(name, Special.NONE)
        if Special.NAN in specials:
            values = values[~np.isnan(values)]
        if Special.PENALTY in specials:
            values = values[~(values <= limits(array.dtype)[0])]
        return np.asarray(np.abs(values))

    def _largest(self, dtype: np.dtype[np.generic]) -> float:
        return _EVERYDAY_IN_HALF if self.computes_in_half or dtype.itemsize == 2 else _EVERYDAY


def contents_of(feeds: Feeds) -> bytes:
    """A digest. Inputs travel between processes as copies, so one is known by what it holds."""
    digest = hashlib.sha256()
    for name in sorted(feeds):
        for array in _arrays(feeds[name]):
            digest.update(repr((name, array.shape)).encode())
            digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())
    return digest.digest()


def _arrays(value: object) -> Iterator[Array]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, dict):
        yield np.array(list(value.values()))
    elif value is not None:
        yield np.asarray(value)


def _is_wide(dtype: np.dtype[np.generic]) -> bool:
    """Narrower types are used to their limits every day."""
    return (is_float(dtype) and dtype.itemsize > 1) or (is_integer(dtype) and dtype.itemsize >= 4)


def _oddity(dtype: np.dtype[np.generic], sizes: Array) -> Oddity | None:
    peak = float(sizes.max(initial=0))
    if not math.isfinite(peak):
        return Oddity.NOT_FINITE
    is_subnormal = dtype.itemsize >= 4 and peak < 1 and ((sizes > 0) & (sizes < np.finfo(sizes.dtype).tiny)).any()
    return Oddity.NEAR_A_LIMIT if is_subnormal or peak > limits(dtype)[1] / 2 else None
