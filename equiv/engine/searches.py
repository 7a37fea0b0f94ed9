"""Shares the workers and the time among the searches of one model's passes."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from equiv.deadline import Deadline
from equiv.decide import decide
from equiv.engine.subject import Subject
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.ledger import Ledger
from equiv.search.remainder import search_to_the_end
from equiv.search.task import Task
from equiv.verdict import Result

_WORTH_REPEATING = 2  # times as long as it first took, since a search does its planned work again before any more


class Search(NamedTuple):
    """Two that compare equal give the same ledger."""

    identity: object
    fired: bool


class Searches:
    def __init__(self, pool: Pool, subject: Subject, workers: int) -> None:
        self._pool, self._subject, self._workers = pool, subject, workers
        self._ahead: dict[Search, Future[Ledger]] = {}
        self._held_back: dict[Search, Task] = {}  # from using up the time
        self._seconds: dict[Search, float] = {}

    def start_ahead(self, tasks: Mapping[Search, Task]) -> None:
        """Before the others are known, if these keep all workers busy. A share of the time needs their number."""
        if len(tasks) >= self._workers > 1 and not self._subject.settings.deadline.is_set:
            for search, task in tasks.items():
                job = partial(self._searched, search, replace(task, has_siblings=True), Deadline(), 1)
                self._ahead[search] = self._pool.submit(job)

    def start(self, tasks: Mapping[Search, Task], deadline: Deadline) -> dict[Search, Future[Ledger]]:
        """Where some have to wait for a worker, all keep to their planned work, since a later one may need longer."""
        futures, self._ahead = self._ahead, {}
        has_gone_ahead, full = bool(futures), [search for search in tasks if search.fired and search not in futures]
        for search in (search for search in tasks if not search.fired):
            futures[search] = self._pool.submit(partial(self._searched, search, tasks[search], deadline, 1))
        for search in full:
            task = replace(tasks[search], has_siblings=True) if has_gone_ahead else self._among(full, search, tasks)
            if task.effort.fills_the_time and len(full) > self._workers:
                self._held_back[search], task = task, replace(task, leaves_the_time=True)
            job = partial(self._searched, search, task, deadline, self._rounds_left(full, search))
            futures[search] = self._pool.submit(job)
        return futures

    def use_up_the_time(self, ledgers: Mapping[Search, Ledger], deadline: Deadline) -> dict[Search, Future[Ledger]]:
        """With further inputs for those that were held back, and have found no fault."""
        tasks, self._held_back = self._held_back, {}
        wanted = [search for search in tasks if not self._result(ledgers[search]).fails()]

        def further(search: Search, worker: Worker) -> Ledger:
            first, rounds_left = ledgers[search], self._rounds_left(wanted, search)
            if deadline.share(rounds_left).left < _WORTH_REPEATING * self._seconds[search]:
                return first
            second = self._searched(search, self._among(wanted, search, tasks), deadline, rounds_left, worker)
            if self._result(second).fails():
                return second
            # Each may have drawn an input that the other did not.
            worst = max(
                second, first, key=lambda ledger: (not ledger.was_cut_short, self._result(ledger).verdict.severity)
            )
            return replace(worst, observations=(*first.observations, *second.observations))

        return {search: self._pool.submit(partial(further, search)) for search in wanted}

    def _among(self, queue: Sequence[Search], search: Search, tasks: Mapping[Search, Task]) -> Task:
        """The searches of a last, incomplete round have more cores each."""
        task, last_round = tasks[search], queue[len(queue) - len(queue) % self._workers :]
        sharing = len(last_round) if search in last_round else self._workers
        return replace(task, runtime=self._subject.runtime(task.runtime.provider, sharing), has_siblings=len(queue) > 1)

    def _rounds_left(self, queue: Sequence[Search], search: Search) -> int:
        return math.ceil((len(queue) - queue.index(search)) / self._workers)

    def _result(self, ledger: Ledger) -> Result:
        return decide(ledger, self._subject.settings).result

    def _searched(self, search: Search, task: Task, deadline: Deadline, rounds_left: int, worker: Worker) -> Ledger:
        """Its share of the time is taken as it starts, so it gets what earlier searches left."""
        start, settings = time.monotonic(), replace(task.settings, deadline=deadline.share(rounds_left))
        ledger = search_to_the_end(worker, replace(task, settings=settings))
        self._seconds[search] = time.monotonic() - start
        return ledger
