"""Shares the time of a fuzz run fairly among passes."""

import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import wait
from itertools import product

from onnx import ModelProto

from equiv.engine.events import Progress
from equiv.engine.hunt import Hunt
from equiv.fuzz.explore import Explorer
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.family import Pipeline
from equiv.runtime.providers import Provider
from equiv.settings import Settings
from equiv.verdict import Result

DEFAULT_SECONDS = 60
_LONGEST_TURN = 1.0


def campaign(
    pool: Pool,
    pipelines: Sequence[Pipeline],
    providers: Sequence[Provider],
    seeds: Sequence[ModelProto],
    settings: Settings,
) -> Generator[Progress, None, list[Result]]:
    budget = settings.time or DEFAULT_SECONDS
    pairs = list(product(pipelines, providers))
    pairs *= -(-pool.size // len(pairs))  # with fewer passes than workers, several hunt for each
    round_trip_faults: list[Result] = []
    with pool.folder() as folder:
        hunts = [
            Hunt(
                pipeline, provider, Explorer(settings.seed * 2**20 + index, seeds), settings, folder, round_trip_faults
            )
            for index, (pipeline, provider) in enumerate(pairs)
        ]
        waiting, lock, start = list(hunts), threading.Lock(), time.monotonic()
        turn = min(_LONGEST_TURN, budget * pool.size / len(hunts) / 4)

        def take_turns(worker: Worker) -> None:
            while time.monotonic() < start + budget:
                with lock:
                    guilty = {hunt.pipeline for hunt in hunts if hunt.done}
                    hunt = min((h for h in waiting if h.pipeline not in guilty), key=lambda h: h.seconds, default=None)
                    if hunt is None:
                        return
                    waiting.remove(hunt)
                hunt.advance(worker, turn)
                waiting.append(hunt)

        futures = [pool.submit(take_turns) for _ in range(pool.size)]
        while wait(futures, timeout=0.5).not_done:
            guilty = len({hunt.pipeline for hunt in hunts if hunt.done})
            yield Progress(
                f"fuzzing: {guilty} of {len(pipelines)} found guilty", min(budget, time.monotonic() - start), budget
            )
        for future in futures:
            future.result()
    return [
        hunt.result()
        for hunt in hunts
        if hunt.seconds or not any(h.done and h.pipeline == hunt.pipeline for h in hunts)
    ] + round_trip_faults
