"""Lets Hypothesis shrink single elements of inputs that were expanded from a recipe."""

import math
from itertools import accumulate

import numpy as np
from hypothesis import strategies as st

from equiv.inputs.constrain import allows
from equiv.inputs.domain import Domain
from equiv.ops.demands import FITTED, Role, Values
from equiv.tolerance import Array, Feeds, is_float

# A sieve has one byte for each remainder of each modulus, and a zero byte blanks the elements whose position leaves
# that remainder. The moduli share no factor, so 70 bytes single out any one of six million elements, and what a byte
# means depends on no other. A drawn byte is seldom zero, so most inputs stay whole until they are shrunk.
_MODULI = (5, 7, 8, 9, 11, 13, 17)


def sieves() -> st.SearchStrategy[bytes]:
    return st.binary(min_size=sum(_MODULI), max_size=sum(_MODULI))


def thinned(feeds: Feeds, sieve: bytes, domain: Domain) -> Feeds:
    # Reversed, since bytes shrink from the left, and it is the first elements that remain when sizes shrink.
    keeps = np.split(np.frombuffer(sieve[::-1], np.uint8) > 0, list(accumulate(_MODULI))[:-1])
    start = 0

    def sifted(value: object, values: Values) -> object:
        nonlocal start
        if isinstance(value, list):
            return [sifted(item, values) for item in value]
        if not isinstance(value, np.ndarray) or (blank := _blank(values, value)) is None:
            return value
        kept = np.ones(value.size, bool)
        for keep in keeps:
            kept &= np.tile(np.roll(keep, -start), value.size // len(keep) + 1)[: value.size]
        start += value.size
        return np.where(kept.reshape(value.shape), value, blank)

    return {name: sifted(value, domain.values[name]) for name, value in feeds.items()}


def _blank(values: Values, array: Array) -> Array | None:
    """The allowed value nearest to zero, or None where the elements depend on each other."""
    if array.dtype.kind == "O":
        return np.array("", object)
    is_counted = values.role is Role.MASK and values.extents
    if is_counted or values.role in (Role.LENGTH, *FITTED) or values.distinct is not None or values.choices:
        return None
    nearest = min(max(float(values.role is Role.DIVISOR), values.least), values.most)
    if step := values.grain or not is_float(array.dtype):
        nearest = math.copysign(math.ceil(abs(nearest) / step) * step, nearest)
    with np.errstate(all="ignore"):
        blank = np.array(nearest).astype(array.dtype)
        if is_float(array.dtype) and not values.least <= float(blank) <= values.most:  # rounding stepped outside
            blank = np.asarray(np.nextafter(blank, np.array(math.copysign(math.inf, nearest), array.dtype)))
    return blank if allows(values, blank) else None
