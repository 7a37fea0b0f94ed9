"""The functions of sizes that operators compute. Each gives a polynomial where it can, and otherwise a symbol."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

from equiv.terms.polynomial import (
    Monomial,
    Size,
    Symbol,
    as_symbol,
    at_least,
    divided,
    exact_quotient,
    interned,
    substituted,
    terms_of,
)
from equiv.terms.undecided import require

Shape = tuple[Size, ...]
# Proofs assume that no axis is this long, so that a Slice up to the largest int32 takes all of it.
ENDLESS = 2**31 - 1
MOST_ELEMENTS = 2**40  # they also assume that no tensor is larger, with an empty axis counted as 1


def unknown(key: Hashable, name: str = "?", low: int = 0, high: int | None = None) -> Size:
    """The same for the same arguments."""
    return low if low == high else interned((key, low, high), Symbol(name, low, () if high is None else (high,)))


def is_spelled_out(size: Size) -> bool:
    """Whether it is a formula of the inputs' sizes, with no unknown in it."""
    symbols = (symbol for monomial in terms_of(size) for symbol in monomial)
    return all(symbol.name != "?" and all(map(is_spelled_out, symbol.arguments)) for symbol in symbols)


def largest(size: Size, held: Collection[Monomial] = ()) -> int:
    """A bound on its magnitude. `held` are products of axes, each of which counts the elements of some tensor."""

    def of_monomial(monomial: Monomial) -> int:
        bound = math.prod(map(of_symbol, monomial))
        is_held = bound > MOST_ELEMENTS and any(Counter(monomial) <= Counter(whole) for whole in held)
        return MOST_ELEMENTS if is_held else bound

    def of_symbol(symbol: Symbol) -> int:
        # No function in this module exceeds all of its arguments, and any other symbol is the length of an axis.
        own = max((largest(argument, held) for argument in symbol.arguments), default=ENDLESS - 1)
        return min([own, *(largest(ceiling, held) for ceiling in symbol.ceilings)])

    return sum(abs(coefficient) * of_monomial(monomial) for monomial, coefficient in terms_of(size).items())


def _applied(function: Callable[..., Size], arguments: tuple[Size, ...] | frozenset[Size], **traits: Any) -> Size:
    """`arguments` are a set if their order does not matter."""
    symbol = Symbol(f"{function.__name__}(...)", function=function, arguments=tuple(arguments), **traits)
    return interned((function, arguments), symbol)


def _flattened(function: Callable[..., Size], sizes: Iterable[Size]) -> list[Size]:
    symbols = ((size, as_symbol(size)) for size in sizes)
    nested = (symbol.arguments if symbol and symbol.function is function else (size,) for size, symbol in symbols)
    return list(dict.fromkeys(size for some in nested for size in some))


def _without_redundant(sizes: list[Size], makes_redundant: Callable[[Size, Size], bool]) -> list[Size]:
    for size in list(sizes):
        if any(other != size and makes_redundant(other, size) for other in sizes):
            sizes.remove(size)
    return sizes


def least(*sizes: Size) -> Size:
    kept = _without_redundant(_flattened(least, sizes), lambda other, size: at_least(size, other))
    if len(kept) == 1:
        return kept[0]
    require(all(map(at_least, kept)))
    low = int(all(at_least(size, 1) for size in kept))
    return _applied(least, frozenset(kept), low=low, ceilings=tuple(kept), is_minimum=True)


def greatest(a: Size, b: Size) -> Size:
    return a + b - least(a, b)


def natural(size: Size) -> Size:
    """The size, or 0 if it is negative."""
    return size if at_least(size) else 0 if isinstance(size, int) else _applied(natural, (size,))


def floor_quotient(a: Size, b: Size) -> Size:
    require(b != 0)
    if not isinstance(b, int):  # by 0 it is not defined, which is the caller's to rule out
        require(at_least(a) and at_least(b))
        quotient = exact_quotient(a, b)
        return _applied(floor_quotient, (a, b), ceilings=(a,)) if quotient is None else quotient
    require(b > 0)
    quotient, rest = divided(a, b)
    if isinstance(rest, int):
        return quotient
    return quotient + _applied(floor_quotient, (rest, b), low=int(at_least(rest, b)), ceilings=(rest,))


def broadcast(*sizes: Size) -> Size:
    """Of sizes that broadcast. Two unknown ones are never taken to be equal, since either may be 1."""
    kept = [size for size in _flattened(broadcast, sizes) if size != 1] or [1]
    if settled := [size for size in kept if isinstance(size, int) or at_least(size, 2)]:
        return min(settled, key=lambda size: not isinstance(size, int))
    if not all((symbol := as_symbol(size)) and not symbol.arguments for size in kept):  # those are independent
        kept = _without_redundant(kept, _is_one_with)
    low = int(all(at_least(size, 1) for size in kept))
    return kept[0] if len(kept) == 1 else _applied(broadcast, frozenset(kept), low=low)


def _is_one_with(cause: Size, size: Size) -> bool:
    symbol = as_symbol(cause)
    return symbol is not None and substituted(size, {symbol: 1}) == 1


def are_one_together(a: Size, b: Size) -> bool:
    """True only if each is 1 whenever the other is, so that they are equal if they broadcast."""

    def decider(size: Size) -> Size:
        symbol = as_symbol(size)
        small = [c for c in symbol.ceilings if not at_least(c, 2)] if symbol and symbol.is_minimum else []
        return small[0] if len(small) == 1 else size

    return decider(a) == decider(b)


def unless_one(size: Size) -> Size:
    """0 if the size is 1, and 1 otherwise: what a stride is multiplied by along an axis that may broadcast."""
    if isinstance(size, int) or at_least(size, 2):
        return int(size != 1)
    return _applied(unless_one, (size,), ceilings=(1,))


def unless_zero(size: Size, otherwise: Size) -> Size:
    if size == 0 or size == otherwise:
        return otherwise
    if isinstance(size, int) or at_least(size, 1) or is_zero_with(size, otherwise):
        return size
    return _applied(unless_zero, (size, otherwise), low=int(at_least(otherwise, 1)))


def is_zero_with(cause: Size, size: Size) -> bool:
    """True only if `size` is 0 whenever `cause` is."""
    symbols = factors(cause)
    if exact_quotient(size, cause) is not None:
        return True
    return bool(symbols) and all(symbol.low or substituted(size, {symbol: 0}) == 0 for symbol in symbols)


def factors(size: Size) -> Sequence[Symbol]:
    """The symbols of a size that is one product."""
    match list(terms_of(size).items()):
        case [(monomial, coefficient)] if coefficient > 0:
            return monomial
    return ()
