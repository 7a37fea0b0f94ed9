"""Runs one search for each distinct graph that the passes made of a model."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

from equiv.engine.candidates import Candidate, Fingerprint
from equiv.engine.subject import Subject
from equiv.evidence import Evidence
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.runtime.providers import Provider
from equiv.search.guarded import guarded_search
from equiv.search.task import FEWEST_EXAMPLES

_EXAMPLES_IF_IDLE = 3  # enough to see that new annotations broke nothing
_IDLE = "the pass did not fire"


@dataclass(frozen=True)
class _Job:
    """Two jobs that compare equal give the same evidence."""

    identity: object
    fired: bool
    candidate: Candidate = field(compare=False)


class Searches:
    """On one provider."""

    def __init__(self, pool: Pool, subject: Subject, original: Fingerprint, provider: Provider, workers: int) -> None:
        self._pool, self._subject, self._original, self._provider, self._workers = (
            pool,
            subject,
            original,
            provider,
            workers,
        )
        self.started: dict[_Job, Future[Evidence]] = {}

    def start(self, candidates: Sequence[Candidate], fired: Sequence[bool], time: float | None) -> None:
        jobs = dict.fromkeys(filter(None, map(self._job, candidates, fired)))
        full = [job for job in jobs if job.fired]
        share = time and time * min(self._workers, len(full)) / max(len(full), 1)
        # The searches of a last, incomplete round have more cores each.
        last_round = full[len(full) - len(full) % self._workers :]
        for job in sorted((job for job in jobs if job not in self.started), key=lambda job: job.fired):
            sharing = len(last_round) if job in last_round else self._workers
            self.started[job] = self._pool.submit(partial(self._search, job, sharing, share, len(full) > 1))

    def evidence(self, candidate: Candidate, fired: bool) -> Evidence:
        job = self._job(candidate, fired)
        found = self.started[job].result() if job else candidate.evidence
        return replace(found, idle=None if fired else _IDLE)

    def _job(self, candidate: Candidate, fired: bool) -> _Job | None:
        graph, by_ort = candidate.fingerprint, candidate.pipeline.uses("ort")
        shortcuts = self._subject.settings.shortcuts
        if graph is None or graph.digest == self._original.digest:
            return None
        if not fired and (by_ort or (shortcuts and graph.same_program(self._original))):
            return None
        return _Job((graph.digest, by_ort, None if shortcuts else candidate.pipeline), fired, candidate)

    def _search(self, job: _Job, sharing: int, time: float | None, has_siblings: bool, worker: Worker) -> Evidence:
        subject, candidate = self._subject, job.candidate
        assert candidate.applied.model and candidate.fingerprint
        task = subject.task(candidate.applied.model, subject.runtime(self._provider, sharing), candidate.pipeline)
        settings = replace(subject.settings, time=time if job.fired else None)
        if not job.fired and candidate.fingerprint.structure == self._original.structure:
            settings = replace(settings, examples=FEWEST_EXAMPLES if task.light else _EXAMPLES_IF_IDLE)
        return guarded_search(worker, replace(task, settings=settings, has_siblings=has_siblings and job.fired))
