"""Applies a pipeline, in isolation where it can travel."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from equiv.errors import brief
from equiv.graph.model import Model, TooLarge
from equiv.isolation.steps import step
from equiv.isolation.worker import Caller, InProcess, WorkerFailed
from equiv.optimizers.family import CannotApply, Pipeline, Stage
from equiv.optimizers.spec import FAMILIES
from equiv.optimizers.user import BadResult
from equiv.runtime.providers import Runtime


@dataclass(frozen=True)
class Applied:
    """The optimized model, or why there is none."""

    model: Model | None = None
    crash: str | None = None
    refusal: str | None = None
    timed_out: bool = False


def apply(caller: Caller, pipeline: Pipeline, model: Model, runtime: Runtime, timeout: float) -> Applied:
    try:
        where = InProcess() if pipeline.in_process else caller
        return where.call(apply_here, pipeline.stages, model, runtime, timeout=timeout)
    except WorkerFailed as failure:
        return Applied(crash=f"the pass {failure}", timed_out=failure.timed_out)


def apply_here(stages: Sequence[Stage], model: Model, runtime: Runtime) -> Applied:
    try:
        for family, adjacent in groupby(stages, lambda stage: stage.family):
            with step("apply the pass"):
                model = FAMILIES[family].apply(model, list(adjacent), runtime)
    except (TooLarge, CannotApply) as reason:
        return Applied(refusal=f"{family} cannot take this: {reason}")
    except BadResult as error:
        return Applied(crash=f"the pass {error}")
    except (Exception, SystemExit) as error:
        return Applied(crash=f"the pass raised {_described(error)}")
    return Applied(model)


def _described(error: BaseException) -> str:
    while error.__cause__:  # onnx-ir wraps what a pass raises
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(frame.filename).is_relative_to(Path(__file__).parent)
    return f"{type(error).__name__}: {brief(error)}" + (
        "" if ours else f" ({Path(frame.filename).name}:{frame.lineno})"
    )
