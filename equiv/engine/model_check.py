"""Checks every pipeline on one model, doing nothing twice."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from equiv.deadline import Deadline, TimeEnded
from equiv.decide import decide
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.calibration import calibrated
from equiv.engine.candidates import ROUND_TRIP, Candidate, Fingerprint, round_trip_of
from equiv.engine.compare import compare_models
from equiv.engine.events import Event, Progress, SoFar
from equiv.engine.request import besides_the_cpu
from equiv.engine.searches import Search, Searches
from equiv.engine.subject import Subject, load_problem, with_providers_compared
from equiv.engine.triage import Meanwhile, Sketched, Triage, is_mostly_copied, sketchable
from equiv.graph.model import Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.ledger import Ledger
from equiv.optimizers.apply import Applied
from equiv.optimizers.family import Pipeline, Stage
from equiv.optimizers.onnxoptimizer import OnnxOptimizer
from equiv.optimizers.spec import families_of
from equiv.runtime.providers import Provider
from equiv.search.task import Task
from equiv.verdict import Result

K = TypeVar("K")
T = TypeVar("T")
Steps = Generator[Event, None, T]
# The stages, and the provider where their result depends on it.
_Application = tuple[tuple[Stage, ...], str]

_IDLE = "the pass did not fire"


def check_subject(
    pool: Pool, subject: Subject, pipelines: Sequence[Pipeline], providers: Sequence[Provider]
) -> Iterator[Event]:
    settings = subject.settings
    if settings.cross_provider:
        yield from compare_models(pool, subject, subject.model, besides_the_cpu(providers))
        return
    workers = subject.budget.workers(subject.domain, pool.size)
    with pool.narrowed(workers):
        results = yield from ModelCheck(pool, subject, workers).run(pipelines, providers, settings.deadline)
    yield from with_providers_compared(results, settings.strict)


class ModelCheck:
    def __init__(self, pool: Pool, subject: Subject, workers: int) -> None:
        self._pool, self._subject, self._workers = pool, subject, workers
        self._original = Fingerprint(subject.model)
        self._candidates: dict[_Application, Candidate] = {}
        self._triaged = False
        self._problems: dict[str, str | None] = {}
        self._ledgers: dict[Search, Ledger] = {}
        self._searches = Searches(pool, subject, workers)
        self._so_far: dict[tuple[str | None, str], Result] = {}

    def run(
        self, pipelines: Sequence[Pipeline], providers: Sequence[Provider], deadline: Deadline
    ) -> Steps[list[Result]]:
        subject, results = self._subject, []
        pipelines = [calibrated(pipeline, subject, self._pool) for pipeline in pipelines]
        yield SoFar(self._so_far.values)
        for done, provider in enumerate(providers):
            try:
                results += yield from self._run_on(provider, pipelines, deadline.share(len(providers) - done))
            except TimeEnded:
                cut = Ledger().cut_short("before the passes had all been applied")
                results += [
                    self._so_far.get((p.label, provider.name)) or subject.result(cut, provider, p) for p in pipelines
                ]
            self._note(*results)
        return results

    def optimized(self, pipeline: Pipeline, provider: Provider) -> Model | None:
        return self._candidate(pipeline, provider).applied.model

    def triage(self, pipelines: Sequence[Pipeline], meanwhile: Meanwhile = lambda *_: None) -> None:
        """Gets the results that need no call of their own on the whole model."""
        if self._triaged or not (alone := sketchable(self._subject, pipelines)):
            return
        self._triaged = True
        for pipeline, model in Triage(self._pool, self._subject, alone).results(meanwhile).items():
            self._candidates[pipeline.stages, ""] = Candidate(pipeline, Applied(model))

    def _run_on(self, provider: Provider, pipelines: Sequence[Pipeline], deadline: Deadline) -> Steps[list[Result]]:
        if problem := self._problem(provider):
            return [self._subject.result(Ledger(obstacle=problem), provider, pipeline) for pipeline in pipelines]
        yield from self._apply(pipelines, provider)
        family = [pipeline for pipeline in pipelines if round_trip_of(pipeline) == ROUND_TRIP]
        found = yield from self._search([*pipelines, *([ROUND_TRIP] if family else [])], provider, deadline)
        # A round trip that breaks the model speaks for its whole family.
        trip_broke = family and decide(found[ROUND_TRIP], self._subject.settings).result.fails()
        stand_ins = {pipeline: ROUND_TRIP if trip_broke and pipeline in family else pipeline for pipeline in pipelines}
        settings = self._subject.settings
        failures = (decide(ledger, settings).result.fails(settings.strict) for ledger in found.values())
        with deadline.paused() if deadline.is_set and any(failures) else nullcontext():
            futures = {
                pipeline: self._pool.submit(partial(self._finish, pipeline, provider, found[pipeline]))
                for pipeline in dict.fromkeys(stand_ins.values())
            }
            finished = yield from self._gathered("diagnosing", futures, lambda _, done: self._note(done[0]))
        yield from (diagnosis for _, diagnosis in finished.values() if diagnosis)
        return [replace(finished[stand_ins[pipeline]][0], pass_=pipeline.label) for pipeline in pipelines]

    def _problem(self, provider: Provider) -> str | None:
        if provider.name not in self._problems:
            subject = self._subject
            with self._pool.worker() as worker:
                runtime, timeout = subject.runtime(provider), subject.settings.timeout
                self._problems[provider.name] = load_problem(worker, subject.model, runtime, timeout)
        return self._problems[provider.name]

    def _apply(self, pipelines: Sequence[Pipeline], provider: Provider) -> Steps[None]:
        subject, runtime = self._subject, self._subject.runtime(provider, self._workers)
        apply = partial(Candidate.of, model=subject.model, runtime=runtime, timeout=subject.settings.timeout)
        futures: dict[_Application, Future[Candidate]] = {}
        later = sketchable(subject, pipelines)
        is_copied = bool(later) and is_mostly_copied(subject.model)

        def submit(wanted: Iterable[Pipeline]) -> None:
            for pipeline in wanted:
                if (key := _application(pipeline, provider)) not in self._candidates and key not in futures:
                    is_bulky = is_copied and pipeline.uses(OnnxOptimizer.name)
                    futures[key] = self._pool.submit(partial(apply, pipeline=pipeline), is_bulky=is_bulky)

        def note(_: _Application, candidate: Candidate) -> None:
            if candidate.applied.model is None and candidate.pipeline in pipelines:
                self._note(subject.result(candidate.ledger, provider, candidate.pipeline))

        def meanwhile(sketched: Sketched, unsketched: Sequence[Pipeline]) -> None:
            self._search_ahead(sketched, provider)
            submit(unsketched)

        submit(pipeline for pipeline in pipelines if pipeline not in later)
        yield Progress(f"{subject.name}: applying passes")
        self.triage(pipelines, meanwhile)
        submit([*later, *filter(None, map(round_trip_of, pipelines))])
        self._candidates |= yield from self._gathered("applying passes", futures, note)

    def _search_ahead(self, sketched: Sketched, provider: Provider) -> None:
        """Keeps the other workers busy while one confirms the sketches. Only an equal graph can take over a search."""
        if ROUND_TRIP not in sketched:
            return
        trip = Candidate(ROUND_TRIP, Applied(sketched[ROUND_TRIP]))
        runtime = self._subject.runtime(provider, self._workers)
        firing = {pipeline: model for pipeline, model in sketched.items() if model is not trip.applied.model}
        tasks = {}
        for pipeline, model in firing.items():
            search = self._search_for(Candidate(pipeline, Applied(model)), trip, provider)
            if search.identity and search.fired:
                tasks[search] = self._subject.task(model, runtime, pipeline)
        self._searches.start_ahead(tasks)

    def _search(
        self, pipelines: Sequence[Pipeline], provider: Provider, deadline: Deadline
    ) -> Steps[dict[Pipeline, Ledger]]:
        """Runs one search for each distinct graph that the passes made."""
        searches = {
            p: self._search_for(self._candidate(p, provider), self._round_trip(p, provider), provider)
            for p in pipelines
        }
        tasks = {
            search: self._task(pipeline, provider) if search.fired else self._task_if_idle(pipeline, provider)
            for pipeline, search in searches.items()
            if search.identity and search not in self._ledgers
        }
        futures = self._searches.start(tasks, deadline)

        def note(search: Search, ledger: Ledger) -> None:
            self._ledgers[search] = ledger
            for pipeline in (p for p in pipelines if searches[p] == search and p != ROUND_TRIP):
                found, optimized = self._found(search, pipeline, provider), self.optimized(pipeline, provider)
                self._note(self._subject.result(found, provider, pipeline, optimized))

        for pipeline in (p for p in pipelines if not searches[p].identity and p != ROUND_TRIP):
            self._note(self._subject.result(self._found(searches[pipeline], pipeline, provider), provider, pipeline))
        self._ledgers |= yield from self._gathered("comparing", futures, note)
        if further := self._searches.use_up_the_time(self._ledgers, deadline):
            self._ledgers |= yield from self._gathered("comparing on further inputs", further, note)
        return {pipeline: self._found(search, pipeline, provider) for pipeline, search in searches.items()}

    def _search_for(self, candidate: Candidate, trip: Candidate | None, provider: Provider) -> Search:
        """It has no identity if nothing needs to run."""
        pipeline, fired = candidate.pipeline, candidate.fired(self._original, trip)
        graph, reuses = candidate.fingerprint, self._subject.effort.reuses_searches
        checked = all(family.satisfies_checker for family in families_of(pipeline))
        if graph is None or graph.digest == self._original.digest:
            return Search(None, fired)
        may_skip = reuses and not self._subject.domain.samples
        if not fired and (_follows_provider(pipeline) or (may_skip and graph.same_program(self._original))):
            return Search(None, fired)
        return Search((provider.name, graph.digest, checked, None if reuses else pipeline.stages), fired)

    def _found(self, search: Search, pipeline: Pipeline, provider: Provider) -> Ledger:
        found = self._ledgers.get(search) or self._candidate(pipeline, provider).ledger
        return found if search.fired else replace(found, idle=_IDLE)

    def _finish(
        self, pipeline: Pipeline, provider: Provider, ledger: Ledger, worker: Worker
    ) -> tuple[Result, Diagnosis | None]:
        return self._subject.finish(worker, self._task(pipeline, provider), ledger, pipeline)

    def _task(self, pipeline: Pipeline, provider: Provider) -> Task:
        optimized = self.optimized(pipeline, provider) or self._subject.model
        return self._subject.task(optimized, self._subject.runtime(provider, self._workers), pipeline)

    def _task_if_idle(self, pipeline: Pipeline, provider: Provider) -> Task:
        task, graph = self._task(pipeline, provider), self._candidate(pipeline, provider).fingerprint
        is_only_annotated = graph and graph.structure == self._original.structure
        examples = task.effort.inputs_if_idle if is_only_annotated else task.settings.examples
        return replace(task, settings=replace(task.settings, time=None, examples=examples))

    def _candidate(self, pipeline: Pipeline, provider: Provider) -> Candidate:
        return self._candidates[_application(pipeline, provider)]

    def _round_trip(self, pipeline: Pipeline, provider: Provider) -> Candidate | None:
        trip = round_trip_of(pipeline)
        return self._candidate(trip, provider) if trip else None

    def _note(self, *results: Result) -> None:
        """For the report of an interrupted run."""
        self._so_far.update({(result.pass_, result.provider): result for result in results})

    def _gathered(self, doing: str, futures: Mapping[K, Future[T]], note: Callable[[K, T], None]) -> Steps[dict[K, T]]:
        text, keys = f"{self._subject.name}: {doing}", {future: key for key, future in futures.items()}
        yield Progress(text, 0, len(futures))
        for done, future in enumerate(as_completed(keys), 1):
            if not future.exception():
                note(keys[future], future.result())
            yield Progress(text, done, len(futures))
        return {key: future.result() for key, future in futures.items()}


def _application(pipeline: Pipeline, provider: Provider) -> _Application:
    return pipeline.stages, provider.name if _follows_provider(pipeline) else ""


def _follows_provider(pipeline: Pipeline) -> bool:
    return any(family.follows_provider for family in families_of(pipeline))
