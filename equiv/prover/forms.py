"""Normal forms: sums of products of atoms, with each view moved down to the leaves."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from equiv.ops.cover import INTEGERS
from equiv.prover.coefficients import ONE, Arithmetic, Coefficient, WholeArithmetic
from equiv.prover.fuel import Fuel
from equiv.terms.layout import Layout, composed, layout
from equiv.terms.polynomial import Size, at_least
from equiv.terms.table import EXP, Rows, Seam, Term, TermKind, cut_at_seams
from equiv.terms.undecided import Undecided, require
from equiv.terms.value import CLAMP, COMMUTATIVE, INVERSE, LOG, ROOT, SUM

GROUP = "()"  # a sum that is a factor, and was not multiplied out
_MAX_MONOMIALS, _MAX_DEGREE = 96, 16  # a normalization of a sum of three, multiplied out, takes half of that
_KEEP_FINITE = (GROUP, SUM, EXP, CLAMP, "Abs", "Erf", "Tanh")
_serials = itertools.count().__next__


@dataclass(eq=False, slots=True)
class Atom:
    kind: TermKind
    label: Hashable  # as a term's; a constant's is a Coefficient
    parts: tuple[Form, ...]
    dtype: int
    terms: list[Term] = field(default_factory=list)  # those that it is known to be
    serial: int = field(default_factory=_serials)

    @property
    def function(self) -> object:
        return (
            self.label[0]
            if isinstance(self.label, tuple) and self.kind in (TermKind.MAP, TermKind.ROWS)
            else self.label
        )


Monomial = tuple[Atom, ...]


@dataclass(eq=False, slots=True)
class Form:
    terms: dict[Monomial, Coefficient]
    dtype: int
    serial: int = field(default_factory=_serials)

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)


class Forms:
    """Makes each form once. Nothing is rounded here: only `matching` allows for the folding of constants."""

    def __init__(self, fuel: Fuel, is_finite: Callable[[Term], bool], *, multiply_out: bool) -> None:
        self._term_is_finite = is_finite
        self._finite: dict[Atom, bool] = {}
        self.fuel, self._multiply_out = fuel, multiply_out
        self.has_groups = False
        self._atoms: dict[Hashable, Atom] = {}
        self._forms: dict[Hashable, Form] = {}
        self._views: dict[tuple[Form, Layout], Form] = {}

    def arithmetic(self, dtype: int) -> Arithmetic:
        return WholeArithmetic(self.fuel) if dtype in INTEGERS else Arithmetic(dtype, self.fuel)

    def of(self, dtype: int, terms: Iterable[tuple[Iterable[Atom], Coefficient]]) -> Form:
        collected: dict[Monomial, Coefficient] = {}
        for atoms, coefficient in terms:
            monomial = tuple(sorted(atoms, key=lambda atom: atom.serial))
            earlier = collected.get(monomial)
            if earlier:
                require((earlier.number or 0) * (coefficient.number or 0) > 0 or self._are_finite(monomial))
                coefficient = self.arithmetic(dtype).plus(earlier, coefficient, is_bias=not monomial)
            collected[monomial] = coefficient
        self.fuel.spend(len(collected))
        require(len(collected) <= _MAX_MONOMIALS and max(map(len, collected), default=0) <= _MAX_DEGREE)
        for monomial in [monomial for monomial, coefficient in collected.items() if coefficient.is_zero]:
            require(self._are_finite(monomial))  # Log(x) - Log(x) is not 0
            del collected[monomial]
        key = dtype, frozenset((monomial, coefficient.key) for monomial, coefficient in collected.items())
        return self._forms.setdefault(key, Form(collected, dtype))

    def atom(self, kind: TermKind, label: Hashable, parts: Sequence[Form], dtype: int) -> Form:
        if kind is TermKind.MAP and label in COMMUTATIVE:
            parts = sorted(parts, key=lambda part: part.serial)
        key = kind, label.key if isinstance(label, Coefficient) else label, tuple(parts), dtype
        if key not in self._atoms:
            self._atoms[key] = Atom(kind, label, key[2], dtype)
        return self.of(dtype, [((self._atoms[key],), ONE)])

    def over_a_join(self, function: Hashable, parts: Sequence[Form], dtype: int) -> Form | None:
        """A function of each element of a join, and of plain numbers, is the join of that function of each piece."""
        join, numbers = sole_atom(parts[0]), parts[1:]
        is_plain = all(part.is_constant and not any(c.view for c in part.terms.values()) for part in numbers)
        if join is None or join.kind is not TermKind.JOIN or not is_plain:
            return None
        pieces = [self.atom(TermKind.MAP, function, [piece, *numbers], dtype) for piece in join.parts]
        return self.atom(TermKind.JOIN, join.label, pieces, dtype)

    def plus(self, a: Form, b: Form) -> Form:
        return self.of(a.dtype, [*a.terms.items(), *b.terms.items()])

    def times(self, a: Form, b: Form) -> Form:
        if not a.terms or not b.terms:
            require(self._is_finite(a) and self._is_finite(b))
        distributes = self._multiply_out or a.is_constant or b.is_constant
        a, b = (
            x if len(x.terms) < 2 or (distributes and self._is_finite(y)) else self._grouped(x)
            for x, y in ((a, b), (b, a))
        )
        require(len(a.terms) * len(b.terms) <= 4 * _MAX_MONOMIALS)
        pairs, times = itertools.product(a.terms.items(), b.terms.items()), self.arithmetic(a.dtype).times
        return self.of(a.dtype, ((m + n, times(c, d)) for (m, c), (n, d) in pairs))

    def _grouped(self, form: Form) -> Form:
        self.has_groups = True
        return self.atom(TermKind.MAP, GROUP, [form], form.dtype)

    def _is_finite(self, form: Form) -> bool:
        return all(map(self._are_finite, form.terms))

    def _are_finite(self, atoms: Iterable[Atom]) -> bool:
        """What may not be, such as a mask of -Inf or a logarithm, neither cancels nor distributes."""
        return all(map(self._atom_is_finite, atoms))

    def _atom_is_finite(self, atom: Atom) -> bool:
        if atom not in self._finite:
            keeps = atom.kind in (TermKind.VIEW, TermKind.JOIN) or atom.function in _KEEP_FINITE
            self._finite[atom] = (keeps and all(map(self._is_finite, atom.parts))) or any(
                map(self._term_is_finite, atom.terms)
            )
        return self._finite[atom]

    def inverse(self, form: Form) -> Form:
        """It never cancels against its operand, which may be 0."""
        require(form.terms)
        if len(form.terms) > 1:
            return self.atom(TermKind.MAP, INVERSE, [form], form.dtype)
        ((monomial, coefficient),) = form.terms.items()
        factors = (a.parts[0] if a.function == GROUP else self.of(form.dtype, [((a,), ONE)]) for a in monomial)
        atoms = [_only(self.atom(TermKind.MAP, INVERSE, [factor], form.dtype)) for factor in factors]
        return self.of(form.dtype, [(atoms, self.arithmetic(form.dtype).inverse(coefficient))])

    def root(self, form: Form) -> Form:
        if form.terms and form.is_constant:
            return self.of(form.dtype, [((), self.arithmetic(form.dtype).root(form.terms[()]))])
        return self.atom(TermKind.MAP, ROOT, [form], form.dtype)

    def log(self, form: Form) -> Form:
        """Log(Exp(a) / s) is a - Log(s), where s is a sum of exponentials and so never negative."""
        match list(form.terms.items()):
            case [((a, b), coefficient)] if coefficient.number == 1 and {a.function, b.function} == {EXP, INVERSE}:
                power, divisor = (a, b) if a.function == EXP else (b, a)
                if not _sums_exponentials(divisor.parts[0]):
                    return self.atom(TermKind.MAP, LOG, [form], form.dtype)
                minus = self.arithmetic(form.dtype).count(-1)
                below = _only(self.atom(TermKind.MAP, LOG, divisor.parts, form.dtype))
                return self.of(form.dtype, [*power.parts[0].terms.items(), ((below,), minus)])
        return self.atom(TermKind.MAP, LOG, [form], form.dtype)

    def padded(self, label: Hashable, form: Form) -> Form:
        """With zeros, which plain numbers can be taken out of."""
        zero, terms = self.of(form.dtype, []), []
        for monomial, coefficient in form.terms.items():
            inside, outside = (coefficient, ONE) if coefficient.view else (ONE, coefficient)
            inner = self.of(form.dtype, [(monomial, inside)])
            terms.append(([_only(self.atom(TermKind.NODE, label, [inner, zero], form.dtype))], outside))
        return self.of(form.dtype, terms)

    def summed(self, form: Form, rows: Size, length: Size) -> Form:
        """The sum of each row, with whatever is the same along a row taken out of it."""
        arithmetic, terms = self.arithmetic(form.dtype), []
        for monomial, coefficient in form.terms.items():
            once = [self._same_in_each_row(atom, rows, length) for atom in monomial]
            outside = [atom for found in once for atom in found or ()]
            inside = [atom for atom, found in zip(monomial, once, strict=True) if found is None]
            scale = arithmetic.same_in_each_row(coefficient, rows, length)
            if not inside and isinstance(length, int):
                counted = scale and arithmetic.times(scale, arithmetic.count(length))
                terms.append((outside, counted or arithmetic.row_sums(coefficient, rows, length)))
                continue
            label, parts = Rows(SUM, length), [self.of(form.dtype, [(inside, ONE if scale else coefficient)])]
            match inside:
                case [Atom(label=Rows(function, inner)) as atom] if function == SUM and scale:
                    label, parts = Rows(SUM, inner * length), list(atom.parts)
            terms.append(([*outside, _only(self.atom(TermKind.ROWS, label, parts, form.dtype))], scale or ONE))
        return self.of(form.dtype, terms)

    def _same_in_each_row(self, atom: Atom, rows: Size, length: Size) -> Monomial | None:
        if not at_least(length, 1):  # an empty sum is 0, even of what is not finite
            return None
        own = self.of(atom.dtype, [((atom,), ONE)])
        once = own if length == 1 else self.view(own, layout([(rows, length)]))
        is_same = length == 1 or self.view(once, layout([(rows, 1), (length, 0)])) is own
        is_factor = is_same and list(once.terms.values()) == [ONE] and self._atom_is_finite(atom)
        return next(iter(once.terms)) if is_factor else None

    def view(self, form: Form, view: Layout) -> Form:
        if (form, view) not in self._views:
            try:
                found = self.of(form.dtype, [])
                for monomial, coefficient in form.terms.items():
                    term = self.of(form.dtype, [((), coefficient.viewed(view))])
                    for atom in monomial:
                        moved = self._viewed(atom, view)
                        term = moved if list(term.terms.items()) == [((), ONE)] else self.times(term, moved)
                    found = self.plus(found, term) if found.terms else term
            except Undecided:
                found = self.atom(TermKind.VIEW, view, [form], form.dtype)
            self._views[form, view] = found
        return self._views[form, view]

    def _viewed(self, atom: Atom, view: Layout) -> Form:
        kind, label, parts = atom.kind, atom.label, atom.parts
        if isinstance(label, Coefficient):
            return self.atom(kind, label.viewed(view), (), atom.dtype)
        if kind is TermKind.FILL:
            return self.of(atom.dtype, [((atom,), ONE)])
        if kind is TermKind.MAP:
            return self.atom(kind, label, [self.view(part, view) for part in parts], atom.dtype)
        if isinstance(label, Rows):
            return self.atom(kind, label, [self.view(parts[0], _of_rows(view, label.length))], atom.dtype)
        if isinstance(label, Layout) and (direct := composed(view, label)):
            return self.view(parts[0], direct)
        if isinstance(label, Seam) and (found := cut_at_seams(label, view)):
            pieces = [self.view(parts[at], inner) for at, inner in found[0]]
            return pieces[0] if len(pieces) == 1 else self.atom(kind, found[1], pieces, atom.dtype)
        own = self.of(atom.dtype, [((atom,), ONE)])
        return own if view.is_prefix else self.atom(TermKind.VIEW, view, [own], atom.dtype)


def _of_rows(view: Layout, length: Size) -> Layout:
    """The same view of rows of this length."""
    return layout([*((extent, stride * length) for extent, stride in view.axes), (length, 1)], view.offset * length)


def _sums_exponentials(form: Form) -> bool:
    total = sole_atom(form)
    term = sole_atom(total.parts[0]) if total and total.function == SUM else None
    return term is not None and term.function == EXP


def sole_atom(form: Form) -> Atom | None:
    """The atom that is all there is to it."""
    match list(form.terms.items()):
        case [((atom,), coefficient)] if coefficient.number == 1:
            return atom
    return None


def _only(form: Form) -> Atom:
    return next(iter(form.terms))[0]
