"""The faults that a fuzz run has found, so that each is diagnosed and reported once."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from equiv.diagnose.diagnosis import Diagnosis
from equiv.diagnose.reproducer import remove_reproducer
from equiv.engine.candidates import ROUND_TRIP
from equiv.engine.causes import Symptoms, calls_a_function, gist_of, with_causes
from equiv.graph.walk import all_nodes
from equiv.ops.call import op
from equiv.optimizers.family import NO_RULE, Pipeline
from equiv.verdict import Kind, Result, Verdict


@dataclass(frozen=True)
class Fault:
    result: Result
    operators: Counter[str]  # of its reproducer
    is_exotic: bool  # it takes a function that is named like a standard operator
    family: str | None  # if it lies in what a family does around its rules, and so shows under each of them
    symptoms: Symptoms | None
    model: ModelProto  # its reproducer


class Faults:
    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        self.on_new: Callable[[Fault], None] = lambda _: None

    def of(self, pipeline: Pipeline | None, provider: str) -> list[Fault]:
        """Without a pipeline, the provider's own."""
        label = pipeline.label if pipeline else None
        return [f for f in self._faults if (f.result.pass_, f.result.provider) == (label, provider)]

    @property
    def results(self) -> list[Result]:
        return with_causes([(fault.result, fault.symptoms) for fault in self._faults])

    def with_its_cause(self, fault: Fault) -> Result:
        return next(result for known, result in zip(self._faults, self.results, strict=False) if known is fault)

    def __len__(self) -> int:
        return len(self._faults)

    def explains(self, pipeline: Pipeline | None, result: Result, model: ModelProto) -> bool:
        """Whether a known fault has the same complaint or, where there is none, the graph holds its pattern."""
        operators, is_silent = (
            _operators(model),
            result.kind in (Kind.VALUES, Kind.SHAPE, Kind.DTYPE) or result.verdict is Verdict.DRIFT,
        )
        label = pipeline.label if pipeline else None
        return any(
            (fault.result.pass_ == label or (fault.family and pipeline and pipeline.uses(fault.family)))
            and (fault.result.label, fault.result.provider) == (result.label, result.provider)
            and (
                fault.operators <= operators if is_silent else gist_of(fault.result.message) == gist_of(result.message)
            )
            and (not fault.is_exotic or calls_a_function(model))
            for fault in self._faults
        )

    def add(self, result: Result, diagnosis: Diagnosis | None, model: ModelProto) -> Fault:
        if diagnosis:
            model, result = diagnosis.case.original.proto, diagnosis.retold(result)
        family, _, rule = (result.culprit or "").partition(":")
        is_shared = rule == NO_RULE or result.culprit == ROUND_TRIP.label
        result = replace(result, pass_=result.culprit) if is_shared else result
        symptoms = Symptoms.of(diagnosis.case, is_a_runtimes=bool(result.against)) if diagnosis else None
        fault = Fault(
            result, _operators(model), calls_a_function(model), family if is_shared else None, symptoms, model
        )
        with self._lock:
            same = next((known for known in self._faults if _identity(known.result) == _identity(result)), None)
            self._faults += [] if same else [fault]
        if same and result.reproducer and all(result.reproducer != known.result.reproducer for known in self._faults):
            remove_reproducer(Path(result.reproducer))
        if not same:
            self.on_new(fault)
        return same or fault


def _operators(model: ModelProto) -> Counter[str]:
    return Counter(op(node) for node in all_nodes(model.graph.node) if op(node) != "Constant")


def _identity(result: Result) -> object:
    return result.pass_, result.provider, result.culprit, result.label, result.fault
