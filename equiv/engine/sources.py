"""Gets a pair ready whose original is a module, an exported program or a function."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from equiv.engine.request import NameCheck, one_source
from equiv.engine.subject import Subject, loaded, prepared
from equiv.errors import EquivError
from equiv.graph.load import name_of
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.isolation.pool import Pool
from equiv.isolation.worker import InProcess, WorkerFailed
from equiv.settings import Settings
from equiv.source.arguments import Arguments
from equiv.source.fitting import fitted, outline_of
from equiv.source.source import Source, is_a_source, is_an_onnx_program, name_of_source
from equiv.tolerance import is_integer

T = TypeVar("T")


def as_a_model(given: Any) -> Any:
    return given.model_proto if is_an_onnx_program(given) else one_source(given)


def name_of_either(given: Any) -> str:
    return name_of_source(given) if is_a_source(given) else name_of(as_a_model(given))


def subject_for(
    pool: Pool, original: Any, optimized: Any, folder: Path, settings: Settings, example: Arguments | None = None
) -> Subject:
    """Its model is the export, which gives the ports, or a stub where both sides are modules."""
    if is_a_source(optimized):
        return _of_two_modules(pool, [Source(original), Source(optimized)], folder, settings)
    (export,) = loaded(pool, [as_a_model(optimized)], folder, settings)
    subject = _prepared(pool, name_of_source(original), export, settings)
    source = Source(original, example=example)
    source = _called(pool, [source], settings, fitted, source, export, subject.domain, subject.settings.outputs)
    is_whole = len(source.outputs) == len(outputs(export.proto))
    settings = (
        subject.settings if is_whole else replace(subject.settings, outputs=tuple(port.name for port in source.outputs))
    )
    return replace(subject, settings=settings, function=source)


def _of_two_modules(pool: Pool, sources: list[Source], folder: Path, settings: Settings) -> Subject:
    outline = _called(pool, sources, settings, outline_of, sources, settings, folder)
    # Whole numbers are most likely indices, so they stay within those of the example.
    whole = {name: value for name, value in outline.example.items() if is_integer(value.dtype) and value.size}
    ranges = {name: (min(0, int(value.min())), max(1, int(value.max()))) for name, value in whole.items()}
    subject = _prepared(
        pool, name_of_source(sources[0].given), outline.model, replace(settings, ranges=ranges | dict(settings.ranges))
    )
    sizes = {
        name: size if size.pinned else outline.sizes.get(name, size) for name, size in subject.domain.sizes.items()
    }
    ports = {"inputs": inputs(outline.model.proto), "outputs": outputs(outline.model.proto)}
    function, other = (replace(source, **ports) for source in sources)  # type: ignore[arg-type]
    return replace(
        subject, domain=replace(subject.domain, sizes=sizes, work=outline.work), function=function, other_function=other
    )


def _prepared(pool: Pool, name: str, model: Model, settings: Settings) -> Subject:
    with pool.worker() as worker:
        subject = prepared(worker, name, model, NameCheck().narrowed(settings, model))
    # That an index must not repeat is ONNX's rule. The source says what is valid.
    values = {name: replace(own, distinct=None) for name, own in subject.domain.values.items()}
    return replace(subject, domain=replace(subject.domain, values=values))


def _called(pool: Pool, sources: list[Source], settings: Settings, function: Callable[..., T], *arguments: Any) -> T:
    with pool.worker() as worker:
        try:
            caller = worker if all(source.travels for source in sources) else InProcess()
            return caller.call(function, *arguments, timeout=settings.timeout)
        except WorkerFailed as failure:
            raise EquivError(f"{name_of_source(sources[0].given)}: running it, the worker {failure}") from None
