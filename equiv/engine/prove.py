"""`prove`: checks each rule that has a pattern in all of the pattern's forms."""

from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from equiv.advice import Flag
from equiv.config import Config
from equiv.engine.campaign import for_small_graphs
from equiv.engine.causes import Symptoms, with_causes
from equiv.engine.events import Event, Progress, SoFar
from equiv.engine.ignored import ignored
from equiv.engine.request import pipelines_of, providers_of
from equiv.engine.rule_check import RuleCheck, RuleOutcome
from equiv.errors import EquivError
from equiv.graph.corpus import corpus
from equiv.graph.load import load
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.optimizers.bundle import Bundle
from equiv.optimizers.family import Pipeline, Stage
from equiv.optimizers.single_rules import references_in, single_rules
from equiv.optimizers.spec import FAMILIES, PassSpec
from equiv.settings import Settings
from equiv.verdict import Result


def prove(pool: Pool, config: Config, rules: PassSpec) -> Iterator[Event]:
    settings = config.settings()
    if settings.samples_only:
        raise EquivError(f"prove generates its graphs and inputs, so it cannot take {Flag.SAMPLES_ONLY}")
    pipelines = _each_rule(pool, rules, settings)
    yield from ignored("prove", pool, config, [], pipelines)
    targets = list(product(pipelines, providers_of(pool, settings)))
    seconds = settings.time and settings.time * min(pool.size, len(targets)) / len(targets)
    # What describes a user's model would fit no form.
    settings = replace(settings, inputs=(), outputs=(), dims={}, ranges={}, cross_provider=False, time=None)
    settings = for_small_graphs(replace(settings, models_are_ours=True))
    outcomes: list[RuleOutcome] = []
    yield SoFar(lambda: _results(outcomes))
    with pool.folder() as folder:
        examples = [load(model, folder).proto for model in corpus()]
        checks = [RuleCheck(pipeline, provider, settings, folder, examples) for pipeline, provider in targets]
        futures = [pool.submit(partial(check.run, seconds=seconds)) for check in checks]
        yield Progress("proving rules", 0, len(futures))
        for done, future in enumerate(as_completed(futures), 1):
            outcomes += [] if future.exception() else [future.result()]
            yield Progress("proving rules", done, len(futures))
        outcomes[:] = [future.result() for future in futures]
    yield from (outcome.diagnosis for outcome in outcomes if outcome.diagnosis)
    yield from _results(outcomes)


def _results(outcomes: Sequence[RuleOutcome]) -> list[Result]:
    return with_causes([(result, Symptoms.of(found.case) if found else None) for result, found in outcomes])


def _each_rule(pool: Pool, rules: PassSpec, settings: Settings) -> list[Pipeline]:
    """A file, a rule set and a whole tool each stand for their rules."""
    given: list[Any] = list(rules) if isinstance(rules, list | tuple) else [rules]
    found = single_rules([item for item in given if not isinstance(item, str)])
    if spec := ",".join(item for item in given if isinstance(item, str)):
        try:
            with pool.worker() as worker:
                spec = worker.call(references_in, spec, timeout=settings.timeout)
        except WorkerFailed as failure:
            raise EquivError(f"{spec}: importing it, the worker {failure}") from None
        found += pipelines_of(pool, spec, settings)
    if not found:
        raise EquivError("no rule was given")
    return list(dict.fromkeys(rule for pipeline in found for rule in _unbundled(pipeline)))


def _unbundled(pipeline: Pipeline) -> list[Pipeline]:
    stage, *others = pipeline.stages
    if others:
        raise EquivError(f"{pipeline.label} is a chain, and prove takes each rule alone; separate them with commas")
    family = FAMILIES[stage.family]
    if stage.family == "user" or stage.name not in family.bundles or not isinstance(family, Bundle):
        return [pipeline]
    return [Pipeline.of([Stage(stage.family, name)]) for name in family.rules_of(stage)]
