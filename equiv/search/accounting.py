"""Brings each change to a state: runs it alone, grows it, and aims at it. docs/how-it-works.md gives the order."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

from equiv.diff.changes import Change
from equiv.diff.groups import described
from equiv.diff.parameters import Moved, moved, parameters
from equiv.evidence import Finding, Severity
from equiv.graph.walk import all_nodes, dependents, subgraphs
from equiv.inputs.expand import Example, point_of
from equiv.inputs.limits import crossings
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.oracle.edge import edge_of_input
from equiv.oracle.findings import shapes_of
from equiv.runtime.session import RuntimeFailure
from equiv.search.aim import aim_at, at_sizes, sizes_near
from equiv.search.effect import Effect, effect_of
from equiv.search.goals import Rows, changed_rows, guards_of, hinted_sizes, limits_of
from equiv.search.pair import Pair
from equiv.search.region import Differs, Region, Trial
from equiv.search.sampler import Sampler
from equiv.search.task import WORK_BUDGET
from equiv.tolerance import Feeds
from equiv.verdict import Kind, State

# Layers of readers added at each growth. A difference on real tensors may be made up for far downstream.
_GROWTH = {Differs.IN_THE_MODEL: (1, 1, 2, 4, 8), Differs.COMMONLY: (1, 0, 1, 0, 1, 0), Differs.RARELY: (1, 1, 1)}
_MADE_UP_FOR = 30  # how much smaller a gap must become
_MOST_AIMED_AT, _MOST_GROWN = 8, 200  # changes; the verdict is long settled by then
_WEIGHT_ELEMENTS = 16
_SUPPLY = "supply a sample that reaches it with --inputs, or rule it out with --range or --dim"


class Account(NamedTuple):
    state: State
    reason: str | None = None


@dataclass
class Goals:
    moved: list[Moved]
    rows: list[Rows]
    sizes: list[list[dict[str, int]]]  # for each limit, the sizes of which one must run
    sizes_decide: bool


class Accounting:
    def __init__(self, pair: Pair, sampler: Sampler) -> None:
        self._pair, self._sampler, self._diff, self._task = pair, sampler, pair.diff, pair.task
        self.accounts = {change: Account(State.PROVED, change.proof) for change in pair.changes if change.proof}
        self.findings: list[Finding] = []
        self.region_runs, self.resolution = 0, 0.0
        self._regions = [change for change in pair.changes if change.results]
        self._trials: dict[Change, Trial | None] = {}
        self._limit_inputs: dict[object, Feeds | None] = {}
        self._crossings, self._goals = cache(partial(crossings, pair.domain)), cache(self._find_goals)
        self._grown = self._aimed_at = 0

    def hinted_examples(self) -> list[Example]:
        """Sizes that the changed nodes name, and after them those that any node does."""
        sides = [
            (graph, [n for c in self._regions for n in (c.before, c.after)[at]])
            for at, graph in enumerate(self._diff.graphs)
        ]
        numbers = (
            size for graph, nodes in [*sides, (sides[0][0], sides[0][0].nodes)] for size in hinted_sizes(graph, nodes)
        )
        examples = at_sizes(
            self._pair, sizes_near(self._pair.domain, numbers), max(WORK_BUDGET / 50, self._pair.domain.work)
        )
        return list(islice(examples, min(self._task.examples // 6, 16) if self._regions else 0))

    def take_each_node(self) -> None:
        """For one graph on two providers, where every kernel is a change."""
        self._regions = self._diff.each_node()

    def settle(self, inputs: Sequence[Feeds]) -> None:
        """Once the whole graphs have agreed on `inputs`. It ends at the first fault."""
        self._examine_all(inputs)
        for change in self._regions:
            if self.failed:
                return
            if change not in self.accounts:
                self.accounts[change] = self._settled(change, inputs)

    @property
    def failed(self) -> bool:
        return self._sampler.failed or any(finding.severity is Severity.FAULT for finding in self.findings)

    def locate(self, feeds: Feeds) -> str | None:
        """Marks the changes that differ on a failing input, and returns the tensor at which the graphs first part."""
        pending = [c for c in self._regions if self.accounts.get(c, Account(State.OPEN)).state is not State.PROVED]
        if len(pending) > 1:
            self._trials = {}
            self._examine_all([feeds], only_real=self._task.costly or self._task.hasty)
            differing = [trial for c in pending if (trial := self._trials[c]) and trial.differs is Differs.IN_THE_MODEL]
            some = differing[:_MOST_AIMED_AT] if len(differing) > 1 else []
            innocent = [last.change for trial in some if not (last := self._grow(trial, [feeds])[-1]).differs]
            guilty = [t.change for t in differing if not any(self._is_inside(t.change, grown) for grown in innocent)]
            for change in pending:
                trial, goals = self._trials[change], self._goals(change)
                if trial and not (trial.differs or trial.unmet or goals.sizes or self._task.costly or self._task.hasty):
                    self.accounts[change] = Account(State.TESTED)
            pending = (
                guilty
                or [t.change for t in differing]
                or [c for c in pending if c not in self.accounts][:1]
                or pending[:1]
            )
        self.accounts |= dict.fromkeys(pending, Account(State.DIFFERENT))
        return pending[0].place if pending else None

    def by_the_outputs(self, change: Change) -> Account:
        """For a change that cannot be judged alone, the whole graphs' agreement counts as far as it can."""
        graph, pair = self._diff.graphs[0], self._pair
        after = dependents(graph.proto.graph, [old for old, _ in change.results]) if change.results else graph.outputs
        for name in (name for name in pair.changed_outputs if name in after):
            if why := self._sampler.coverage.blindness(name, follows_values=name in graph.live):
                return Account(State.OPEN, f"output {name!r} {why}, so a fault would not have shown; {_SUPPLY}")
        return Account(State.TESTED)

    def _settled(self, change: Change, inputs: Sequence[Feeds]) -> Account:
        goals, first = self._goals(change), self._trials[change]
        if not self._pair.unshared_draws.isdisjoint(old for old, _ in change.results):
            return Account(State.OPEN, "the graphs cannot share their random draws; choose other --outputs")
        limit_inputs, too_large = self._run_limits(goals)
        if limit_inputs and first and first.differs is not Differs.IN_THE_MODEL and not self.failed:
            first = self._examine(change, [*inputs, *limit_inputs]) or first
        if first is None or self.failed:
            return too_large or self.by_the_outputs(change)
        trials = self._grow(first, [*inputs, *limit_inputs])
        if trials[-1].differs or trials[-1].unmet or self._is_unexplained(trials[-1], goals):
            trials = self._aim(trials)
        return too_large or self._judged(trials, goals)

    def _judged(self, trials: Sequence[Trial], goals: Goals) -> Account:
        first, last = trials[0], trials[-1]
        in_the_model = next((trial for trial in trials if trial.differs is Differs.IN_THE_MODEL), None)
        if in_the_model and self._task.settings.fixed_rule_only:  # the user's tolerance is for the outputs
            return self.by_the_outputs(first.change)
        if in_the_model and in_the_model.finding and not self.failed and not self._is_made_up_for(in_the_model, last):
            effect = self._effect(in_the_model)
            if effect is Effect.HIDDEN:
                self._keep(in_the_model, "; the outputs depend on it, but their rounding hides it")
                return Account(State.DIFFERENT)
            if effect is Effect.SHOWN and (last.unmet or last.differs is Differs.IN_THE_MODEL):
                return self.by_the_outputs(first.change)
        if last.differs is Differs.RARELY is first.differs and last.degenerate and first.finding:
            what = ", ".join(
                f"{name} = {values[0]}" for name, values in first.aims[len(first.aims) // 2 :] if values.size
            )
            self._keep(first, f", on operands that no input of the model gave ({what})", Severity.DRIFT, Kind.EDGE)
        elif last.differs:
            where = (
                f"on operands that no input was found to give{first.unentered and f' (none entered {first.unentered})'}"
            )
            if last.differs is Differs.IN_THE_MODEL:
                where = "on the original's tensors, and the outputs do not respond"
            return Account(State.OPEN, f"its two versions differ {where}; {_SUPPLY}")
        elif last.unmet or self._is_unexplained(last, goals):
            return Account(
                State.OPEN, f"{last.unmet or 'a parameter moved, and no run showed what it does'}; {_SUPPLY}"
            )
        elif last.finding and not self._task.settings.fixed_rule_only:
            self._keep(last)
        self.resolution = max(self.resolution, last.resolution)
        inside = (c for c in self._regions if len(trials) > 1 and self._is_inside(c, last.change))
        self.accounts |= {c: Account(State.TESTED) for c in inside if not (self._goals(c).sizes or self._goals(c).rows)}
        return Account(State.TESTED)

    def _keep(self, trial: Trial, remark: str = "", severity: Severity | None = None, kind: Kind | None = None) -> None:
        """A region's finding becomes the model's."""
        assert trial.finding
        message = f"in the change {described(trial.change)}, {trial.finding.message}{remark}"
        finding = replace(
            trial.finding, message=message, severity=severity or trial.finding.severity, kind=kind or trial.finding.kind
        )
        self.findings.append(
            replace(finding, feeds=trial.origin, local=True, input_shapes=None if severity else shapes_of(trial.origin))
        )

    def _is_inside(self, change: Change, grown: Change) -> bool:
        return all(
            result in grown.results or self._diff.cut_of(0, result[0]) in grown.opened for result in change.results
        )

    def _is_made_up_for(self, first: Trial, last: Trial) -> bool:
        """Whether a growth took in another change that differs, and the two cancel."""
        others = (
            t for c, t in self._trials.items() if t and c is not first.change and t.differs is Differs.IN_THE_MODEL
        )
        cancels = last.differs is not Differs.IN_THE_MODEL and last.relative * _MADE_UP_FOR < first.relative
        return cancels and not last.unmet and any(self._is_inside(other.change, last.change) for other in others)

    def _effect(self, trial: Trial) -> Effect:
        names = dict(zip(trial.change.names, (old for old, _ in trial.change.results), strict=True))
        gaps = {names[gap.name]: gap for gap in trial.gaps if gap.open.size and gap.name in names}
        if not gaps:  # a shape or a type differs, and the outputs agree: the two tensors never stood for each other
            return Effect.SHOWN
        with contextlib.suppress(RuntimeFailure):
            return effect_of(self._pair.oracle, trial.origin, gaps)
        return Effect.NONE

    def _is_unexplained(self, trial: Trial, goals: Goals) -> bool:
        """Whether a parameter of a selective operator moved, and no run has shown a difference for it."""
        return trial is self._trials.get(trial.change, trial) and any(
            entry.stayed and record_of(entry.some.node).selective and not entry.sizes and not entry.is_rounding
            for entry in goals.moved
        )

    def _grow(self, first: Trial, inputs: Sequence[Feeds]) -> list[Trial]:
        """Ever larger regions, for as long as their versions differ: a neighbour may make up for it."""
        trials = [first]
        while (last := trials[-1]).differs and len(trials) <= len(_GROWTH[last.differs]) and self._grown < _MOST_GROWN:
            change = self._diff.grown(last.change, _GROWTH[last.differs][len(trials) - 1], self._upstream(last))
            self._grown += 1
            is_same = (change.results, change.operands) == (last.change.results, last.change.operands)
            trial = last if is_same else self._examine(change, inputs, self._goals(first.change))
            if trial is None:
                break
            trials.append(trial)
        return trials

    def _upstream(self, trial: Trial) -> set[str]:
        """The operands to compute within the region, since a fact about them may be what the rewrite relies on."""
        graph, (old, new) = self._diff.graphs[0], trial.change.operands
        if trial.differs is Differs.IN_THE_MODEL:
            return set()
        live = [name for name in trial.change.all_operands if name in graph.live]
        lopsided = [name for name in live if (name in old) != (name in new)]
        # One side may read a tensor, and the other what it was computed from.
        later = dependents(graph.proto.graph, lopsided, through_shapes=False) if lopsided else set()
        between = {
            n
            for at in graph.upstream(lopsided, lambda name: name not in later)
            if later.intersection(graph.reads[at])
            for n in graph.nodes[at].output
        }
        # A rare difference would vanish behind any maker, whether or not that can bring it about.
        makers = {
            n
            for n in live
            if trial.differs is Differs.COMMONLY and n in graph.makers and not record_of(graph.makers[n]).selective
        }
        return {self._diff.cut_of(0, name) or name for name in between or makers}

    def _aim(self, trials: list[Trial]) -> list[Trial]:
        """Adds a trial on the tensors of the aimed inputs, if it shows more."""
        self._aimed_at += 1
        aimed = aim_at(self._pair, self._sampler, trials) if self._aimed_at <= _MOST_AIMED_AT else ()
        inputs = [
            feeds for feeds in takewhile(lambda _: not self._sampler.failed, aimed) if not edge_of_input(feeds, ())
        ]
        if self.failed or not inputs or any(trial.differs is Differs.IN_THE_MODEL for trial in trials):
            return trials
        some = inputs if len(inputs) <= (most := self._task.effort(64, 8, 2)) else [*inputs[: most - 1], inputs[-1]]
        trial = self._examine(
            trials[-1].change, [*self._sampler.coverage.ordinary[:1], *some], self._goals(trials[0].change)
        )
        return (
            [*trials, trial] if trial and (trial.differs is Differs.IN_THE_MODEL or not trials[-1].differs) else trials
        )

    def _run_limits(self, goals: Goals) -> tuple[list[Feeds], Account | None]:
        """The inputs that ran at the change's limits; and its account, if one is too large to run."""
        ran: list[Feeds] = []
        for options in goals.sizes:
            if not any(at_sizes(self._pair, options, WORK_BUDGET)):
                sizes = ", ".join(f"{name}={size}" for name, size in options[0].items())
                advice = "supply a sample of that size with --inputs, raise --max-input-mb, or rule it out with --dim"
                if not any(
                    all(point_of(s, self._pair.domain)[n] >= size for n, size in options[0].items())
                    for s in self._pair.domain.samples
                ):
                    return ran, Account(
                        State.OPEN, f"its limit is passed only at {sizes}, which is too large to generate; {advice}"
                    )
            near = (
                {name: scale(size) for name, size in sizes.items()}
                for scale in (int, lambda n: n - 1, lambda n: n + n // 2)
                for sizes in options
            )
            for example in takewhile(lambda _: not self.failed, at_sizes(self._pair, near, WORK_BUDGET)):
                if (key := tuple(example.point.items())) not in self._limit_inputs:
                    self._limit_inputs[key] = self._sampler.run(example)
                ran += filter(None, [self._limit_inputs[key]])
        return ran[: self._task.effort(12, 3, 1)], None

    def _find_goals(self, change: Change) -> Goals:
        entries = moved(self._diff, change)
        rows = list(changed_rows(self._diff, change, entries))
        guards = [found for limit in guards_of(self._diff, change) if (found := self._crossings(limit))]
        sizes = [found for limit in limits_of(self._diff, change, entries, rows) if (found := self._crossings(limit))]
        return Goals(entries, rows, [*sizes, *guards], bool(guards))

    def _examine_all(self, inputs: Sequence[Feeds], *, only_real: bool = False) -> None:
        """Layers repeat, so of the regions that are alike but for their weights only the first gets free operands."""
        tensors = self._tensors(chain(*(change.all_operands for change in self._regions)), inputs)
        firsts: dict[object, Trial | None] = {}
        for change in self._regions:
            first = firsts.get(key := self._likeness(change))
            if tensors and (only_real or (first and not first.unmet and (not first.differs or first.degenerate))):
                region = Region(self._pair, change, tensors[: None if self._sampler.coverage.drowned else 1])
                self._trials[change], self.region_runs = region.run_real(), self.region_runs + 1
            else:
                self._trials[change] = firsts[key] = self._examine(change, inputs, tensors=tensors)

    def _likeness(self, change: Change) -> object:
        graph, goals = self._diff.graphs[0], self._goals(change)
        nodes = list(all_nodes([*change.before, *change.after]))
        if (
            goals.rows
            or goals.sizes
            or not self._task.settings.shortcuts
            or any(subgraphs(n) or record_of(n).selective for n in nodes)
        ):
            return change
        places: dict[str, int] = {}
        wiring = [(op(n), [places.setdefault(name, len(places)) for name in (*n.input, *n.output)]) for n in nodes]
        values = (
            p for side, part in enumerate((change.before, change.after)) for p in parameters(self._diff, side, part)
        )
        constants = [p.number if math.prod(p.shape) <= _WEIGHT_ELEMENTS else p.shape for p in values]
        return repr(
            (wiring, constants, [(graph.facts[name].dtype, graph.facts[name].interval) for name in change.all_operands])
        )

    def _examine(
        self,
        change: Change,
        inputs: Sequence[Feeds],
        goals: Goals | None = None,
        tensors: Sequence[tuple[Feeds, Feeds]] = (),
    ) -> Trial | None:
        """`goals` are those of the change that this one grew from."""
        if not (tensors := tensors or self._tensors(change.all_operands, inputs)):
            return None
        region, own = Region(self._pair, change, tensors), goals or self._goals(change)
        is_selective = any(record_of(node).selective for node in all_nodes([*change.before, *change.after]))
        trial = region.run_all(own.rows, sizes_decide=own.sizes_decide, must_vary=goals is not None or is_selective)
        self.region_runs += region.runs
        return trial

    def _tensors(self, names: Iterable[str], inputs: Sequence[Feeds]) -> list[tuple[Feeds, Feeds]]:
        probe, found = self._pair.oracle.original.probe(dict.fromkeys(names)), []
        for feeds in inputs:
            with contextlib.suppress(RuntimeFailure):
                found.append((feeds, probe(feeds)))
        return found
