"""Checks every pipeline on one model and one provider, doing nothing twice."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from functools import partial
from typing import TypeVar

from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.candidates import Candidate, Fingerprint, round_trip_of
from equiv.engine.events import Progress
from equiv.engine.searches import Searches
from equiv.engine.subject import Subject, load_problem
from equiv.engine.triage import ROUND_TRIP, Triage, sketchable
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.apply import Applied
from equiv.optimizers.family import Pipeline, Stage
from equiv.runtime.providers import Provider
from equiv.search.task import Outcome
from equiv.verdict import Result, Verdict

T = TypeVar("T")
U = TypeVar("U")
Steps = Generator[Progress, None, T]


class ModelCheck:
    def __init__(self, pool: Pool, subject: Subject, workers: int, diagnoses: list[Diagnosis] | None = None) -> None:
        """`diagnoses`, if given, collects the reduced failures."""
        self._pool, self._subject, self._workers = pool, subject, workers
        self._original = Fingerprint(subject.model)
        self._candidates: dict[tuple[tuple[Stage, ...], str], Candidate] = {}
        self._triaged = False
        self._problems: dict[str, str | None] = {}
        self._searches: dict[str, Searches] = {}
        self._diagnoses = diagnoses

    def run(self, pipelines: Sequence[Pipeline], provider: Provider, time: float | None) -> Steps[list[Result]]:
        subject = self._subject
        runtime = subject.runtime(provider)
        if provider.name not in self._problems:
            with self._pool.worker() as worker:
                self._problems[provider.name] = load_problem(worker, subject.model, runtime, subject.settings.timeout)
        if problem := self._problems[provider.name]:
            return [self._plain(pipeline, provider, Verdict.SKIPPED, problem) for pipeline in pipelines]
        searches = self._searches.setdefault(provider.name, Searches(self._pool, subject, provider, self._workers))
        # A time budget can be shared out only once it is known how many passes fired.
        yield from self._apply(pipelines, provider, None if time else searches)
        # A round trip that breaks the model speaks for its whole family.
        trips = [ROUND_TRIP] if any(round_trip_of(pipeline) == ROUND_TRIP for pipeline in pipelines) else []
        candidates = [self._candidate(pipeline, provider) for pipeline in (*pipelines, *trips)]
        fired = [self._fired(candidate, provider) for candidate in candidates]
        searches.start(candidates, fired, time)
        yield from self._gathered("comparing", list(searches.started.values()))
        outcomes = list(map(searches.outcome, candidates, fired))
        trip_broke = bool(trips) and outcomes[-1].result.fails()
        stand_ins = [
            ROUND_TRIP if trip_broke and round_trip_of(pipeline) == ROUND_TRIP else pipeline for pipeline in pipelines
        ]
        by_pipeline = dict(zip((*pipelines, *trips), outcomes, strict=True))
        distinct = list(dict.fromkeys(stand_ins))
        finished = yield from self._each(
            "diagnosing", lambda worker, entry: self._finish(worker, entry, provider, by_pipeline[entry]), distinct
        )
        results = dict(zip(distinct, finished, strict=True))
        return [
            replace(results[stand_in], pass_=pipeline.label)
            for pipeline, stand_in in zip(pipelines, stand_ins, strict=True)
        ]

    def optimized(self, pipeline: Pipeline, provider: Provider) -> Model | None:
        return self._candidate(pipeline, provider).applied.model

    def _key(self, pipeline: Pipeline, provider: Provider) -> tuple[tuple[Stage, ...], str]:
        return pipeline.stages, provider.name if pipeline.uses("ort") else ""

    def _candidate(self, pipeline: Pipeline, provider: Provider) -> Candidate:
        return self._candidates[self._key(pipeline, provider)]

    def triage(self, pipelines: Sequence[Pipeline], meanwhile: Callable[[Triage], None] = lambda _: None) -> None:
        """Gets the results that need no call of their own on the whole model."""
        if self._triaged or not (alone := sketchable(self._subject, pipelines)):
            return
        self._triaged = True
        triage = Triage(self._pool, self._subject, alone)
        meanwhile(triage)
        for pipeline, model in triage.results().items():
            self._candidates[pipeline.stages, ""] = Candidate(pipeline, Applied(model))

    def _apply(self, pipelines: Sequence[Pipeline], provider: Provider, early: Searches | None) -> Steps[None]:
        subject, runtime = self._subject, self._subject.runtime(provider, self._workers)
        futures: dict[tuple[tuple[Stage, ...], str], Future[Candidate]] = {}

        def submit(wanted: Iterable[Pipeline]) -> None:
            for pipeline in wanted:
                if (key := self._key(pipeline, provider)) not in self._candidates and key not in futures:
                    job = partial(
                        Candidate.of,
                        model=subject.model,
                        pipeline=pipeline,
                        runtime=runtime,
                        timeout=subject.settings.timeout,
                    )
                    futures[key] = self._pool.submit(job)

        def meanwhile(triage: Triage) -> None:
            if early:
                early.start_early([Candidate(pipeline, Applied(model)) for pipeline, model in triage.guesses().items()])
            submit(triage.refused)

        later = sketchable(subject, pipelines)
        submit(pipeline for pipeline in pipelines if pipeline not in later)
        yield Progress(f"{subject.name}: applying passes")
        self.triage(pipelines, meanwhile)
        submit([*later, *filter(None, map(round_trip_of, pipelines))])
        self._candidates |= zip(
            futures, (yield from self._gathered("applying passes", list(futures.values()))), strict=True
        )

    def _fired(self, candidate: Candidate, provider: Provider) -> bool:
        trip = round_trip_of(candidate.pipeline)
        return candidate.fired((trip and self._candidate(trip, provider).fingerprint) or self._original)

    def _finish(self, worker: Worker, pipeline: Pipeline, provider: Provider, outcome: Outcome) -> Result:
        subject = self._subject
        optimized = self.optimized(pipeline, provider) or subject.model
        task = subject.task(optimized, subject.runtime(provider, self._workers), pipeline)
        result, diagnosis = subject.finish(worker, task, outcome, pipeline)
        if diagnosis and self._diagnoses is not None:
            self._diagnoses.append(diagnosis)
        return result

    def _plain(self, pipeline: Pipeline, provider: Provider, verdict: Verdict, message: str) -> Result:
        return Result(
            model=self._subject.name, pass_=pipeline.label, provider=provider.name, verdict=verdict, message=message
        )

    def _each(self, doing: str, job: Callable[[Worker, U], T], items: Iterable[U]) -> Steps[list[T]]:
        futures = [self._pool.submit(partial(lambda item, worker: job(worker, item), item)) for item in items]
        return self._gathered(doing, futures)

    def _gathered(self, doing: str, futures: Sequence[Future[T]]) -> Steps[list[T]]:
        text = f"{self._subject.name}: {doing}"
        yield Progress(text, 0, len(futures))
        for done, _ in enumerate(as_completed(futures), 1):
            yield Progress(text, done, len(futures))
        return [future.result() for future in futures]
