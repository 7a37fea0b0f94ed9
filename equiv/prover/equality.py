"""Shows two terms equal, by rewriting only what lies above the terms that they share."""

import contextlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from equiv.ops.cover import INTEGERS, NUMERIC
from equiv.prover.coefficients import is_real, of_term
from equiv.prover.forms import Atom, Form, Forms, sole_atom
from equiv.prover.fuel import Fuel
from equiv.prover.matching import Matching
from equiv.prover.ranges import Ranges
from equiv.terms.layout import Layout
from equiv.terms.table import Rows, Term, TermKind
from equiv.terms.undecided import Undecided, known
from equiv.terms.value import ADD, INVERSE, LOG, MULTIPLY, ROOT, SUM, Padding, Value
from equiv.verdict import Claim

# Terms that are rewritten for one comparison: a whole attention layer takes half as many. Any cut is sound.
_MAX_TERMS = 400
# Shared terms that a second attempt opens, since a rewrite may reach into what it keeps for another reader.
_SHARED_TERMS = 6
_MAX_STEPS = 60_000  # for one comparison, so that a hopeless one leaves fuel for the rest; a large fold takes a third
_OLD, _NEW, _BOTH = 1, 2, 3


class Equality(NamedTuple):
    claim: Claim
    ulps: float = 0
    calls: Sequence[tuple[Term, Term]] = ()  # of unknown functions, which run alike since their operands are equal
    rounds: bool = False  # it rests on algebra with floats


# The types to whose terms algebra is applied.
_Algebra = Collection[int]


def equality(old: Value, new: Value, fuel: Fuel, ranges: Ranges) -> Equality | None:
    if (old.dims, old.dtype) != (new.dims, new.dtype):
        return None
    if old.term is new.term:
        return Equality(Claim.EXACT)
    with fuel.patience(_MAX_STEPS):
        return _by_rewriting(old, new, fuel, ranges)
    return None


def _by_rewriting(old: Value, new: Value, fuel: Fuel, ranges: Ranges) -> Equality | None:
    attempts: list[_Algebra] = [(), INTEGERS, NUMERIC] if old.dtype in INTEGERS else [(), NUMERIC]
    for algebra in attempts:
        for cut in _cuts(old.term, new.term, algebra):
            for multiply_out in (False, True):
                forms = Forms(fuel, ranges.is_finite, multiply_out=multiply_out)
                with contextlib.suppress(Undecided, RecursionError), np.errstate(all="ignore"):
                    if found := _Rewriting(forms, algebra, cut).compare(old.term, new.term):
                        return found
                if not forms.has_groups:
                    break
    return None


class _Cut(NamedTuple):
    opened: list[Term]  # the last made first
    leaves: list[Term]


def _cuts(old: Term, new: Term, algebra: _Algebra) -> Iterator[_Cut]:
    first = _cut(old, new, algebra, 0)
    yield first
    if (second := _cut(old, new, algebra, _SHARED_TERMS)).opened != first.opened:
        yield second


def _cut(old: Term, new: Term, algebra: _Algebra, shared: int) -> _Cut:
    sides, heap, cut = {old: _OLD, new: _NEW}, sorted([(-old.serial, old), (-new.serial, new)]), _Cut([], [])
    while heap:
        _, term = heapq.heappop(heap)
        is_free = term.kind is TermKind.VIEW or term.is_constant  # opening it costs nothing, and may line two views up
        is_shared = sides[term] == _BOTH and not is_free
        if not (_parts(term, algebra) or is_free) or (is_shared and not shared) or len(cut.opened) > _MAX_TERMS:
            cut.leaves.append(term)
            continue
        shared -= is_shared
        cut.opened.append(term)
        for part in _parts(term, algebra):
            if part not in sides:
                heapq.heappush(heap, (-part.serial, part))
            sides[part] = sides.get(part, 0) | sides[term]
    return cut


def _parts(term: Term, algebra: _Algebra) -> Sequence[Term]:
    return [term.definition] if term.definition and term.dtype in algebra else term.operands


class _Rewriting:
    def __init__(self, forms: Forms, algebra: _Algebra, cut: _Cut) -> None:
        self._forms, self._algebra = forms, algebra
        self._calls: dict[Atom, list[Term]] = defaultdict(list)
        self._normal: dict[Term, Form] = {}
        for term in cut.leaves:
            kind = TermKind.FILL if term.kind is TermKind.FILL else TermKind.GIVEN
            self._enter(term, forms.atom(kind, term, (), term.dtype))
        for term in reversed(cut.opened):
            self._enter(term, self._rewritten(term))

    def _enter(self, term: Term, form: Form) -> None:
        self._normal[term] = form
        # A view may leave out the elements that are not finite, and its atom may be that of the whole tensor.
        if term.kind is not TermKind.VIEW and (atom := sole_atom(form)):
            atom.terms.append(term)

    def compare(self, old: Term, new: Term) -> Equality | None:
        matching = Matching(self._forms)
        if not matching.same(self._normal[old], self._normal[new]):
            return None
        atoms = [*matching.nodes, *((atom, atom) for atom in self._calls)]
        calls = [(a, b) for one, other in atoms for a in self._calls[one] for b in self._calls[other] if a is not b]
        claim = Claim.REAL if self._algebra else Claim.EXACT
        return Equality(claim, matching.ulps, calls, rounds=self._algebra is NUMERIC)

    def _rewritten(self, term: Term) -> Form:
        forms, dtype = self._forms, term.dtype
        parts = [self._normal[part] for part in _parts(term, self._algebra)]
        is_algebra = dtype in self._algebra
        if term.definition and is_algebra:
            return parts[0]
        if term.read:
            coefficient = of_term(term)
            if is_algebra and coefficient.elements.size and is_real(term, coefficient, forms.fuel):
                return forms.of(dtype, [((), coefficient)])
            return forms.atom(TermKind.CONSTANT, coefficient, (), dtype)
        if isinstance(term.label, Layout):
            return forms.view(parts[0], term.label)
        if is_algebra and term.kind is TermKind.MAP:
            rules: dict[Hashable, Callable[..., Form]] = {
                ADD: forms.plus,
                MULTIPLY: forms.times,
                INVERSE: forms.inverse,
                ROOT: forms.root,
                LOG: forms.log,
            }
            if term.label in rules:
                return rules[term.label](*parts)
        if is_algebra and isinstance(term.label, Rows) and term.label.function == SUM:
            return forms.summed(parts[0], known(term.size), term.label.length)
        if is_algebra and isinstance(term.label, Padding) and not parts[1].terms:
            return forms.padded(term.label, parts[0])
        if is_algebra and term.kind is TermKind.MAP and (joined := forms.over_a_join(term.label, parts, dtype)):
            return joined
        form = forms.atom(term.kind, term.label, parts, dtype)
        if term.kind is TermKind.NODE:
            self._calls[next(iter(form.terms))[0]].append(term)
        return form
