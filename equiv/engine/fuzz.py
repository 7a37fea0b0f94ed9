"""`fuzz`: gathers the seed graphs, and runs a campaign here or on a cluster."""

import random
from collections.abc import Iterator, Sequence

from onnx import ModelProto

from equiv.config import Config
from equiv.engine.campaign import campaign
from equiv.engine.cluster import Cluster
from equiv.engine.events import Event
from equiv.engine.hunt import merged
from equiv.engine.request import ProviderCache, pipelines_of, sources_of
from equiv.fuzz.windows import is_small, windows
from equiv.graph.load import ModelSource, load
from equiv.isolation.pool import Pool
from equiv.optimizers.spec import PassSpec


def fuzz(pool: Pool, targets: Sequence[ModelSource], passes: PassSpec, config: Config) -> Iterator[Event]:
    settings = config.settings()
    pipelines = pipelines_of(pool, passes, settings)
    seeds = [seed for source in sources_of(targets) for seed in _seeds(pool, source, settings.seed)]
    if settings.scheduler:
        with Cluster(settings.scheduler) as cluster:
            results = yield from cluster.fuzz(pipelines, seeds, settings)
    else:
        results = yield from campaign(pool, pipelines, ProviderCache(pool).of(settings), seeds, settings)
    yield from merged(results)


def _seeds(pool: Pool, source: ModelSource, seed: int) -> list[ModelProto]:
    with pool.folder() as folder:
        model = load(source, folder)
        whole = is_small(model.proto) and not model.weight_files()
        return [model.proto] if whole else list(windows(model.proto, random.Random(seed)))
