"""`compare`: two models that are already there, or a model and a Python reference."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from equiv.config import Config
from equiv.engine.events import Event, Ignored, Progress, SoFar
from equiv.engine.ignored import ignored
from equiv.engine.request import NameCheck, one_source, providers_of
from equiv.engine.subject import Subject, loaded, prepared, require_lossy, with_providers_compared
from equiv.errors import unknown_name
from equiv.graph.load import ModelSource, load, name_of, path_of
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.isolation.pool import Pool
from equiv.optimizers.user import name_of_callable
from equiv.runtime.providers import Provider
from equiv.runtime.python_reference import as_reference
from equiv.search.remainder import search_to_the_end
from equiv.settings import Settings
from equiv.tolerance import Feeds
from equiv.verdict import Result


def compare(
    pool: Pool, config: Config, original: ModelSource | Callable[..., Any], optimized: ModelSource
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
            before, after = loaded_pair(pool, original, optimized, folder, settings)
        settings = NameCheck().narrowed(replace(settings, cross_provider=False), before)
        require_lossy(settings)
        yield from ignored("compare", pool, config, [path_of(optimized if callable(original) else original)])
        if function and settings.rename:
            yield Ignored("--rename has no effect on a Python reference")
        providers = providers_of(pool, settings)
        with pool.worker() as worker:
            subject = prepared(worker, name, before, settings)
        yield from compare_models(pool, subject, after, providers, function, name_of(optimized))


def compare_models(
    pool: Pool,
    subject: Subject,
    optimized: Model,
    providers: Sequence[Provider],
    function: Callable[[Feeds], dict[str, Any]] | None = None,
    name: str | None = None,
) -> Generator[Event, None, list[Result]]:
    """Yields the results, and returns them too. `name` is the optimized model's."""
    settings = subject.settings
    subject = replace(subject, settings=replace(settings, time=settings.time and settings.time / len(providers)))
    results: list[Result] = []
    yield SoFar(lambda: results)
    for done, provider in enumerate(providers):
        yield Progress(f"{subject.name}: comparing on {provider.name}", done, len(providers))
        task = replace(subject.task(optimized, subject.runtime(provider)), function=function)
        with pool.worker() as worker:
            ledger = search_to_the_end(worker, task)
            results.append(replace(subject.result(ledger, provider, None, optimized), optimized=name))
            yield Progress(f"{subject.name}: diagnosing", done, len(providers))
            result, diagnosis = subject.finish(worker, task, ledger)
        results[-1] = replace(result, optimized=name)
        if diagnosis:
            yield diagnosis
    yield from results if settings.cross_provider else with_providers_compared(results, settings.strict)
    return results


def loaded_pair(
    pool: Pool, original: ModelSource, optimized: ModelSource, folder: Path, settings: Settings
) -> tuple[Model, Model]:
    """What `--rename` names in the optimized model gets its old name back."""
    before, after = loaded(pool, [original, optimized], folder, settings)
    new_names = {new: old for old, new in settings.rename.items()}
    for model, names, role in ((before, settings.rename, "original"), (after, new_names, "optimized model")):
        ports = [value.name for value in (*model.proto.graph.input, *model.proto.graph.output)]
        for name in names:
            if name not in ports:
                raise unknown_name(f"input or output of the {role} in --rename:", name, ports)
    return before, renamed(after, new_names)
