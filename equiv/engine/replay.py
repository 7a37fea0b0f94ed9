"""`replay`: runs a reproducer again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from equiv.advice import Flag
from equiv.config import Config
from equiv.decide import findings_in, worst_of
from equiv.diagnose.reproducer import Reproducer, read_reproducer
from equiv.engine.calibration import calibrated
from equiv.engine.candidates import Candidate
from equiv.engine.events import DriftFails, Event, Ignored, Progress
from equiv.engine.ignored import without_effect
from equiv.engine.request import pipelines_of, providers_of
from equiv.engine.subject import Subject, prepared
from equiv.errors import EquivError
from equiv.graph.hashes import structure
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.ledger import Ledger
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import is_available
from equiv.options import with_options
from equiv.provider_names import runs_code_of_the_users
from equiv.runtime.providers import Provider
from equiv.search.guarded import guarded_recheck, guarded_search
from equiv.search.task import Witness
from equiv.settings import Settings
from equiv.verdict import Verdict


def replay(pool: Pool, config: Config, folder: Path, passes: str | None) -> Iterator[Event]:
    yield Progress(f"{folder}: replaying")
    with pool.folder() as scratch:
        stored = read_reproducer(folder, scratch, with_options(Settings(), config.flags).max_input_mb * 1e6)
        if runs_code_of_the_users(stored.provider) and "providers" not in config.flags:
            raise EquivError(
                f"{folder}: it showed on {stored.provider!r}. A reproducer does not get to choose what code runs, "
                f"so name that provider with {Flag.PROVIDERS}"
            )
        settings = with_options(Settings(), {**stored.options, "providers": stored.provider})
        asked = with_options(settings, config.flags)
        settings = replace(asked, out=None)
        if config.is_named:
            yield Ignored(f"{Flag.CONFIG} has no effect on `replay`, which takes the reproducer's own settings")
        if stored.verdict is Verdict.DRIFT:
            yield DriftFails()
        providers = providers_of(pool, settings)
        named: Sequence[Pipeline | None] = pipelines_of(pool, passes, settings) if passes else []
        with pool.worker() as worker:
            subject = prepared(worker, str(folder), stored.original, settings)
            subject = replace(subject, function=stored.programs[0], other_function=stored.programs[1])
            if stored.feeds and stored.private is not False:
                subject = replace(subject, private_feeds=(stored.feeds,))
            pipelines = named or [_stored_pipeline(worker, stored, settings)]
        yield from map(Ignored, without_effect("replay", pool, asked, list(filter(None, pipelines))))
        for pipeline in [entry and calibrated(entry, subject, pool) for entry in pipelines]:
            for provider in providers:
                with pool.worker() as worker:
                    result = subject.result(_replayed(worker, subject, stored, pipeline, provider), provider, pipeline)
                yield (
                    replace(
                        result,
                        culprit=stored.culprit,
                        fault=stored.fault,
                        source=stored.source,
                        private=bool(stored.private),
                    )
                    if result.fails(strict=True)
                    else result
                )


def _stored_pipeline(worker: Worker, stored: Reproducer, settings: Settings) -> Pipeline | None:
    """Only passes of the known families: a folder from elsewhere must not choose what code is imported."""
    if not stored.stages:
        return None
    available = all(worker.call(is_available, stage, timeout=settings.timeout) for stage in stored.stages)
    return Pipeline.of(stored.stages) if available else None


def _replayed(
    worker: Worker, subject: Subject, stored: Reproducer, pipeline: Pipeline | None, provider: Provider
) -> Ledger:
    runtime, optimized = subject.runtime(provider), stored.optimized
    notes: tuple[str, ...] = ()
    how = f"to apply the pass again, install it or add {Flag.PASSES} {'+'.join(map(str, stored.stages))}"
    if pipeline:
        candidate = Candidate.of(worker, subject.model, pipeline, runtime, subject.settings.timeout)
        optimized = candidate.applied.model
        if optimized is None:
            return candidate.ledger
    elif optimized is None:
        return Ledger.lacking(f"the pass crashed, so there is no stored pair; {how}")
    elif stored.stages:
        notes = (f"this compared the stored pair; {how}",)
    task = replace(subject.task(optimized, runtime, pipeline), use_checker=stored.use_checker)
    ledger = guarded_recheck(worker, task, Witness(stored.feeds, stored.origin, stored.earlier), locally=stored.locally)
    # A fix must hold on more than one input, but a source's operators were stored with their sizes.
    if not (task.function or worst_of(findings_in(ledger, task.settings)).differs):
        ledger = guarded_search(worker, task)
    is_idle = pipeline and structure(optimized.proto) == structure(subject.model.proto)
    return replace(ledger, idle="the pass no longer fires" if is_idle else None, notes=ledger.notes + notes)
