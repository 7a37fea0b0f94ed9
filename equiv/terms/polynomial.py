"""Polynomials with whole coefficients, in symbols that are never negative.

SymPy would take longer to import than most proofs take, and cannot order such polynomials.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakValueDictionary

from equiv.terms.undecided import require

_MAX_MONOMIALS, _MAX_DEGREE = 64, 16  # a tensor's size has a factor for each axis, and few of those are sums


@dataclass(eq=False)
class Symbol:
    """An unknown size, or a function of sizes that is no polynomial."""

    name: str
    low: int = 0
    ceilings: tuple[Size, ...] = ()  # it exceeds none of these
    function: Callable[..., Size] | None = None
    arguments: tuple[Size, ...] = ()
    is_minimum: bool = False  # it equals one of its ceilings
    order: int = field(default_factory=itertools.count().__next__)


Monomial: TypeAlias = tuple[Symbol, ...]  # the newest symbol first


class Polynomial:
    """Never a plain number, which is an int."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Polynomial) and self.terms == other.terms)

    def __add__(self, other: Size) -> Size:
        return _collected([*self.terms.items(), *terms_of(other).items()]) if other else self

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        parts = ([str(c)] * (c != 1 or not m) + [s.name for s in m] for m, c in self.terms.items())
        return " + ".join(map("*".join, parts)).replace("+ -", "- ")


Size: TypeAlias = int | Polynomial
_symbols: WeakValueDictionary[Hashable, Symbol] = WeakValueDictionary()


def interned(key: Hashable, symbol: Symbol) -> Size:
    return alone(_symbols.setdefault(key, symbol))


def alone(symbol: Symbol) -> Size:
    return Polynomial({(symbol,): 1})


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Polynomial) else {(): size} if size else {}


def as_symbol(size: Size) -> Symbol | None:
    match list(terms_of(size).items()):
        case [((symbol,), 1)]:
            return symbol
    return None


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    require(len(total) <= _MAX_MONOMIALS and max(map(len, total), default=0) <= _MAX_DEGREE)
    return Polynomial(total) if any(total) else total.get((), 0)


@lru_cache(maxsize=2**14)
def _product(a: Size, b: Size) -> Size:
    pairs = itertools.product(terms_of(a).items(), terms_of(b).items())
    return _collected((tuple(sorted(m + n, key=lambda s: -s.order)), c * d) for (m, c), (n, d) in pairs)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


@lru_cache(maxsize=2**14)
def divided(a: Size, b: Size) -> tuple[Size, Size]:
    """(q, r) with a == q * b + r, as divmod gives for numbers."""
    if isinstance(b, int):
        parts = {monomial: divmod(coefficient, b) for monomial, coefficient in terms_of(a).items()}
        return _collected((m, q) for m, (q, _) in parts.items()), _collected((m, r) for m, (_, r) in parts.items())
    lead, quotient = max(b.terms, key=_rank), 0
    while isinstance(a, Polynomial):
        top = max(a.terms, key=_rank)
        if Counter(lead) - Counter(top) or a.terms[top] % b.terms[lead]:
            break
        part = _collected([(tuple((Counter(top) - Counter(lead)).elements()), a.terms[top] // b.terms[lead])])
        quotient, a = quotient + part, a - part * b  # type: ignore[assignment]
    return quotient, a


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [symbol.order for symbol in monomial]


def exact_quotient(a: Size, b: Size) -> Size | None:
    quotient, rest = divided(a, b) if b else (0, 1)
    return None if rest else quotient


def substituted(size: Size, values: Mapping[Symbol, Size], *, within_functions: bool = True) -> Size:
    seen = dict(values)

    def of_symbol(symbol: Symbol) -> Size:
        if symbol not in seen:
            arguments = tuple(map(of_size, symbol.arguments)) if within_functions else symbol.arguments
            moved = symbol.function is not None and arguments != symbol.arguments
            seen[symbol] = symbol.function(*arguments) if symbol.function and moved else alone(symbol)
        return seen[symbol]

    def of_size(size: Size) -> Size:
        return sum((product(map(of_symbol, m)) * coefficient for m, coefficient in terms_of(size).items()), 0)

    return of_size(size)


def at_least(a: Size, b: Size = 0) -> bool:
    """True only if a >= b whatever the symbols are."""
    difference = a - b
    return difference >= 0 if isinstance(difference, int) else _is_natural(difference, 3)


@lru_cache(maxsize=2**14)
def _is_natural(size: Size, depth: int) -> bool:
    symbols = {symbol for monomial in terms_of(size) for symbol in monomial}
    shifted = substituted(size, {s: alone(s) + s.low for s in symbols if s.low}, within_functions=False)
    if all(coefficient >= 0 for coefficient in terms_of(shifted).values()):
        return True
    for symbol in sorted((s for s in symbols if s.ceilings and depth), key=lambda s: -s.order):
        falls = all(coefficient < 0 for monomial, coefficient in terms_of(size).items() if symbol in monomial)
        cases = (substituted(size, {symbol: ceiling}, within_functions=False) for ceiling in symbol.ceilings)
        if (falls or symbol.is_minimum) and (any if falls else all)(_is_natural(case, depth - 1) for case in cases):
            return True
    return False
