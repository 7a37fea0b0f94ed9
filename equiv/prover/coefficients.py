"""Constants in exact arithmetic, each with how far folding it in its own type could have rounded it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from equiv.ops.cover import INTEGERS
from equiv.ops.interval import REALS, float_limits, numpy_type
from equiv.prover.fuel import MAX_ELEMENTS, Fuel
from equiv.terms.layout import Layout, composed, layout, strided, strides_of
from equiv.terms.polynomial import Size, exact_quotient
from equiv.terms.table import Term, TermKind
from equiv.terms.undecided import known, require
from equiv.tolerance import Array

# Cancellation magnifies earlier roundings. However much, an element of a factor may be off by no more than this many
# epsilons of itself, and one of a bias by as many of the largest.
_MOST_EPSILONS = 16
_MAX_CANCELLED = 2**9  # from here on, adding a number and taking it away rounds float16 to halves
_OWN_ROUNDING = 2.0**-50  # of this module's float64, with room
_LARGEST_WHOLE = 2**53  # below which float64 holds every integer
_SPREAD = 2**20  # elements to which constants may broadcast each other
_BLOCK = 2**13  # elements; a dozen such arrays fit in a megabyte


class Folds(NamedTuple):
    """What went into a constant."""

    combinations: int = 0
    functions: int = 0  # inverses and roots
    roundings: int = 0  # numbers that were rounded before they got here

    def then(self, *others: Folds) -> Folds:
        return Folds(*map(sum, zip(self, *others, strict=True)))


@dataclass(frozen=True, eq=False)
class Coefficient:
    source: Hashable  # the same for the same elements
    elements: Array
    view: Layout | None = None  # None for one number
    radius: Array | None = None  # None for no rounding
    folds: Folds = Folds()  # noqa: RUF009 (a tuple)

    @property
    def key(self) -> Hashable:
        return self.source, self.view

    @property
    def number(self) -> float | None:
        """If it is exactly one number."""
        return float(self.elements[0]) if self.view is None and self.radius is None else None

    @property
    def is_zero(self) -> bool:
        return self.radius is None and not self.elements[0] and not self.elements.any()

    def viewed(self, view: Layout) -> Coefficient:
        if self.view is None:
            return self
        direct = known(composed(view, self.view))
        strided(self.elements, direct)  # which must be possible
        return replace(self, view=direct)


ONE = Coefficient(1, np.ones(1))


def of_term(term: Term) -> Coefficient:
    elements = known(term.read)()
    view = None if term.kind is TermKind.FILL else layout([(elements.size, 1)])
    if not term.rounded or term.dtype in INTEGERS:
        return Coefficient(term, elements, view)
    # A number of a definition is held in float64. Any other is a kernel's result, which may be a whole ULP off.
    share = 1 if elements.dtype == numpy_type(term.dtype) else 0.5
    radius = abs(elements.astype(np.float64)) * float_limits(term.dtype)[0] * share
    return Coefficient(term, elements, view, radius, Folds(roundings=1))


class Arithmetic:
    """Folds in float64, and bounds what folding in `dtype` would give."""

    def __init__(self, dtype: int, fuel: Fuel) -> None:
        self._dtype, self._fuel = dtype, fuel
        self._eps, self._tiny = (limits := float_limits(dtype))[0], limits[0] * limits[1]

    def times(self, a: Coefficient, b: Coefficient) -> Coefficient:
        if a.number == 1 or b.number == 1:
            return b if a.number == 1 else a
        extents, (x, r), (y, s) = self._as_stored(a, b)
        product = np.multiply(x, y, dtype=np.float64)
        is_negation = -1 in (a.number, b.number)
        rounds = not is_negation and not self._is_exact(operator.mul, a, b, product)
        large, small = sorted([(x, r), (y, s)], key=lambda factor: -factor[0].size)
        has_a_radius = rounds or r is not None or s is not None
        radius = self._radius_of_a_product(*large, *small, rounds=rounds) if has_a_radius else 0
        return _made(("*", a.key, b.key), extents, product, radius, a.folds.then(b.folds, Folds(not is_negation)))

    def _radius_of_a_product(self, x: Array, r: Array | None, y: Array, s: Array | None, *, rounds: bool) -> Array:
        """`x` may be a weight, so as much as possible is worked out on `y`."""
        y = y.astype(np.float64)
        of_y = np.zeros_like(y) if s is None else s
        radius: Array = abs(x) * (of_y + abs(y) * (self._eps / 2 if rounds else 0))
        if r is not None:
            radius += r * (abs(y) + of_y)
        if rounds:
            underflow = self._tiny * (y != 0)
            radius += underflow if x.all() else underflow * (x != 0)
        return radius

    def plus(self, a: Coefficient, b: Coefficient, *, is_bias: bool) -> Coefficient:
        extents, (x, r), (y, s) = self._lined_up(a, b)
        total, radius = x + y, (0 if r is None else r) + (0 if s is None else s)
        # (x + 12582912) - 12582912 is written for its rounding, and so is any other bias that cancels, at some scale.
        require((abs(x) <= _MAX_CANCELLED * np.maximum(abs(total), 1)).all())
        require(not is_bias or (abs(x) <= _MAX_CANCELLED * abs(total).max() * (total != 0)).all())
        if not self._is_exact(operator.add, a, b, total) and (total.any() or r is not None or s is not None):
            # By the terms and not by their sum, since a fold may multiply each before it adds them.
            radius = radius + (abs(x) + abs(y)) * self._eps
        return _made(("+", a.key, b.key), extents, total, radius, a.folds.then(b.folds, Folds(1)))

    def inverse(self, a: Coefficient) -> Coefficient:
        extents, (x, r), _ = self._lined_up(a, ONE)
        require((abs(x) > 2 * (0 if r is None else r)).all())
        radius = 0 if r is None else r / (abs(x) * (abs(x) - r))
        if not self._is_exact(operator.truediv, ONE, a, 1 / x):
            radius = radius + abs(1 / x) * (self._eps / 2) + self._tiny
        return _made(("/", a.key), extents, 1 / x, radius, a.folds.then(Folds(functions=a.number != 1)))

    def root(self, a: Coefficient) -> Coefficient:
        extents, (x, r), _ = self._lined_up(a, ONE)
        require((x > 2 * (0 if r is None else r)).all())
        root = np.sqrt(x)
        radius = root * (self._eps / 2) + (0 if r is None else root - np.sqrt(x - r))
        return _made(("root", a.key), extents, root, radius, a.folds.then(Folds(functions=1)))

    def count(self, number: int) -> Coefficient:
        return Coefficient(number, np.array([float(number)]))

    def same_in_each_row(self, a: Coefficient, rows: Size, length: Size) -> Coefficient | None:
        """One element for each row, if the rows do not vary."""
        if a.view is None:
            return a
        extents, x, r = _in_rows(a, rows, length)
        first = x[..., :1]
        if (x[(0,) * len(extents)] != first.flat[0]).any() or (x != first).any():  # the first row mostly settles it
            return None
        radius = 0 if r is None else r[..., 0]
        return _made(("first", a.key, length), extents, first[..., 0].astype(np.float64), radius, a.folds)

    def row_sums(self, a: Coefficient, rows: Size, length: int) -> Coefficient:
        extents, x, r = _in_rows(a, rows, length)
        self._fuel.spend(elements=4 * x.size)
        repeats, x = length // x.shape[-1], x.astype(np.float64)
        spread = abs(x) * (self._eps * (1 + math.log2(length))) + (0 if r is None else r)
        return _made(
            ("sum", a.key, length), extents, x.sum(-1) * repeats, spread.sum(-1) * repeats, a.folds.then(Folds(1))
        )

    def scaled_within(self, weight: Coefficient, scale: Coefficient) -> bool:
        """Whether `scale` varies only where `weight` does."""
        extents = _refined([c.view.extents for c in (weight, scale) if c.view])
        own, other = (_over(c.elements, c.view, extents) for c in (weight, scale))
        return np.broadcast_shapes(own.shape, other.shape) == own.shape

    def deviation(self, old: Coefficient, new: Coefficient, is_bias: bool) -> float | None:
        """In ULPs, if `new` is `old` or a rounding of it. A constant that was not folded must not have moved."""
        _, (x, r), (y, s) = self._as_stored(old, new)
        peak, widest = float(np.max([abs(float(end)) for end in (x.max(), x.min(), y.max(), y.min())])), 0.0
        was_folded = old.folds != new.folds and old.folds.combinations >= new.folds.combinations
        for before, after, *radii in _in_blocks(x, y, 0.0 if r is None else r, 0.0 if s is None else s):
            gap, radius = abs(before - after), radii[0] + radii[1]
            noise = radius * (_OWN_ROUNDING / self._eps)
            if noise.max() > _MOST_EPSILONS * self._eps * peak:  # so much cancelled that float64 cannot tell
                return None
            most = _MOST_EPSILONS * (self._eps * (peak if is_bias else abs(before)) + self._tiny)
            if not (gap <= np.minimum(radius, most if was_folded else noise)).all():
                return None
            widest = max(widest, float(gap.max()))
        return widest / (self._eps * peak) if widest and was_folded else 0

    def _lined_up(self, a: Coefficient, b: Coefficient) -> tuple[list[Size], Any, Any]:
        extents, *operands = self._as_stored(a, b)
        first, second = ((elements.astype(np.float64, copy=False), radius) for elements, radius in operands)
        return extents, first, second

    def _as_stored(self, a: Coefficient, b: Coefficient) -> tuple[list[Size], Any, Any]:
        """Extents that both can be laid over, and the elements and the radius of each, ready to broadcast."""
        extents = _refined([c.view.extents for c in (a, b) if c.view])
        x, y = (_over(c.elements, c.view, extents) for c in (a, b))
        count = math.prod(np.broadcast_shapes(x.shape, y.shape))
        require(count <= min(MAX_ELEMENTS, max(x.size, y.size, _SPREAD)))
        self._fuel.spend(1, 4 * count)
        r, s = (None if c.radius is None else _over(c.radius, c.view, extents) for c in (a, b))
        return extents, (x, r), (y, s)

    def _is_exact(self, function: Callable[[Any, Any], Any], a: Coefficient, b: Coefficient, result: Array) -> bool:
        if a.number is None or b.number is None:
            return False
        held = float(result.astype(numpy_type(self._dtype)).item())
        return math.isfinite(held) and bool(function(Fraction(a.number), Fraction(b.number)) == Fraction(held))


class WholeArithmetic(Arithmetic):
    """For integers, whose folding rounds nothing. Sums and products that agree here agree when they wrap around."""

    def __init__(self, fuel: Fuel) -> None:
        self._fuel = fuel

    def times(self, a: Coefficient, b: Coefficient) -> Coefficient:
        if a.number == 1 or b.number == 1:
            return b if a.number == 1 else a
        extents, (x, _), (y, _) = self._lined_up(a, b)
        return _whole(("*", a.key, b.key), extents, x * y)

    def plus(self, a: Coefficient, b: Coefficient, *, is_bias: bool) -> Coefficient:
        extents, (x, _), (y, _) = self._lined_up(a, b)
        return _whole(("+", a.key, b.key), extents, x + y)

    def row_sums(self, a: Coefficient, rows: Size, length: int) -> Coefficient:
        extents, x, _ = _in_rows(a, rows, length)
        self._fuel.spend(elements=4 * x.size)
        repeats, x = length // x.shape[-1], x.astype(np.float64)
        require(abs(x).sum() < _LARGEST_WHOLE)
        return _whole(("sum", a.key, length), extents, x.sum(-1) * repeats)

    def deviation(self, old: Coefficient, new: Coefficient, is_bias: bool) -> float | None:
        _, (x, _), (y, _) = self._lined_up(old, new)
        return 0 if (x == y).all() else None


def _in_blocks(*arrays: Any) -> Iterator[Any]:
    """Broadcast, flat and in float64. Blocks stay in the processor's cache, where a whole weight would not."""
    with np.nditer(
        arrays, ["external_loop", "buffered"], op_dtypes=[np.float64] * len(arrays), buffersize=_BLOCK
    ) as blocks:
        yield from blocks


