"""Feeds inputs through both graphs until one shows a difference or the budget ends."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from equiv.graph.walk import constant_tensors
from equiv.inputs.expand import Example, expand, plan
from equiv.inputs.fill import IEEE_KINDS
from equiv.inputs.hints import gather_hints
from equiv.inputs.recipe import CORE_TURNS, Recipe, nth_recipe
from equiv.isolation.steps import announce
from equiv.oracle.judgement import Judgement
from equiv.oracle.oracle import NOISE_RUNS
from equiv.runtime.session import RuntimeFailure
from equiv.search.branches import Branches
from equiv.search.conclusion import Conclusion, conclude, noisiest_operator
from equiv.search.evidence import Evidence
from equiv.search.memory import Failures, OriginalRuns
from equiv.search.pair import Decided, Pair
from equiv.search.prober import Prober
from equiv.search.steer import steered
from equiv.search.task import Outcome, Task
from equiv.search.witness import lost_default, outcome_of, shrunk
from equiv.text import counted
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Measurement, Verdict

_ENOUGH = 10  # valid inputs, unless fewer were asked for
_SPARE_ATTEMPTS = 250
_FATAL_BEFORE_TAME = 2
_STEERED_BRANCHES = 6
_BRANCHES_NOTED = 5
_PLAIN_KINDS = ("normal", "sparse", "negative", "positive", "uniform")


def search(task: Task) -> Outcome:
    try:
        pair = Pair(task)
    except Decided as decided:
        return Outcome(decided.result)
    return _Search(pair).run()


class _Search:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._task, self._oracle, self._domain = pair, pair.task, pair.oracle, pair.domain
        task, protos = pair.task, (pair.oracle.original.flat.proto, pair.oracle.optimized.flat.proto)
        self._hints = gather_hints(list(zip(protos, pair.touched, strict=True)))
        weight_sizes = dict.fromkeys(
            dim for tensor in constant_tensors(protos[0].graph).values() for dim in tensor.dims
        )
        self._prober = Prober(self._domain, tuple(size for size in weight_sizes if size > 1)[:6])
        thrifty = task.settings.shortcuts and not task.light
        self._evidence = Evidence(
            thrifty=thrifty, costly=task.costly, measure=bool(pair.changed_outputs) and not task.hasty
        )
        self._branches = Branches(pair)
        self._failures = Failures(task)
        shared = thrifty and task.has_siblings and task.runtime.provider.repeatable
        self._shared_runs = OriginalRuns(self._oracle.original) if shared else None
        self._deadline = time.monotonic() + (task.settings.time or float("inf"))
        self._attempts = self._examples = self._void = 0
        self._worst: tuple[Judgement, Feeds, Example | None] | None = None

    def run(self) -> Outcome:
        steer_at = self._task.examples * 3 // 4 if self._task.examples < 10**6 else 200
        for example in self._examples_in_order():
            if self._done():
                break
            self._try_variants(example)
            if self._examples >= steer_at:
                steer_at = 10**12
                self._steer()
        return self._outcome()

    def _done(self) -> bool:
        failed = self._worst is not None and self._worst[0].verdict is Verdict.DIFFERENT
        out_of_time = self._examples > 0 and time.monotonic() > self._deadline
        hopeless = self._attempts > _SPARE_ATTEMPTS + 5 * self._examples
        return failed or out_of_time or hopeless or self._examples >= self._task.examples

    def _examples_in_order(self) -> Iterator[Example]:
        task, domain = self._task, self._domain
        yield from self._failures.fetch(domain)
        point = plan(Recipe(), domain, self._hints).point
        yield from (Example(Recipe(), point, sample=index, mutated=False) for index in range(len(domain.samples)))
        for index in count():
            recipe = nth_recipe(index, task.settings.seed, task.drawn)
            if recipe.values in IEEE_KINDS and not task.runtime.provider.ieee and not task.original_runtime:
                recipe = replace(recipe, values="normal")
            example = replace(plan(recipe, domain, self._hints), tame=len(task.fatal) >= _FATAL_BEFORE_TAME)
            if domain.samples:
                yield replace(example, sample=index % len(domain.samples))
            # Where only the samples run, inputs made from nothing would waste the budget.
            if not domain.samples or self._prober.has_foothold or index < 3:
                yield example

    def _try_variants(self, example: Example) -> None:
        variants: Iterable[Example] = self._prober.variants(example) if example.mutated else [example]
        for variant in variants:
            if self._try(expand(variant, self._domain, self._hints), variant):
                self._prober.accept(variant)
                return
            if self._done():
                return

    def _try(self, feeds: Feeds, example: Example | None) -> bool:
        """Whether the original accepted the input."""
        self._attempts += 1
        if self._attempts in self._task.fatal:
            self._prober.reject("the runtime died or hung")
            return False
        announce("attempt", (self._attempts, self._examples, feeds))
        optimized = self._oracle.optimized
        at_once = optimized.runtime.overlap and not optimized.stateful
        if at_once and self._shared_runs and self._shared_runs.has(feeds):
            at_once = False
        with optimized.running(feeds) if at_once else nullcontext():
            return self._compare(feeds, example)

    def _compare(self, feeds: Feeds, example: Example | None) -> bool:
        try:
            outputs = (self._shared_runs or self._oracle.original).run(feeds)
        except RuntimeFailure as failure:
            self._prober.reject(str(failure))
            return False
        # An edge case can at worst be a warning, so once there is one it deserves no more noise runs.
        runs = 1 if self._worst and self._oracle.edge_of(feeds) else NOISE_RUNS
        judgement = self._oracle.judge(feeds, outputs, runs=runs, worth_noise=self._evidence.worth_noise)
        self._examples += 1
        self._branches.observe(feeds)
        if judgement.verdict is Verdict.INCONCLUSIVE:
            self._void += 1
        elif judgement.verdict is not Verdict.DIFFERENT and not (judgement.kind is Kind.EDGE and judgement.gap):
            recipe = example.recipe if example else Recipe("steered")
            plain = recipe.values in _PLAIN_KINDS and recipe.sizes != "longest" and 0.1 <= recipe.scale <= 10
            self._evidence.add(feeds, judgement, unit_scale=plain and recipe.scale <= 1, plain=plain)
        if judgement.verdict in (Verdict.DRIFT, Verdict.DIFFERENT) and (
            not self._worst or judgement.rank > self._worst[0].rank
        ):
            self._worst = replace(judgement, gaps=()), feeds, example
        return True

    def _steer(self) -> None:
        runs = 16 if self._task.costly else 400 if self._task.light else 48
        wanted = [branch for branch in self._branches.unreached if branch.steerable and branch.closest is not None]
        for branch in wanted[:_STEERED_BRANCHES]:
            if branch.best and branch.closest is not None and not self._done():
                distance = partial(self._branches.distance, branch)
                if feeds := steered(branch.closest, distance, self._domain, runs, self._task.settings.seed):
                    self._try(feeds, None)

    def _outcome(self) -> Outcome:
        pair, settings = self._pair, self._task.settings
        judgement, feeds, example = self._worst or (Judgement(Verdict.EQUIVALENT), None, None)
        figures: dict[str, Any] = {"examples": self._examples, "rejected": sum(self._prober.complaints.values())}
        measurement = None
        if judgement.verdict is not Verdict.DIFFERENT:
            if pair.lost_defaults:
                judgement, feeds, example = lost_default(pair), None, None
            conclusion = self._conclusion()
            figures |= {"region_runs": conclusion.region_runs, "notes": tuple(conclusion.notes)}
            measurement = self._measurement(conclusion.smallest_fault)
            doubt = conclusion.judgement
            fails_anyway = settings.strict and judgement.verdict is Verdict.DRIFT
            if doubt and (doubt.verdict is Verdict.DIFFERENT or not fails_anyway):
                return outcome_of(pair, doubt, conclusion.witness, measurement, **figures)
        fails = judgement.verdict is Verdict.DIFFERENT or settings.strict
        if example and fails:
            self._failures.save(example)
        cheap = self._task.light and not self._task.hasty
        if feeds is not None and (fails or cheap):
            announce("found", outcome_of(pair, judgement, feeds, measurement, **figures))
            judgement, feeds = shrunk(pair, judgement, feeds, example, self._hints)
        return outcome_of(pair, judgement, feeds, measurement, **figures)

    def _conclusion(self) -> Conclusion:
        announce("attempt", None)
        shortfall = self._shortfall()
        if shortfall or self._task.hasty:
            return Conclusion(shortfall)
        conclusion = conclude(self._pair, self._evidence)
        conclusion.judgement = conclusion.judgement or self._unreached_change()
        conclusion.notes += [f"never reached {branch.text}" for branch in self._branches.unreached[:_BRANCHES_NOTED]]
        if self._examples < min(CORE_TURNS, self._task.examples):
            conclusion.notes.append("the time ended before each kind of input had its turn")
        return conclusion

    def _measurement(self, smallest_fault: float | None) -> Measurement:
        evidence = self._evidence
        measurement = replace(evidence.measurement(), smallest_fault=smallest_fault)
        if self._task.hasty:
            return measurement
        if evidence.worst and evidence.worst.gap and evidence.ordinary and not self._task.settings.fixed_rule_only:
            measurement = replace(measurement, noisiest_operator=noisiest_operator(self._oracle, evidence.ordinary[0]))
        if self._task.original_runtime or not self._task.runtime.provider.repeatable:
            for feeds in evidence.ordinary:
                self._oracle.measure_run_to_run(feeds)
        return measurement

    def _shortfall(self) -> Judgement | None:
        useful = self._examples - self._void
        if useful >= min(_ENOUGH, self._task.examples):
            return None
        if self._void > useful:
            cause = "rounding alone changes the outputs' shapes; give samples with --inputs"
        elif sum(self._prober.complaints.values()) > useful:
            cause = self._prober.advice()
        else:
            cause = "raise --time"
        return Judgement(Verdict.INCONCLUSIVE, message=f"only {counted(useful, 'input')} could be compared: {cause}")

    def _unreached_change(self) -> Judgement | None:
        for branch in self._branches.unreached:
            if branch.changed and branch.steerable:
                message = f"no input reached {branch.text}, which changed; give one that does with --inputs"
                return Judgement(Verdict.INCONCLUSIVE, message=message)
        if unwatched := self._branches.unwatched:
            message = f"too many subgraphs changed to know that inputs reached {unwatched[0]}; check the model in parts"
            return Judgement(Verdict.INCONCLUSIVE, message=message)
        return None
