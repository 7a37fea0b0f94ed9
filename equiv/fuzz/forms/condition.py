"""Finds the few traits that tell a rule's wrong forms from its right ones."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from equiv.fuzz.forms.traits import Facet, Trait
from equiv.text import counted

_MOST_CLAUSES, _MOST_CASES = 3, 3  # more would describe the forms that were tried, and not the rule
_FEWEST_FORMS = 4  # for one of several cases; any few forms have something in common
_PHRASES = (Facet.TYPE, Facet.ERA, Facet.OPSET)  # each has its opposite among the traits, so none is negated


class Judged(NamedTuple):
    traits: frozenset[Trait]
    is_generic: bool


class _Clause(NamedTuple):
    trait: Trait
    holds: bool

    def fits(self, form: Judged) -> bool:
        return (self.trait in form.traits) == self.holds


def condition(wrong: Mapping[str, Sequence[Judged]], right: Sequence[Judged]) -> str:
    """`wrong` has the forms by what goes wrong in them. Unless one condition fits all, each of those gets its own."""
    together = [form for forms in wrong.values() for form in forms]
    generic = [form for form in right if form.is_generic] or right
    common = _case(together, generic, right, must_hold_for_all=True)
    if len(wrong) == 1 or not _fitting(common, generic):
        return _condition(together, right)
    return "; ".join(f"{_condition(forms, right)} ({effect})" for effect, forms in wrong.items())


def _condition(wrong: Sequence[Judged], right: Sequence[Judged]) -> str:
    """A right form that is not generic counts only where the generic ones tell nothing."""
    if not right:
        return "wrong in every form that was tried"
    generic = [form for form in right if form.is_generic] or right
    common = _case(wrong, generic, right, must_hold_for_all=True)
    if common and not _fitting(common, generic):
        return f"wrong {_worded(common)}"
    cases, left = list[list[_Clause]](), wrong
    while left and len(cases) < _MOST_CASES:
        case = _case(left, generic, right, must_hold_for_all=False)
        if not case or _fitting(case, generic) or len(_fitting(case, left)) < _FEWEST_FORMS:
            break
        cases.append(case)
        left = [form for form in left if not _fitting(case, [form])]
    if not left:
        return "wrong " + "; and ".join(map(_worded, cases))
    if cases and len(left) <= len(wrong) / 2:
        return "wrong " + "; and ".join(map(_worded, cases)) + f"; and in {counted(len(left), 'other form')}"
    share = f"{len(wrong)} of {len(wrong) + len(_fitting(common, right))} such forms"
    return (
        f"wrong {_worded(common)}, though only in {share}"
        if common
        else f"wrong in {len(wrong)} forms that have no trait in common"
    )


def _case(
    wrong: Sequence[Judged], generic: Sequence[Judged], right: Sequence[Judged], *, must_hold_for_all: bool
) -> list[_Clause]:
    """Adds the clause that gains most, as Quinlan's FOIL does, until no generic right form is left."""
    case, others = list[_Clause](), generic
    while generic and len(case) < _MOST_CLAUSES:
        counts = [Counter(trait for form in forms for trait in form.traits) for forms in (wrong, generic, right)]
        totals = len(wrong), len(generic), len(right)
        ranked = []
        for trait in sorted(counts[0].keys() | counts[1].keys()):
            if trait.facet is Facet.VALUE and not (must_hold_for_all and trait in counts[0]):
                continue
            for holds in (True,) if trait.facet in _PHRASES else (True, False):
                kept = [own[trait] if holds else total - own[trait] for own, total in zip(counts, totals, strict=True)]
                if kept[0] and (kept[0] == len(wrong) or not must_hold_for_all):
                    gain = kept[0] * math.log(kept[0] / (kept[0] + kept[1]) * (totals[0] + totals[1]) / totals[0])
                    ranked.append((-round(gain, 9), kept[2], trait.facet, len(trait.text), _Clause(trait, holds)))
        if not ranked or min(ranked)[0] >= 0:
            break
        case.append(min(ranked)[-1])
        wrong, generic, right = (_fitting(case[-1:], forms) for forms in (wrong, generic, right))
    for clause in list(case):  # a later one may have made it needless
        rest = [kept for kept in case if kept != clause]
        case = rest if rest and len(_fitting(rest, others)) == len(generic) else case
    return case


def _fitting(case: Sequence[_Clause], forms: Sequence[Judged]) -> list[Judged]:
    return [form for form in forms if all(clause.fits(form) for clause in case)]


def _worded(case: Sequence[_Clause]) -> str:
    phrases = [clause.trait.text for clause in sorted(case) if clause.trait.facet in _PHRASES]
    others = [clause for clause in case if clause.trait.facet not in _PHRASES]
    needed = " and ".join(clause.trait.text for clause in others if clause.holds)
    excepted = " or ".join(clause.trait.text for clause in others if not clause.holds)
    start = " ".join([*phrases, *([f"if {needed}"] if needed else [])])
    return ", ".join(filter(None, [start, excepted and f"unless {excepted}"]))
