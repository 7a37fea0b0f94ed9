"""Fuzzes one runtime: proposes graphs, and checks each that it loads against the CPU."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from equiv.advice import Flag
from equiv.decide import decide
from equiv.diagnose.trials import Case
from equiv.engine.causes import calls_a_function, narrowing_in
from equiv.engine.faults import Faults
from equiv.engine.fuzzer import FEWEST_GRAPHS, NAME
from equiv.engine.subject import prepared
from equiv.errors import EquivError
from equiv.fuzz.explore import Explorer
from equiv.fuzz.generate import generate
from equiv.graph.model import Model
from equiv.inputs.recipe import TELLING
from equiv.isolation.worker import Worker
from equiv.ledger import Ledger
from equiv.runtime.providers import CPU, Provider, Runtime
from equiv.search.guarded import guarded_hunt
from equiv.settings import Settings
from equiv.verdict import Result, Verdict

# A kernel's fault shows in one node, where no known fault hides it. A fusion's takes more, which the explorer gives.
_NODES = (1, 1, 1, 2, 2, 3, None, None)


@dataclass
class RuntimeTarget:
    """What all the fuzzers of one runtime share."""

    provider: Provider
    graphs: int = 0
    fired: int = 0  # the graphs that it loaded
    compared: int = 0
    examples: int = 0
    warning: Result | None = None

    def results(self, faults: Faults, settings: Settings) -> list[Result]:
        is_enough = self.compared >= FEWEST_GRAPHS
        doubt = (
            f"only {self.compared} of {self.graphs:,} graphs could be compared on it; raise {Flag.TIME} if it loads any"
        )
        cleared = (is_enough and self.warning) or decide(
            Ledger() if is_enough else Ledger.lacking(doubt), settings
        ).result
        found = [faults.with_its_cause(fault) for fault in faults.of(None, self.provider.name)] or [cleared]
        shared: dict[str, Any] = {"model": NAME, "provider": self.provider.name, "against": CPU.name}
        shared |= {"graphs": self.graphs, "fired": self.fired, "examples": self.examples}
        return [replace(result, **shared) for result in found]


class RuntimeFuzzer:
    share = 1.0  # of the time. A runtime has many kernels, so one fault ends nothing

    def __init__(
        self,
        target: RuntimeTarget,
        seed: int,
        seeds: Sequence[ModelProto],
        settings: Settings,
        folder: Path,
        faults: Faults,
    ) -> None:
        self._target, self._folder, self._faults = target, folder, faults
        self._rng, self._explorer = random.Random(seed), Explorer(seed, seeds, first=())
        self._runtime = Runtime(target.provider, settings.custom_ops)
        # Loading a graph costs more than all its runs, so each gets every kind of input.
        self._settings = replace(settings, time=None, examples=settings.examples or len(TELLING))
        self.seconds = 0.0

    def advance(self, worker: Worker, seconds: float) -> None:
        start = time.monotonic()
        while time.monotonic() < start + seconds:
            if nodes := self._rng.choice(_NODES):
                self._try(worker, generate(self._rng, max_nodes=nodes))
            else:
                proto = self._explorer.propose()
                self._explorer.record(proto, self._try(worker, proto))
        self.seconds += time.monotonic() - start

    def _try(self, worker: Worker, proto: ModelProto) -> bool:
        """Whether the graph is worth varying: the runtime ran it, and rightly."""
        target, model = self._target, Model(proto, self._folder)
        if calls_a_function(proto) and any(fault.is_exotic for fault in self._faults.of(None, target.provider.name)):
            return False
        try:
            subject = prepared(worker, NAME, model, self._settings)
        except EquivError:
            return False
        task = subject.task(model, self._runtime)
        ledger = guarded_hunt(worker, task)
        result = subject.result(ledger, target.provider, None)
        target.graphs += 1
        target.fired += result.verdict is not Verdict.SKIPPED
        target.examples += result.examples
        if not result.fails(self._settings.strict):
            is_compared = result.verdict in (Verdict.EQUIVALENT, Verdict.DRIFT)
            target.compared += is_compared
            if result.verdict is Verdict.DRIFT and not target.warning:
                target.warning = replace(result, notes=(f"with {Flag.STRICT}, a drift gets a reproducer",))
            return is_compared
        narrowing = narrowing_in(Case(model, model, None, decide(ledger, self._settings)))
        known = [fault.symptoms.oddity for fault in self._faults.of(None, target.provider.name) if fault.symptoms]
        if not (narrowing and narrowing in known) and not self._faults.explains(None, result, proto):
            self._faults.add(*subject.finish(worker, task, ledger), proto)
        return False
