"""Turns what the user named (models, passes, providers, dimensions) into what the engine works on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from equiv.advice import Flag
from equiv.errors import EquivError, unknown_name
from equiv.graph.corpus import PREFIX, corpus
from equiv.graph.load import ModelSource, is_text, models_in, path_of
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.inputs.infer import dimension_names
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import PassSpec, callable_pipeline, parse
from equiv.optimizers.user_rules import rules_in
from equiv.runtime.providers import CPU, Provider
from equiv.runtime.selection import selected
from equiv.settings import Settings


def sources_of(targets: Sequence[ModelSource]) -> list[ModelSource]:
    sources: list[ModelSource] = []
    for target in targets:
        path = path_of(target)
        sources += _from_the_corpus(target) or (models_in(path) if path and path.is_dir() else [target])
    return sources


def pipelines_of(
    pool: Pool, passes: PassSpec, settings: Settings, left_out_of_all: Sequence[str] = ()
) -> list[Pipeline]:
    items: list[Any] = [passes] if isinstance(passes, str) or callable(passes) or rules_in(passes) else list(passes)
    spec = ",".join(item for item in items if isinstance(item, str))
    functions = [callable_pipeline(item) for item in items if not isinstance(item, str)]
    if functions and not spec:
        return functions
    try:
        with pool.worker() as worker:
            return worker.call(parse, spec, left_out_of_all, timeout=max(settings.timeout, 60)) + functions
    except WorkerFailed as failure:
        raise EquivError(f"{Flag.PASSES} {spec}: importing it, the worker {failure}") from None


def providers_of(pool: Pool, settings: Settings) -> list[Provider]:
    with pool.worker() as worker:
        return selected(worker, settings)


def besides_the_cpu(providers: Sequence[Provider]) -> list[Provider]:
    """Those that --cross-provider checks."""
    if others := [provider for provider in providers if provider.name != CPU.name]:
        return others
    raise EquivError(
        f"{Flag.CROSS_PROVIDER} needs a provider besides the CPU, such as {Flag.PROVIDERS.set_to('reference')}; "
        "see `equiv providers`"
    )


class NameCheck:
    """Catches misspelt dimensions, inputs and outputs. Among several models, a name need fit only one."""

    def __init__(self, *, lenient: bool = False) -> None:
        self._lenient = lenient
        self._asked: dict[tuple[str, str], None] = {}
        self._known: dict[str, set[str]] = {"dynamic dimension": set(), "input": set(), "output": set()}

    def narrowed(self, settings: Settings, model: Model) -> Settings:
        ports, results = inputs(model.proto), [port.name for port in outputs(model.proto)]
        for what, asked, known in (
            ("dynamic dimension", settings.dims, dimension_names(ports)),
            ("input", settings.ranges, [port.name for port in ports]),
            ("output", settings.outputs, results),
        ):
            self._asked |= dict.fromkeys((what, name) for name in asked)
            self._known[what].update(known if asked else ())
        if not self._lenient and (messages := self.never_matched()):
            self._asked.clear()
            raise EquivError(messages[0])
        return replace(settings, outputs=tuple(name for name in settings.outputs if name in results))

    def never_matched(self) -> list[str]:
        return [
            str(unknown_name(what, name, self._known[what]))
            for what, name in self._asked
            if name not in self._known[what]
        ]


def one_source(target: ModelSource) -> ModelSource:
    """For the commands that take a single model."""
    first, *others = _from_the_corpus(target) or [target]
    if others:
        raise EquivError(f"{target} stands for {1 + len(others)} models; name one, such as {first}")
    return first


def _from_the_corpus(target: ModelSource) -> Sequence[ModelSource]:
    names_it = isinstance(target, str) and target.startswith(PREFIX) and not is_text(target)
    return corpus(str(target).removeprefix(PREFIX)) if names_it else ()
