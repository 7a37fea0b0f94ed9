"""Fuzzes one pass: proposes graphs, sees whether the pass fires, and checks those on which it does."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from onnx import ModelProto

from equiv.advice import Flag
from equiv.decide import decide
from equiv.engine.candidates import Candidate, fired_on
from equiv.engine.causes import calls_a_function
from equiv.engine.faults import Faults
from equiv.engine.subject import prepared
from equiv.errors import EquivError
from equiv.fuzz.explore import Explorer
from equiv.fuzz.forms.walk import Offer, Walk
from equiv.fuzz.guide import Hints, Spot, hints_of, spans_of, traced
from equiv.fuzz.patterns import pattern_seeds, patterns_of
from equiv.graph.model import Model
from equiv.isolation.worker import Caller, Worker, WorkerFailed
from equiv.ledger import Ledger
from equiv.optimizers.family import Pipeline
from equiv.optimizers.spec import FAMILIES
from equiv.runtime.providers import Provider, Runtime
from equiv.search.guarded import guarded_hunt
from equiv.settings import Settings
from equiv.verdict import Claim, Result, Verdict

T = TypeVar("T")

NAME = "fuzz"
# Most faults show on the first inputs, so more graphs beat more inputs; every fourth gets each kind.
_EXAMPLES = (28, 10, 10, 10)
# Shares of the time, in that of a pass which fires: for a rule that a scout looks after, and for one found guilty.
_DORMANT, _GUILTY = 0.1, 0.15
_FORMS_VARIED = 40  # of those on which a rule fires, so many go on to be mutated
FEWEST_GRAPHS = 10  # fewer say nothing of whether a pass can fire, or go wrong
_FORMS_LEFT = f"the time ended before each form of its pattern was tried; raise {Flag.TIME}, or run `equiv prove`"
_OUR_OWN = "equiv had proved this pair equal, so the bug is equiv's own or a kernel's; please report the reproducer"


@dataclass
class Target:
    """What all the fuzzers of one pass on one provider share."""

    pipeline: Pipeline
    provider: Provider
    is_scouted: bool = False
    graphs: int = 0
    fired: int = 0
    compared: int = 0
    examples: int = 0
    warning: Result | None = None
    unreached: set[tuple[str, int]] | None = None
    off: set[str] = field(default_factory=set)  # the guilty rules of a whole tool
    first: list[ModelProto] = field(default_factory=list)  # graphs on which it fired
    patterns: list[ModelProto] | None = None  # of a single rule; None until a fuzzer has read them
    forms_left: str | None = None  # why not all of its forms were tried

    def results(self, faults: Faults, settings: Settings) -> list[Result]:
        doubt = None
        if self.graphs < FEWEST_GRAPHS:
            doubt = f"the time ended before the pass had its turn; raise {Flag.TIME}"
        elif not self.fired:
            doubt = "the pass never fired; give it a model on which it does, as in `equiv fuzz MODEL --passes ...`"
        elif not self.compared:
            doubt = "no graph on which the pass fired could be compared"
        else:
            doubt = self.forms_left
        ledger = Ledger.lacking(doubt) if doubt else Ledger()
        known = sorted(faults.of(self.pipeline, self.provider.name), key=lambda fault: fault.is_exotic)
        cleared = self.warning if self.warning and not doubt else decide(ledger, settings).result
        found = [faults.with_its_cause(fault) for fault in known] or [cleared]
        notes = list(self.pipeline.notes)
        if not settings.keep_going:
            exotic = (fault.result.reproducer for fault in known[1:] if fault.is_exotic)
            notes += [f"it also fails with an operator of another domain: {folder}" for folder in exotic][:1]
        if self.unreached and (settings.keep_going or not known):
            notes.append(f"no graph reached these lines of the pass: {spans_of(self.unreached)}")
        shared: dict[str, Any] = {"model": NAME, "pass_": self.pipeline.label, "provider": self.provider.name}
        shared |= {"graphs": self.graphs, "fired": self.fired, "examples": self.examples}
        return [replace(r, notes=(*r.notes, *notes), **shared) for r in (found if settings.keep_going else found[:1])]


@dataclass
class _Tracer:
    """Calls a worker, and keeps what the call reached in some files."""

    worker: Worker
    files: frozenset[str]
    reached: frozenset[Spot] = frozenset()

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        result: T
        result, self.reached = self.worker.call(traced, self.files, function, *arguments, timeout=timeout)
        return result


class Fuzzer:
    def __init__(
        self, target: Target, seed: int, seeds: Sequence[ModelProto], settings: Settings, folder: Path, faults: Faults
    ) -> None:
        self.pipeline, self._target, self._folder, self._faults = target.pipeline, target, folder, faults
        self._seed, self._seeds = seed, seeds
        self._runtime = Runtime(target.provider, settings.custom_ops)
        self._settings = replace(settings, time=None, require_proof=False)
        self._explorer: Explorer | None = None
        self._leads: list[ModelProto] = []
        self._walk: Walk | None = None
        self._forms: Iterator[Offer] = iter(())
        self._forms_adopted = 0
        self._files: frozenset[str] = frozenset()
        self._has_fired = False
        self._is_firing = False  # on the latest graph
        self.seconds = 0.0

    @property
    def has_a_lead(self) -> bool:
        return self._has_fired or bool(self._leads)

    @property
    def share(self) -> float:
        """Of the time; 0 once it is done."""
        known = self._faults.of(self.pipeline, self._runtime.provider.name)
        if any(not fault.is_exotic or fault.family for fault in known):
            return (1 if self._target.off else _GUILTY) * self._settings.keep_going
        is_unread = self._target.patterns is None
        return 1 if self.has_a_lead or self._walk or is_unread or not self._target.is_scouted else _DORMANT

    def lead(self, model: ModelProto) -> None:
        """A graph to try next."""
        self._leads.append(model)

    def advance(self, worker: Worker, seconds: float) -> None:
        start = time.monotonic()
        explorer = self._explorer = self._explorer or self._guided(worker)
        while self.share and time.monotonic() < start + seconds:
            if not self._leads and self._try_a_form(worker, explorer):
                continue
            leads = [self._leads.pop()] if self._leads else [] if self._has_fired else self._target.first
            proto = explorer.adopt(leads[0]) if leads else explorer.propose()
            self._has_fired |= leads is self._target.first and bool(leads)
            explorer.record(proto, *self._traced_try(worker, proto))
        self.seconds += time.monotonic() - start

    def _try_a_form(self, worker: Worker, explorer: Explorer) -> bool:
        """False once there are none left."""
        if self._walk is None:
            return False
        offer = next(self._forms, None)
        if offer is None:
            self._target.forms_left, self._walk = self._walk.beyond_reach, None
            return False
        self._is_firing = False
        is_worth_varying, reached = self._traced_try(worker, offer.model)
        self._walk.fired = self._is_firing
        if is_worth_varying and self._forms_adopted < _FORMS_VARIED:
            self._forms_adopted += 1
            explorer.record(explorer.adopt(offer.model), True, reached)
        return True

    def _traced_try(self, worker: Worker, proto: ModelProto) -> tuple[bool, frozenset[Spot]]:
        tracer = _Tracer(worker, self._files)
        is_worth_varying = self._try(worker, tracer if self._files else worker, proto)
        if self._target.unreached:
            self._target.unreached.difference_update(spot[:2] for spot in tracer.reached)
        return is_worth_varying, tracer.reached

    def fires(self, worker: Worker, pipeline: Pipeline, proto: ModelProto) -> bool:
        """Or crashes."""
        candidate, _ = self._applied(worker, pipeline, Model(proto, self._folder))
        return candidate is not None

    def _guided(self, worker: Worker) -> Explorer:
        hints, own, stages = Hints(), list[ModelProto](), self.pipeline.stages
        with contextlib.suppress(WorkerFailed, EquivError):
            hints = worker.call(hints_of, stages, timeout=self._settings.timeout)
            if is_one_rule(self.pipeline):
                self._start_on_the_forms(worker.call(patterns_of, stages, timeout=self._settings.timeout), hints)
            else:
                own = worker.call(pattern_seeds, stages, self._seed, timeout=self._settings.timeout)
        self._files = frozenset(file for file, _ in hints.lines)
        if self._target.unreached is None:
            self._target.unreached = set(hints.lines)
        return Explorer(self._seed, self._seeds, hints, first=own if self._target.is_scouted else [*own, *self._seeds])

    def _start_on_the_forms(self, patterns: list[ModelProto], hints: Hints) -> None:
        """Unless another fuzzer of this rule has."""
        if self._target.patterns is None:
            self._target.patterns, self._target.forms_left = patterns, _FORMS_LEFT if patterns else None
            self._walk = Walk(patterns, hints.numbers, examples=())
            self._walk.wants_every_shape = False
            self._forms = iter(self._walk)

    def _try(self, worker: Worker, caller: Caller, proto: ModelProto) -> bool:
        """Whether the graph is worth varying: the pass fired, and not into a fault that is known."""
        target, model = self._target, Model(proto, self._folder)
        # Once a pass has taken another domain's operator for a standard one, more of the same says nothing.
        known = self._faults.of(self.pipeline, self._runtime.provider.name)
        if calls_a_function(proto) and any(fault.is_exotic for fault in known):
            return False
        target.graphs += 1
        stages = tuple(replace(stage, off=stage.off | target.off) for stage in self.pipeline.stages)
        candidate, broken_trip = self._applied(caller, replace(self.pipeline, stages=stages), model)
        if broken_trip:
            self._examine(worker, model, broken_trip)
        if not candidate:
            return False
        target.fired += 1
        self._is_firing = True
        if not candidate.applied.crash and not self._has_fired:
            self._has_fired, target.first = True, target.first or [proto]
        return self._examine(worker, model, candidate) and not candidate.applied.crash

    def _applied(self, caller: Caller, pipeline: Pipeline, model: Model) -> tuple[Candidate | None, Candidate | None]:
        return fired_on(caller, pipeline, model, self._runtime, self._settings.timeout)

    def _examine(self, worker: Worker, model: Model, candidate: Candidate) -> bool:
        """False if it fails in a way that is known."""
        target, provider = self._target, self._runtime.provider.name

        def judged(ledger: Ledger) -> Result:
            return replace(decide(ledger, self._settings).result, provider=provider)

        if candidate.applied.crash and self._faults.explains(self.pipeline, judged(candidate.ledger), model.proto):
            return False
        try:
            examples = self._settings.examples or _EXAMPLES[(target.fired - 1) % len(_EXAMPLES)]
            subject = prepared(worker, NAME, model, replace(self._settings, examples=examples))
        except EquivError:
            return True
        task = subject.task(candidate.applied.model or model, self._runtime, candidate.pipeline)
        ledger = guarded_hunt(worker, task)
        if candidate.applied.crash:
            # It counts only on a graph that the runtime accepts, which the search of it against itself shows.
            if judged(ledger).verdict is not Verdict.EQUIVALENT:
                return True
            ledger = candidate.ledger
        result = judged(ledger)
        target.examples += result.examples
        target.compared += result.verdict in (Verdict.EQUIVALENT, Verdict.APPROXIMATE, Verdict.DRIFT)
        if not result.fails(self._settings.strict):
            if result.verdict is Verdict.DRIFT and not target.warning:
                target.warning = replace(result, notes=(f"with {Flag.STRICT}, a drift gets a reproducer",))
            return True
        if self._faults.explains(self.pipeline, result, model.proto):
            return False
        result, diagnosis = subject.finish(worker, task, ledger, candidate.pipeline)
        if ledger.proof is Claim.EXACT:
            result = replace(result, culprit=None, notes=(*result.notes, _OUR_OWN))
        result = replace(result, pass_=self.pipeline.label, graphs=target.graphs, fired=target.fired)
        fault, (stage, *others) = self._faults.add(result, diagnosis, model.proto), self.pipeline.stages
        if not (others or fault.is_exotic or fault.family) and stage.name in FAMILIES[stage.family].bundles:
            target.off.update(name for name in _rules(result)[-1:] if name != stage.name)
        return False


def is_one_rule(pipeline: Pipeline) -> bool:
    """Or a user's pass, whatever that holds."""
    stage, *others = pipeline.stages
    return not others and stage.name not in (*FAMILIES[stage.family].bundles, FAMILIES[stage.family].round_trip)


def _rules(result: Result) -> list[str]:
    return [name.rpartition(":")[2] for name in (result.culprit or "").split("+") if name]
