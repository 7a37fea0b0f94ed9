"""Finds the inputs on which a static quantizer measures its ranges."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from equiv.engine.subject import Subject
from equiv.graph.model import Model
from equiv.inputs.domain import Domain
from equiv.inputs.expand import plan
from equiv.inputs.recipe import Recipe
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.optimizers.convert import needs_calibration
from equiv.optimizers.family import Pipeline
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import CPU, Runtime
from equiv.runtime.session import Session
from equiv.search.whole.rejections import Rejections
from equiv.tolerance import Feeds

# Eight inputs: a range grows only with the logarithm of their number, and each costs two runs.
_SIZES = ("small", "unequal", "odd", "small") * 2


def calibrated(pipeline: Pipeline, subject: Subject, pool: Pool) -> Pipeline:
    """`pipeline` with feeds for each stage that lacks them."""
    if not any(map(needs_calibration, pipeline.stages)):
        return pipeline
    feeds = subject.domain.samples or _generated(subject, pool)
    stages = (replace(stage, calibration=feeds) if needs_calibration(stage) else stage for stage in pipeline.stages)
    return replace(pipeline, stages=tuple(stages))


def _generated(subject: Subject, pool: Pool) -> tuple[Feeds, ...]:
    settings, runtime = subject.settings, subject.runtime(CPU)
    with suppress(WorkerFailed), pool.worker() as worker:
        return worker.call(_accepted, subject.model, runtime, subject.domain, settings.seed, timeout=settings.timeout)
    return ()  # the converter then says that it needs samples


def _accepted(model: Model, runtime: Runtime, domain: Domain, seed: int) -> tuple[Feeds, ...]:
    try:
        session = Session(model, runtime, "original", lean=True)
    except RuntimeFailure:
        return ()
    rejections, rng = Rejections(domain, ()), np.random.default_rng(seed)
    examples = (plan(Recipe("normal", sizes, seed=int(rng.integers(2**32))), domain) for sizes in _SIZES)
    return tuple(found[0] for example in examples if (found := rejections.first_accepted(example, session.run)))
