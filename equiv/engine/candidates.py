"""Applies each pipeline to a model, and decides which ones fired."""

from dataclasses import dataclass
from functools import cached_property

from equiv.graph.hashes import structure
from equiv.graph.model import Model
from equiv.isolation.worker import Caller, Worker
from equiv.ledger import Ledger
from equiv.optimizers.apply import Applied, apply
from equiv.optimizers.family import Pipeline, Stage
from equiv.optimizers.spec import FAMILIES
from equiv.runtime.providers import Runtime

ROUND_TRIP = Pipeline.of([Stage("onnxoptimizer", "nop")])
_WORTH_A_RESTART_BYTES = 50e6  # the memory that such a model leaves behind outweighs a new worker


class Fingerprint:
    def __init__(self, model: Model) -> None:
        self._model, self.digest = model, model.digest()

    @cached_property
    def structure(self) -> str:
        return structure(self._model.proto)

    def same_program(self, other: "Fingerprint") -> bool:
        """Whether the two differ only in what no runtime reads, such as the producer's name."""
        mine, theirs = (
            (proto.ir_version, [(e.domain, e.version) for e in proto.opset_import], proto.functions, proto.graph)
            for proto in (self._model.proto, other._model.proto)
        )
        return mine == theirs


@dataclass(frozen=True)
class Candidate:
    """What a pipeline made of the model."""

    pipeline: Pipeline
    applied: Applied

    @classmethod
    def of(cls, worker: Worker, model: Model, pipeline: Pipeline, runtime: Runtime, timeout: float) -> "Candidate":
        applied = apply(worker, pipeline, model, runtime, timeout)
        if model.size() > _WORTH_A_RESTART_BYTES and any(FAMILIES[stage.family].bloats for stage in pipeline.stages):
            worker.retire()
        return cls(pipeline, applied)

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        return Fingerprint(self.applied.model) if self.applied.model else None

    @property
    def ledger(self) -> Ledger:
        """What applying it has shown."""
        return Ledger(crash=self.applied.crash, obstacle=self.applied.refusal)

    def fired(self, original: Fingerprint, round_trip: "Candidate | None") -> bool:
        """Tools that always rewrite annotations have fired only if the nodes or the constants differ."""
        baseline = (round_trip and round_trip.fingerprint) or original
        if not self.applied.matched or self.fingerprint is None or self.fingerprint.digest == baseline.digest:
            return False
        return round_trip_of(self.pipeline) == ROUND_TRIP or self.fingerprint.structure != baseline.structure


def fired_on(
    caller: Caller, pipeline: Pipeline, model: Model, runtime: Runtime, timeout: float
) -> tuple[Candidate | None, Candidate | None]:
    """What the pipeline made if it fired or crashed, and otherwise onnxoptimizer's round trip if that crashed."""

    def made_by(some: Pipeline) -> Candidate:
        return Candidate(some, apply(caller, some, model, runtime, timeout))

    candidate, trip = made_by(pipeline), round_trip_of(pipeline)
    if not (candidate.applied.crash or candidate.fired(Fingerprint(model), None)):
        return None, None
    baseline = made_by(trip) if trip and trip.stages != pipeline.stages else None
    if baseline and baseline.fingerprint is None:
        return None, baseline if trip == ROUND_TRIP else None
    return candidate if candidate.applied.crash or candidate.fired(Fingerprint(model), baseline) else None, None


def round_trip_of(pipeline: Pipeline) -> Pipeline | None:
    """The pipeline that only loads and saves, which a pass of such a family is measured against."""
    family, *others = {stage.family for stage in pipeline.stages}
    name = FAMILIES[family].baseline(pipeline.stages)
    return Pipeline.of([Stage(family, name)]) if name and not others else None
