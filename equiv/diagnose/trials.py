"""Asks, within a time budget, whether a variant of a failure still fails in the same way."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from equiv.decide import Outcome, decide
from equiv.diagnose.cutting import feeds_of_a_piece
from equiv.errors import EquivError
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.ledger import Ledger
from equiv.ops.demands import Values
from equiv.optimizers.apply import apply
from equiv.optimizers.family import Pipeline
from equiv.search.guarded import guarded_recheck
from equiv.search.task import Task, Witness
from equiv.text import crash_site
from equiv.tolerance import Feeds
from equiv.verdict import Kind, Result, Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    """A failure. Without a pipeline, the two models were given; without `optimized`, the pass crashed."""

    original: Model
    optimized: Model | None
    pipeline: Pipeline | None
    outcome: Outcome

    @property
    def feeds(self) -> Feeds | None:
        return self.outcome.finding.observation.feeds

    @property
    def earlier(self) -> tuple[Feeds, ...]:
        return self.outcome.finding.observation.earlier


def with_feeds(outcome: Outcome, feeds: Feeds | None) -> Outcome:
    return _with(outcome, feeds=feeds)


def with_earlier(outcome: Outcome, earlier: Sequence[Feeds]) -> Outcome:
    return _with(outcome, earlier=tuple(earlier))


def _with(outcome: Outcome, **fields: Any) -> Outcome:
    observation = replace(outcome.finding.observation, **fields)
    return replace(outcome, finding=replace(outcome.finding, observation=observation))


class OutOfTime(Exception):
    pass


class Trials:
    def __init__(self, caller: Caller, task: Task, case: Case) -> None:
        self._caller, self.task, self._failure = caller, task, case.outcome.result
        self.best = case
        self.innocent: list[Pipeline] = []  # a variant on which one of these fails too shows another fault
        self.locally = case.outcome.finding.observation.local
        self._deadline = time.monotonic() + task.settings.diagnose_time

    def keep(self, case: Case | None) -> bool:
        self.best = case or self.best
        return case is not None

    def attempt(
        self,
        original: Model,
        feeds: Feeds | None,
        optimized: Model | None = None,
        domain: Domain | None = None,
        earlier: Sequence[Feeds] | None = None,
    ) -> bool:
        """Keeps this variant if it fails too. Where there is a pass, it makes the optimized model.

        Unless `earlier` inputs are given, it runs after those of the best case.
        """
        if pipeline := self.best.pipeline:
            case = self.with_pass(original, pipeline, feeds, domain, earlier)
            if case and any(self.with_pass(original, other, case.feeds) for other in self.innocent):
                return False
            return self.keep(case)
        return self.keep(self._with_pair(original, optimized or original, feeds, domain, earlier))

    def call(self, function: Callable[..., T], *arguments: Any) -> T | None:
        """None if the worker dies or refuses."""
        try:
            return self._caller.call(function, *arguments, timeout=self._timeout())
        except (WorkerFailed, EquivError):
            return None

    def with_pass(
        self,
        model: Model,
        pipeline: Pipeline,
        feeds: Feeds | None,
        domain: Domain | None = None,
        earlier: Sequence[Feeds] | None = None,
    ) -> Case | None:
        applied = apply(self._caller, pipeline, model, self.task.runtime, self._timeout())
        if applied.crash and self._failure.verdict is Verdict.CRASHED:
            if applied.timed_out and self._timeout() < self.task.settings.timeout:
                raise OutOfTime  # it was cut short, which says nothing
            same = crash_site(applied.crash) == crash_site(self._failure.message)
            outcome = with_feeds(decide(Ledger(crash=applied.crash), self.task.settings), feeds)
            return Case(model, None, pipeline, outcome) if same else None
        if applied.model is None or not applied.matched or self._failure.verdict is Verdict.CRASHED:
            return None
        case = self._with_pair(model, applied.model, feeds, domain, earlier)
        return case and replace(case, pipeline=pipeline)

    def _with_pair(
        self,
        original: Model,
        optimized: Model,
        feeds: Feeds | None,
        domain: Domain | None,
        earlier: Sequence[Feeds] | None,
    ) -> Case | None:
        """With a `domain`, the input is shrunk within it."""
        graph, is_whole, shrink = Graph(original), original is self.task.original, domain is not None
        free = Domain(tuple(graph.ports.values()), {}, {name: Values() for name in graph.ports})
        domain = domain or (self.task.domain if is_whole else free)
        if feeds and not is_whole and self._failure.kind is not Kind.EDGE:  # so an empty cache stays ordinary
            domain = replace(domain, samples=(feeds,))
        outputs = tuple(name for name in self.task.settings.outputs if name in graph.outputs)
        settings = replace(self.task.settings, outputs=outputs, timeout=self._timeout())
        task = replace(self.task, original=original, optimized=optimized, settings=settings, domain=domain)
        witness = Witness(
            feeds, self._failure.origin, self._earlier_for(original) if earlier is None else tuple(earlier)
        )
        ledger = guarded_recheck(self._caller, task, witness, shrink=shrink, locally=self.locally and is_whole)
        outcome = with_earlier(decide(ledger, settings), witness.earlier)
        is_one_model = self.task.settings.cross_provider
        is_the_same = _symptom(outcome.result, is_one_model) == _symptom(self._failure, is_one_model)
        return Case(original, optimized, None, outcome) if is_the_same else None

    def _earlier_for(self, model: Model) -> tuple[Feeds, ...]:
        """The best case's earlier inputs, as they reach a piece of its model."""
        best = self.best
        carried = (self.call(feeds_of_a_piece, best.original, model, own, self.task.runtime) for own in best.earlier)
        return tuple(feeds for feeds in carried if feeds is not None)

    def _timeout(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return min(self.task.settings.timeout, left + 5)


def _symptom(result: Result, is_one_model: bool) -> object:
    """The verdict and kind; for a runtime's refusal also how the complaint starts, or a cut could swap the cause."""
    is_a_refusal = result.kind is Kind.INVALID or (is_one_model and result.kind is Kind.RUNTIME_ERROR)
    complaint = re.sub(r"'.*?'|\".*?\"|\(.*?\)", "", result.message) if is_a_refusal else ""
    return result.label, re.findall("[A-Za-z]+", complaint)[:9]
