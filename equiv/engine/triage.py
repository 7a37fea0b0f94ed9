"""Rules out onnxoptimizer's idle passes in one call, since each call spends most of its time copying weights.

A pass counts as idle only on two grounds. Alone, it left the graph without weights as it was, which rules out passes
that undo each other or fire only alone. And in a group with the rest, it left the whole model as it was, which rules
out passes that need to read a weight.
"""

from collections.abc import Sequence

from equiv.engine.subject import Subject
from equiv.graph.hashes import digest
from equiv.graph.model import Model
from equiv.isolation.steps import step
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.optimizers.apply import apply
from equiv.optimizers.family import DEFAULT, Pipeline, Stage
from equiv.optimizers.onnxoptimizer import OnnxOptimizer
from equiv.runtime.providers import Runtime

_WORTH_IT_BYTES = 2e6
_WORTH_IT_PASSES = 4
ROUND_TRIP = Pipeline.of([Stage(OnnxOptimizer.name, "nop")])


def likely_idle(caller: Caller, subject: Subject, pipelines: Sequence[Pipeline]) -> list[Pipeline]:
    alone = [p for p in pipelines if len(p.stages) == 1 and p.uses(OnnxOptimizer.name) and p.stages[0].name != DEFAULT]
    if not subject.settings.shortcuts or subject.model.size() < _WORTH_IT_BYTES or len(alone) < _WORTH_IT_PASSES:
        return []

    def without_weights(pipeline: Pipeline) -> str | None:
        try:
            return caller.call(
                _result_without_weights, subject.model, pipeline.stages, timeout=subject.settings.timeout
            )
        except WorkerFailed:
            return None

    baseline = without_weights(ROUND_TRIP)
    return [pipeline for pipeline in alone if baseline and without_weights(pipeline) == baseline]


def group_digest(caller: Caller, subject: Subject, group: Sequence[Pipeline]) -> str | None:
    together = Pipeline.of([pipeline.stages[0] for pipeline in group])
    model = apply(caller, together, subject.model, Runtime(), subject.settings.timeout).model
    return model.digest() if model else None


def confirmed_idle(caller: Caller, subject: Subject, group: Sequence[Pipeline], round_trip: str) -> list[Pipeline]:
    """Those of `group` that leave the model as its round trip, whose digest is given, does."""
    if not group or group_digest(caller, subject, group) == round_trip:
        return list(group)
    halves = (group[: len(group) // 2], group[len(group) // 2 :]) if len(group) > 2 else ()
    return [pipeline for half in halves for pipeline in confirmed_idle(caller, subject, half, round_trip)]


def _result_without_weights(model: Model, stages: Sequence[Stage]) -> str:
    with step("apply the pass"):
        return digest(OnnxOptimizer().optimize(model.proto.SerializeToString(), stages).SerializeToString())
