"""The ranges of symbolic tensors, worked out only where a rule asks."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import helper

from equiv.graph.transfer import bounded
from equiv.ops.call import Call
from equiv.ops.cover import PLAIN
from equiv.ops.fact import UNKNOWN, Fact, fact_of_array, fact_of_type
from equiv.ops.interval import ANYTHING, REALS, Interval, of_type
from equiv.terms.table import Sizes, Term, TermKind
from equiv.terms.undecided import Undecided, known
from equiv.terms.value import Value


class _Origin(NamedTuple):
    call: Call
    operands: Sequence[Value | None]
    result: int


class Ranges:
    def __init__(self) -> None:
        self._origins: dict[Value, _Origin | None] = {}
        self._shaped: dict[Term, Value] = {}  # the first input or result with each term
        self._finite_constants: dict[Term, bool] = {}
        self._facts: dict[bool, dict[Value, Fact]] = {False: {}, True: {}}  # by whether inputs are finite

    def add_input(self, value: Value, span: tuple[float, float] | None) -> None:
        """`span` is the user's range for it."""
        self._origins[value], self._shaped[value.term] = None, value
        for finite, facts in self._facts.items():
            fact = _typed(value)
            if span:
                interval = Interval(max(span[0], fact.interval.lo), min(span[1], fact.interval.hi))
                facts[value] = fact._replace(interval=interval)
            else:
                facts[value] = fact if finite else fact.unbounded()

    def add(self, call: Call, operands: Sequence[Value | None], results: Sequence[Value]) -> None:
        for operand in filter(None, operands):  # so that no origin leads back to itself
            self._origins.setdefault(operand, None)
        for at, value in enumerate(results):
            self._origins.setdefault(value, _Origin(call, operands, at))
            self._shaped.setdefault(value.term, value)

    def is_finite(self, term: Term) -> bool:
        """Whether it is shown to hold no NaN and no infinity, in exact arithmetic and on finite inputs."""
        if term.dtype not in REALS:
            return of_type(term.dtype) != ANYTHING
        if term.read:
            return self._is_a_finite_constant(term)
        if term.kind in (TermKind.VIEW, TermKind.JOIN) and all(map(self.is_finite, term.operands)):
            return True
        if (value := self._shaped.get(term)) is None:
            return False
        interval = self._facts_of([value], finite=True)[value].interval
        return not (interval.nan or interval.inf)

    def _is_a_finite_constant(self, term: Term) -> bool:
        if term not in self._finite_constants:
            self._finite_constants[term] = False
            with contextlib.suppress(Undecided):  # it is too large to fold
                self._finite_constants[term] = bool(np.isfinite(known(term.read)()).all())
        return self._finite_constants[term]

    def call(self, call: Call, operands: Sequence[Value | None], dtype: int, *, finite: bool) -> Call:
        facts = self._facts_of(operands, finite=finite)
        return Call(call.node, [facts[value] if value else None for value in operands], call.opset, dtype)

    def _facts_of(self, operands: Sequence[Value | None], *, finite: bool) -> dict[Value, Fact]:
        facts = self._facts[finite]
        pending = [value for value in operands if value]
        while pending:  # without recursion, since a graph may be thousands of nodes deep
            value = pending.pop()
            origin = (
                None
                if value in facts
                or (value.term.kind in (TermKind.CONSTANT, TermKind.GIVEN) and not isinstance(value.term.label, Sizes))
                else self._origins.get(value)
            )
            if waiting := [
                operand for operand in (origin.operands if origin else ()) if operand and operand not in facts
            ]:
                pending += [value, *waiting]
            elif value not in facts:
                facts[value] = self._fact(value, origin, finite)
        return facts

    def _fact(self, value: Value, origin: _Origin | None, finite: bool) -> Fact:
        if value.term.is_constant and (array := value.array) is not None:
            return fact_of_array(array)
        fact, term = _typed(value), value.term
        if value.fill is not None and term.dtype in PLAIN:
            one = fact_of_array(known(term.read)())
            return fact._replace(interval=one.interval, whole=one.whole)
        if finite and term.is_constant and term.read:
            return fact if term.dtype in REALS and self.is_finite(term) else fact.unbounded()
        if origin is None or not value.dtype:
            return fact.unbounded()
        call = self.call(origin.call, origin.operands, value.dtype, finite=finite)
        return bounded(call, origin.result, fact, overflows=not finite)


def _typed(value: Value) -> Fact:
    dims = None if value.dims is None else [size if isinstance(size, int) else None for size in value.dims]
    return fact_of_type(helper.make_tensor_type_proto(value.dtype, dims)) if value.dtype else UNKNOWN
