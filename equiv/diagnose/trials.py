"""Asks, within a time budget, whether a variant of a failure still fails in the same way."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from equiv.decide import Outcome, decide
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


def with_feeds(outcome: Outcome, feeds: Feeds | None) -> Outcome:
    observation = replace(outcome.finding.observation, feeds=feeds)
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
        self, original: Model, feeds: Feeds | None, optimized: Model | None = None, domain: Domain | None = None
    ) -> bool:
        """Keeps this variant if it fails too. Where there is a pass, it makes the optimized model."""
        if pipeline := self.best.pipeline:
            case = self.with_pass(original, pipeline, feeds, domain)
            if case and any(self.with_pass(original, other, case.feeds) for other in self.innocent):
                return False
            return self.keep(case)
        return self.keep(self._with_pair(original, optimized or original, feeds, domain))

    def call(self, function: Callable[..., T], *arguments: Any) -> T | None:
        """None if the worker dies or refuses."""
        try:
            return self._caller.call(function, *arguments, timeout=self._timeout())
        except (WorkerFailed, EquivError):
            return None

    def with_pass(
        self, model: Model, pipeline: Pipeline, feeds: Feeds | None, domain: Domain | None = None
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
        case = self._with_pair(model, applied.model, feeds, domain)
        return case and replace(case, pipeline=pipeline)

    def _with_pair(self, original: Model, optimized: Model, feeds: Feeds | None, domain: Domain | None) -> Case | None:
        """With a `domain`, the input is shrunk within it."""
        graph, is_whole, shrink = Graph(original), original is self.task.original, domain is not None
        free = Domain(tuple(graph.ports.values()), {}, {name: Values() for name in graph.ports})
        domain = domain or (self.task.domain if is_whole else free)
        if feeds and not is_whole and self._failure.kind is not Kind.EDGE:  # so an empty cache stays ordinary
            domain = replace(domain, samples=(feeds,))
        outputs = tuple(name for name in self.task.settings.outputs if name in graph.outputs)
        settings = replace(self.task.settings, outputs=outputs, timeout=self._timeout())
        task = replace(self.task, original=original, optimized=optimized, settings=settings, domain=domain)
        witness = Witness(feeds, self._failure.origin)
        ledger = guarded_recheck(self._caller, task, witness, shrink=shrink, locally=self.locally and is_whole)
        outcome = decide(ledger, settings)
        return Case(original, optimized, None, outcome) if _symptom(outcome.result) == _symptom(self._failure) else None

    def _timeout(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return min(self.task.settings.timeout, left + 5)


def _symptom(result: Result) -> object:
    """The verdict and kind; for an invalid model also how the complaint starts, or a cut could swap the cause."""
    complaint = re.sub(r"'.*?'|\(.*?\)", "", result.message) if result.kind is Kind.INVALID else ""
    return result.label, re.findall("[A-Za-z]+", complaint)[:9]
