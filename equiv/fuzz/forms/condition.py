"""Finds the few traits that tell a rule's wrong forms from its right ones."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from equiv.fuzz.forms.traits import Facet, Trait
from equiv.text import counted

_MOST_CLAUSES, _MOST_CASES = 3, 3  # more would describe the forms that were tried, and not the rule
_FEWEST_FORMS = 6  # behind a clause or a case; any few forms have something in common
_TELLING_SHARE = 0.2  # of the forms that fit a clause; if fewer are wrong, it is no lead
_PHRASES = (Facet.TYPE, Facet.ERA, Facet.OPSET)  # each has its opposite among the traits, so none is negated


class Judged(NamedTuple):
    traits: frozenset[Trait]
    is_generic: bool


class _Clause(NamedTuple):
    trait: Trait
    holds: bool

    def fits(self, form: Judged) -> bool:
        return (self.trait in form.traits) == self.holds


_Case = list[_Clause]  # all of them hold


def condition(wrong: Mapping[str, Sequence[Judged]], right: Sequence[Judged]) -> str:
    """`wrong` has the forms by what goes wrong in them. Unless one case fits all, each of those gets its own."""
    together = [form for forms in wrong.values() for form in forms]
    if not right:
        return "wrong in every form that was tried"
    if len(right) < _FEWEST_FORMS:
        return f"wrong in all but {counted(len(right), 'form')}"
    if len(wrong) == 1 or _is_exact(_case(together, right, fits_all=True), together, right):
        return _condition(together, right)
    return "; ".join(f"{_condition(forms, right)} ({effect})" for effect, forms in wrong.items())


def _condition(wrong: Sequence[Judged], right: Sequence[Judged]) -> str:
    common = _case(wrong, right, fits_all=True)
    if _is_exact(common, wrong, right):
        return f"wrong {_worded(common)}"
    cases, left = list[_Case](), wrong
    while left and len(cases) < _MOST_CASES:
        case = _case(left, right, fits_all=False)
        if not _is_exact(case, left, right) or len(_fitting(case, left)) < _FEWEST_FORMS:
            break
        cases.append(case)
        left = [form for form in left if not _fitting(case, [form])]
    if cases and len(left) <= len(wrong) / 4:
        others = f"; and in {counted(len(left), 'other form')}" if left else ""
        return "wrong " + "; and ".join(map(_worded, cases)) + others
    alike = len(wrong) + len(_fitting(common[:1], right))
    if not common or len(wrong) < _TELLING_SHARE * alike:
        return f"wrong in {counted(len(wrong), 'form')}, which no simple condition describes"
    return f"wrong {_worded(common[:1])}, though only in {len(wrong)} of {alike} such forms"


def _to_exclude(wrong: Sequence[Judged], right: Sequence[Judged]) -> Sequence[Judged]:
    """A form that is not generic may be right by accident, unless the wrong ones are not generic either."""
    generic = [form for form in right if form.is_generic]
    return generic if len(generic) >= _FEWEST_FORMS and any(form.is_generic for form in wrong) else right


def _is_exact(case: _Case, wrong: Sequence[Judged], right: Sequence[Judged]) -> bool:
    return bool(case) and not _fitting(case, _to_exclude(_fitting(case, wrong), right))


def _case(wrong: Sequence[Judged], right: Sequence[Judged], *, fits_all: bool) -> _Case:
    """Adds the clause that gains most, as Quinlan's FOIL does, until it leaves no right form that counts."""
    case, excluded = _Case(), _to_exclude(wrong, right)
    while len(case) < _MOST_CLAUSES and _fitting(case, excluded):
        clause = _best_clause(*(_fitting(case, forms) for forms in (wrong, excluded, right)), fits_all=fits_all)
        if clause is None:
            break
        gone = len(_fitting(case, right)) - len(_fitting([*case, clause], right))
        if case and gone < _FEWEST_FORMS and clause.trait.facet is not Facet.TYPE:
            break
        case.append(clause)
    for clause in list(case):  # a later one may have made it needless
        rest = [kept for kept in case if kept != clause]
        if rest and _fitting(rest, excluded) == _fitting(case, excluded):
            case = rest
    return case


def _best_clause(
    wrong: Sequence[Judged], excluded: Sequence[Judged], right: Sequence[Judged], *, fits_all: bool
) -> _Clause | None:
    groups = wrong, excluded, right
    counts = [Counter(trait for form in forms for trait in form.traits) for forms in groups]
    ranked = []
    for trait in counts[0].keys() | counts[1].keys():
        for holds in (True,) if trait.facet in _PHRASES else (True, False):
            hits, misses, others = (
                count[trait] if holds else len(forms) - count[trait]
                for count, forms in zip(counts, groups, strict=True)
            )
            # One exact value is a reason only if all wrong forms have it, or all right ones.
            is_far_fetched = trait.facet is Facet.VALUE and (not fits_all or misses)
            if not hits or (fits_all and hits < len(wrong)) or is_far_fetched:
                continue
            gain = round(hits * math.log(hits / (hits + misses) * (len(wrong) + len(excluded)) / len(wrong)), 9)
            if gain > 0:
                ranked.append((-gain, trait.facet, others, len(trait.text), _Clause(trait, holds)))
    return min(ranked)[-1] if ranked else None


def _fitting(case: _Case, forms: Sequence[Judged]) -> list[Judged]:
    return [form for form in forms if all(clause.fits(form) for clause in case)]


def _worded(case: _Case) -> str:
    phrases = [clause.trait.text for clause in sorted(case) if clause.trait.facet in _PHRASES]
    others = [clause for clause in case if clause.trait.facet not in _PHRASES]
    needed = " and ".join(clause.trait.text for clause in others if clause.holds)
    excepted = " or ".join(clause.trait.text for clause in others if not clause.holds)
    start = " ".join([*phrases, *([f"if {needed}"] if needed else [])])
    return ", ".join(filter(None, [start, excepted and f"unless {excepted}"]))
