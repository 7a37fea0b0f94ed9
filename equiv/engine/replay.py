"""`replay`: runs a reproducer again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from equiv.decide import decide
from equiv.diagnose.reproducer import Reproducer, read_reproducer
from equiv.engine.candidates import Candidate, Fingerprint
from equiv.engine.events import DriftFails, Event, Progress
from equiv.engine.request import ProviderCache, pipelines_of
from equiv.engine.subject import Subject, prepared
from equiv.evidence import Evidence, Severity
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import catalogue
from equiv.options import with_options
from equiv.runtime.providers import Provider
from equiv.search.guarded import guarded_recheck, guarded_search
from equiv.settings import Settings
from equiv.verdict import Verdict


def replay(pool: Pool, folder: Path, passes: str | None, flags: Mapping[str, Any]) -> Iterator[Event]:
    yield Progress(f"{folder}: replaying")
    with pool.folder() as scratch:
        stored = read_reproducer(folder, scratch, with_options(Settings(), flags).max_input_mb * 1e6)
        settings = with_options(Settings(), {**stored.options, "providers": stored.provider})
        settings = replace(with_options(settings, flags), out=None)
        if stored.verdict is Verdict.DRIFT:
            yield DriftFails()
        providers = ProviderCache(pool).of(settings)
        named: Sequence[Pipeline | None] = pipelines_of(pool, passes, settings) if passes else []
        with pool.worker() as worker:
            subject = prepared(worker, str(folder), stored.original, settings)
            for pipeline in named or [_stored_pipeline(worker, stored, settings)]:
                for provider in providers:
                    result = decide(_replayed(worker, subject, stored, pipeline, provider), settings).result
                    label = pipeline.label if pipeline else None
                    culprit = stored.culprit if result.fails(strict=True) else None
                    yield replace(result, model=str(folder), pass_=label, provider=provider.name, culprit=culprit)


def _stored_pipeline(worker: Worker, stored: Reproducer, settings: Settings) -> Pipeline | None:
    """Only passes of the known families: a folder from elsewhere must not choose what code is imported."""
    if not stored.stages:
        return None
    installed = worker.call(catalogue, timeout=settings.timeout)
    available = all(stage.name in (installed.get(stage.family) or ()) for stage in stored.stages)
    return Pipeline.of(stored.stages) if available else None


def _replayed(
    worker: Worker, subject: Subject, stored: Reproducer, pipeline: Pipeline | None, provider: Provider
) -> Evidence:
    runtime, optimized = subject.runtime(provider), stored.optimized
    notes: tuple[str, ...] = ()
    how = f"to apply the pass again, install it or add --passes {'+'.join(map(str, stored.stages))}"
    if pipeline:
        candidate = Candidate.of(worker, subject.model, pipeline, runtime, subject.settings.timeout)
        optimized = candidate.applied.model
        if optimized is None:
            return candidate.evidence
    elif optimized is None:
        return Evidence.of(Severity.DOUBT, None, f"the pass crashed, so there is no stored pair; {how}")
    elif stored.stages:
        notes = (f"this compared the stored pair; {how}",)
    task = replace(subject.task(optimized, runtime), use_checker=stored.use_checker)
    evidence = guarded_recheck(worker, task, stored.feeds, locally=stored.locally)
    if evidence.worst.severity not in (Severity.DRIFT, Severity.FAULT):  # a fix must hold on more than one input
        evidence = guarded_search(worker, task)
    is_idle = pipeline and Fingerprint(optimized).structure == Fingerprint(subject.model).structure
    return replace(evidence, idle="the pass no longer fires" if is_idle else None, notes=evidence.notes + notes)
