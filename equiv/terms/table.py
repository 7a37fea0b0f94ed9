"""Terms, each held once: two tensors with one term have the same bits, in row-major order, whatever their shapes."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from equiv.terms.layout import Layout, composed, layout, runs_over, strided
from equiv.terms.polynomial import Monomial, Size, at_least, product, terms_of
from equiv.terms.sizes import largest
from equiv.terms.undecided import require
from equiv.tolerance import Array

SMALL = 2**12  # elements; a constant of this size is computed as soon as it is met, and a larger one only if it matters
_PROBE = 64  # elements, which tell almost any weight from a fill
EXP = "Exp"
COUNTING = "0, 1, 2, ..."  # the label of a node without operands


class TermKind(Enum):
    GIVEN = auto()  # an input, a loop's variable, or whatever else nothing is known of
    CONSTANT = auto()  # its elements may be sizes
    FILL = auto()  # a constant with one element, which stands for any number of them
    VIEW = auto()  # label: a layout
    MAP = auto()  # label: a function of the elements with the same index
    ROWS = auto()  # label: Rows
    JOIN = auto()  # label: a Seam
    NODE = auto()  # label: an operator, its attributes and its operands' shapes


class Rows(NamedTuple):
    function: str  # which makes one element of each row
    length: Size


class Seam(NamedTuple):
    """The operands lie side by side along an axis, with these extents, and `inner` elements after that axis."""

    extents: tuple[Size, ...]
    inner: Size


@dataclass(eq=False, slots=True)
class Term:
    table: Table
    kind: TermKind
    label: Hashable
    operands: tuple[Term, ...]
    dtype: int  # 0 where it is not known, or the value is no tensor
    size: Size | None
    read: Callable[[], Array] | None = None  # a constant's flat elements
    rounded: bool = False  # the constant stands for a number that its type may not hold
    definition: Term | None = None  # equal to it in exact arithmetic
    serial: int = field(default_factory=itertools.count().__next__)  # above those of its operands and its definition

    @property
    def is_constant(self) -> bool:
        """Whether it holds numbers that are known, or a view of them."""
        base = self.operands[0] if self.kind is TermKind.VIEW else self
        return base.read is not None and not isinstance(base.label, Sizes)


class Sizes(tuple[Size, ...]):
    """The label of a constant whose elements follow from the inputs' shapes."""

    __slots__ = ()


class Table:
    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}
        # What must hold for the terms made since this was last emptied to be computed.
        self.needs: list[Hashable] = []
        self._held: set[Monomial] = set()

    def __len__(self) -> int:
        return len(self._terms)

    def term(
        self,
        kind: TermKind,
        label: Hashable,
        operands: Sequence[Term],
        dtype: int,
        size: Size | None,
        *,
        read: Callable[[], Array] | None = None,
        rounded: bool = False,
        definition: Term | None = None,
    ) -> Term:
        key = kind, label, tuple(operands), dtype, size, rounded
        if key not in self._terms:
            self._terms[key] = Term(self, *key[:5], read, rounded, definition)
        return self._terms[key]

    def hold(self, size: Size) -> None:
        """Notes that a tensor has this many elements in every run."""
        if min(terms_of(size).values(), default=0) > 0:
            self._held.update(terms_of(size))

    def fits(self, size: Size, bits: int) -> bool:
        """Whether its magnitude is shown to take no more bits than these."""
        return largest(size, self._held).bit_length() <= bits

    def empty(self, dtype: int) -> Term:
        return self.term(TermKind.CONSTANT, "nothing", (), dtype, 0, read=lambda: np.empty(0, numpy_type(dtype)))

    def constant(self, elements: Array, dtype: int, *, rounded: bool = False, digest: str | None = None) -> Term:
        """By its bits, since 0.0 == -0.0. `digest` spares a weight from being read."""
        flat = np.ascontiguousarray(elements).reshape(-1)
        if not flat.size:
            return self.empty(dtype)
        if flat.dtype.kind == "O":
            return self._sizes(flat.tolist(), dtype)
        bits = flat.view(np.uint8).reshape(flat.size, -1)
        if (bits[:_PROBE] == bits[0]).all() and (bits == bits[0]).all():
            one = flat[:1].copy()
            return self.term(TermKind.FILL, one.tobytes(), (), dtype, None, read=lambda: one, rounded=rounded)
        digest = digest or hashlib.sha256(bits.data).hexdigest()[:32]
        return self.term(TermKind.CONSTANT, digest, (), dtype, flat.size, read=lambda: flat, rounded=rounded)

    def _sizes(self, sizes: list[Size], dtype: int) -> Term:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, numpy_type(dtype)), dtype)
        require(dtype in (TensorProto.INT64, TensorProto.INT32))
        kind, label = (TermKind.FILL, Sizes(sizes[:1])) if len(set(sizes)) == 1 else (TermKind.CONSTANT, Sizes(sizes))
        size = None if kind is TermKind.FILL else len(sizes)
        return self.term(kind, label, (), dtype, size, read=lambda: np.array(label, object))

    def view(self, term: Term, view: Layout) -> Term:
        size = view.size
        if size == 0:
            return self.empty(term.dtype)
        if term.kind is TermKind.FILL or (view.is_prefix and size == term.size):
            return term
        if isinstance(term.label, Layout) and (direct := composed(view, term.label)):
            return self.view(term.operands[0], direct)
        if isinstance(term.label, Seam) and (found := cut_at_seams(term.label, view)) and len(found[0]) == 1:
            ((part, inner),) = found[0]
            return self.view(term.operands[part], inner)
        return self.term(TermKind.VIEW, view, [term], term.dtype, size)

    def joined(self, parts: Sequence[Term], outer: Size, seam: Seam) -> Term:
        """Nested joins are opened, and adjacent views of one tensor are put together again."""
        pieces: list[tuple[Term, Size]] = []
        for part, extent in zip(parts, seam.extents, strict=True):
            own = part.label
            if isinstance(own, Seam) and own.inner == seam.inner and sum(own.extents, 0) == extent:
                pieces += zip(part.operands, own.extents, strict=True)
            elif extent != 0:
                pieces.append((part, extent))
        kept = pieces[:1]
        for piece in pieces[1:]:
            both = self._rejoined(kept[-1], piece, outer, seam.inner)
            kept[-1:] = [(both, kept[-1][1] + piece[1])] if both else [kept[-1], piece]
        size = outer * sum(seam.extents, 0) * seam.inner
        if size == 0 or len(kept) == 1:
            return kept[0][0] if size != 0 else self.empty(parts[0].dtype)
        label = Seam(tuple(extent for _, extent in kept), seam.inner)
        return self.term(TermKind.JOIN, label, [part for part, _ in kept], parts[0].dtype, size)

    def _rejoined(self, a: tuple[Term, Size], b: tuple[Term, Size], outer: Size, inner: Size) -> Term | None:
        (first, m), (second, n) = a, b
        if first is second and first.kind is TermKind.FILL:
            return first
        if (
            not (isinstance(first.label, Layout) and isinstance(second.label, Layout))
            or first.operands != second.operands
        ):
            return None
        for stride in [stride for _, stride in first.label.axes] * (outer != 1) or [0]:
            start = first.label.offset
            halves = (layout([(outer, stride), (k * inner, 1)], at) for k, at in ((m, start), (n, start + m * inner)))
            if tuple(halves) == (first.label, second.label):
                return self.view(first.operands[0], layout([(outer, stride), ((m + n) * inner, 1)], start))
        return None


