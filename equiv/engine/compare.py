"""`compare`: two models that are already there, or a model and its source."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from equiv.advice import Flag
from equiv.config import Config
from equiv.engine.events import Event, Ignored, Progress, SoFar
from equiv.engine.ignored import ignored
from equiv.engine.request import NameCheck, providers_of
from equiv.engine.sources import as_a_model, name_of_either, subject_for
from equiv.engine.subject import Subject, loaded, prepared, require_lossy, with_providers_compared
from equiv.engine.timing import in_time
from equiv.errors import EquivError, unknown_name
from equiv.graph.load import ModelSource, path_of
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.isolation.pool import Pool
from equiv.runtime.providers import CPU, Provider
from equiv.search.remainder import search_to_the_end
from equiv.settings import Settings
from equiv.source.source import is_a_source
from equiv.verdict import Result


def compare(pool: Pool, config: Config, original: Any, optimized: Any) -> Iterator[Event]:
    if is_a_source(optimized) and not is_a_source(original):
        raise EquivError("a module or a function goes first, and the ONNX model second")
    has_a_source = is_a_source(original)
    named = None if is_a_source(optimized) else path_of(as_a_model(optimized if has_a_source else original))
    settings = replace(config.settings(named), cross_provider=False)
    yield Progress(f"{name_of_either(original)}: loading")
    events = _compared(pool, config, settings, (original, optimized), named)
    yield from in_time(pool, settings, events, name_of_either(original), name_of_either(optimized))


def _compared(
    pool: Pool, config: Config, settings: Settings, pair: tuple[Any, Any], named: Path | None
) -> Iterator[Event]:
    original, optimized = pair
    has_a_source = is_a_source(original)
    with pool.folder() as folder:
        if has_a_source:
            subject = subject_for(pool, original, optimized, folder, settings)
            after = subject.model
        else:
            before, after = loaded_pair(pool, as_a_model(original), as_a_model(optimized), folder, settings)
            with pool.worker() as worker:
                subject = prepared(worker, name_of_either(original), before, NameCheck().narrowed(settings, before))
        require_lossy(settings)
        yield from ignored("compare", pool, config, [named])
        if has_a_source and settings.rename:
            yield Ignored(f"{Flag.RENAME} has no effect on a Python reference")
        providers = [CPU] if subject.other_function else providers_of(pool, settings)
        yield from compare_models(pool, subject, after, providers, name_of_either(optimized))


def compare_models(
    pool: Pool,
    subject: Subject,
    optimized: Model,
    providers: Sequence[Provider],
    name: str | None = None,
) -> Generator[Event, None, list[Result]]:
    """Yields the results, and returns them too. `name` is the optimized model's."""
    settings = subject.settings
    results: list[Result] = []
    yield SoFar(lambda: results)
    for done, provider in enumerate(providers):
        yield Progress(f"{subject.name}: comparing on {provider.name}", done, len(providers))
        subject = replace(subject, settings=settings.sharing_the_time(len(providers) - done))
        task = subject.task(optimized, subject.runtime(provider))
        with pool.worker() as worker:
            ledger = search_to_the_end(worker, task)
            results.append(replace(subject.result(ledger, provider, None, optimized), optimized=name))
            yield Progress(f"{subject.name}: diagnosing", done, len(providers))
            with settings.deadline.paused():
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
                raise unknown_name(f"input or output of the {role} in {Flag.RENAME}:", name, ports)
    return before, renamed(after, new_names)
