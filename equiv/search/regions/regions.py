"""Runs the regions of a pair's changes, and grows those whose versions differ."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from equiv.diff.changes import Change
from equiv.diff.parameters import Parameter, parameters
from equiv.graph.interpreter import Point
from equiv.graph.walk import all_nodes, dependents, subgraphs
from equiv.isolation.steps import announce
from equiv.ledger import Differs, Limitation
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.interval import HALF_PRECISION
from equiv.runtime.backend import RuntimeFailure
from equiv.search.pair import Pair
from equiv.search.regions.enlarge import enlarged
from equiv.search.regions.goals import goals_of
from equiv.search.regions.region import Region
from equiv.search.regions.trial import Sighting, Trial
from equiv.tolerance import Feeds, is_float, limits, widened

# Layers of readers added at each growth. A difference on real tensors may be made up for far downstream.
_GROWTH = {Differs.IN_THE_MODEL: (1, 1, 2, 4, 8), Differs.COMMONLY: (1, 0, 1, 0, 1, 0), Differs.RARELY: (1, 1, 1)}
_MOST_GROWN = 200  # the verdict is long settled by then
_FEWEST_SHARES = 4  # of the work, so that a lone change does not take seconds


class Regions:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._diff, self._effort = pair, pair.diff, pair.task.effort
        self.changes = [change for change in pair.changes if change.results]
        self.trials: dict[Change, Trial | None] = {}  # None for a region that cannot run alone
        self.goals = cache(partial(goals_of, pair.diff, cache(pair.crossings)))
        self.limitations: list[Limitation] = []
        self.runs = self._grown = 0
        self._at_sizes: dict[object, Trial | None] = {}
        self._work = self._effort.free_work / _FEWEST_SHARES

    def run_on_real(self, changes: Sequence[Change], inputs: Sequence[Feeds], most_differing: float = math.inf) -> None:
        tensors = self._tensors(changes, inputs)
        for change in _with_status(changes):
            trial = self.trials[change] = self._run_real(change, tensors)
            most_differing -= bool(trial and trial.differs)
            if not most_differing:
                return

    def run_all(
        self, changes: Sequence[Change], inputs: Sequence[Feeds], work: float, *, each_input: bool = False
    ) -> None:
        """Layers repeat, so of the regions that are alike but for their weights, the first gets most of the `work`.

        Each of the others gets free operands too, unless it is proved. It gets the original's tensors on the first
        input, or on `each_input`.
        """
        tensors = self._tensors(changes, inputs)
        kinds = {change: (self._pair.claim_for(change), self._likeness(change)) for change in changes}
        self._work = work / max(len(set(kinds.values())), _FEWEST_SHARES)
        agreeing: Counter[object] = Counter()
        for change in _with_status(changes):
            kind, some = kinds[change], tensors if each_input else tensors[:1]
            if agreeing[kind] < self._effort.alike_regions:
                trial = self._run(change, tensors, change, self._work, may_crop=True)
            elif self._pair.claim_for(change):
                trial = self._run_real(change, some, unless_audited=True)
            else:
                trial = self._run(change, some, change, work / max(len(changes), _FEWEST_SHARES) / _FEWEST_SHARES)
            self.trials[change] = trial
            agreeing[kind] += bool(trial and trial.meets_its_obligations and not trial.differs)

    def run(
        self, change: Change, inputs: Sequence[Feeds], grown_from: Change | None = None, seen: Sighting | None = None
    ) -> Trial | None:
        return self._run(change, self._tensors([change], inputs), grown_from or change, self._work, seen)

    def run_at(self, change: Change, point: Point, like: Feeds) -> Trial | None:
        """At sizes that the whole model cannot afford. None if the region cannot either."""
        if (key := (self.identity(change), tuple(point.items()))) not in self._at_sizes:
            small = self._tensors([change], [like])
            operands = enlarged(self._pair, change, point, small[0][1]) if small else None
            self._at_sizes[key] = self._run_real(change, [(like, operands)]) if operands else None
        return self._at_sizes[key]

    def identity(self, change: Change) -> object:
        """The same for changes that compute the same from the same, under other names."""
        return tuple((self._diff.numbers[0][old], self._diff.numbering.own[new]) for old, new in change.results)

    def grow(self, first: Trial, inputs: Sequence[Feeds]) -> list[Trial]:
        """Ever larger regions, for as long as their versions differ: a neighbour may make up for it."""
        if first.differs is Differs.IN_THE_MODEL and (between := self._between_its_operands(first.change)):
            # Only one version has the rounding of those nodes in its operand, so they have to make their noise too.
            fair = self.run(self._diff.grown(first.change, 0, between), inputs, first.change)
            if fair and not fair.differs:
                return [replace(first, differs=Differs.NEVER, sighting=None), fair]
        trials = [first]
        while trials[-1].differs and self._grown < _MOST_GROWN:
            last = trials[-1]
            if len(trials) > len(_GROWTH[last.differs]):
                break
            layers = _GROWTH[last.differs][len(trials) - 1]
            change = self._diff.grown(last.change, layers, self._upstream(last, first.change))
            self._grown += 1
            is_same = (change.results, change.operands) == (last.change.results, last.change.operands)
            trial = last if is_same else self.run(change, inputs, first.change, last.sighting)
            if trial is None:
                break
            trials.append(trial)
        return trials

    def inside(self, grown: Change) -> list[Change]:
        """The changes that a grown region took in."""
        return [
            change
            for change in self.changes
            if all(end in grown.results or self._diff.cut_of(0, end[0]) in grown.opened for end in change.results)
        ]

    def _run_real(
        self, change: Change, tensors: Sequence[tuple[Feeds, Feeds]], *, unless_audited: bool = False
    ) -> Trial | None:
        if not tensors:
            return None
        region = Region(self._pair, change, tensors)
        trial = region.trial if unless_audited and region.was_audited else region.run_real()
        self.runs += region.runs
        return trial

    def _run(
        self,
        change: Change,
        tensors: Sequence[tuple[Feeds, Feeds]],
        grown_from: Change,
        work: float,
        seen: Sighting | None = None,
        *,
        may_crop: bool = False,
    ) -> Trial | None:
        """What shows on cropped operands is looked for again at full size, where inputs can be aimed at it."""
        if not tensors:
            return None
        region, goals = Region(self._pair, change, tensors), self.goals(grown_from)
        is_proved, must_vary = bool(self._pair.claim_for(change)), change is not grown_from or _is_selective(change)
        trial = region.run_all(goals, work, seen, must_vary=must_vary, is_proved=is_proved, may_crop=may_crop)
        self.runs += region.runs
        if region.is_cropped and trial and (trial.differs or trial.lead):
            return self._run(change, tensors, grown_from, work, seen)
        self.limitations += region.limitations
        return trial

    def _tensors(self, changes: Sequence[Change], inputs: Sequence[Feeds]) -> list[tuple[Feeds, Feeds]]:
        """Each input that the original accepts, with the operands that it gives these changes."""
        if not changes:
            return []
        names = dict.fromkeys(name for change in changes for name in change.all_operands)
        probe, found = self._pair.oracle.original.probe(names), []
        for feeds in inputs:
            with contextlib.suppress(RuntimeFailure):
                found.append((feeds, probe(feeds)))
        return found

    def _upstream(self, trial: Trial, grown_from: Change) -> set[str]:
        """The operands to compute within the region, since a fact about them may be what the rewrite relies on."""
        graph, between = self._diff.graphs[0], self._between_its_operands(trial.change)
        # A rare difference, or a moved element, would vanish behind a maker that only rarely brings it about.
        if between or trial.differs is not Differs.COMMONLY or self.goals(grown_from).moves_a_parameter:
            return between
        made = (name for name in trial.change.all_operands if name in graph.live and name in graph.makers)
        return {self._diff.cut_of(0, name) or name for name in made if not record_of(graph.makers[name]).selective}

    def _between_its_operands(self, change: Change) -> set[str]:
        """One side may read a tensor, and the other what it was computed from."""
        graph, (old, new) = self._diff.graphs[0], change.operands
        lopsided = [name for name in change.all_operands if name in graph.live and (name in old) != (name in new)]
        later = dependents(graph.proto.graph, lopsided, through_shapes=False) if lopsided else set()
        between = graph.upstream(lopsided, lambda name: name not in later)
        found = (name for at in between if later.intersection(graph.reads[at]) for name in graph.nodes[at].output)
        return {self._diff.cut_of(0, name) or name for name in found}

    def _likeness(self, change: Change) -> object:
        facts, goals, sides = self._diff.graphs[0].facts, self.goals(change), (change.before, change.after)
        nodes = list(all_nodes(chain(*sides)))
        if goals.rows or any(map(subgraphs, nodes)):
            return change
        places: dict[str, int] = {}
        wiring = [(op(n), [places.setdefault(name, len(places)) for name in (*n.input, *n.output)]) for n in nodes]
        values = (p for side, part in enumerate(sides) for p in parameters(self._diff, side, part))
        has_halves = any(facts[name].dtype in HALF_PRECISION for name in places if name in facts)

        def outline(weight: Parameter) -> object:
            if not self._pair.claim_for(change):
                return weight.shape
            # What is left is overflow, to which only in half precision a longer sum comes much nearer.
            return weight.shape if has_halves else len(weight.shape), _nearness_to_overflow(weight)

        # The weights of an operator that selects are its keys and thresholds.
        constants = [outline(p) if p.is_weight and not record_of(p.node).selective else p.number for p in values]
        operands = [(facts[name].dtype, facts[name].interval) for name in change.all_operands]
        return repr((wiring, constants, goals.sizes, operands))


def _nearness_to_overflow(weight: Parameter) -> object:
    """How far its values reach above 1 and below it, so coarsely that all ordinary weights are alike."""
    values = weight.read()
    if not is_float(values.dtype):
        return None
    largest = max(float(values.max()), -float(values.min()), 1)
    if not math.isfinite(largest):
        return weight.number
    # A sum of products divides by nothing, and its weights are the ones that take long to read.
    least = 1 if record_of(weight.node).terms else float(abs(widened(values[values != 0])).min(initial=1))
    span = math.log(limits(values.dtype)[1])
    return 8 * math.log(largest) // span, -4 * math.log(least) // span


def _with_status(changes: Sequence[Change]) -> Iterator[Change]:
    for done, change in enumerate(changes, 1):
        announce("status", f"running change {done:,} of {len(changes):,} alone")
        yield change


def _is_selective(change: Change) -> bool:
    return any(record_of(node).selective for node in all_nodes([*change.before, *change.after]))
