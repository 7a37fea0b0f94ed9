"""Runs one search for each distinct graph that the passes made of a model."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

from equiv.engine.candidates import Candidate, Fingerprint
from equiv.engine.subject import Subject
from equiv.inputs.recipe import CORE_TURNS
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.runtime.providers import Provider
from equiv.search.guarded import guarded_search
from equiv.search.task import Outcome
from equiv.verdict import Result, Verdict

_EXAMPLES_IF_IDLE = 3  # enough to see that new annotations broke nothing


@dataclass(frozen=True)
class _Job:
    """Two jobs that compare equal have one outcome."""

    identity: object
    fired: bool
    candidate: Candidate = field(compare=False)


class Searches:
    """On one provider."""

    def __init__(self, pool: Pool, subject: Subject, provider: Provider, workers: int) -> None:
        self._pool, self._subject, self._provider, self._workers = pool, subject, provider, workers
        self._original = Fingerprint(subject.model)
        self.started: dict[_Job, Future[Outcome]] = {}

    def start_early(self, guesses: Sequence[Candidate]) -> None:
        """Gives spare workers graphs that passes will probably make. A wrong guess costs only time."""
        jobs = [job for guess in guesses if (job := self._job(guess, fired=True))]
        for job in jobs[: self._workers - 1]:
            self._start(job, min(self._workers, len(jobs) + 1), None, has_siblings=True)

    def start(self, candidates: Sequence[Candidate], fired: Sequence[bool], time: float | None) -> None:
        jobs = dict.fromkeys(filter(None, map(self._job, candidates, fired)))
        full = [job for job in jobs if job.fired]
        share = time and time * min(self._workers, len(full)) / max(len(full), 1)
        # The searches of a last, incomplete round have more cores each.
        last_round = full[len(full) - len(full) % self._workers :]
        for job in sorted(jobs, key=lambda job: job.fired):
            sharing = len(last_round) if job in last_round else self._workers
            self._start(job, sharing, share, has_siblings=len(full) > 1)

    def outcome(self, candidate: Candidate, fired: bool) -> Outcome:
        job = self._job(candidate, fired)
        return self.started[job].result() if job else _without_a_search(candidate)

    def _job(self, candidate: Candidate, fired: bool) -> _Job | None:
        graph, by_ort = candidate.fingerprint, candidate.pipeline.uses("ort")
        shortcuts = self._subject.settings.shortcuts
        if graph is None or graph.digest == self._original.digest:
            return None
        if not fired and (by_ort or (shortcuts and graph.same_program(self._original))):
            return None
        return _Job((graph.digest, by_ort, None if shortcuts else candidate.pipeline), fired, candidate)

    def _start(self, job: _Job, sharing: int, time: float | None, *, has_siblings: bool) -> None:
        if job not in self.started:
            self.started[job] = self._pool.submit(partial(self._search, job, sharing, time, has_siblings))

    def _search(self, job: _Job, sharing: int, time: float | None, has_siblings: bool, worker: Worker) -> Outcome:
        subject, candidate = self._subject, job.candidate
        assert candidate.applied.model and candidate.fingerprint
        task = subject.task(candidate.applied.model, subject.runtime(self._provider, sharing), candidate.pipeline)
        if job.fired:
            settings = replace(subject.settings, time=time)
            return guarded_search(worker, replace(task, settings=settings, has_siblings=has_siblings))
        same_nodes = candidate.fingerprint.structure == self._original.structure
        examples = (CORE_TURNS if task.light else _EXAMPLES_IF_IDLE) if same_nodes else subject.settings.examples
        settings = replace(subject.settings, examples=examples, time=None)
        outcome = guarded_search(worker, replace(task, settings=settings))
        return outcome if outcome.result.verdict is Verdict.DIFFERENT else _without_a_search(candidate)


def _without_a_search(candidate: Candidate) -> Outcome:
    applied = candidate.applied
    verdict = Verdict.CRASHED if applied.crash else Verdict.SKIPPED if applied.refusal else Verdict.UNCHANGED
    return Outcome(Result(verdict=verdict, message=applied.crash or applied.refusal or "the pass did not fire"))
