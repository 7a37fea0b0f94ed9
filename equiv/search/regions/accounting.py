"""Writes each change's entry: runs it alone, grows it, and aims at it, as docs/internals/how-it-works.md says."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from equiv.advice import Flag
from equiv.decide import judge_change
from equiv.diff.changes import Change
from equiv.diff.describe import entry_of, in_the_change
from equiv.diff.keys import ChangeKeys
from equiv.graph.walk import dependents
from equiv.ledger import Differs, Effect, Entry, Obligation, Suspicion
from equiv.observation import Observation
from equiv.oracle.discrepancies import on_input
from equiv.runtime.backend import RuntimeFailure
from equiv.search.aiming.aim import aim_at, at_steps
from equiv.search.pair import Pair
from equiv.search.proving import listed
from equiv.search.regions.effect import effect_of
from equiv.search.regions.regions import Regions
from equiv.search.regions.sizes import Reached, SizeRuns
from equiv.search.regions.trial import Sighting, Trial
from equiv.search.whole.sampler import Sampler
from equiv.tolerance import Feeds
from equiv.verdict import Claim

_MADE_UP_FOR = 30  # a gap that shrinks so many times was cancelled, and not merely damped
_MOST_TRACED = 8  # changes, of those that differ on one input; the first are the ones that a reader looks at


class Accounting:
    def __init__(self, pair: Pair, sampler: Sampler) -> None:
        self._pair, self._sampler, self._diff = pair, sampler, pair.diff
        self._settings, self._effort = pair.task.settings, pair.task.effort
        self.entries: dict[Change, Entry] = {}  # of the changes that runs were spent on
        self.regions = Regions(pair)
        self.resolution = 0.0
        self._sizes = SizeRuns(pair, sampler, self.regions)
        self._described = cache(partial(entry_of, pair.diff))
        self._keys = ChangeKeys(pair.diff)
        self._guessed: Change | None = None  # to be at fault, since none differs alone
        self._found_a_fault = False
        self._aimed_at = 0

    @property
    def failed(self) -> bool:
        return self._sampler.failed or self._found_a_fault

    @property
    def unproved(self) -> list[Change]:
        return [change for change in self.regions.changes if not self._pair.claim_for(change)]

    def take_each_node(self) -> None:
        """For one graph on two providers, where every kernel is a change."""
        self.regions.changes = self._diff.each_node()

    def try_regions(self, inputs: Sequence[Feeds]) -> None:
        """Looks for a fault that shows between inner tensors, which is cheaper than many runs of the whole."""
        changes = self.unproved if inputs and not self._settings.fixed_rule_only else []
        self.regions.run_on_real(changes, inputs)
        suspects = (trial for change in changes if (trial := self.regions.trials[change]) and trial.differs)
        for first in islice(suspects, _MOST_TRACED):
            if self._shares_its_draws(first.change).is_met and not self.failed:
                entry = self._entry(first.change, suspicion=self._suspicion(self.regions.grow(first, inputs)))
                if judge_change(entry, self._settings).is_different:
                    self._enter(first.change, entry)

    def settle(self, inputs: Sequence[Feeds]) -> None:
        """Once the whole graphs have agreed on `inputs`. It ends at the first fault."""
        changes = [change for change in self.regions.changes if self._is_in_doubt(change)]
        self.regions.run_all(changes, inputs, self._effort.free_work, each_input=bool(self._sampler.coverage.drowned))
        for change in changes:
            if not self.failed and change not in self.entries:
                self._enter(change, self._settled(change, inputs))

    def locate(self, feeds: Feeds) -> str | None:
        """Marks the changes that differ on a failing input, and returns the tensor at which the graphs first part."""
        regions, guilty = self.regions, self.regions.changes
        if len(guilty) > 1 or any(len(change.results) > 1 for change in guilty):
            guilty = self._differing(feeds)
            if not guilty:
                self._guessed = min(regions.changes, key=self.entries.__contains__)
                guilty = [self._guessed]
        for change in guilty:
            self.entries[change] = self._entry(change, is_witnessed=True)
        if not guilty:
            return None
        trial = regions.trials.get(guilty[0])
        seen = trial.sighting.observation.discrepancies if trial and trial.sighting else ()
        results = dict(guilty[0].results) if len(guilty[0].results) > 1 else {}
        worst = (entry.mismatch.output for entry in seen if entry.mismatch and entry.mismatch.output in results)
        return next(worst, guilty[0].place)

    def all_entries(self, left_out: str | None) -> tuple[Entry, ...]:
        """`left_out` says why no runs were spent on the rest; otherwise the whole graphs' runs speak for them."""
        entries = {change: self.entries.get(change) or self._unrun(change, left_out) for change in self._pair.changes}
        guessed = self._guessed
        if self.failed and not any(judge_change(entry, self._settings).is_different for entry in entries.values()):
            # No region shows it, so it is a declaration; or a kernel contradicts a proof, and the run wins.
            suspect = min(entries, key=lambda change: bool(entries[change].proof), default=Change(label="nothing"))
            entries[suspect] = self._entry(suspect, is_witnessed=True)
            guessed = suspect
        keyed = {
            change: entry if change is guessed else self._with_its_key(change, entry)
            for change, entry in entries.items()
        }
        return listed(self._diff, self._pair.proof, keyed, self._settings)

    def parts(self) -> tuple[Entry, ...]:
        return tuple(self._with_its_key(change, entry) for change, entry in self.entries.items())

    def _with_its_key(self, change: Change, entry: Entry) -> Entry:
        standing = judge_change(entry, self._settings)
        is_wanted = standing.is_different or (self._settings.has_a_baseline and not standing.is_settled)
        return replace(entry, key=self._keys.of(change)) if is_wanted else entry

    def blindness(self) -> str | None:
        """Why the outputs alone would not have shown a fault."""
        return next((str(entry) for entry in self._at_the_outputs(Change()) if not entry.is_met), None)

    def _entry(self, change: Change, **facts: object) -> Entry:
        proved = self._pair.proof.changes.get(change)
        if proved and proved.claim:
            facts |= {"proof": proved.claim, "reason": proved.reason}
        return replace(self._described(change), **facts)  # type: ignore[arg-type]

    def _enter(self, change: Change, entry: Entry) -> None:
        self.entries[change] = entry
        self._found_a_fault |= judge_change(entry, self._settings).is_different

    def _unrun(self, change: Change, left_out: str | None) -> Entry:
        if left_out or self._pair.claim_for(change):
            return self._entry(change, left_out=left_out)
        return self._entry(change, at_the_outputs=self._at_the_outputs(change))

    def _is_in_doubt(self, change: Change) -> bool:
        """A proof in exact arithmetic leaves overflow and lost precision to be sampled, and float sizes to be swept."""
        claim = self._pair.claim_for(change)
        if claim is not Claim.REAL:
            return claim is None
        rounds_a_size = any(self._diff.graphs[0].is_a_float_size(old) for old, _ in change.results)
        return self._pair.proof.changes[change].alone or rounds_a_size

    def _settled(self, change: Change, inputs: Sequence[Feeds]) -> Entry:
        first, draws = self.regions.trials[change], self._shares_its_draws(change)
        is_trusted = self._pair.claim_for(change) and not (first and first.differs)
        if not (draws.is_met or is_trusted):
            return self._entry(change, obligations=(draws,))
        reached = [] if is_trusted else [self._sizes.at_limits(change), self._sizes.at_broadcasts(change)]
        if more := [feeds for entry in reached for feeds in entry.inputs]:
            inputs = [*inputs, *more]
            if first and first.differs is not Differs.IN_THE_MODEL and not self.failed:
                first = self.regions.run(change, inputs) or first
        if first is None or self.failed or any(entry.observations for entry in reached):
            return self._with(reached, self._entry(change, at_the_outputs=self._at_the_outputs(change)))
        trials = self.regions.grow(first, inputs)
        if not trials[-1].differs:
            reached.append(self._sizes.along_a_sweep(change, trials[-1]))
            trials = self._on_further_inputs(trials, reached[-1].inputs)
        return self._with(reached, self._of_trials(self._pursued(trials)))

    def _pursued(self, trials: list[Trial]) -> list[Trial]:
        """With what the other samples, and inputs aimed at the change, add."""
        first, last = trials[0], trials[-1]
        is_proved = bool(self._pair.claim_for(first.change))
        if last.differs or not (is_proved or all(entry.is_met for entry in self._of_the_region(trials))):
            samples = self._sampler.samples[: self._effort.samples_for_a_region]
            trials = self._aimed(self._on_further_inputs(trials, samples))
        elif last.lead and self._may_aim():
            self._run_all(aim_at(self._pair, self._sampler, first.change, [last.lead]))
        elif last.drift and not is_proved and self._may_aim():
            self._run_all(at_steps(self._pair, self._sampler, first.change))
        return trials

    def _of_trials(self, trials: Sequence[Trial]) -> Entry:
        """`trials` are of ever larger regions around one change."""
        first, last = trials[0], trials[-1]
        suspicion = self._suspicion(trials)
        observations = [self._observation(last.change, last.drift)] if last.drift else []
        if last.lead:
            remark = f", for values that no tried input produced ({last.lead.example})" if last.lead.worst else ""
            observations.append(self._observation(last.change, last.lead, remark))
        entry = self._entry(
            first.change,
            in_its_region=self._of_the_region(trials),
            at_the_outputs=self._at_the_outputs(first.change) if suspicion and suspicion.in_the_model else (),
            suspicion=suspicion,
            observations=tuple(observations),
        )
        if judge_change(entry, self._settings).is_settled:
            self.resolution = max(self.resolution, last.resolution)
            if len(trials) > 1 and not last.differs and last.meets_its_obligations:
                self._enter_those_inside(last)
        return entry

    def _enter_those_inside(self, grown: Trial) -> None:
        """The other changes that a grown region took in have run with it, unless they owe more."""
        for inner in self.regions.inside(grown.change):
            if inner not in self.entries and not (self.regions.goals(inner).rows or self._owes_sizes(inner)):
                self.entries[inner] = self._entry(inner, in_its_region=tuple(grown.obligations))

    def _owes_sizes(self, change: Change) -> bool:
        return not self._pair.claim_for(change) and self._sizes.owes_any(change)

    def _with(self, reached: Sequence[Reached], entry: Entry) -> Entry:
        obligations = tuple(obligation for each in reached for obligation in each.obligations)
        observations = tuple(observation for each in reached for observation in each.observations)
        return replace(entry, obligations=obligations, observations=(*observations, *entry.observations))

    def _shares_its_draws(self, change: Change) -> Obligation:
        is_met = self._pair.unshared_draws.isdisjoint(old for old, _ in change.results)
        return Obligation(
            is_met, "the two models cannot be given the same random numbers", f"choose other {Flag.OUTPUTS}"
        )

    def _of_the_region(self, trials: Sequence[Trial]) -> tuple[Obligation, ...]:
        has_acted = not self.regions.goals(trials[0].change).must_differ or any(trial.differs for trial in trials)
        acting = Obligation(
            has_acted, "a constant or an attribute changed, and no run showed its effect", self._effort.remedy
        )
        return acting, *trials[-1].obligations

    def _at_the_outputs(self, change: Change) -> tuple[Obligation, ...]:
        """Each output after the change has to respond."""
        graph, obligations = self._diff.graphs[0], []
        after = dependents(graph.proto.graph, [old for old, _ in change.results]) if change.results else graph.outputs
        for name in self._pair.changed_outputs if not self.failed else ():
            if name in after and (why := self._pair.blindness(self._sampler.coverage, name)):
                lack = f"output {name!r} {why}, so a fault would not have shown"
                obligations.append(Obligation.unless(lack, self._effort.remedy))
        if self.failed:
            obligations.append(Obligation.unless("the search ended at the first difference"))
        return tuple(obligations)

    def _suspicion(self, trials: Sequence[Trial]) -> Suspicion | None:
        first, last = trials[0], trials[-1]
        real = next((trial for trial in trials if trial.differs is Differs.IN_THE_MODEL), None)
        shown = real or next((trial for trial in trials if trial.sighting), None)
        if shown is None or shown.sighting is None:
            return None
        is_traced = real and not (self.failed or self._settings.fixed_rule_only or self._is_made_up_for(real, last))
        return Suspicion(
            observation=self._observation(shown.change, shown.sighting),
            alone=first.differs,
            grown=last.differs,
            in_the_model=real is not None,
            is_degenerate=bool(last.sighting and last.sighting.is_degenerate),
            effect=self._effect(shown.change, shown.sighting) if is_traced else None,
            operands=(shown.sighting if shown.sighting.is_degenerate else last.sighting or shown.sighting).example,
            unentered=first.unentered,
            remedy=self._effort.remedy,
        )

    def _observation(self, change: Change, sighting: Sighting, remark: str = "") -> Observation:
        """A region's, on the model's input in place of its own operands."""
        observation = on_input(in_the_change(sighting.observation, change, remark), sighting.source)
        return replace(observation, input_shapes=None) if sighting.operands else observation

    def _is_made_up_for(self, first: Trial, last: Trial) -> bool:
        """Whether a growth took in another change that differs, and the two cancel."""
        others = (self.regions.trials.get(c) for c in self.regions.inside(last.change) if c is not first.change)
        cancels = last.differs is not Differs.IN_THE_MODEL and last.relative * _MADE_UP_FOR < first.relative
        return cancels and last.meets_its_obligations and any(t and t.differs is Differs.IN_THE_MODEL for t in others)

    def _effect(self, change: Change, sighting: Sighting) -> Effect:
        names = dict(zip(change.names, (old for old, _ in change.results), strict=True))
        gaps = {names[gap.name]: gap for gap in sighting.gaps if gap.open.size and gap.name in names}
        if not gaps:  # a shape or a type differs, and the outputs agree: the two tensors never stood for each other
            return Effect.SHOWN
        with contextlib.suppress(RuntimeFailure):
            return effect_of(self._pair.oracle, sighting.source, gaps)
        return Effect.NONE

    def _on_further_inputs(self, trials: list[Trial], inputs: Sequence[Feeds]) -> list[Trial]:
        """A later input may reach what the first few did not."""
        if not inputs or self.failed or trials[-1].differs:
            return trials
        trial = self.regions.run(trials[-1].change, inputs, grown_from=trials[0].change)
        if trial is None:
            return trials
        source = trial.sighting.source if trial.sighting else trial.source
        return [*trials[:-1], *self.regions.grow(trial, [source])]

    def _aimed(self, trials: list[Trial]) -> list[Trial]:
        """Adds a trial on the tensors of the aimed inputs, if it shows more."""
        if not self._may_aim():
            return trials
        sightings = [trial.sighting for trial in reversed(trials) if trial.sighting]
        aimed = self._run_all(aim_at(self._pair, self._sampler, trials[0].change, sightings))
        inputs = [feeds for feeds in aimed if not self._pair.oracle.origins.of(feeds).oddity]
        if self.failed or not inputs or any(trial.differs is Differs.IN_THE_MODEL for trial in trials):
            return trials
        some = [
            *self._sampler.coverage.ordinary[:1],
            *inputs[:-1][: self._effort.aimed_inputs_for_a_region],
            inputs[-1],
        ]
        trial = self.regions.run(trials[-1].change, some, grown_from=trials[0].change)
        shows_more = trial is not None and (trial.differs is Differs.IN_THE_MODEL or not trials[-1].differs)
        return [*trials, trial] if trial and shows_more else trials

    def _may_aim(self) -> bool:
        self._aimed_at += 1
        return not self.failed and self._aimed_at <= self._effort.aimed_changes

    def _run_all(self, aimed: Iterable[Feeds]) -> list[Feeds]:
        """Each runs as it is drawn."""
        inputs = []
        for feeds in aimed:
            if self.failed:
                break
            inputs.append(feeds)
        return inputs

    def _differing(self, feeds: Feeds) -> list[Change]:
        """The changes that differ alone on a failing input. Those that meet all their obligations are entered."""
        regions, work = self.regions, self._effort.locating_work
        if work:
            regions.run_all(regions.changes, [feeds], work)
        else:
            regions.run_on_real(regions.changes, [feeds], self._effort.located_changes)
        trials = list(filter(None, regions.trials.values()))
        for trial in trials if work else ():
            if not trial.differs and trial.meets_its_obligations and not self._owes_sizes(trial.change):
                self.entries[trial.change] = self._entry(trial.change, in_its_region=self._of_the_region([trial]))
        differing = [trial for trial in trials if trial.differs is Differs.IN_THE_MODEL]
        grown = (regions.grow(trial, [feeds])[-1] for trial in differing[:_MOST_TRACED] if len(differing) > 1)
        innocent = [inner for trial in grown if not trial.differs for inner in regions.inside(trial.change)]
        changes = [trial.change for trial in differing]
        return [change for change in changes if change not in innocent] or changes
