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
from equiv.graph.walk import dependents, reads
from equiv.inputs.expand import Example, plan, point_of
from equiv.inputs.fill import AIMED_KINDS
from equiv.inputs.flow import pulled_back
from equiv.inputs.landmarks import Aim, at_inputs, thresholds
from equiv.inputs.recipe import Recipe, recipes
from equiv.search.aiming.sizes import at_sizes, sizes_near
from equiv.search.aiming.steer import Setpoint, steered
from equiv.search.aiming.straddle import steps_in, straddling
from equiv.search.drawing import explore
from equiv.search.pair import Pair
from equiv.search.regions.goals import hinted_sizes
from equiv.search.regions.trial import Sighting
from equiv.search.whole.sampler import Sampler
from equiv.tolerance import Array, Feeds, is_integer

_NEAR_NODES = 40  # whose thresholds and sizes may stand between a change and the inputs or outputs
_MAX_AIMS = 16  # of the neighbours' thresholds, the nearest; Hypothesis draws among them
_MAX_STEERED = 4  # targets, each of which takes all the steering runs
_GUESSED_WORK = 1 / 4  # of the work for a known limit, for a size that is only a guess


def aim_at(pair: Pair, sampler: Sampler, change: Change, sightings: Sequence[Sighting]) -> Iterator[Feeds]:
    """Runs the inputs that may reach what was seen in the regions of a change, and yields those that were accepted."""
    graph, domain, effort = pair.diff.graphs[0], pair.domain, pair.task.effort
    neighbours = _neighbours(graph, change)
    gates = list(thresholds(graph, neighbours))
    choices: list[dict[str, Array]] = []
    for sighting in sightings:
        for aims, kinds in ((sighting.operands, ["tiled"]), (sighting.worst, AIMED_KINDS)):
            if wanted := dict(at_inputs(graph, aims)):
                choices.append(wanted)
                example = Example(Recipe(), point_of(sighting.source, domain), aims=wanted)  # type: ignore[arg-type]
                yield from _accepted(sampler, (replace(example, aim_kind=kind) for kind in kinds))
    goals = [aim for sighting in sightings for aim in sighting.worst]
    rows = [int(values[0]) for _, values in goals if is_integer(values.dtype) and values.size and values[0] > 0]
    sizes = sizes_near(domain, chain(rows, hinted_sizes(graph, [*change.before, *neighbours])))
    examples = islice(at_sizes(pair, sizes, _GUESSED_WORK * effort.limit_work), effort.aimed_sizes)
    yield from _accepted(sampler, (replace(each, recipe=replace(each.recipe, values="uniform")) for each in examples))
    choices += [{name: values} for name, values in islice(at_inputs(graph, gates), _MAX_AIMS)]
    if choices:
        yield from _drawn(pair, sampler, choices)
    yield from at_steps(pair, sampler, change)
    starts = [(sighting.source, target) for sighting in sightings for target in _targets(graph, sighting)]
    starts += product(sampler.coverage.ordinary[:1], islice(_dead_ends(graph, [*goals, *gates]), _MAX_STEERED))
    for start, target in starts:
        feeds = steered(start, pair.oracle.original.probe([target.tensor]), target, domain.values, effort)
        if feeds is not start and sampler.run_feeds(feeds):
            yield feeds


def at_steps(pair: Pair, sampler: Sampler, change: Change) -> Iterator[Feeds]:
    """Runs inputs that lie between the two graphs' flips of a threshold in the change or after it."""
    probes = []
    for side, (graph, nodes) in zip(
        (pair.oracle.original, pair.oracle.optimized),
        zip(pair.diff.graphs, (change.before, change.after), strict=True),
        strict=True,
    ):
        after = dependents(graph.proto.graph, [name for node in nodes for name in node.output], through_shapes=False)
        names = steps_in(graph, (node for node in graph.nodes if not after.isdisjoint(node.output)))
        probes.append((side.probe(names), names))
    starts = sampler.coverage.ordinary if probes[0][1] else []
    for feeds in straddling(starts, probes, pair.domain.values, pair.task.effort.straddling_runs):
        if sampler.run_feeds(feeds):
            yield feeds


def _accepted(sampler: Sampler, examples: Iterable[Example]) -> Iterator[Feeds]:
    return filter(None, map(sampler.run, examples))


def _drawn(pair: Pair, sampler: Sampler, choices: Sequence[Mapping[str, Any]]) -> list[Feeds]:
    """Each aim alone. Then Hypothesis combines them, since one threshold may stand behind another."""
    budget = pair.task.effort.aimed_draws

    def aimed(recipe: Recipe, some: list[Mapping[str, Any]], kind: str) -> Example:
        return replace(plan(recipe, pair.domain), aims=dict(ChainMap(*map(dict, some))), aim_kind=kind)

    def attempt(example: Example) -> None:
        sampler.run(example)

    alone = list(islice(product(AIMED_KINDS[:3], choices), budget // 2))
    examples = (aimed(Recipe(seed=at), [one], kind) for at, (kind, one) in enumerate(alone) if not sampler.failed)
    accepted = list(_accepted(sampler, examples))
    plain = recipes(("normal", "uniform", "positive", "negative", "zeros", "mixed"), ("small", "large"))
    some = st.lists(st.sampled_from(choices), min_size=1, max_size=3)
    strategy = st.builds(aimed, plain, some, st.sampled_from(AIMED_KINDS))
    explore(attempt, strategy, budget - len(alone), pair.task.settings.seed, lambda: sampler.failed)
    return accepted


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


def _targets(graph: Graph, sighting: Sighting) -> Iterator[Setpoint]:
    """The unit that was woken; and the lever's element, in the last inner tensor to which it can be pulled back."""
    if sighting.woken and sighting.woken.tensor in graph.position:
        yield sighting.woken
    if sighting.lever:
        name, at = sighting.lever
        inner = _inner(graph, name, dict(sighting.operands)[name])
        for tensor, values in [entry for entry in inner if entry[1].size == inner[0][1].size][-1:]:
            yield Setpoint(tensor, float(values[at]), at)


def _dead_ends(graph: Graph, aims: Iterable[Aim]) -> Iterator[Setpoint]:
    """For each aim, the last inner tensor to which it can be pulled back, and its value there."""
    seen = set()
    for aim in aims:
        for name, values in _inner(graph, *aim)[-1:]:
            if (target := Setpoint(name, float(values[0]))) not in seen:
                seen.add(target)
                yield target


def _inner(graph: Graph, tensor: str, values: Array) -> list[Aim]:
    found = ((name, wanted) for name, wanted in pulled_back(graph, tensor, values) if wanted.size)
    return [(name, v) for name, v in found if name in graph.position and name in graph.live and v.dtype.kind in "iuf"]
