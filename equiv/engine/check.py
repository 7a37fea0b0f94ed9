"""`check`: many models, passes and providers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from equiv.config import Config
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.compare import compare_models
from equiv.engine.events import Event, Progress, Unreadable
from equiv.engine.model_check import ModelCheck
from equiv.engine.request import NameCheck, ProviderCache, pipelines_of, sources_of
from equiv.engine.subject import Subject, loaded, prepared, with_providers_compared, workers_that_fit
from equiv.errors import EquivError
from equiv.graph.load import ModelSource, name_of, path_of
from equiv.isolation.pool import Pool
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import PassSpec
from equiv.runtime.providers import Provider
from equiv.settings import Settings
from equiv.verdict import Result


def check(pool: Pool, targets: Sequence[ModelSource], passes: PassSpec, config: Config) -> Iterator[Event]:
    sources, settings = sources_of(targets), config.settings()
    pipelines = [] if settings.cross_provider else pipelines_of(pool, passes, settings)
    providers, names = ProviderCache(pool), NameCheck(lenient=len(sources) > 1)
    with ExitStack() as stack:
        cluster = None
        if settings.scheduler:
            from equiv.engine.cluster import Cluster  # it runs `check_subject`

            cluster = stack.enter_context(Cluster(settings.scheduler))
        for done, source in enumerate(sources):
            yield Progress(f"{name_of(source)}: loading", done, len(sources))
            own = config.settings(path_of(source))
            own = replace(own, time=own.time and own.time / len(sources))
            chosen = [] if cluster else providers.of(own)
            try:
                with pool.folder() as folder:
                    subject = subject_of(pool, source, folder, own, names)
                    yield from (
                        cluster.check(subject, pipelines)
                        if cluster
                        else check_subject(pool, subject, pipelines, chosen)
                    )
            except EquivError as error:
                yield Unreadable(str(error))
        yield from cluster.results() if cluster else ()
    yield from map(Unreadable, names.never_matched())


def subject_of(pool: Pool, source: ModelSource, folder: Path, settings: Settings, names: NameCheck) -> Subject:
    (model,) = loaded(pool, [source], folder, settings)
    with pool.worker() as worker:
        return prepared(worker, name_of(source), model, names.narrowed(settings, model))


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
