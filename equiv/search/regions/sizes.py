"""Takes a change to the sizes that it owes: past each limit, each way of broadcasting, and where a sweep points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

from equiv.advice import Flag
from equiv.diff.changes import Change
from equiv.diff.describe import in_the_change
from equiv.inputs.expand import Example, plan, point_of
from equiv.inputs.limits import broadcasts, is_affordable, point_with
from equiv.inputs.recipe import Recipe
from equiv.ledger import Limitation, Obligation
from equiv.observation import Observation
from equiv.search.aiming.sizes import at_sizes
from equiv.search.pair import Pair
from equiv.search.regions.regions import Regions
from equiv.search.regions.sweep import Sweep, computes_sizes, swept
from equiv.search.regions.trial import Trial
from equiv.search.whole.sampler import Sampler
from equiv.tolerance import Feeds
from equiv.verdict import Origin

Sizes = Mapping[str, int]
# (factor, offset, the other dimensions): just past a limit, at it, and well past it. A limit on a product of sizes is
# met only with the others at their least.
_NEAR_A_LIMIT = ((1, 0, 2), (1, 0, 1), (1, -1, 1), (1.5, 0, 2))


@dataclass
class Reached:
    obligations: list[Obligation] = field(default_factory=list)
    inputs: list[Feeds] = field(default_factory=list)  # on which the whole graphs agreed, for the region to run on
    observations: list[Observation] = field(default_factory=list)  # of the region, where only it could run


class SizeRuns:
    def __init__(self, pair: Pair, sampler: Sampler, regions: Regions) -> None:
        self._pair, self._sampler, self._regions = pair, sampler, regions
        self._domain, self._effort, self._graph = pair.domain, pair.task.effort, pair.diff.graphs[0]
        self._inputs: dict[object, Feeds | None] = {}
        self._sweeps: dict[object, Sweep] = {}
        self._broadcasts = cache(lambda name: broadcasts(self._graph, self._domain, name))
        self._broadcasts_run = 0

    def owes_any(self, change: Change) -> bool:
        return bool(self._regions.goals(change).sizes or self._tied(change)) or computes_sizes(self._pair.diff, change)

    def at_limits(self, change: Change) -> Reached:
        reached = Reached()
        for options in self._regions.goals(change).sizes:
            self._pass_a_limit(change, options, reached)
        return reached

    def at_broadcasts(self, change: Change) -> Reached:
        reached = Reached()
        for point in chain.from_iterable(map(self._broadcasts, self._tied(change))):
            if tuple(point.items()) not in self._inputs:
                is_owed = self._broadcasts_run >= self._effort.broadcasts
                if is_owed or not is_affordable(self._graph, self._domain, point, self._effort.limit_work):
                    lack = f"its operands may broadcast, as at {_spelled(point)}, and no input tried that"
                    reached.obligations.append(
                        Obligation.unless(lack, f"fix those sizes with {Flag.DIM}, or give a sample")
                    )
                    break
                self._broadcasts_run += 1
            example = plan(Recipe("positive", seed=self._pair.task.settings.seed << 32), self._domain)
            self._run(Example(replace(example.recipe, sizes="limit"), {**example.point, **point}), reached)
        return reached

    def along_a_sweep(self, change: Change, trial: Trial) -> Reached:
        """`trial` is of a region around the change whose versions agree."""
        reached = Reached()
        if not self._effort.swept_sizes or not computes_sizes(self._pair.diff, trial.change):
            return reached
        if (key := self._regions.identity(trial.change)) not in self._sweeps:
            self._sweeps[key] = swept(self._pair, trial)
        sweep = self._sweeps[key]
        for name, size in sweep.cut_short.items():
            how_far = f"only up to {name}={size}" if size else f"over {name}, since its shapes cannot be followed"
            text = f"the sizes that {change.place!r} computes were {'' if size else 'not '}swept {how_far}"
            self._regions.limitations.append(Limitation(text))
        for sizes in sweep.partings:
            examples = list(at_sizes(self._pair, [sizes], self._effort.limit_work))
            for example in examples:
                self._run(example, reached)
            if not examples:
                self._run_alone(trial.change, [sizes], _NEAR_A_LIMIT[:1], reached)
                lack = f"the old and the new nodes compute different sizes at {_spelled(sizes)}"
                reached.obligations.append(Obligation.unless(lack, self._effort.remedy_for_a_size))
        return reached

    def _tied(self, change: Change) -> list[str]:
        """The dimensions of the inputs before the change that follow another because operands must broadcast."""
        tied = [name for name, size in self._domain.sizes.items() if size.broadcasts and not size.pinned]
        if not tied or not self._effort.broadcasts:
            return []
        operands = change.all_operands
        read = {*operands, *(name for at in self._graph.upstream(operands) for name in self._graph.reads[at])}
        dims = {dim for port in self._domain.ports if port.name in read for dim in port.shape or ()}
        return [name for name in tied if name in dims or not dims.isdisjoint(self._domain.sizes[name].terms)]

    def _pass_a_limit(self, change: Change, options: Sequence[Sizes], reached: Reached) -> None:
        """Any one of the `options` passes it."""
        work = self._effort.limit_work
        supplied = [point_of(sample, self._domain) for sample in self._sampler.samples]
        is_passed = any(all(at[n] >= size for n, size in sizes.items()) for at in supplied for sizes in options)
        if not (is_passed or (work and any(at_sizes(self._pair, options, work)))):
            self._run_alone(change, options, _NEAR_A_LIMIT[1:], reached)
            return
        for factor, offset, rest in _NEAR_A_LIMIT:
            for example in at_sizes(self._pair, (_moved(sizes, factor, offset) for sizes in options), work, rest):
                self._run(example, reached)

    def _run(self, example: Example, reached: Reached) -> None:
        if self._sampler.failed:
            return
        if (key := tuple(example.point.items())) not in self._inputs:
            self._inputs[key] = self._sampler.run(example)
        if (feeds := self._inputs[key]) and len(reached.inputs) < self._effort.inputs_at_limits:
            reached.inputs.append(feeds)

    def _run_alone(
        self, change: Change, options: Sequence[Sizes], near: Sequence[tuple[float, int, int]], reached: Reached
    ) -> None:
        """At sizes that the whole model cannot afford."""
        first = self._regions.trials.get(change)
        may_run = self._effort.free_work and not (change in self._regions.trials and (not first or first.differs))
        for sizes in options if may_run else ():
            trials = self._trials_near(change, sizes, near)
            if (trial := next(trials)) is None:
                continue
            differing = next((each for each in chain([trial], trials) if each and each.sighting), None)
            if differing and differing.sighting:
                remark = f"; these nodes ran alone, since the whole model is too slow at {_spelled(sizes)}"
                seen = in_the_change(differing.sighting.observation, change, remark)
                provenance = seen.provenance and seen.provenance._replace(origin=Origin.FREE)
                reached.observations.append(replace(seen, provenance=provenance, local=False, part=differing.models))
            return
        lack = f"it matters only from {_spelled(options[0])} on, and no input was so large"
        reached.obligations.append(Obligation.unless(lack, self._effort.remedy_for_a_size))

    def _trials_near(
        self, change: Change, sizes: Sizes, near: Sequence[tuple[float, int, int]]
    ) -> Iterator[Trial | None]:
        like = next(iter(self._sampler.coverage.ordinary), {})
        for factor, offset, _ in near:
            point = point_with(self._domain, _moved(sizes, factor, offset))
            yield None if self._graph.trace_at(point).conflict else self._regions.run_at(change, point, like)


def _spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _moved(sizes: Sizes, factor: float, offset: int) -> dict[str, int]:
    return {name: int(size * factor) + offset for name, size in sizes.items()}
