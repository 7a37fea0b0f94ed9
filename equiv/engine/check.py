"""`check`: many models, passes and providers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from equiv.config import Config
from equiv.engine.cluster import Cluster
from equiv.engine.events import Event, Progress, Unreadable
from equiv.engine.model_check import check_subject
from equiv.engine.request import NameCheck, ProviderCache, pipelines_of, sources_of
from equiv.engine.subject import subject_of
from equiv.errors import EquivError
from equiv.graph.load import ModelSource, name_of, path_of
from equiv.isolation.pool import Pool
from equiv.optimizers.spec import PassSpec


def check(pool: Pool, targets: Sequence[ModelSource], passes: PassSpec, config: Config) -> Iterator[Event]:
    sources, settings = sources_of(targets), config.settings()
    pipelines = [] if settings.cross_provider else pipelines_of(pool, passes, settings)
    providers, names = ProviderCache(pool), NameCheck(lenient=len(sources) > 1)
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(settings.scheduler)) if settings.scheduler else None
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
