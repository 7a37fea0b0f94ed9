"""`fuzz`: gathers the seed graphs, and runs a campaign here or on a cluster."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

from onnx import ModelProto

from equiv.advice import Flag
from equiv.config import Config
from equiv.engine.campaign import campaign
from equiv.engine.cluster import Cluster
from equiv.engine.events import Event, Ignored
from equiv.engine.ignored import ignored
from equiv.engine.request import pipelines_of, sources_of
from equiv.errors import EquivError
from equiv.fuzz.windows import is_small, windows
from equiv.graph.corpus import PREFIX
from equiv.graph.load import ModelSource, load, name_of
from equiv.isolation.pool import Pool
from equiv.optimizers.spec import PassSpec
from equiv.verdict import Result, Verdict, grouped_by


def fuzz(pool: Pool, config: Config, targets: Sequence[ModelSource], passes: PassSpec | None) -> Iterator[Event]:
    settings = config.settings()
    if settings.samples_only:
        raise EquivError(f"fuzz generates its graphs and inputs, so it cannot take {Flag.SAMPLES_ONLY}")
    if settings.cross_provider and passes:  # the configuration's is meant for `check`
        settings = replace(settings, cross_provider=bool(config.flags.get("cross_provider")))
    if settings.cross_provider:
        settings, pipelines = replace(settings, keep_going=True), []
        yield from [Ignored(f"{Flag.PASSES} has no effect with {Flag.CROSS_PROVIDER}")] if passes else ()
    elif passes:
        pipelines = pipelines_of(pool, passes, settings)
    else:
        raise EquivError(f"fuzz needs {Flag.PASSES} SPEC, or {Flag.CROSS_PROVIDER}")
    yield from ignored("fuzz", pool, config, [], pipelines)
    settings = replace(settings, inputs=(), outputs=())  # they would fit no generated graph
    seeds = [seed for source in sources_of(targets) for seed in _seeds(pool, source, settings.seed)]
    settings = replace(settings, models_are_ours=all(name_of(target).startswith(PREFIX) for target in targets))
    results = []
    with closing(Cluster(settings.scheduler)) if settings.scheduler else nullcontext() as cluster:
        for event in (
            cluster.fuzz(settings, pipelines, seeds) if cluster else campaign(pool, settings, pipelines, seeds)
        ):
            if isinstance(event, Result):
                results.append(event)
            else:
                yield event
    for group in grouped_by(results, lambda result: (result.pass_, result.provider)).values():
        faults = {(r.culprit, r.label, r.fault): r for r in group if settings.keep_going and r.fails(settings.strict)}
        yield from faults.values() or [_merged(group)]


def _merged(results: Sequence[Result]) -> Result:
    """Of the machines that fuzzed one pass: the worst, with the counts of all."""
    worst = max(results, key=lambda r: (r.verdict is not Verdict.INCONCLUSIVE, r.verdict.severity, -len(r.notes)))
    return replace(
        worst,
        graphs=sum(result.graphs or 0 for result in results),
        fired=sum(result.fired or 0 for result in results),
        examples=sum(result.examples for result in results),
    )


def _seeds(pool: Pool, source: ModelSource, seed: int) -> list[ModelProto]:
    with pool.folder() as folder:
        model = load(source, folder)
        whole = is_small(model.proto) and not model.weight_bytes
        return [model.proto] if whole else list(windows(model.proto, random.Random(seed)))
