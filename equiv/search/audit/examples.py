"""Plans the inputs of an audit: the smallest sizes that matter, with values that a claim covers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle, islice, product, zip_longest

import numpy as np

from equiv.diff.changes import Diff
from equiv.graph.index import Graph
from equiv.graph.walk import all_nodes
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import Example, plan
from equiv.inputs.landmarks import settings_of
from equiv.inputs.limits import broadcasts, is_affordable
from equiv.inputs.recipe import Recipe
from equiv.settings import Settings
from equiv.tolerance import Feeds, is_float, is_integer, widened

_ORDINARY = (
    *(Recipe("normal"), Recipe("normal", scale=3.0, feed_defaults=True), Recipe("positive"), Recipe("constants")),
    *(Recipe("negative"), Recipe("halves"), Recipe("sparse"), Recipe("normal", scale=1e-2)),
)
_HOSTILE = tuple(map(Recipe, ("negative-zero", "nan", "inf", "extremes")))  # which only an exact claim covers
_FOR_FLOATS = ("negative-zero", "nan", "inf")  # of which integers make only more ordinary values
_WIDEST_WINDOW = 64  # a larger number among a node's settings is a count of channels, or a limit
_MOST_CROSSED = 4  # dimensions, of which each way to be 1 or more is tried
_MOST_FLAGS = 2  # inputs that are one boolean, of which each setting is tried
_SPARE_WORK = 4  # times that of an ordinary run, which one at a window may take
_CHEAP = 1e7  # multiply-adds, which take less time than the Python around them

Point = dict[str, int]


def examples(diff: Diff, domain: Domain, settings: Settings, *, is_exact: bool) -> Iterator[Example]:
    """The most telling come first. The original may reject many of them."""
    graph, seed = diff.graphs[0], settings.seed << 32
    points = (
        point
        for point in _distinct(_points(diff, domain))
        if all(low <= point.get(name, low) <= high for name, (low, high) in settings.dims.items())
        if _is_small(point, domain) or is_affordable(graph, domain, point, max(_SPARE_WORK * domain.work, _CHEAP))
    )
    first, usual = list(islice(points, 3)), _unequal(domain)
    has_floats = any(is_float(port.dtype) for port in domain.ports)
    recipes = [own for own in _ORDINARY + _HOSTILE * is_exact if has_floats or own.values not in _FOR_FLOATS]
    # Sizes and values take turns, so that a short audit has some of each.
    turns = zip_longest(zip(cycle(_ORDINARY[:3]), points), product(recipes[len(first) :], [usual]))
    planned = chain(zip(_ORDINARY, first, strict=False), filter(None, chain.from_iterable(turns)))
    flags = [port for port in domain.ports if port.dtype == bool and port.shape in ((), (1,)) and not port.wrappers]
    for at, (recipe, point) in enumerate(planned):
        example = plan(replace(recipe, seed=seed + at), domain)
        for setting in product((True, False), repeat=len(flags[:_MOST_FLAGS])):
            given = {
                port.name: np.full(len(port.shape or ()) * (1,), on) for port, on in zip(flags, setting, strict=False)
            }
            yield replace(example, point={**example.point, **point}, given=given)


def is_within_ranges(feeds: Feeds, settings: Settings) -> bool:
    """A proof assumes them."""
    spans = ((feeds[name], *span) for name, span in settings.ranges.items() if isinstance(feeds.get(name), np.ndarray))
    return all(((widened(value) >= low) & (widened(value) <= high)).all() for value, low, high in spans)


def _points(diff: Diff, domain: Domain) -> Iterator[Point]:
    sizes, least, usual = domain.sizes, _nth(domain, 1), _nth(domain, 2)

    def alone(name: str, size: int, others: Point = usual) -> Point:
        return completed(others | {name: size}, sizes) | {name: size}

    names = sorted(sizes, key=lambda name: bool(sizes[name].terms))
    yield from (least, _unequal(domain))
    yield from (alone(name, 0) for name in names if not sizes[name].terms)
    yield from (alone(name, max(sizes[name].low - 1, 1)) for name in names)
    yield from (point for name in names if sizes[name].broadcasts for point in broadcasts(diff.graphs[0], domain, name))
    yield from (usual, _nth(domain, 3), dict.fromkeys(sizes, 0))
    yield from (alone(name, size) for size in (0, 1, 2, 3) for name in names)
    yield from (alone(name, 0, least) for name in names)
    for name in (name for name in names if not sizes[name].terms):
        yield from (alone(name, max(sizes[name].low + offset, 0)) for offset in (-2, 1))
    if len(names) <= _MOST_CROSSED:
        yield from (dict(zip(names, each, strict=True)) for each in product((1, 3), repeat=len(names)))
    for window in _windows(diff):
        yield from (alone(name, window + offset) for offset in (-1, 0, 1) for name in names if sizes[name].free)


def _windows(diff: Diff) -> list[int]:
    """The whole numbers among the settings of the changed nodes, and the extents of their weights."""

    def numbers(graph: Graph, side: int) -> Iterator[int]:
        for node in all_nodes(node for change in diff.changes for node in (change.before, change.after)[side]):
            call = graph.call(node)
            yield from (abs(int(n)) for values in settings_of(call) if is_integer(values.dtype) for n in values)
            yield from (size for fact in call.operands if fact.is_constant for size in fact.shape)

    found = {number for side, graph in enumerate(diff.graphs) for number in numbers(graph, side)}
    return sorted(number for number in found if 1 < number <= _WIDEST_WINDOW)


def _nth(domain: Domain, count: int) -> Point:
    return domain.settled(completed({name: size.nth(count) for name, size in domain.sizes.items()}, domain.sizes))


def _unequal(domain: Domain) -> Point:
    point = {name: size.nth(2 + at % 3) for at, (name, size) in enumerate(domain.sizes.items())}
    return domain.settled(completed(point, domain.sizes))


def _is_small(point: Point, domain: Domain) -> bool:
    return all(point[name] <= size.nth(2) for name, size in domain.sizes.items() if not size.terms)


def _distinct(points: Iterator[Point]) -> Iterator[Point]:
    seen = set()
    for point in points:
        if (key := frozenset(point.items())) not in seen:
            seen.add(key)
            yield point
