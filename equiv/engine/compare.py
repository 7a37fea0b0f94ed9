"""`compare`: two models that are already there, or a model and a Python reference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from equiv.config import Config
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.events import Event, Progress
from equiv.engine.request import NameCheck, ProviderCache, one_source
from equiv.engine.subject import Subject, loaded, prepared, with_providers_compared
from equiv.errors import unknown_name
from equiv.graph.load import ModelSource, load, name_of, path_of
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.isolation.pool import Pool
from equiv.optimizers.user import name_of_callable
from equiv.runtime.providers import Provider
from equiv.runtime.python_reference import as_reference
from equiv.search.guarded import guarded_search
from equiv.settings import Settings
from equiv.tolerance import Feeds


def compare(
    pool: Pool,
    original: ModelSource | Callable[..., Any],
    optimized: ModelSource,
    config: Config,
    diagnoses: list[Diagnosis] | None = None,
) -> Iterator[Event]:
    optimized = one_source(optimized)
    with pool.folder() as folder:
        if callable(original):
            settings, name = config.settings(path_of(optimized)), name_of_callable(original)
            after = before = load(optimized, folder)
            function = as_reference(original, after.proto)
        else:
            original = one_source(original)
            settings, name, function = config.settings(path_of(original)), name_of(original), None
            yield Progress(f"{name}: loading")
            before, after = loaded(pool, [original, optimized], folder, settings)
            after = under_the_old_names(before, after, settings)
        settings = NameCheck().narrowed(replace(settings, cross_provider=False), before)
        providers = ProviderCache(pool).of(settings)
        with pool.worker() as worker:
            subject = prepared(worker, name, before, settings)
        yield from compare_models(pool, subject, after, providers, function, diagnoses)


def compare_models(
    pool: Pool,
    subject: Subject,
    optimized: Model,
    providers: Sequence[Provider],
    function: Callable[[Feeds], dict[str, Any]] | None = None,
    diagnoses: list[Diagnosis] | None = None,
) -> Iterator[Event]:
    settings = subject.settings
    subject = replace(subject, settings=replace(settings, time=settings.time and settings.time / len(providers)))
    results = []
    for done, provider in enumerate(providers):
        yield Progress(f"{subject.name}: comparing on {provider.name}", done, len(providers))
        task = subject.task(optimized, subject.runtime(provider), function=function)
        with pool.worker() as worker:
            result, diagnosis = subject.finish(worker, task, guarded_search(worker, task))
        results.append(result)
        if diagnosis and diagnoses is not None:
            diagnoses.append(diagnosis)
    yield from results if settings.cross_provider else with_providers_compared(results, settings.strict)


def under_the_old_names(original: Model, optimized: Model, settings: Settings) -> Model:
    for model, names, role in (
        (original, settings.rename.keys(), "original"),
        (optimized, settings.rename.values(), "optimized model"),
    ):
        ports = [value.name for value in (*model.proto.graph.input, *model.proto.graph.output)]
        for name in names:
            if name not in ports:
                raise unknown_name(f"input or output of the {role} in --rename:", name, ports)
    return renamed(optimized, {new: old for old, new in settings.rename.items()})
