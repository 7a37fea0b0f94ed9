"""Aims the whole model's inputs at a change."""

from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product
from typing import Any

from hypothesis import strategies as st
from onnx import NodeProto

from equiv.diff.changes import Change
from equiv.graph.index import Graph
from equiv.graph.walk import reads
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, plan, point_of
from equiv.inputs.fill import AIMED_KINDS
from equiv.inputs.flow import pulled_back
from equiv.inputs.landmarks import Aim, at_inputs, thresholds
from equiv.inputs.limits import is_affordable, point_with
from equiv.inputs.recipe import Recipe, recipes
from equiv.search.drawing import explore
from equiv.search.goals import hinted_sizes
from equiv.search.pair import Pair
from equiv.search.region import Trial
from equiv.search.sampler import Sampler
from equiv.search.steer import steered
from equiv.search.task import WORK_BUDGET
from equiv.tolerance import Array, Feeds, is_integer

_NEAR_NODES = 40  # whose thresholds and sizes may stand between a change and the inputs or outputs
_MAX_AIMS, _MAX_STEERED, _MAX_SIZES = 16, 4, 8
_SIZES_NEAR = (1, 0, 2)  # a limit is tried just past it, at it, and (2) at twice its size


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
    sizes = sorted(domain.sizes.items(), key=lambda entry: not entry[1].is_state)  # a long cache costs least
    for limit, offset in product(islice(dict.fromkeys(limits), _MAX_SIZES), _SIZES_NEAR):
        wanted = limit + offset if offset < 2 else 2 * limit + 1
        yield from ({name: wanted} for name, size in sizes if size.free and size.nearest(wanted) >= wanted)


def aim_at(pair: Pair, sampler: Sampler, trials: Sequence[Trial]) -> Iterator[Feeds]:
    """Runs the inputs that may reach what the trials of one change found, and yields those that were accepted."""
    graph, domain, task = pair.diff.graphs[0], pair.domain, pair.task
    neighbours = _neighbours(graph, trials[0].change)
    gates = list(thresholds(graph, neighbours))
    nearby = list(islice(at_inputs(graph, gates), _MAX_AIMS))
    found: list[dict[str, Array]] = []
    for trial in reversed(trials):
        for aims, kinds in ((trial.operands, ["tiled"]), (trial.worst, AIMED_KINDS)):
            if wanted := dict(at_inputs(graph, aims)):
                found.append(wanted)
                for kind in kinds:
                    example = Example(Recipe(), point_of(trial.origin, domain), aims=wanted, aim_kind=kind)  # type: ignore[arg-type]
                    yield from filter(None, [sampler.run(example)])
    goals = [aim for trial in reversed(trials) for aim in trial.worst]
    rows = [int(values[0]) for _, values in goals if is_integer(values.dtype) and values.size and values[0] > 0]
    sizes = sizes_near(domain, chain(rows, hinted_sizes(graph, [*trials[0].change.before, *neighbours])))
    for example in islice(at_sizes(pair, sizes, WORK_BUDGET / 4), task.effort(48, 12, 3)):
        yield from filter(None, [sampler.run(replace(example, recipe=replace(example.recipe, values="uniform")))])
    if choices := [*found, *({name: values} for name, values in nearby)]:
        yield from _drawn(pair, sampler, choices)
    for tensor, value in islice(_dead_ends(graph, [*goals, *gates]), _MAX_STEERED if sampler.coverage.ordinary else 0):
        start = sampler.coverage.ordinary[0]
        feeds = steered(start, pair.oracle.original.probe([tensor]), tensor, value, domain, task.effort(200, 32, 16))
        if feeds is not start and sampler.run_feeds(feeds):
            yield feeds


def _drawn(pair: Pair, sampler: Sampler, choices: Sequence[Mapping[str, Any]]) -> list[Feeds]:
    """Hypothesis combines the aims, since one threshold may stand behind another."""
    accepted: list[Feeds] = []

    def aimed(recipe: Recipe, some: list[Mapping[str, Any]], kind: str) -> Example:
        return replace(plan(recipe, pair.domain), aims=dict(ChainMap(*map(dict, some))), aim_kind=kind)

    plain = recipes(("normal", "uniform", "positive", "negative", "zeros", "mixed"), ("small", "large"))
    strategy = st.builds(
        aimed, plain, st.lists(st.sampled_from(choices), min_size=1, max_size=3), st.sampled_from(AIMED_KINDS)
    )
    budget = pair.task.effort(150, 24, 4)
    explicit = [
        aimed(Recipe(seed=at), [one], kind) for at, (kind, one) in enumerate(product(AIMED_KINDS[:3], choices))
    ][: budget // 2]
    attempt = lambda example: accepted.extend(filter(None, [sampler.run(example)]))  # noqa: E731
    explore(attempt, explicit, strategy, budget - len(explicit), pair.task.settings.seed, lambda: sampler.failed)
    return accepted[: len(explicit)]


def _neighbours(graph: Graph, change: Change) -> list[NodeProto]:
    """The nodes nearest to a change, in either direction."""
    pending = deque([*(old for old, _ in change.results), *change.all_operands])
    found: dict[int, NodeProto] = {}
    while pending and len(found) < _NEAR_NODES:
        name = pending.popleft()
        for node in [*graph.readers.get(name, ()), *filter(None, [graph.makers.get(name)])]:
            if id(node) not in found:
                found[id(node)] = node
                pending += (tensor for tensor in (*node.output, *reads(node)) if tensor in graph.dynamic)
    return list(found.values())


def _dead_ends(graph: Graph, aims: Iterable[Aim]) -> Iterator[tuple[str, float]]:
    """For each aim, the last inner tensor to which it can be pulled back, and its value there."""
    seen = set()
    for aim in aims:
        inner = [
            (name, v)
            for name, v in pulled_back(graph, *aim)
            if name in graph.position and name in graph.live and v.size and v.dtype.kind in "iuf"
        ]
        for name, values in inner[-1:]:
            if (goal := (name, float(values[0]))) not in seen:
                seen.add(goal)
                yield goal
