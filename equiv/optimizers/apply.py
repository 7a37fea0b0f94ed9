"""Applies a pipeline, in isolation where it can travel."""

import sysconfig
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
from equiv.scratch import NoRoom, require_room


@dataclass(frozen=True)
class Applied:
    """The optimized model, or why there is none."""

    model: Model | None = None
    crash: str | None = None
    refusal: str | None = None
    timed_out: bool = False
    matched: bool = True  # if not, `model` is the input


def apply(caller: Caller, pipeline: Pipeline, model: Model, runtime: Runtime, timeout: float) -> Applied:
    try:
        where = InProcess() if pipeline.in_process else caller
        applied = where.call(apply_here, pipeline.stages, model, runtime, timeout=timeout)
    except WorkerFailed as failure:
        applied = Applied(crash=f"the pass {failure}", timed_out=failure.timed_out)
    if applied.crash and not applied.timed_out:
        require_room(model.folder, applied.crash, model.size())
    return applied


def apply_here(stages: Sequence[Stage], original: Model, runtime: Runtime, enable: bool = True) -> Applied:
    """With `enable`, a single rule that does not match gets a second try after its enablers."""
    model = original
    try:
        for family, adjacent in groupby(stages, lambda stage: stage.family):
            with step("apply the pass"):
                model = FAMILIES[family].apply(model, list(adjacent), runtime)
        if enable and model is original and len(stages) == 1:
            with step("apply the pass"):
                model = _after_enablers(stages[0], model, runtime)
    except NoRoom:
        raise
    except (TooLarge, CannotApply) as reason:
        return Applied(refusal=f"{family} cannot take this: {reason}")
    except BadResult as error:
        return Applied(crash=f"the pass {error}")
    except (Exception, SystemExit) as error:
        return Applied(crash=f"the pass raised {described(error)}")
    return Applied(model, matched=model is not original)


def enablers_of(stage: Stage) -> list[Stage]:
    return [Stage(stage.family, name) for name in FAMILIES[stage.family].enablers(stage.name)]


def _after_enablers(stage: Stage, model: Model, runtime: Runtime) -> Model:
    family, enablers = FAMILIES[stage.family], enablers_of(stage)
    try:
        prepared = family.apply(model, enablers, runtime) if enablers else model
    except Exception:  # that is the enabler's own finding
        return model
    result = model if prepared is model else family.apply(prepared, [stage], runtime)
    return model if result is prepared else result


def described(error: BaseException) -> str:
    while error.__cause__:  # onnx-ir wraps what a pass raises
        error = error.__cause__
    *callers, frame = traceback.extract_tb(error.__traceback__)
    own = [entry for entry in callers if _is_the_users(entry.filename) and not _is_the_users(frame.filename)]
    via = f", reached from {Path(own[-1].filename).name}:{own[-1].lineno}," if own else ""
    ours = Path(frame.filename).is_relative_to(Path(__file__).parent)
    place = "" if ours else f" in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"
    return f"{type(error).__name__}: {brief(error)}{via}{place}"


def _is_the_users(file: str) -> bool:
    libraries = [str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    return not file.startswith("<") and not any(map(Path(file).is_relative_to, libraries))
