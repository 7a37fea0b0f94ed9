"""Shares the time of a fuzz run fairly among passes, or among runtimes."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TypeVar

from onnx import ModelProto

from equiv.engine.events import Event, Progress, SoFar
from equiv.engine.faults import Faults
from equiv.engine.fuzzer import Fuzzer, Target, is_one_rule
from equiv.engine.request import besides_the_cpu, providers_of
from equiv.engine.runtime_fuzzer import RuntimeFuzzer, RuntimeTarget
from equiv.engine.scout import Scout
from equiv.engine.siblings import lead_the_siblings
from equiv.fuzz.explore import Explorer
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker
from equiv.optimizers.family import Pipeline
from equiv.runtime.providers import Provider
from equiv.settings import Settings
from equiv.text import counted
from equiv.verdict import Result, Verdict

T = TypeVar("T")

_DEFAULT_SECONDS = 60
_LONGEST_TURN = 1.0
_FEWEST_SCOUTED = 8  # rules; halving fewer saves no calls
_LONGEST_STEP = 30  # seconds, where the default was left: on graphs this small only an import or a hang takes longer


def campaign(
    pool: Pool, settings: Settings, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto]
) -> Iterator[Event]:
    faults, settings = Faults(), for_small_graphs(settings)
    providers = providers_of(pool, settings)
    if settings.cross_provider:
        yield from _on_runtimes(pool, settings, besides_the_cpu(providers), seeds)
        return
    targets = [Target(*pair) for pair in product(pipelines, providers)]
    yield SoFar(lambda: (r for r in _results(targets, faults, settings) if r.verdict is not Verdict.INCONCLUSIVE))
    with pool.folder() as folder:
        fuzzers = [
            Fuzzer(target, seed, seeds, settings, folder, faults) for seed, target in _seeded(targets, pool, settings)
        ]
        faults.on_new = partial(lead_the_siblings, list(zip(targets, fuzzers, strict=False)))

        def status() -> str:
            fired = sum(bool(target.fired) for target in targets)
            return f"fuzzing: {fired} of {len(targets)} fired, {counted(len(faults), 'fault')}"

        yield from _taking_turns(pool, settings, [*_scouts(targets, fuzzers, seeds, settings.seed), *fuzzers], status)
    yield from _results(targets, faults, settings)


def _on_runtimes(
    pool: Pool, settings: Settings, providers: Sequence[Provider], seeds: Sequence[ModelProto]
) -> Iterator[Event]:
    targets, faults = list(map(RuntimeTarget, providers)), Faults()

    def results() -> list[Result]:
        return [result for target in targets for result in target.results(faults, settings)]

    def status() -> str:
        return f"fuzzing: {counted(sum(target.graphs for target in targets), 'graph')}, {counted(len(faults), 'fault')}"

    yield SoFar(lambda: (result for result in results() if result.verdict is not Verdict.INCONCLUSIVE))
    with pool.folder() as folder:
        fuzzers = [
            RuntimeFuzzer(target, seed, seeds, settings, folder, faults)
            for seed, target in _seeded(targets, pool, settings)
        ]
        yield from _taking_turns(pool, settings, list(fuzzers), status)
    yield from results()


def _seeded(targets: list[T], pool: Pool, settings: Settings) -> Iterator[tuple[int, T]]:
    """One for each fuzzer. With fewer targets than workers, several fuzz each."""
    return enumerate(targets * -(-pool.size // len(targets)), settings.seed * 2**20)


def _taking_turns(
    pool: Pool, settings: Settings, waiting: list[Fuzzer | RuntimeFuzzer | Scout], status: Callable[[], str]
) -> Iterator[Progress]:
    budget, lock, start = settings.time or _DEFAULT_SECONDS, threading.Lock(), time.monotonic()
    turn = min(_LONGEST_TURN, budget * pool.size / len(waiting) / 8)

    def take_turns(worker: Worker) -> None:
        while time.monotonic() < start + budget:
            with lock:
                shares = {entry: share for entry in waiting if (share := entry.share)}
                if not shares:
                    return
                waiting.remove(entry := min(shares, key=lambda entry: (entry.seconds + turn) / shares[entry]))
            entry.advance(worker, turn)
            with lock:
                waiting.append(entry)

    futures = [pool.submit(take_turns) for _ in range(pool.size)]
    while wait(futures, timeout=0.5).not_done:
        yield Progress(status(), min(budget, time.monotonic() - start), budget)
    for future in futures:
        future.result()


def for_small_graphs(settings: Settings) -> Settings:
    return replace(settings, timeout=_LONGEST_STEP) if settings.timeout == Settings().timeout else settings


def _results(targets: Sequence[Target], faults: Faults, settings: Settings) -> Iterator[Result]:
    labels = {target.pipeline.label for target in targets}
    yield from (result for target in targets for result in target.results(faults, settings))
    yield from (result for result in faults.results if result.pass_ not in labels)


def _scouts(
    targets: Sequence[Target], fuzzers: Sequence[Fuzzer], seeds: Sequence[ModelProto], seed: int
) -> Iterator[Scout]:
    groups: dict[tuple[str, str], list[tuple[Target, Fuzzer]]] = defaultdict(list)
    for target, fuzzer in zip(targets, fuzzers, strict=False):
        family = target.pipeline.stages[0].family
        if is_one_rule(target.pipeline) and family not in ("user", "convert", "opset"):
            groups[family, target.provider.name].append((target, fuzzer))
    for group in (group for group in groups.values() if len(group) >= _FEWEST_SCOUTED):
        for target, _ in group:
            target.is_scouted = True
        yield Scout([fuzzer for _, fuzzer in group], seeds, Explorer(seed, seeds, first=()))
