"""Feeds inputs through both whole graphs, and keeps what they show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from hypothesis import strategies as st

from equiv.deadline import Deadline
from equiv.decide import Finding, judge
from equiv.inputs.dimensions import SIZE_KINDS, STEP_KINDS, spanning
from equiv.inputs.expand import Example, expand, plan, point_of
from equiv.inputs.landmarks import landmarks
from equiv.inputs.recipe import TELLING, Recipe, recipes, with_specials
from equiv.isolation.steps import announce
from equiv.ledger import Limitation
from equiv.oracle.gaps import Leaves
from equiv.runtime.backend import NeedsAConstant, RuntimeFailure
from equiv.search.coverage import Coverage
from equiv.search.drawing import explore
from equiv.search.pair import Pair
from equiv.search.whole.failures import Failures
from equiv.search.whole.figures import Tolerances
from equiv.search.whole.rejections import Rejections
from equiv.search.whole.steps import run_steps
from equiv.search.whole.wide_integers import with_wide_integers
from equiv.text import counted
from equiv.tolerance import Feeds
from equiv.verdict import Kind

# For a model that rejects nearly everything: enough to climb the ladder of sizes, and a few for each that it took.
_SPARE_ATTEMPTS, _ATTEMPTS_PER_INPUT = 250, 5
_FATAL_BEFORE_TAME = 2  # one death may be chance
_PLAIN_KINDS = ("normal", "sparse", "negative", "positive", "uniform")
_FIRST_PLAIN = 3  # examples, which give the rest sizes that are known to run
_ROUND = 200  # draws under --time, after which Hypothesis starts afresh and so forgets its history
_DRAWN_SIZES = [kind for kind in SIZE_KINDS if kind != "longest"]  # those are costly, and have had their turns
_WEIGHT_SIZES = 6  # of the first layers, which are those that an input has to fit


class Sampler:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._task, self._oracle, self._domain = pair, pair.task, pair.oracle, pair.domain
        task, effort, graphs = pair.task, pair.task.effort, (pair.oracle.original.graph, pair.oracle.optimized.graph)
        changed = [node for c in pair.changes for node in c.before], [node for c in pair.changes for node in c.after]
        self._landmarks = landmarks(self._domain, list(zip(graphs, changed, strict=True)))
        weight_sizes = dict.fromkeys(dim for tensor in graphs[0].constants.values() for dim in tensor.dims if dim > 1)
        self.rejections = Rejections(self._domain, tuple(weight_sizes)[:_WEIGHT_SIZES])
        noise = effort.noise if pair.changed_outputs else replace(effort.noise, first_inputs=0)
        self.coverage = Coverage(self._oracle, effort, noise)
        self.tolerances = Tolerances(is_absolute=pair.task.settings.fixed_rule_only)
        self._failures = Failures(task)
        sides = (side for side in (pair.oracle.original, pair.oracle.optimized) if side.runtime.provider.guest)
        loads_each_shape = any(side.session.backend.loads_each_shape for side in sides)
        self._shapes = pair.few_shapes if loads_each_shape else None
        self._deadline = task.settings.deadline
        self._filling: Deadline | None = None  # until when inputs run beyond the planned ones
        self._told, self._seed = _FIRST_PLAIN, task.settings.seed << 32
        self._attempts = self._replayed = self.examples = self.generated = 0
        self._ran_out_of_time = False
        self._taken_over: set[int] = set()
        self._ratio: float | None = None
        self._kept: Leaves | None = None  # the original's last outputs, while they are wanted
        self.void: Counter[str] = Counter()  # why inputs were no evidence
        self.sizes: dict[str, tuple[int, int]] = {}  # the least and the greatest that were compared
        self.refused: Counter[str] = Counter()  # the greatest sizes of the inputs that the original rejected
        self.samples: list[Feeds] = []  # those of the user's that the original accepted
        self.refused_by_a_guest: str | None = None  # of an ordinary input that the original takes on the CPU
        self.refused_samples: dict[int, str] = {}
        self.findings: dict[object, Finding] = {}  # the first of each sort, and each that a sample shows

    @property
    def failed(self) -> bool:
        return any(finding.is_fault for finding in self.findings.values())

    def begin(self) -> None:
        """Stored failures, the user's samples, the steps of a state, the plainest examples, and special values."""
        domain, seed = self._domain, self._task.settings.seed << 32
        self._run_until_a_fault(self._failures.fetch(domain)[: self._task.effort.replayed_inputs])
        self._replayed = self.examples
        if not self.failed:  # an earlier run takes no input from this one
            self.examples = 0
        self._run_samples()
        if not self.failed and (refuting := self._pair.proof.refuted_by):
            self.run_feeds(refuting)
        if not self.failed and self._pair.proof.claim:
            self._oracle.plan = replace(self._oracle.plan, presumed_rounding=self._task.effort.rounding_once_proved)
        if domain.feedbacks:
            run_steps(domain, seed, lambda example: None if self._done() else self._run_keeping(example))
        for example in self._telling(_FIRST_PLAIN):
            if not (self._done() or self._takes_over_for(example)):
                self._scored(example)
        if self._pair.changed_outputs:  # however few inputs there are to be, since no proof covers these
            special = with_specials(values.specials for values in domain.values.values())
            self._run_until_a_fault(plan(replace(recipe, seed=seed + at), domain) for at, recipe in enumerate(special))
        if self._task.original_runtime:
            self._run_until_a_fault(with_wide_integers(domain, seed))

    def sample(self, aimed: Sequence[Example]) -> None:
        """The `aimed` examples, the other telling ones, and then draws. Half of the time is kept for the regions."""
        self._run_until_done(aimed)
        most = max(0, int(self._task.effort.telling_share * self._pair.examples) - len(aimed))
        self._sample(most, self._deadline.share(2))

    def use_up_the_time(self) -> None:
        if self._task.effort.fills_the_time:
            self._sample(0, self._deadline)

    def _sample(self, telling: int, share: Deadline) -> None:
        if self._task.effort.fills_the_time:
            self._filling, telling = share, len(TELLING)
        for example in self._telling(telling)[self._told :]:
            if not self._done():
                self._told += 1
                self._scored(example)
        has_specials = any(values.specials for values in self._domain.values.values())
        starts = st.sampled_from([None, *range(len(self._domain.samples))])
        strategy = st.tuples(recipes(size_kinds=_DRAWN_SIZES, specials=has_specials), starts)
        while not self._done():
            draws = _ROUND if self._filling else min(_ROUND, self._pair.examples - self.examples)
            explore(self._drawn, strategy, max(draws, _FIRST_PLAIN), self._seed, self._done)
            self._seed += 1

    def run(self, example: Example) -> Feeds | None:
        """The input, or that of a stand-in, if the plan allows it and the original accepted one."""
        if example.mutated and self.generated >= self._task.effort.generated_inputs:
            return None
        self.generated += example.mutated
        example = self._shapes.fitted(example) if self._shapes else example
        for variant in self.rejections.variants(example) if example.mutated else [example]:
            feeds = expand(variant, self._domain, self._landmarks)
            if self.run_feeds(feeds, variant):
                self.rejections.accept(variant)
                return feeds
            if self._is_hopeless():
                break
        return None

    def run_feeds(self, feeds: Feeds, example: Example | None = None) -> bool:
        """Whether the original accepted the input."""
        self._attempts, self._ratio = self._attempts + 1, None
        if self._attempts in self._task.fatal:
            self.rejections.reject("the runtime died or hung")
            return False
        optimized, shared = self._oracle.optimized, self._pair.shared_runs
        announce("status", self._status())
        announce("attempt", (self._attempts, self.examples, feeds))
        try:
            with nullcontext() if shared and shared.has(feeds) else optimized.running(feeds):
                outputs = (shared or self._oracle.original).run(feeds)
                self._compare(feeds, outputs, example)
        except RuntimeFailure as failure:
            self.rejections.reject(str(failure))
            self._note_a_guests_refusal(feeds, failure)
            self.refused |= Counter(point_of(feeds, self._domain))
            return False
        finally:
            announce("attempt", None)
        return True

    def run_if_taken(self, feeds: Feeds) -> None:
        """For an input that the original may well reject, which then says nothing of the search."""
        with suppress(RuntimeFailure):
            self._oracle.original.run(feeds)
            self.run_feeds(feeds)

    def limitations(self) -> Iterator[Limitation]:
        if self._replayed:
            inputs = counted(self._replayed, "input")
            yield Limitation(
                f"it replayed {inputs} that had failed before, from the folder for reproducers", varies=True
            )
        if self._ran_out_of_time:
            yield Limitation(f"the time ended after {counted(self.examples, 'input')}", varies=True)
        complaints = self.rejections.complaints
        if self._task.function and complaints and (complaints.total() > self.examples / 4 or self.rejections.avoided):
            tried = counted(complaints.total() + self.examples, "input")
            yield Limitation(
                f"the source refused {complaints.total():,} of {tried} ({complaints.most_common(1)[0][0]})"
            )
        if self._shapes and self._task.effort.generated_inputs:
            shapes = counted(len(self._shapes.used), "shape")
            yield Limitation(f"this runtime loads the model anew for each shape, so generated inputs had {shapes}")
        if self._task.fatal:
            yield Limitation(f"the runtime died or hung on {counted(len(self._task.fatal), 'input')}")
        if unmeasured := 0 if self._task.settings.fixed_rule_only else self.coverage.thrift.unmeasured:
            yield Limitation(f"noise was not measured on {counted(unmeasured, 'input')} with a gap like earlier ones")
        if presumed := self.coverage.thrift.presumed:
            yield Limitation(f"noise was not measured on {counted(presumed, 'input')} with a gap well within rtol")

    def _takes_over_for(self, example: Example) -> bool:
        """An input of the audit stands in for a plain example of the same sizes."""
        takes_any, values = self._task.effort.reuses_other_values, example.recipe.values
        runs = (
            run
            for run in self._pair.audited.runs
            if run.example.point == example.point and (takes_any or run.example.recipe.values == values)
        )
        run = next((run for run in runs if id(run) not in self._taken_over), None)
        if run is None or example.sample is not None:
            return False
        self._taken_over.add(id(run))
        self.rejections.accept(run.example)
        with self._oracle.optimized.having_given(run.optimized):
            self._compare(run.feeds, run.original, run.example)
        return True

    def _note_a_guests_refusal(self, feeds: Feeds, failure: RuntimeFailure) -> None:
        original = self._oracle.original
        is_excused = isinstance(failure, NeedsAConstant) or original.function
        if original.runtime.provider.guest and not (is_excused or self._oracle.origins.of(feeds).oddity):
            with suppress(RuntimeFailure):
                if on_cpu := original.on_cpu:
                    on_cpu.run(feeds)
                    self.refused_by_a_guest = self.refused_by_a_guest or str(failure)

    def _run_until_a_fault(self, examples: Iterable[Example]) -> None:
        for example in examples:
            if self.failed:
                return
            self.run(example)

    def _run_until_done(self, examples: Iterable[Example]) -> None:
        for example in examples:
            if self._done():
                return
            self._scored(example)

    def _run_samples(self) -> None:
        point = plan(Recipe(), self._domain).point
        for at in range(len(self._domain.samples)):
            if (feeds := self.run(Example(Recipe(), point, sample=at, mutated=False))) is None:
                self.refused_samples[at] = self.rejections.last_complaint
            else:
                self.samples.append(feeds)

    def _run_keeping(self, example: Example) -> tuple[Feeds, Leaves] | None:
        self._kept = {}
        feeds = self.run(example)
        outputs, self._kept = self._kept, None
        return (feeds, outputs) if feeds else None

    def _compare(self, feeds: Feeds, outputs: Leaves, example: Example | None) -> None:
        # An odd input can at worst be a warning, so once there is one it deserves no more noise runs.
        is_warned = any(finding.is_drift for finding in self.findings.values())
        runs = 1 if is_warned and self._oracle.origins.of(feeds).oddity else None
        observation, gaps = self._oracle.compare(feeds, outputs, runs=runs, worth_noise=self.coverage.worth_noise)
        finding = judge(observation)
        self.examples += 1
        self._kept = None if self._kept is None else outputs
        if finding.is_void or finding.is_left_open:
            self.void[finding.message] += 1
        if finding.is_void:
            return
        self.sizes = spanning(self.sizes, point_of(feeds, self._domain))
        self._ratio = None if finding.discrepancy else finding.measurement.ratio
        if finding.is_evidence:
            is_plain = example is not None and _is_plain(example)
            self.coverage.add(feeds, gaps, plain=is_plain)
            if finding.kind is not Kind.EDGE:
                is_unit = example is not None and is_plain and example.recipe.scale <= 1
                self.tolerances.add(gaps, finding.measurement, unit_scale=is_unit)
        if finding.is_worth_keeping:
            self._keep(finding, example)

    def _keep(self, finding: Finding, example: Example | None) -> None:
        if finding.rank not in self.findings:
            self.findings[finding.rank] = finding
            if example and finding.fails(self._task.settings.strict):
                self._failures.save(example)
        elif example and not example.mutated and finding.differs:
            self.findings[example.sample] = finding

    def _telling(self, count: int) -> list[Example]:
        """Every other one starts from a sample, if there are any."""
        seed, samples = self._task.settings.seed << 32, len(self._domain.samples)
        return [
            self._planned(replace(recipe, seed=seed + at), at % samples if samples and at % 2 else None)
            for at, recipe in enumerate(TELLING[:count])
        ]

    def _planned(self, recipe: Recipe, sample: int | None) -> Example:
        task = self._task
        if recipe.values == "extremes" and not (task.runtime.provider.traits.holds_extremes or task.original_runtime):
            recipe = replace(recipe, values="normal")
        return replace(plan(recipe, self._domain), tame=len(task.fatal) >= _FATAL_BEFORE_TAME, sample=sample)

    def _drawn(self, draw: tuple[Recipe, int | None]) -> float | None:
        return self._scored(self._planned(*draw))

    def _scored(self, example: Example) -> float | None:
        """Hypothesis steers toward the inputs whose gap comes nearest to outrunning its noise."""
        if self._domain.samples and example.sample is None and self.rejections.has_no_foothold:
            example = replace(example, sample=example.recipe.pick % len(self._domain.samples))
        self.run(example)
        return self._ratio or None

    def _status(self) -> str:
        done = f"{counted(self.examples, 'input')} compared"
        complaints = self.rejections.complaints
        return f"{done}, {complaints.total():,} rejected ({complaints.most_common(1)[0][0]})" if complaints else done

    def _is_hopeless(self) -> bool:
        return self._attempts > _SPARE_ATTEMPTS + len(self._domain.samples) + _ATTEMPTS_PER_INPUT * self.examples

    def _done(self) -> bool:
        if self.failed or self._is_hopeless() or self.generated >= self._task.effort.generated_inputs:
            return True
        is_planned = self.examples < self._pair.examples
        if self.refused_by_a_guest or not (is_planned or self._filling):
            return True
        deadline = self._deadline if is_planned else self._filling or self._deadline
        self._ran_out_of_time = not deadline.left and not self._owes_inputs()
        return self._ran_out_of_time

    def _owes_inputs(self) -> bool:
        """Those that a check without a time limit would run. Only the end of the whole time cuts them off."""
        return self.examples < min(self._pair.examples, self._task.effort.inputs_by_proof[self._pair.proof.claim])


def _is_plain(example: Example) -> bool:
    recipe = example.recipe
    is_usual = recipe.values in _PLAIN_KINDS and recipe.sizes not in ("longest", "limit", *STEP_KINDS)
    return is_usual and 0.1 <= recipe.scale <= 10 and not (example.aims or recipe.specials)
