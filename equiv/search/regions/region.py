"""Runs the two versions of one change alone: on the original's own tensors, and then on free operands."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from onnx import helper

from equiv.decide import Finding, judge
from equiv.diff.changes import Change
from equiv.graph.walk import dependents
from equiv.inputs.expand import Example
from equiv.inputs.origins import Origins
from equiv.inputs.recipe import Recipe
from equiv.inputs.specials import specials_of
from equiv.isolation.steps import announce
from equiv.ledger import Differs, Limitation, Obligation
from equiv.observation import Provenance
from equiv.ops.fact import UNKNOWN, Fact, Source, fact_of
from equiv.oracle.gaps import Gap
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.aiming.steer import steered
from equiv.search.aiming.straddle import steps_in, straddling
from equiv.search.coverage import Coverage
from equiv.search.pair import Pair
from equiv.search.regions.crop import cropped
from equiv.search.regions.gates import GateWatch, gates_in, with_open_gates
from equiv.search.regions.goals import Goals
from equiv.search.regions.lever import lever_of
from equiv.search.regions.operands import FreeOperands
from equiv.search.regions.rows import are_in_the_samples, look_up
from equiv.search.regions.subgraphs import Tripwires
from equiv.search.regions.trial import Sighting, Trial
from equiv.text import counted
from equiv.tolerance import Array, Feeds, is_float, is_integer, widened
from equiv.verdict import Kind, Origin

# A comparison costs this many runs, with its noise, and this many multiply-adds for each element drawn or measured.
_RUNS_PER_COMPARISON, _WORK_PER_ELEMENT = 8, 2000
_FEWEST_RUNS = 3  # of each sort, which leaves one ordinary set of operands and one of zeros
_FAR = 30  # degenerate operands are this much smaller, or flatter, than any real ones; or the square of it larger
_WATCHED_RUNS = 6  # the first, which are the real operands and the ordinary ones
_DEATHS = 3  # after which a region gets no more free operands, since each death costs a restart


class Region:
    def __init__(self, pair: Pair, change: Change, operands: Sequence[tuple[Feeds, Feeds]]) -> None:
        """`operands` holds some inputs of the model, each with the original's tensors on it."""
        self._pair, self._change, self._operands, self._effort = pair, change, operands, pair.task.effort
        self._whole, whole = pair.diff.graphs[0], pair.oracle
        self._real = {name: operands[0][1][name] for name in change.all_operands}
        self._arrays = {name: value for name, value in self._real.items() if isinstance(value, np.ndarray)}
        facts = {name: self._fact(name) for name in self._real}
        types = {
            name: fact_of(fact.dtype).type_proto if fact.dtype else fact.type_proto for name, fact in facts.items()
        }
        original, optimized = (
            Side(model, pair.runtime_for_parts(side), f"part of the {side.role}", change.names, side.stateful, facts)
            for side, model in zip((whole.original, whole.optimized), pair.diff.models(change, types), strict=True)
        )
        self._elements = max((value.size for value in self._arrays.values()), default=0)
        self._is_large = self._elements > self._effort.large_region
        plan = self._effort.large_region_noise if self._is_large else self._effort.region_noise
        has_large_weights = original.model.weight_bytes / 4 > self._effort.large_region
        if (self._is_large or has_large_weights) and pair.claim_for(change):
            plan = replace(plan, presumed_rounding=self._effort.rounding_of_a_proved_region)
        any_axis = {(name, axis) for name, value in self._arrays.items() for axis in range(value.ndim)}
        origins = Origins(may_be_empty=any_axis, specials=specials_of(original.graph))
        self.oracle = Oracle(original, optimized, replace(whole.settings, atol=None, rtol=None), plan, origins)
        self._coverage = Coverage(self.oracle, self._effort, plan)
        self._deaths = [death for death in pair.task.deaths if death.region == tuple(change.names)]
        self._tripwires: list[Tripwires] = []
        self._first_runs: list[Feeds] = []
        self.trial, self.runs = Trial(change, (original.model, optimized.model), operands[0][0], self._real), 0
        self.limitations: list[Limitation] = []
        self.is_cropped = False

    def run_real(self) -> Trial | None:
        """None if the region cannot run alone."""
        can_run = False
        for source, tensors in self._operands:
            if not self.trial.differs:
                can_run |= self._run(source, tensors, Differs.IN_THE_MODEL)
        return self.trial if can_run else None

    @property
    def was_audited(self) -> bool:
        """Whether the audit of its proof ran it on these very tensors, and found the gap plainly small."""
        share, audited = self.oracle.plan.presumed_rounding, self._pair.audited
        gaps = (audited.share_of_rtol(source, self._change) for source, _ in self._operands)
        return bool(share) and all(gap <= share for gap in gaps)

    def _crop(self, names: Sequence[str]) -> None:
        """For the free operands of a large region that is proved, where one position is as good as another."""
        if self._is_large and self.oracle.plan.presumed_rounding and not self._deaths:
            with self._announced():
                part = cropped(self.oracle.original.run, self._real, names, self._effort.cropped_region)
            self._real, self.is_cropped = part or self._real, bool(part)

    def run_all(
        self, goals: Goals, work: float, seen: Sighting | None, *, must_vary: bool, is_proved: bool, may_crop: bool
    ) -> Trial | None:
        """`work` is for the free runs, and `seen` is from a region inside this one.

        A proof leaves only overflow and lost precision to look for.
        """
        trial, sides = self.trial, (self.oracle.original, self.oracle.optimized)
        names = [
            name
            for name, value in self._arrays.items()
            if name in self._whole.live or (goals.sizes_decide and value.dtype == bool)
        ]
        self._tripwires = list(self._wired(names, goals))
        if self.run_real() is None:
            return None
        trial.unentered = self._unentered()
        if trial.differs:
            return trial
        if may_crop and work:
            self._crop(names)
        free = FreeOperands(self._pair, [side.graph for side in sides], self._real, names if work else ())
        cost = _RUNS_PER_COMPARISON * sides[0].graph.interpreter.trace().work + _WORK_PER_ELEMENT * self._elements
        self._run_free(free, max(_FEWEST_RUNS, int(work / max(cost, 1))))
        if seen:
            self._replay(seen, free)
        lacks = [self._lack_of_survival(), self._lack_of_rows(goals, free, work)]
        if not is_proved:
            self._straddle_its_steps(free)
            lacks.append(self._lack_of_activity(free))
        if not trial.differs:
            lacks.append(self._lack_of_response(must_vary))
            trial.obligations = [Obligation.unless(lack, self._effort.remedy) for lack in lacks]
            trial.resolution = max((e.resolution for e in self._coverage.outputs.values() if not e.exact), default=0)
        return trial

    def _fact(self, name: str) -> Fact:
        known, value = self._whole.facts.get(name, UNKNOWN), self._real[name]
        if not isinstance(value, np.ndarray):
            return known
        fact = fact_of(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        fact = fact if name in self._whole.live else fact.holding(value, Source.SHAPE)
        return fact._replace(interval=known.interval, whole=known.whole) if known.dtype == fact.dtype else fact

    def _wired(self, free: Sequence[str], goals: Goals) -> Iterator[Tripwires]:
        original, optimized = self.oracle.original, self.oracle.optimized
        for side, other in ((original, optimized), (optimized, original)):
            if side.graph.numbering.subgraphs:
                by_values = dependents(side.graph.proto.graph, free, through_shapes=False)
                yield Tripwires(side, other.graph, side.graph.dynamic if goals.sizes_decide else by_values)

    def _run_free(self, free: FreeOperands, room: int) -> None:
        def examples() -> Iterator[tuple[Example, Differs]]:
            yield from free.examples(room)
            for way in islice((way for tripwires in self._tripwires for way in tripwires.ways_in()), room):
                yield Example(Recipe(), {}, aims=way), Differs.RARELY  # type: ignore[arg-type]

        for example, differs in examples() if free.values else ():
            if not self._try(free.filled(example, differs, self.runs), list(free.values), differs):
                return

    def _replay(self, seen: Sighting, free: FreeOperands) -> None:
        """The operands on which the smaller region differed; and its worst indices, with no others to mask them."""
        again = {name: (seen.observation.feeds or {})[name] for name, _ in seen.operands if name in free.values}
        worst = {name: value for name, value in seen.worst if name in again and is_integer(value.dtype) and value.size}
        alone = {name: np.resize(value, self._real[name].shape) for name, value in worst.items()}
        for operands in filter(None, (again, alone)):
            if not (self.trial.differs or self._gave_up):
                self._try(self._real | operands, list(operands))

    def _straddle_its_steps(self, free: FreeOperands) -> None:
        """A small move shows behind a threshold only on operands that lie between the two versions' flips."""
        sides = self.oracle.original, self.oracle.optimized
        watched = [steps_in(side.graph, side.graph.nodes) for side in sides]
        if self.trial.differs or not watched[0] or self._gave_up:
            return
        probes = [(side.probe(names), names) for side, names in zip(sides, watched, strict=True)]
        with self._announced():
            found = list(straddling(self._first_runs, probes, free.values, self._effort.straddling_runs))
        for operands in found:
            if not self._try(operands, list(free.values)):
                return

    def _lack_of_rows(self, goals: Goals, free: FreeOperands, work: float) -> str | None:
        def run(name: str, indices: Array) -> bool:
            is_accepted = self._run(self.trial.source, self._real | {name: indices}, Differs.RARELY, [name])
            return is_accepted and not self.trial.differs

        diff, given = self._pair.diff, [tensors for _, tensors in self._operands]
        for rows in goals.rows:
            if self.trial.differs:
                return None
            if not (
                look_up(diff, rows, self._real, free.values, run) if work else are_in_the_samples(diff, rows, given)
            ):
                return "no run looked up the rows that changed"
        return None

    def _lack_of_activity(self, free: FreeOperands) -> str | None:
        """Each changed weight acts on dense operands, unless a gate within the region holds its unit back."""
        original, most = self.oracle.original, self._effort.woken_units
        gates = gates_in(original.graph) if free.values and self._pair.changes_a_weight(self._change) else []
        if not gates or self.trial.differs or self._gave_up or self._agrees_with_open_gates():
            return None
        watch, asleep = GateWatch(original, gates), []
        for operands in self._first_runs:
            watch.observe(operands)
        for _ in range(most):
            unit = next((unit for unit in watch.idle() if unit not in asleep), None)
            if unit is None or self.trial.differs:
                break
            with self._announced(), contextlib.suppress(RuntimeFailure):
                target = watch.target(unit, self._real)
                operands = steered(self._real, original.probe([target.tensor]), target, free.values, self._effort)
                watch.observe(operands)
                self._try(operands, list(free.values))
                if self.trial.sighting:
                    self.trial.sighting.woken = target
            asleep.append(unit)
        idle = list(watch.idle())
        if untried := [unit for unit in idle if unit not in asleep]:
            return f"the weights of {counted(len(untried), 'unit')} of {untried[0].gate!r} never affected a result"
        if idle:
            text = f"{counted(len(idle), 'unit')} of {idle[0].gate!r} stayed inactive on all values that were tried"
            self.limitations.append(Limitation(text))
        return None

    def _agrees_with_open_gates(self) -> bool:
        """Then every weight has acted, and no unit needs waking."""
        original, optimized = (
            side.derived(with_open_gates(side.graph), side.role)
            for side in (self.oracle.original, self.oracle.optimized)
        )
        oracle = replace(self.oracle, original=original, optimized=optimized)
        try:
            observation, gaps = oracle.compare(self._first_runs[-1], worth_noise=lambda _, is_large: is_large)
        except RuntimeFailure:
            return False
        self.runs += 1
        is_telling = all(np.isfinite(gap.magnitude()).all() and not gap.is_chaotic for gap in gaps)
        return is_telling and not observation.discrepancies

    def _lack_of_survival(self) -> str | None:
        if self._deaths:
            text = f"the runtime died on {counted(len(self._deaths), 'set')} of operands for {self._change.place!r}"
            self.limitations.append(Limitation(text))
        if any(death.of_the_optimized for death in self._deaths):
            return "the new nodes crashed the runtime when run alone, on values that no tried input produced"
        return "the runtime kept crashing when these nodes ran alone" if self._gave_up else None

    def _lack_of_response(self, must_vary: bool) -> str | None:
        if place := self._unentered():
            return f"no run entered {place}"
        for name, (old, _) in zip(self._change.names, self._change.results, strict=True):
            must, follows = must_vary and old in self._pair.varying, old in self._whole.live
            if why := self._coverage.blindness(name, follows_values=follows, must_vary=must):
                return f"its result {why}"
        return None

    def _unentered(self) -> str:
        return next((place for tripwires in self._tripwires for place in tripwires.unentered), "")

    @property
    def _gave_up(self) -> bool:
        fatal = [death.run for death in self._deaths]
        has_had_enough = len(fatal) >= _DEATHS or any(death.timed_out for death in self._deaths)
        return has_had_enough and self.runs >= max(fatal)

    @contextlib.contextmanager
    def _announced(self) -> Iterator[None]:
        """What kills the worker in here is left out by the next, in this region alone."""
        announce("region", (tuple(self._change.names), self.runs))
        try:
            yield
        finally:
            announce("region", None)

    def _try(self, operands: Feeds, freed: Sequence[str], differs: Differs = Differs.RARELY) -> bool:
        """Whether to go on."""
        self._run(self.trial.source, operands, differs, freed)
        return not (self.trial.differs or self._gave_up)

    def _run(self, source: Feeds, tensors: Feeds, differs: Differs, freed: Sequence[str] = ()) -> bool:
        """Whether the original's version accepts these operands."""
        feeds = {name: value for name, value in source.items() if self._whole.ports[name].has_default}
        feeds |= {name: tensors[name] for name in self._real}
        self.runs += 1
        if any(death.run == self.runs for death in self._deaths):
            return False
        try:
            with self._announced():
                if self.oracle.optimized.runtime.provider.guest:  # that it does not take a part is no fault
                    self.oracle.optimized.session.get_ready_for(feeds)
                observation, gaps = self.oracle.compare(feeds, worth_noise=self._coverage.worth_noise)
                for tripwires in self._tripwires:
                    tripwires.observe(feeds)
        except RuntimeFailure:
            return False
        finding = judge(replace(observation, local=True))
        if finding.is_evidence:
            self._coverage.add(feeds, gaps)
        if len(self._first_runs) < _WATCHED_RUNS and differs is not Differs.RARELY:
            self._first_runs.append(feeds)
        self._enter(finding, gaps, source, feeds, differs, freed)
        return True

    def _enter(
        self, finding: Finding, gaps: Sequence[Gap], source: Feeds, feeds: Feeds, differs: Differs, freed: Sequence[str]
    ) -> None:
        trial = self.trial
        if not freed:
            trial.relative = max(trial.relative, *(gap.relative for gap in gaps), 0)
        if finding.is_fault:
            trial.differs, trial.sighting = differs, self._sighting(finding, gaps, source, feeds, freed)
            is_far = any(self._is_far(name, feeds[name], worst) for name, worst in trial.sighting.worst)
            trial.sighting.is_degenerate = differs is Differs.RARELY and is_far
        elif finding.is_lead and not trial.lead:
            trial.lead = self._sighting(finding, gaps, source, feeds, freed)
        elif finding.is_drift and finding.kind is not Kind.EDGE and not (freed or trial.drift):
            trial.drift = self._sighting(finding, gaps, source, feeds, freed)

    def _sighting(
        self, finding: Finding, gaps: Sequence[Gap], source: Feeds, feeds: Feeds, freed: Sequence[str]
    ) -> Sighting:
        origin = Origin.FREE if freed else self._pair.oracle.origins.of(source).origin
        provenance = (finding.observation.provenance or Provenance(origin))._replace(origin=origin)
        operands = [(name, feeds[name].reshape(-1)) for name in freed]
        worst = [(name, flat[_place(finding, gaps, flat.size) :][:1]) for name, flat in operands]
        inner = [name for name in freed if name not in self._whole.ports]
        lever = lever_of(self.oracle, feeds | self._real, feeds, inner) if self._effort.slope_runs else None
        return Sighting(replace(finding.observation, provenance=provenance), gaps, source, operands, worst, lever)

    def _is_far(self, name: str, operand: Array, worst: Array) -> bool:
        if not is_float(operand.dtype) or not operand.size or not self._real[name].size:
            return False
        real = np.concatenate([widened(tensors[name]).reshape(-1) for _, tensors in self._operands]).astype(float)
        value, sizes = abs(float(worst[0])), abs(real)
        is_flat = operand.size > 1 and widened(operand).std() * _FAR < real.std() and value * _FAR < sizes.max()
        return bool(is_flat or value * _FAR < sizes.min() or value > _FAR**2 * sizes.max())


def _place(finding: Finding, gaps: Sequence[Gap], size: int) -> int:
    """The element of an operand that stands where the worst one does in the result."""
    gap = next((gap for gap in gaps if finding.mismatch and gap.name == finding.mismatch.output), None)
    if gap is None or finding.mismatch is None or not gap.a.ndim:
        return 0
    return int(np.ravel_multi_index(finding.mismatch.index, gap.a.shape)) * size // gap.a.size