def cut_at_seams(seam: Seam, view: Layout) -> tuple[list[tuple[int, Layout]], Seam] | None:
    """A view of a join as a join of views: each operand that it takes from with the view of it, and their seam."""
    found = runs_over(view, [0, sum(seam.extents, 0), seam.inner])
    if found is None:
        return None
    runs, (row, first, column) = found
    across = [at for at, run in enumerate(runs) if run.axis == 1 and run.step != 0]
    last = sum(((runs[at].extent - 1) * runs[at].step for at in across), first)

    def of_part(extent: Size, start: Size, taken: Size | None = None) -> Layout:
        places = extent * seam.inner, seam.inner, 1
        axes = (
            (taken if taken is not None and at in across else run.extent, run.step * places[run.axis])
            for at, run in enumerate(runs)
        )
        return layout(axes, row * places[0] + start * seam.inner + column)

    bounds = list(itertools.accumulate(seam.extents, initial=0))
    for part, extent in enumerate(seam.extents):
        if at_least(first, bounds[part]) and at_least(bounds[part + 1], last + 1):
            return [(part, of_part(extent, first - bounds[part]))], Seam((1,), view.size)
    if len(across) != 1 or runs[across[0]].step != 1 or (first, last + 1) != (0, bounds[-1]):
        return None
    parts = [(part, of_part(extent, 0, extent)) for part, extent in enumerate(seam.extents)]
    return parts, Seam(seam.extents, product(run.extent for run in runs[across[0] + 1 :]))


def elements_of(term: Term, count: int) -> Array:
    """The `count` flat elements of a constant, of sizes, or of a view or a join of those."""
    if term.read:
        return np.broadcast_to(term.read(), count)
    if isinstance(term.label, Seam):
        widths = [extent * term.label.inner for extent in term.label.extents]
        require(all(isinstance(width, int) for width in widths))
        rows = count // sum(widths)  # type: ignore[operator]
        parts = (elements_of(p, rows * w).reshape(rows, w) for p, w in zip(term.operands, widths, strict=True))  # type: ignore[arg-type]
        return np.concatenate(list(parts), axis=1).reshape(-1)
    (base,) = term.operands if term.kind is TermKind.VIEW else [None]
    require(base and isinstance(base.size, int) and term.size == count)
    assert base and isinstance(base.size, int) and isinstance(term.label, Layout)
    picked = strided(elements_of(base, base.size), term.label)
    return np.broadcast_to(picked, term.label.extents).reshape(-1)  # type: ignore[arg-type]


@cache
def numpy_type(dtype: int) -> np.dtype[np.generic]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))
