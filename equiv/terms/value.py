"""A symbolic tensor, and what can be made of it. Each operation records what it needs in order to run."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from onnx import TensorProto

from equiv.terms.layout import layout, strides_of
from equiv.terms.needs import Broadcast, need_equal
from equiv.terms.polynomial import Size, at_least, product
from equiv.terms.sizes import Shape, broadcast, unknown, unless_one
from equiv.terms.table import SMALL, Rows, Seam, Table, Term, TermKind, elements_of, numpy_type
from equiv.terms.undecided import Undecided, known, require
from equiv.tolerance import Array

# The functions whose algebra the prover knows.
ADD, MULTIPLY, INVERSE, ROOT, LOG, CLAMP, SUM = "Add", "Mul", "1/", "Sqrt", "Log", "clamp", "sum"
SHARE = "share"  # of each element in a mean
COMMUTATIVE = frozenset({ADD, MULTIPLY, "And", "Or", "Xor", "Equal"})
Operand: TypeAlias = "Value | float"


class Padding(NamedTuple):
    """The label of a padded tensor, whose operands are the tensor and the fill."""

    shape: Shape
    before: tuple[int, ...]
    after: tuple[int, ...]

    @property
    def result(self) -> Shape:
        return tuple(size + a + b for size, a, b in zip(*self, strict=True))


@dataclass(frozen=True, slots=True)
class Value:
    term: Term
    dims: Shape | None  # None where even the rank is not known, and the term then stands for the shape too

    @property
    def shape(self) -> Shape:
        return known(self.dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def dtype(self) -> int:
        return self.term.dtype

    @property
    def table(self) -> Table:
        return self.term.table

    @property
    def array(self) -> Array | None:
        """The elements of a small constant. Those that are sizes are objects."""
        base = self.term.operands[0] if self.term.kind is TermKind.VIEW else self.term
        if self.dims is None or not base.read or not all(isinstance(dim, int) for dim in self.dims):
            return None
        count, whole = self.size, base.size or 1
        assert isinstance(count, int)
        is_small = count <= SMALL and isinstance(whole, int) and whole <= SMALL
        try:
            return elements_of(self.term, count).reshape(self.dims) if is_small else None  # type: ignore[arg-type]
        except Undecided:
            return None

    @property
    def fill(self) -> float | None:
        """The number that each element is."""
        term = self.term
        return term.read()[0].item() if term.kind is TermKind.FILL and term.is_constant and term.read else None

    def axis(self, axis: object, added: int = 0) -> int:
        rank = self.rank + added
        require(isinstance(axis, int) and -rank <= axis < rank)
        assert isinstance(axis, int)
        return axis % rank

    def axes(self, axes: Iterable[object], added: int = 0) -> list[int]:
        found = [self.axis(axis, added) for axis in axes]
        require(len(set(found)) == len(found))
        return found

    def reshaped(self, shape: Iterable[Size]) -> Value:
        result = Value(self.term, tuple(shape))
        need_equal(self.table, self.size, result.size)
        return result

    def viewed(self, axes: Sequence[tuple[Size, Size]], offset: Size = 0) -> Value:
        """With these (extent, stride) pairs."""
        return Value(self.table.view(self.term, layout(axes, offset)), tuple(extent for extent, _ in axes))

    def transposed(self, order: Iterable[int]) -> Value:
        order, strides = list(order), strides_of(self.shape)
        require(sorted(order) == list(range(self.rank)))
        return self.viewed([(self.shape[axis], strides[axis]) for axis in order])

    def cut(self, spans: Mapping[int, tuple[Size, Size, int]]) -> Value:
        """For some axes the start, the extent and the step, which must stay inside."""
        strides = strides_of(self.shape)
        whole = {axis: (0, extent, 1) for axis, extent in enumerate(self.shape)} | dict(spans)
        offset = sum((start * strides[axis] for axis, (start, _, _) in whole.items()), 0)
        return self.viewed([(extent, step * strides[axis]) for axis, (_, extent, step) in whole.items()], offset)

    def expanded(self, shape: Shape) -> Value:
        """To a shape that `common_shape` gave."""
        own = (1,) * (len(shape) - self.rank) + self.shape
        axes = zip(own, shape, strides_of(own), strict=True)
        return (
            self
            if own == self.shape == shape
            else self.viewed([(n, s * (1 if m == n else unless_one(m))) for m, n, s in axes])
        )

    def padded(self, before: Sequence[int], after: Sequence[int], fill: Value) -> Value:
        require(min((*before, *after), default=0) >= 0 and fill.dtype == self.dtype)
        if not any((*before, *after)):
            return self
        inner, own, own_fill = self.unpadded() or (self, None, None)
        if own and own_fill and own_fill.term is fill.term:
            return inner.padded(np.add(before, own.before).tolist(), np.add(after, own.after).tolist(), fill)
        label = Padding(self.shape, tuple(before), tuple(after))
        return Value(
            self.table.term(TermKind.NODE, label, [self.term, fill.term], self.dtype, product(label.result)),
            label.result,
        )

    def unpadded(self) -> tuple[Value, Padding, Value] | None:
        """The tensor, the padding and the fill that this is made of, if it is."""
        label, terms = self.term.label, self.term.operands
        is_padded = isinstance(label, Padding) and label.result == self.dims
        return (
            (Value(terms[0], label.shape), label, Value(terms[1], ()))
            if is_padded and isinstance(label, Padding)
            else None
        )

    def clamped(self, low: float = -math.inf, high: float = math.inf) -> Value:
        """A clamp of a clamp is one."""
        require(low <= high)
        own = self.term.definition
        if own and own.kind is TermKind.MAP and isinstance(own.label, tuple) and own.label[0] == CLAMP:
            bounds = iter(Value(term, ()).fill for term in own.operands[1:])
            a, b = (
                known(next(bounds)) if given else end
                for given, end in zip(own.label[1:], (-math.inf, math.inf), strict=True)
            )
            return Value(own.operands[0], self.dims).clamped(min(max(a, low), high), min(max(b, low), high))
        require(low < math.inf and high > -math.inf)
        given = [bound for bound in (low, high) if math.isfinite(bound)]
        return self.apply((CLAMP, math.isfinite(low), math.isfinite(high)), *given) if given else self

    def along(self, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along that axis."""
        require(self.rank == 1)
        return Value(self.term, (*self.shape, *[1] * (rank - axis - 1)))

    def number(self, number: float) -> Value:
        """A scalar of this type. One that the type cannot hold stands for itself, and not for its rounding."""
        with np.errstate(over="ignore"):
            stored = np.array(number).astype(numpy_type(self.dtype))
        is_held = stored.item() == number or math.isnan(number)
        return Value(
            self.table.constant(stored if is_held else np.array(float(number)), self.dtype, rounded=not is_held), ()
        )

    def counting(self, size: Size) -> Value:
        """A size, as a scalar of this type."""
        if isinstance(size, int):
            return self.number(size)
        return mapped(
            ("Cast", self.dtype), constant(self.table, np.array(size, object), TensorProto.INT64), dtype=self.dtype
        )

    def reduced(self, function: str, axes: Sequence[int], keep: bool = True) -> Value:
        order = [*(axis for axis in range(self.rank) if axis not in axes), *sorted(axes)]
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape) if keep or axis not in axes)
        label = Rows(function, product(self.shape[axis] for axis in axes))
        return Value(
            self.table.term(TermKind.ROWS, label, [self.transposed(order).term], self.dtype, product(shape)), shape
        )

    def mean(self, axes: Sequence[int], keep: bool = True, kernel: str = "") -> Value:
        """Each kernel has its own answer for a mean of nothing, which no division gives."""
        count, total = product(self.shape[axis] for axis in axes), self.reduced(SUM, axes, keep)
        return total * self.counting(count).apply(INVERSE if at_least(count, 1) or not kernel else (SHARE, kernel))

    def apply(self, function: Hashable, *others: Operand) -> Value:
        return mapped(function, self, *(other if isinstance(other, Value) else self.number(other) for other in others))

    def __add__(self, other: Operand) -> Value:
        return self.apply(ADD, other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply(MULTIPLY, other)

    def __sub__(self, other: Operand) -> Value:
        return self + other * -1

    def __truediv__(self, other: Operand) -> Value:
        return self * (other if isinstance(other, Value) else self.number(other)).apply(INVERSE)

    def __matmul__(self, other: Value) -> Value:
        """Of two stacks of matrices."""
        require(min(self.rank, other.rank) >= 2)
        need_equal(self.table, self.shape[-1], other.shape[-2])
        inner = min(self.shape[-1], other.shape[-2], key=lambda size: not isinstance(size, int))
        rows = Value(self.term, (*self.shape[:-1], 1, inner))
        columns = Value(other.swapped().term, (*other.shape[:-2], 1, other.shape[-1], inner))
        terms = rows * columns
        return terms.reduced(SUM, [terms.rank - 1], keep=False)

    def swapped(self) -> Value:
        """With the last two axes exchanged."""
        return self.transposed([*range(self.rank - 2), self.rank - 1, self.rank - 2])


def constant(table: Table, array: Array, dtype: int, *, rounded: bool = False) -> Value:
    return Value(table.constant(array, dtype, rounded=rounded), array.shape)


def common_shape(table: Table, *shapes: Shape) -> Shape:
    found = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1))
        require(sum(isinstance(size, int) for size in sizes) <= 1)
        found.append(sizes[0] if len(sizes) == 1 else broadcast(*sizes))
        table.needs += [Broadcast(frozenset(sizes))] if len(sizes) > 1 else []
    return tuple(found)