def _whole(source: Hashable, extents: Sequence[Size], elements: Array) -> Coefficient:
    require(np.max(abs(elements)) < _LARGEST_WHOLE)
    return _made(source, extents, elements, None, Folds())


def same_bits(a: Coefficient, b: Coefficient, fuel: Fuel) -> bool:
    if a.key == b.key:
        return True
    extents = _refined([c.view.extents for c in (a, b) if c.view])
    x, y = (_over(c.elements, c.view, extents) for c in (a, b))
    count = math.prod(np.broadcast_shapes(x.shape, y.shape))
    require(count <= max(x.size, y.size, _SPREAD))
    fuel.spend(1, count)
    bits = np.dtype(f"u{x.itemsize}" if x.itemsize <= 8 else f"V{x.itemsize}")
    return x.dtype == y.dtype and bool((x.view(bits) == y.view(bits)).all())


def is_real(term: Term, coefficient: Coefficient, fuel: Fuel) -> bool:
    """Whether float64 holds it, as finite numbers."""
    fuel.spend(elements=coefficient.elements.size)
    if term.dtype in INTEGERS:
        return term.is_constant and bool((abs(coefficient.elements.astype(np.float64)) < _LARGEST_WHOLE).all())
    return term.dtype in REALS and bool(np.isfinite(coefficient.elements).all())


