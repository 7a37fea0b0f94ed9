"""Finds the fewest layers that a conversion must leave in float32 to be sound, and to meet its budget."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import TypeVar

from equiv.engine.calibration import calibrated
from equiv.engine.events import Event, Progress
from equiv.engine.subject import Subject
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.optimizers.apply import apply
from equiv.optimizers.family import Pipeline
from equiv.runtime.providers import Provider
from equiv.search.conversion.weighing import Weighing, meets_budget, weigh
from equiv.search.task import Task

T = TypeVar("T")

_ROUNDS = 4  # a layer kept in float32 can pass its overflow on to the next
_GIVEN_BACK = 6  # tries, each of which is a conversion


def repaired(pool: Pool, subject: Subject, pipeline: Pipeline, provider: Provider) -> Generator[Event, None, Pipeline]:
    """The pipeline with those layers switched off. If nothing helps, the check that follows says what fails."""
    pipeline = calibrated(pipeline, subject, pool)
    runtime, timeout = subject.runtime(provider), subject.settings.timeout

    def keeping(nodes: Iterable[str]) -> Pipeline:
        off = frozenset(nodes)
        return replace(
            pipeline, stages=tuple(replace(s, off=off) if s.family == "convert" else s for s in pipeline.stages)
        )

    def tried(question: Callable[[Task], T], nodes: Iterable[str], otherwise: T) -> T:
        with pool.worker() as worker:
            model = apply(worker, keeping(nodes), subject.model, runtime, timeout).model
            if model:
                with suppress(WorkerFailed):
                    return worker.call(question, subject.task(model, runtime, pipeline), timeout=timeout)
        return otherwise

    faulty: frozenset[str] = frozenset()
    for _ in range(_ROUNDS):
        yield Progress(f"{subject.name}: measuring the loss of each layer")
        weighing = tried(weigh, faulty, Weighing())
        if weighing.at_fault <= faulty:
            break
        faulty |= weighing.at_fault
    if not (ranked := weighing.ranked):
        return keeping(faulty)
    yield Progress(f"{subject.name}: choosing the layers to keep in float32")

    def meets(layers: Iterable[tuple[str, ...]]) -> bool:
        return tried(meets_budget, chain(faulty, *layers), False)

    # Mostly a few layers do, so the count doubles before it is halved. One layer at least stays converted.
    most = len(ranked) - 1
    counts = sorted({0, most, *(2**power for power in range(most.bit_length()))})
    if not (bracket := next(((low, high) for low, high in pairwise(counts) if meets(ranked[:high])), None)):
        return keeping(faulty)
    low, high = bracket
    kept = list(ranked[: bisect_left(range(high), True, low + 1, key=lambda count: meets(ranked[:count]))])
    # The last one may have brought more than was needed.
    for layer in kept[-2::-1][:_GIVEN_BACK]:
        if meets(rest := [other for other in kept if other != layer]):
            kept = rest
    return keeping(chain(faulty, *kept))
