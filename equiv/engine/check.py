"""`check`: many models, passes and providers."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from equiv.advice import Flag
from equiv.config import Config
from equiv.engine.cluster import Cluster
from equiv.engine.events import Event, Ignored, Progress, Unreadable
from equiv.engine.ignored import ignored
from equiv.engine.model_check import check_subject
from equiv.engine.request import NameCheck, pipelines_of, providers_of, sources_of
from equiv.engine.subject import require_lossy, subject_of
from equiv.engine.timing import in_time
from equiv.errors import EquivError
from equiv.graph.corpus import CorpusModel
from equiv.graph.load import ModelSource, name_of, path_of
from equiv.isolation.pool import Pool
from equiv.optimizers.spec import PassSpec
from equiv.runtime.providers import Provider
from equiv.settings import Settings


def check(pool: Pool, config: Config, targets: Sequence[ModelSource], passes: PassSpec) -> Iterator[Event]:
    sources, settings = sources_of(targets), config.settings()
    events = _checked(pool, config, settings, sources, passes)
    # On a cluster each job has its own share, by its own clock.
    yield from events if settings.scheduler else in_time(pool, settings, events, ", ".join(map(name_of, sources)))


def _checked(
    pool: Pool, config: Config, settings: Settings, sources: Sequence[ModelSource], passes: PassSpec
) -> Iterator[Event]:
    pipelines = [] if settings.cross_provider else pipelines_of(pool, passes, settings)
    yield from ignored("check", pool, config, list(map(path_of, sources)), pipelines)
    if settings.cross_provider and passes != "all":
        yield Ignored(f"{Flag.PASSES} has no effect with {Flag.CROSS_PROVIDER}")
    names = NameCheck(lenient=len(sources) > 1)
    providers: dict[str, list[Provider]] = {}
    with closing(Cluster(settings.scheduler)) if settings.scheduler else nullcontext() as cluster:

        def one_model(source: ModelSource, own: Settings) -> Iterator[Event]:
            with pool.folder() as folder:
                subject = subject_of(pool, source, folder, own, names)
                if cluster:
                    yield from cluster.check(subject, pipelines)
                else:
                    yield from check_subject(pool, subject, pipelines, providers[_asked(own)])

        for done, source in enumerate(sources):
            yield Progress(f"{name_of(source)}: loading", done, len(sources))
            own = config.settings(path_of(source))
            require_lossy(own, pipelines)
            own = replace(own, models_are_ours=isinstance(source, CorpusModel))
            if own.time == settings.time and not cluster:
                own = replace(own, deadline=settings.deadline).sharing_the_time(len(sources) - done)
            elif own.time:
                own = replace(own, time=own.time / len(sources))
            if _asked(own) not in providers and not cluster:
                providers[_asked(own)] = providers_of(pool, own)
            try:
                yield from in_time(pool, own, one_model(source, own), name_of(source))
            except EquivError as error:
                name = name_of(source)
                yield Unreadable(str(error) if name in str(error) or len(sources) == 1 else f"{name}: {error}")
        yield from cluster.results() if cluster else ()
    yield from map(Unreadable, names.never_matched())


def _asked(settings: Settings) -> str:
    return repr((settings.providers, settings.provider_options, settings.custom_ops))
