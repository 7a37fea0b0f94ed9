"""`check_export`: exports a module, and names the first stage that breaks it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from equiv.config import Config
from equiv.diagnose.diagnosis import Diagnosis
from equiv.engine.check import check
from equiv.engine.compare import compare_models
from equiv.engine.events import Collected, Event, Progress, Unreadable, collect
from equiv.engine.request import providers_of
from equiv.engine.sources import subject_for
from equiv.errors import EquivError
from equiv.isolation.pool import Pool, warm_pool
from equiv.options import OPTIONS
from equiv.runtime.providers import CPU, REFERENCE, Provider
from equiv.source.arguments import Arguments
from equiv.source.source import name_of_source
from equiv.verdict import ExportStage, Result, Verdict

if TYPE_CHECKING:
    from equiv.source.torch_export import Exported

Events = list[Event]
_FEWEST_INPUTS = 10
_CLEARED = (Verdict.EQUIVALENT, Verdict.DRIFT)


def collect_export(
    module: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    config_of: Callable[[dict[str, Any]], Config],
) -> Collected:
    """The options that equiv does not know are the exporter's."""
    if "f" in options or not isinstance(kwargs or {}, Mapping):
        raise EquivError("check_export writes no model, so leave out the file; to check one, give it to `compare`")
    ours = {name: value for name, value in options.items() if name.removeprefix("no_") in (*OPTIONS, "config")}
    config, example = config_of(ours), (tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs or {}))
    events = _check_export(
        warm_pool(), config, module, example, {name: options[name] for name in options if name not in ours}
    )
    return collect(events, config.settings())


def _check_export(
    pool: Pool, config: Config, module: Any, example: Arguments, options: Mapping[str, Any]
) -> Iterator[Event]:
    if "torch" not in sys.modules or not isinstance(module, sys.modules["torch"].nn.Module):
        raise EquivError(f"check_export takes an instance of torch.nn.Module, and not a {type(module).__name__}")
    from equiv.source.torch_export import ExportFailed, exported

    name = name_of_source(module)
    yield Progress(f"{name}: exporting")
    try:
        export = exported(module, example, options)
    except ExportFailed as failure:
        yield Result(
            model=name,
            provider=CPU.name,
            verdict=Verdict.CRASHED,
            message=str(failure),
            stage=failure.stage,
            source=failure.line,
        )
        return
    for event in _Stages(pool, config, module, export).run():
        yield replace(event, model=name, optimized=None, pass_=None) if isinstance(event, Result) else event


class _Stages:
    def __init__(self, pool: Pool, config: Config, module: Any, export: "Exported") -> None:
        self._pool, self._module, self._export = pool, module, export
        # The user's own options win.
        self._config = replace(
            config, flags={"inputs": [export.sample], **config.flags}, shared={"dims": export.dims, **config.shared}
        )
        self._settings = self._config.settings()

    def run(self) -> Events:
        """A fault that a later stage mends is none, so the stages are looked at only if the end is wrong."""
        export, strict = self._export, self._settings.strict
        chosen = providers_of(self._pool, self._settings)
        whole = self._against(export.final, chosen, writes=False)
        failing = [result for result in _results(whole) if result.fails(strict)]
        if not failing:
            return self._failed(ExportStage.RUNTIME, self._checked(export.final, "ort:default")) or whole
        providers = [own for own in chosen if own.name == failing[0].provider]
        # The same inputs come in the same order, so a stage that has the fault shows it as early.
        self._settings = replace(self._settings, examples=max(failing[0].examples, _FEWEST_INPUTS), time=None)
        for stage, program in ((ExportStage.CAPTURE, export.captured), (ExportStage.DECOMPOSITION, export.decomposed)):
            other = program()
            if other is not None and (found := self._failed(stage, self._against(export.final, [CPU], other))):
                return found
        if translated := self._failed(ExportStage.TRANSLATION, self._against(export.translated, providers)):
            # The specification's own evaluator tells a wrong graph from a wrong kernel.
            by_the_book = _results(self._against(export.translated, [REFERENCE], writes=False))
            is_right = all(result.verdict in _CLEARED for result in by_the_book)
            return self._failed(ExportStage.RUNTIME, translated) if is_right else translated
        by_rule = self._failed(ExportStage.OPTIMIZATION, self._checked(export.translated, "onnxscript:default"))
        return (
            by_rule
            or self._failed(ExportStage.OPTIMIZATION, self._against(export.final, providers))
            or self._without_a_stage(providers)
        )

    def _without_a_stage(self, providers: list[Provider]) -> Events:
        """The fault takes an input that only the full search draws."""
        self._settings = self._config.settings()
        translated = self._failed(ExportStage.TRANSLATION, self._against(self._export.translated, providers))
        return translated or self._against(self._export.final, providers)

    def _against(self, model: Any, providers: list[Provider], other: Any = None, *, writes: bool = True) -> Events:
        """The module against the model; or against another module, with the model's ports."""
        settings = self._settings if writes else replace(self._settings, out=None)
        with self._pool.folder() as folder:
            subject = subject_for(self._pool, self._module, model, folder, settings, self._export.example)
            if other is not None:
                assert subject.function
                subject = replace(subject, other_function=replace(subject.function, given=other))  # type: ignore[type-var]
            return list(compare_models(self._pool, subject, subject.model, providers))

    def _checked(self, model: Any, passes: str) -> Events:
        return list(check(self._pool, self._config, [model], passes))

    def _failed(self, stage: ExportStage, events: Events) -> Events:
        """Nothing, unless some result fails."""
        strict = self._settings.strict
        if not any(result.fails(strict) for result in _results(events)):
            return []
        return [
            replace(e, stage=stage) if isinstance(e, Result) and e.fails(strict) else e
            for e in events
            if isinstance(e, Result | Diagnosis | Unreadable)
        ]


def _results(events: Iterable[Event]) -> list[Result]:
    return [event for event in events if isinstance(event, Result)]
