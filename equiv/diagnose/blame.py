"""Names the pass at fault."""

from collections.abc import Sequence
from dataclasses import replace

from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.trials import Trials
from equiv.graph.model import Model
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import Pipeline, Stage
from equiv.optimizers.spec import FAMILIES


def narrow_pipeline(trials: Trials) -> None:
    """Makes `trials.best` the same failure under as few passes as it takes."""
    case = trials.best
    assert case.pipeline
    stages = [
        replace(stage, name=name)
        for stage in case.pipeline.stages
        for name in trials.call(FAMILIES[stage.family].members, stage.name) or [stage.name]
    ]

    def fails(some: Sequence[Stage], model: Model = case.original) -> bool:
        return trials.keep(trials.with_pass(model, Pipeline.of(some), case.feeds))

    # Loading and saving alone can break a model, and then no pass is to blame.
    if case.pipeline.uses("onnxoptimizer") and fails([Stage("onnxoptimizer", "nop")]):
        return
    *enablers, last = minimal_subset(stages, fails)
    # Sound passes may only prepare the ground: the last is guilty alone if it breaks the model that they leave.
    # Two onnxoptimizer passes share one call, and what passes between them is no model.
    one_call = enablers and enablers[-1].family == last.family == "onnxoptimizer"
    if enablers and not one_call and not any(stage.function for stage in enablers):
        prepared = trials.call(apply_here, enablers, case.original, trials.task.runtime)
        if prepared and prepared.model:
            fails([last], prepared.model)


def name_culprit(trials: Trials) -> str:
    """Looks inside a stage that bundles transformers or rules."""
    case = trials.best
    assert case.pipeline
    stage, *others = case.pipeline.stages
    if others or stage.function:
        return "+".join(map(str, case.pipeline.stages))
    switches = trials.call(FAMILIES[stage.family].switches, case.original, stage, trials.task.runtime) or []

    def fails(on: Sequence[str]) -> bool:
        narrowed = replace(stage, off=frozenset(switches) - frozenset(on))
        return trials.with_pass(case.original, Pipeline.of([narrowed]), case.feeds) is not None

    if not switches or fails([]):
        return str(stage)
    return "+".join(f"{stage.family}:{name}" for name in minimal_subset(switches, fails))
