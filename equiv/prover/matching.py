"""Tells whether two normal forms are one, but for the rounding of folded constants."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from equiv.ops.interval import REALS
from equiv.prover.coefficients import ONE, Coefficient, same_bits
from equiv.prover.forms import Atom, Form, Forms, Monomial
from equiv.terms.layout import layout
from equiv.terms.table import Rows, TermKind
from equiv.terms.undecided import Undecided
from equiv.terms.value import CLAMP, COMMUTATIVE, SUM

T = TypeVar("T")
Product = tuple[Monomial, Coefficient]


class Matching:
    """The first of any two is the original's."""

    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self.ulps = 0.0  # the furthest that a folded constant is off
        self.nodes: list[tuple[Atom, Atom]] = []  # calls of unknown functions that have equal operands
        # Cached methods would make a cycle, and keep each folded weight until the next collection.
        self._settled: dict[tuple[object, object], bool] = {}

    def same(self, old: Form, new: Form) -> bool:
        return self._once(self._forms_match, old, new)

    def _same_atom(self, old: Atom, new: Atom) -> bool:
        return self._once(self._atoms_match, old, new)

    def _once(self, match: Callable[[T, T], bool], old: T, new: T) -> bool:
        if (old, new) not in self._settled:
            self._settled[old, new] = match(old, new)
        return self._settled[old, new]

    def _forms_match(self, old: Form, new: Form) -> bool:
        if old is new or old.dtype != new.dtype:
            return old is new
        return _paired(
            list(old.terms.items()), list(new.terms.items()), lambda a, b: self._same_product(a, b, old.dtype)
        )

    def _same_product(self, old: Product, new: Product, dtype: int) -> bool:
        if [len(old[0]), {atom.kind for atom in old[0]}] != [len(new[0]), {atom.kind for atom in new[0]}]:
            return False
        for prepared in (lambda product: product, self._absorbed):
            with contextlib.suppress(Undecided):
                (atoms, scale), (others, other_scale) = prepared(old), prepared(new)
                is_same = scale.key == other_scale.key  # as between booleans, which have no arithmetic here
                ulps = 0 if is_same else self._forms.arithmetic(dtype).deviation(scale, other_scale, is_bias=not atoms)
                if ulps is not None and _paired(atoms, others, self._same_atom):
                    self.ulps = max(self.ulps, ulps)
                    return True
        return False

    def _atoms_match(self, old: Atom, new: Atom) -> bool:
        self._forms.fuel.spend()
        if old is new or (old.kind, old.dtype, len(old.parts)) != (new.kind, new.dtype, len(new.parts)):
            return old is new
        if isinstance(old.label, Coefficient) and isinstance(new.label, Coefficient):
            return same_bits(old.label, new.label, self._forms.fuel)
        if old.label != new.label:
            return False
        orders = (new.parts, new.parts[::-1])[: 1 + (old.kind is TermKind.MAP and old.label in COMMUTATIVE)]
        matches = any(all(map(self.same, old.parts, parts)) for parts in orders)
        self.nodes += [(old, new)] if matches and old.kind is TermKind.NODE else []
        return matches

    def _absorbed(self, product: Product) -> Product:
        """With its coefficient taken into the weights of a sum, or else into a clamp, where a fold would put it."""
        forms, (atoms, scale) = self._forms, product
        sums = [atom for atom in atoms if atom.function == SUM and _weight(atom).view]
        # An integer that wraps around lands on another side of a bound.
        clamps = [atom for atom in atoms if atom.function == CLAMP and atom.dtype in REALS]
        if scale.number == 1 or len(sums or clamps) != 1:
            return product
        (atom,) = sums or clamps
        if isinstance(atom.label, Rows):
            if scale.view:
                scale = scale.viewed(layout([(scale.view.size, 1), (atom.label.length, 0)]))
            if not forms.arithmetic(atom.dtype).scaled_within(_weight(atom), scale):
                return product
        elif not (scale.elements > 0).all():
            return product
        parts = [forms.times(part, forms.of(atom.dtype, [((), scale)])) for part in atom.parts]
        (scaled,) = next(iter(forms.atom(atom.kind, atom.label, parts, atom.dtype).terms))
        return tuple(scaled if other is atom else other for other in atoms), ONE


def _weight(total: Atom) -> Coefficient:
    terms = total.parts[0].terms
    return next(iter(terms.values())) if len(terms) == 1 else ONE


def _paired(olds: Sequence[T], news: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Whether each has a partner of its own."""
    left = list(news)
    for old in olds if len(olds) == len(news) else ():
        if (at := next((at for at, new in enumerate(left) if same(old, new)), None)) is None:
            return False
        del left[at]
    return len(olds) == len(news)
