"""Makes examples of wanted sizes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from equiv.diff.changes import Change
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, plan
from equiv.inputs.limits import is_affordable, point_with
from equiv.inputs.recipe import Recipe
from equiv.search.pair import Pair
from equiv.search.regions.goals import hinted_sizes

_MAX_HINTS = 8  # numbers, each of which makes three inputs for each dimension
# A hint is a guess, so it gets this share of the inputs, up to so many, and this share of the work for a known limit.
_HINTED_SHARE, _MOST_HINTED, _HINTED_WORK = 1 / 6, 16, 1 / 50


def at_sizes(pair: Pair, sizes: Iterable[Mapping[str, int]], work: float, rest: int = 2) -> Iterator[Example]:
    """An example for each of these sizes that costs no more than `work`, with the `rest` at that size if they can."""
    graph, domain = pair.oracle.original.graph, pair.domain
    for index, wanted in enumerate(sizes):
        points = [point_with(domain, wanted, others) for others in range(rest, 0, -1)]
        fitting = chain((point for point in points if not graph.trace_at(point).conflict), points)
        point = next((point for point in fitting if is_affordable(graph, domain, point, work)), None)
        if point is not None:
            example = plan(Recipe(seed=(pair.task.settings.seed << 32) + index), domain)
            yield Example(replace(example.recipe, sizes="limit"), {**example.point, **point})


def sizes_near(domain: Domain, limits: Iterable[int]) -> Iterator[dict[str, int]]:
    """Just past each, at it, and at twice its size."""
    sizes = sorted(domain.sizes.items(), key=lambda entry: not entry[1].is_state)  # a long cache costs least
    for limit in islice(dict.fromkeys(limits), _MAX_HINTS):
        for wanted in (limit + 1, limit, 2 * limit + 1):
            yield from ({name: wanted} for name, size in sizes if size.free and size.nearest(wanted) >= wanted)


def hinted_examples(pair: Pair, changes: Sequence[Change]) -> list[Example]:
    """Sizes that the changed nodes name, and after them those that any node does."""
    if not changes:
        return []
    (old, new), domain = pair.diff.graphs, pair.domain
    numbers = chain(
        hinted_sizes(old, (node for change in changes for node in change.before)),
        hinted_sizes(new, (node for change in changes for node in change.after)),
        hinted_sizes(old, old.nodes),
    )
    examples = at_sizes(pair, sizes_near(domain, numbers), max(_HINTED_WORK * pair.task.effort.limit_work, domain.work))
    return list(islice(examples, min(int(_HINTED_SHARE * pair.examples), _MOST_HINTED)))