def mapped(function: Hashable, *operands: Value, dtype: int = 0, definition: Value | None = None) -> Value:
    """A function of the elements of operands that broadcast. Without `dtype`, all have the result's type."""
    require(all(operand.dtype and (dtype or operand.dtype == operands[0].dtype) for operand in operands))
    table, dtype = operands[0].table, dtype or operands[0].dtype
    shape = common_shape(table, *(operand.shape for operand in operands))
    terms = [operand.expanded(shape).term for operand in operands]
    if function in COMMUTATIVE:
        terms.sort(key=lambda term: term.serial)
    if product(shape) == 0:
        return Value(table.empty(dtype), shape)
    meaning = definition.expanded(shape).term if definition else None
    return Value(table.term(TermKind.MAP, function, terms, dtype, product(shape), definition=meaning), shape)


def chosen(condition: Value, then: Value, otherwise: Value) -> Value:
    """One of two tensors, whole."""
    if then == otherwise:
        return then
    shape, terms = None, [value.term for value in (condition, then, otherwise)]
    if then.dims is not None and otherwise.dims is not None and then.rank == otherwise.rank:
        pairs = zip(then.dims, otherwise.dims, strict=True)
        shape = tuple(a if a == b else unknown((condition.term.serial, a, b)) for a, b in pairs)
    dtype, size = then.dtype if then.dtype == otherwise.dtype else 0, None if shape is None else product(shape)
    return Value(condition.table.term(TermKind.NODE, ("chosen", then.dims, otherwise.dims), terms, dtype, size), shape)


def joined(parts: Sequence[Value], axis: int) -> Value:
    first, table = parts[0], parts[0].table
    require(all((part.rank, part.dtype) == (first.rank, first.dtype) for part in parts))
    shape = []
    for at, sizes in enumerate(zip(*(part.shape for part in parts), strict=True)):
        shape.append(sum(sizes, 0) if at == axis else min(sizes, key=lambda size: not isinstance(size, int)))
        for size in sizes if at != axis else ():
            need_equal(table, size, shape[at])
    arrays = [array for part in parts if (array := part.array) is not None]
    if (
        len(arrays) == len(parts)
        and sum(array.size for array in arrays) <= SMALL
        and not any(p.term.rounded for p in parts)
    ):
        return constant(table, np.concatenate(arrays, axis), first.dtype)
    seam = Seam(tuple(part.shape[axis] for part in parts), product(shape[axis + 1 :]))
    return Value(table.joined([part.term for part in parts], product(shape[:axis]), seam), tuple(shape))