def _made(source: Hashable, extents: Sequence[Size], elements: Any, radius: Any, folds: Folds) -> Coefficient:
    elements = np.asarray(elements)
    flat = elements.reshape(-1)
    require(math.isfinite(flat.sum()))
    error = np.broadcast_to(radius, elements.shape).reshape(-1) if isinstance(radius, np.ndarray | float) else None
    if flat.size == 1:
        return Coefficient((flat.item(), None if error is None else error.item(), folds), flat, None, error, folds)
    axes = zip(extents, elements.shape, strides_of(elements.shape), strict=True)
    return Coefficient(source, flat, layout((n, stride * (size > 1)) for n, size, stride in axes), error, folds)


def _in_rows(a: Coefficient, rows: Size, length: Size) -> tuple[list[Size], Array, Array | None]:
    """The extents that count the rows, and over them the elements and the radius, with each row on one last axis."""
    view = known(a.view)
    extents = _refined([view.extents, [size for size in (rows, length) if size != 1]])
    outer = [rows * length, *strides_of(extents)].index(length)
    x, r = (None if flat is None else _over(flat, view, extents) for flat in (a.elements, a.radius))
    shape = (*known(x).shape[:outer], -1)
    return extents[:outer], known(x).reshape(shape), None if r is None else r.reshape(shape)


def _refined(layouts: Sequence[Sequence[Size]]) -> list[Size]:
    """Extents of which those of each layout are products."""
    if len(layouts) < 2:
        return list(layouts[0]) if layouts else []
    found, (xs, ys) = [], map(list, layouts)
    while xs and ys:
        x, y = xs.pop(), ys.pop()
        if (rest := exact_quotient(x, y)) is None:
            x, y, xs, ys = y, x, ys, xs
            rest = known(exact_quotient(x, y))
        found.append(y)
        xs += [rest] * (rest != 1)
    require(not xs and not ys)
    return found[::-1]


def _over(flat: Array, view: Layout | None, extents: Sequence[Size]) -> Array:
    """With one axis for each of these extents, of size 1 where it repeats."""
    if view is None:
        return flat.reshape([1] * len(extents))
    axes, rest = [], list(extents)
    for extent, stride in reversed(view.axes):
        while extent != 1:
            axes.append((rest[-1], stride))
            extent, stride = known(exact_quotient(extent, rest[-1])), stride * rest.pop()
    return strided(flat, Layout(tuple(reversed(axes)), view.offset))
