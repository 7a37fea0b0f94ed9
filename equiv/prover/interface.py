"""The symbolic inputs of a pair, and what a proof assumes of them."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from equiv.graph.hashes import tensor_digest
from equiv.graph.index import Graph
from equiv.graph.signature import Port
from equiv.ops.cover import PLAIN
from equiv.ops.interval import REALS
from equiv.prover.evaluate import Shared
from equiv.settings import Settings
from equiv.terms.needs import Broadcast, Equal, NotNegative
from equiv.terms.polynomial import Size, Symbol, alone, as_symbol, at_least, interned, product, substituted, terms_of
from equiv.terms.sizes import unknown
from equiv.terms.table import TermKind, numpy_type
from equiv.terms.value import Value


def dimensions(graph: Graph, settings: Settings) -> dict[str, Size]:
    names = (dim for port in graph.ports.values() for dim in port.shape or () if isinstance(dim, str))
    return {name: unknown(("input", name), name, *settings.dims.get(name, (0, None))) for name in names}


def narrowed(sizes: Mapping[str, Size], facts: Collection[Hashable]) -> dict[str, Size]:
    """With what the original needs of them in order to run: to equal something else, or to stay within bounds."""
    free = {symbol for size in sizes.values() if (symbol := as_symbol(size))}
    known: dict[Symbol, Size] = {}
    for fact in (fact for fact in facts if isinstance(fact, Equal)):
        a, b = sorted((substituted(size, known) for size in fact.sizes), key=str)
        for symbol, other in ((as_symbol(a), b), (as_symbol(b), a)):
            rest = {s for monomial in terms_of(other) for s in monomial}
            if symbol in free and symbol and rest <= free - {symbol} and at_least(other):
                known = {s: substituted(size, {symbol: other}) for s, size in known.items()} | {symbol: other}
                break
    tighter = _bounded(free, [size for fact in facts for size in _not_negative(fact)])
    return {name: substituted(substituted(size, known), tighter) for name, size in sizes.items()}


def _bounded(free: Collection[Symbol], naturals: Sequence[Size]) -> dict[Symbol, Size]:
    """The symbols with the bounds that follow from these being not negative: on one, or on a sum of several."""
    lows = {symbol: symbol.low for symbol in free}
    ceilings = {symbol: list(symbol.ceilings) for symbol in free}
    for size in (size for size in naturals if not at_least(size)):
        room: Size = terms_of(size).get((), 0)
        parts = [symbol for symbol in sorted(free, key=lambda s: s.name) if terms_of(size).get((symbol,)) == -1]
        if (symbol := as_symbol(size - room)) and symbol in free:
            lows[symbol] = max(lows[symbol], -terms_of(size).get((), 0))
        for part in parts if size == room - sum(map(alone, parts), 0) else ():
            ceilings[part].append(room)
            room -= alone(part)
    tighter: dict[Symbol, Size] = {}
    for own in sorted(free, key=lambda s: s.name):  # a ceiling holds only those before it
        low, highs = lows[own], tuple(dict.fromkeys(substituted(high, tighter) for high in ceilings[own]))
        if (low, highs) != (own.low, own.ceilings):
            tighter[own] = interned((own, low, highs), Symbol(own.name, low, highs))
    return tighter


def _not_negative(fact: Hashable) -> Iterator[Size]:
    if isinstance(fact, NotNegative):
        yield fact.size
    # A length that broadcasts with as much of it as a table has rows for does not outgrow the table.
    for size, capped in permutations(fact.sizes, 2) if isinstance(fact, Broadcast) else ():
        if (symbol := as_symbol(capped)) and symbol.is_minimum and len(symbol.arguments) == 2:
            caps = set(symbol.arguments) - {size}
            yield from (cap - size for cap in caps if len(caps) == 1 and at_least(cap, 2))


def input_values(shared: Shared, graph: Graph, sizes: Mapping[str, Size], settings: Settings) -> dict[str, Value]:
    values = {}
    for name, port in graph.ports.items():
        is_tensor = not port.wrappers and port.shape is not None
        shape = tuple(dim if isinstance(dim, int) else sizes[dim] for dim in port.shape or ()) if is_tensor else None
        size = None if shape is None else product(shape)
        term = shared.table.term(TermKind.GIVEN, name, (), 0 if port.wrappers else port.elem_type, size)
        span = None if port.has_default else settings.ranges.get(name)
        if is_tensor and span and span[0] == span[1] and _holds_one_way(port.elem_type, span[0]):
            term = shared.table.constant(np.array(span[0], numpy_type(port.elem_type)), port.elem_type)
        values[name] = Value(term, shape)
        shared.table.hold(size or 0)
        shared.ranges.add_input(values[name], span)
    return values


def _holds_one_way(dtype: int, number: float) -> bool:
    """A float has two zeros. Each of these types holds the numbers that masks and flags are made of."""
    return dtype in PLAIN and (number == 1 or (number == 0 and dtype not in REALS))


def inputs_of_the_optimized(shared: Shared, old: Graph, new: Graph, values: Mapping[str, Value]) -> dict[str, Value]:
    """The original's, except where callers could not feed it the same, or where its default is another."""

    def default(graph: Graph, name: str) -> str | None:
        tensors = (tensor for tensor in graph.proto.graph.initializer if tensor.name == name)
        return next(map(tensor_digest, tensors)) if graph.ports[name].has_default else None

    return {
        name: values[name]
        if name in old.ports
        and accepts(port, old.ports[name], values[name])
        and default(old, name) == default(new, name)
        else Value(shared.table.term(TermKind.GIVEN, ("only the optimized graph's", name), (), 0, None), None)
        for name, port in new.ports.items()
    }


def accepts(new: Port, old: Port, value: Value) -> bool:
    if (new.type_name, new.string_keys) != (old.type_name, old.string_keys):
        return False
    if new.outline == old.outline or new.shape is None:
        return True
    is_same_rank = value.dims is not None and len(value.dims) == len(new.shape)
    return is_same_rank and all(isinstance(a, str) or a == b for a, b in zip(new.shape, value.shape, strict=True))


def assumptions(graph: Graph, settings: Settings) -> Iterator[str]:
    uses = Counter(dim for port in graph.ports.values() for dim in port.shape or () if isinstance(dim, str))
    if shared := [name for name, count in uses.items() if count > 1]:
        yield f"dimensions that share a name are equal ({', '.join(shared[:4])}{', ...' * (len(shared) > 4)})"
    yield from ["only the chosen outputs count"] * bool(settings.outputs)
    yield from (f"{name} is {low}..{high}" for name, (low, high) in settings.dims.items() if name in uses)
    yield from (
        f"{name} lies in {low:g}..{high:g}" for name, (low, high) in settings.ranges.items() if name in graph.ports
    )
