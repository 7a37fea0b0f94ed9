"""Shares the time of a fuzz run fairly among passes."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from itertools import product

from onnx import ModelProto

from equiv.engine.events import Event, Progress
from equiv.engine.fuzzer import Fuzzer
from equiv.engine.request import providers_of
from equiv.fuzz.explore import Explorer
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.family import Pipeline
from equiv.settings import Settings
from equiv.verdict import Result

_DEFAULT_SECONDS = 60
_LONGEST_TURN = 1.0


def campaign(
    pool: Pool, settings: Settings, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto]
) -> Iterator[Event]:
    budget = settings.time or _DEFAULT_SECONDS
    pairs = list(product(pipelines, providers_of(pool, settings)))
    pairs *= -(-pool.size // len(pairs))  # with fewer passes than workers, several fuzz each
    round_trip_faults: list[Result] = []
    with pool.folder() as folder:
        fuzzers = [
            Fuzzer(*pair, Explorer(settings.seed * 2**20 + index, seeds), settings, folder, round_trip_faults)
            for index, pair in enumerate(pairs)
        ]
        waiting, lock, start = list(fuzzers), threading.Lock(), time.monotonic()
        turn = min(_LONGEST_TURN, budget * pool.size / len(fuzzers) / 4)

        def take_turns(worker: Worker) -> None:
            while time.monotonic() < start + budget:
                with lock:
                    guilty = _guilty(fuzzers)
                    fuzzer = min(
                        (f for f in waiting if f.pipeline not in guilty), key=lambda f: f.seconds, default=None
                    )
                    if fuzzer is None:
                        return
                    waiting.remove(fuzzer)
                fuzzer.advance(worker, turn)
                waiting.append(fuzzer)

        futures = [pool.submit(take_turns) for _ in range(pool.size)]
        while wait(futures, timeout=0.5).not_done:
            text = f"fuzzing: {len(_guilty(fuzzers))} of {len(pipelines)} found guilty"
            yield Progress(text, min(budget, time.monotonic() - start), budget)
        for future in futures:
            future.result()
    yield from (fuzzer.result() for fuzzer in fuzzers if fuzzer.seconds or fuzzer.pipeline not in _guilty(fuzzers))
    yield from round_trip_faults


def _guilty(fuzzers: Sequence[Fuzzer]) -> set[Pipeline]:
    return {fuzzer.pipeline for fuzzer in fuzzers if fuzzer.done}
