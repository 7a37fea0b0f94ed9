"""Checks every pipeline on one model and one provider, doing nothing twice."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from functools import partial
from typing import TypeVar

from equiv.decide import decide
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.candidates import Candidate, Fingerprint, round_trip_of
from equiv.engine.compare import compare_models
from equiv.engine.events import Event, Progress
from equiv.engine.searches import Searches
from equiv.engine.subject import Subject, load_problem, with_providers_compared, workers_that_fit
from equiv.engine.triage import ROUND_TRIP, Triage, sketchable
from equiv.errors import EquivError
from equiv.evidence import Evidence
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.apply import Applied
from equiv.optimizers.family import Pipeline, Stage
from equiv.runtime.providers import Provider
from equiv.verdict import Result

T = TypeVar("T")
Steps = Generator[Progress, None, T]


def check_subject(
    pool: Pool,
    subject: Subject,
    pipelines: Sequence[Pipeline],
    providers: Sequence[Provider],
    diagnoses: list[Diagnosis] | None = None,
) -> Iterator[Event]:
    settings = subject.settings
    if settings.cross_provider:
        others = [provider for provider in providers if provider.name != "cpu"]
        if not others:
            raise EquivError("--cross-provider needs a provider besides the CPU, such as `--providers reference`")
        yield from compare_models(pool, subject, subject.model, others)
        return
    workers = min(pool.size, workers_that_fit(subject.model))
    results: list[Result] = []
    with pool.narrowed(workers):
        model_check = ModelCheck(pool, subject, workers, diagnoses)
        for provider in providers:
            results += yield from model_check.run(pipelines, provider, settings.time and settings.time / len(providers))
    yield from with_providers_compared(results, settings.strict)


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
            skipped = replace(
                decide(Evidence(obstacle=problem), subject.settings).result, model=subject.name, provider=provider.name
            )
            return [replace(skipped, pass_=pipeline.label) for pipeline in pipelines]
        searches = self._searches.setdefault(
            provider.name, Searches(self._pool, subject, self._original, provider, self._workers)
        )
        yield from self._apply(pipelines, provider)
        # A round trip that breaks the model speaks for its whole family.
        trips = [ROUND_TRIP] if any(round_trip_of(pipeline) == ROUND_TRIP for pipeline in pipelines) else []
        candidates = [self._candidate(pipeline, provider) for pipeline in (*pipelines, *trips)]
        fired = [self._fired(candidate, provider) for candidate in candidates]
        searches.start(candidates, fired, time)
        yield from self._gathered("comparing", list(searches.started.values()))
        found = list(map(searches.evidence, candidates, fired))
        trip_broke = bool(trips) and decide(found[-1], subject.settings).result.fails()
        stand_ins = [
            ROUND_TRIP if trip_broke and round_trip_of(pipeline) == ROUND_TRIP else pipeline for pipeline in pipelines
        ]
        by_pipeline = dict(zip((*pipelines, *trips), found, strict=True))
        distinct = list(dict.fromkeys(stand_ins))
        futures = [self._pool.submit(partial(self._finish, entry, provider, by_pipeline[entry])) for entry in distinct]
        finished = yield from self._gathered("diagnosing", futures)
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

    def triage(self, pipelines: Sequence[Pipeline]) -> None:
        """Gets the results that need no call of their own on the whole model."""
        if self._triaged or not (alone := sketchable(self._subject, pipelines)):
            return
        self._triaged = True
        for pipeline, model in Triage(self._pool, self._subject, alone).results().items():
            self._candidates[pipeline.stages, ""] = Candidate(pipeline, Applied(model))

    def _apply(self, pipelines: Sequence[Pipeline], provider: Provider) -> Steps[None]:
        subject, runtime = self._subject, self._subject.runtime(provider, self._workers)
        futures: dict[tuple[tuple[Stage, ...], str], Future[Candidate]] = {}

        def submit(wanted: Iterable[Pipeline]) -> None:
            for pipeline in wanted:
                if (key := self._key(pipeline, provider)) not in self._candidates and key not in futures:
                    job = partial(Candidate.of, model=subject.model, pipeline=pipeline, runtime=runtime)
                    futures[key] = self._pool.submit(partial(job, timeout=subject.settings.timeout))

        later = sketchable(subject, pipelines)
        submit(pipeline for pipeline in pipelines if pipeline not in later)
        yield Progress(f"{subject.name}: applying passes")
        self.triage(pipelines)
        submit([*later, *filter(None, map(round_trip_of, pipelines))])
        self._candidates |= zip(
            futures, (yield from self._gathered("applying passes", list(futures.values()))), strict=True
        )

    def _fired(self, candidate: Candidate, provider: Provider) -> bool:
        trip = round_trip_of(candidate.pipeline)
        return candidate.fired((trip and self._candidate(trip, provider).fingerprint) or self._original)

    def _finish(self, pipeline: Pipeline, provider: Provider, evidence: Evidence, worker: Worker) -> Result:
        subject = self._subject
        optimized = self.optimized(pipeline, provider) or subject.model
        task = subject.task(optimized, subject.runtime(provider, self._workers), pipeline)
        result, diagnosis = subject.finish(worker, task, evidence, pipeline)
        if diagnosis and self._diagnoses is not None:
            self._diagnoses.append(diagnosis)
        return result

    def _gathered(self, doing: str, futures: Sequence[Future[T]]) -> Steps[list[T]]:
        text = f"{self._subject.name}: {doing}"
        yield Progress(text, 0, len(futures))
        for done, _ in enumerate(as_completed(futures), 1):
            yield Progress(text, done, len(futures))
        return [future.result() for future in futures]
