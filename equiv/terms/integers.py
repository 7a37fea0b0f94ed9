"""Which definitions hold for integers."""

from collections.abc import Sequence

from equiv.terms.table import Rows, Term, TermKind
from equiv.terms.value import ADD, CLAMP, MULTIPLY, SUM


def stays_whole(definition: Term, operands: Sequence[Term]) -> bool:
    """Whether it only adds, multiplies, clamps and moves the operands and whole numbers, so that nothing rounds."""
    # A clamp of a clamp is defined on what the first one read.
    beneath = [part for term in operands if term.definition for part in term.definition.operands]
    given = {_base(term) for term in (*operands, *beneath)}
    pending = [definition]
    while pending:
        term = _base(pending.pop())
        if term in given:
            continue
        if not _is_whole_step(term):
            return False
        given.add(term)
        pending += term.operands
    return True


def _base(term: Term) -> Term:
    while term.kind is TermKind.VIEW:
        term = term.operands[0]
    return term


def _is_whole_step(term: Term) -> bool:
    if term.kind is TermKind.FILL and term.is_constant and term.read:
        return float(term.read()[0]).is_integer()
    if isinstance(term.label, Rows):
        return term.label.function == SUM
    function = term.label[0] if isinstance(term.label, tuple) else term.label
    return term.kind is TermKind.MAP and function in (ADD, MULTIPLY, CLAMP)
