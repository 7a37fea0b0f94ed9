"""Finds the options that have no effect on a command."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from equiv.advice import Flag
from equiv.config import Config
from equiv.engine.events import Ignored
from equiv.engine.request import providers_of
from equiv.inputs.sample_files import is_a
from equiv.isolation.pool import Pool
from equiv.optimizers.family import Pipeline
from equiv.options import flag_of
from equiv.runtime.providers import lacks_option
from equiv.runtime.selection import split_option
from equiv.settings import Settings

_UNUSED_BY = {
    "check": ("rename", "keep_going"),
    "compare": ("cross_provider", "scheduler", "keep_going"),
    "optimize": ("rename", "cross_provider", "scheduler", "keep_going"),
    "fuzz": ("rename", "inputs", "tokenizer", "outputs", "require_proof"),
    "prove": (
        "rename",
        "cross_provider",
        "inputs",
        "tokenizer",
        "outputs",
        "dims",
        "ranges",
        "scheduler",
        "keep_going",
    ),
    "replay": ("out", "diagnose_time"),
}


def ignored(
    command: str, pool: Pool, config: Config, models: Sequence[Path | None], pipelines: Sequence[Pipeline] = ()
) -> Iterator[Ignored]:
    yield from map(Ignored, config.unused(models))
    for model in {config.patterns_for(model): model for model in models or [None]}.values():
        yield from map(Ignored, without_effect(command, pool, config.as_given(model), pipelines))


def without_effect(command: str, pool: Pool, settings: Settings, pipelines: Sequence[Pipeline]) -> Iterator[str]:
    causes = dict.fromkeys(["examples", "time"] * settings.samples_only, f"with {Flag.SAMPLES_ONLY}")
    if not any(is_a(entry, ".txt") for entry in settings.inputs):
        causes["tokenizer"] = f"without a .txt of prompts in {Flag.INPUTS}"
    exact = [pipeline.label for pipeline in pipelines if not pipeline.uses("convert")]
    if not settings.lossy and (exact or not pipelines):
        passes = f" on {exact[0]}" + f" and {len(exact) - 1} more" * (len(exact) > 1) if exact else ""
        causes["budget"] = f"without --lossy{passes}"
    causes |= dict.fromkeys(_UNUSED_BY[command], f"on `{command}`")
    for name, cause in causes.items():
        if getattr(settings, name) != getattr(Settings(), name):
            yield f"{flag_of(name)} has no effect {cause}"
    on_a_cluster = settings.scheduler and "scheduler" not in causes  # whose providers are not known here
    if settings.provider_options and not on_a_cluster:
        run = {name.lower(): entry for entry in providers_of(pool, settings) for name in (entry.name, entry.full_name)}
        for option in settings.provider_options:
            provider, key = split_option(option, settings)
            if provider.lower() not in run:
                yield f"{Flag.PROVIDER_OPTION} {option!r} has no effect, since {provider} is not run"
                continue
            with pool.worker() as worker:
                is_unknown = worker.call(lacks_option, run[provider.lower()], key, timeout=settings.timeout)
            if is_unknown:
                yield f"{Flag.PROVIDER_OPTION} {option!r} has no effect, since {provider} has no such option"
