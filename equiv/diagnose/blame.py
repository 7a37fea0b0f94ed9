"""Finds the rule at fault. A culprit is named only once the failure has been seen with it, and not without."""

from collections.abc import Sequence
from dataclasses import replace

from equiv.diagnose.minimize import minimal_subset
from equiv.diagnose.trials import Trials
from equiv.graph.model import Model
from equiv.optimizers.apply import apply_here, enablers_of
from equiv.optimizers.family import NO_RULE, Pipeline, RulesUnknown, Stage
from equiv.optimizers.spec import FAMILIES, families_of, is_available
from equiv.runtime.providers import Runtime


def blame(trials: Trials) -> str | None:
    """Makes `trials.best` the same failure under as few rules as it takes.

    Returns the culprit where that is not the whole of its pipeline: a rule that fails only within its tool.
    """
    assert trials.best.pipeline
    given = trials.best.pipeline
    # What a tool does around its rules can break a model, and then no rule is to blame.
    bare = [stage for family in families_of(given) for stage in trials.call(_without_rules, family.name) or ()]
    if any(given.stages == (stage,) or _fails(trials, [stage]) for stage in bare):
        return None
    _narrow(trials, [member for stage in given.stages for member in _members(trials, stage)])
    _stop_early(trials)
    inside = _look_inside(trials)
    if not inside:
        _look_at_enablers(trials)
    guilty = {stage.family for stage in _stages(trials)}
    trials.innocent = [Pipeline.of([stage]) for stage in bare if stage.family in guilty]
    if inside:
        trials.innocent.append(inside[1])
    return inside and inside[0]


def _stages(trials: Trials) -> tuple[Stage, ...]:
    assert trials.best.pipeline
    return trials.best.pipeline.stages


def _fails(trials: Trials, stages: Sequence[Stage], model: Model | None = None) -> bool:
    """If so, that is the best case from now on."""
    return trials.keep(trials.with_pass(model or trials.best.original, Pipeline.of(stages), trials.best.feeds))


def _narrow(trials: Trials, stages: Sequence[Stage]) -> None:
    """Sound passes may only prepare the ground: the last is guilty alone if it breaks the model that they leave."""
    if not stages:
        return
    *enablers, last = minimal_subset(stages, lambda some: _fails(trials, some))
    if not enablers and _stages(trials) != (last,):
        _fails(trials, [last])
    # Two onnxoptimizer passes share one call, and what passes between them is no model.
    if enablers and not enablers[-1].family == last.family == "onnxoptimizer":
        _fails_after(trials, enablers, last)


def _fails_after(trials: Trials, enablers: Sequence[Stage], last: Stage) -> bool:
    if any(stage.function for stage in enablers):
        return False
    prepared = trials.call(apply_here, enablers, trials.best.original, trials.task.runtime)
    return bool(prepared and prepared.model and prepared.matched and _fails(trials, [last], prepared.model))


def _stop_early(trials: Trials) -> None:
    """Narrows a pass that goes step by step, as from one opset to the next, to the step that goes wrong."""
    stage, *others = _stages(trials)
    names = [] if others else FAMILIES[stage.family].stops(trials.best.original, stage)
    sound = None
    for name in names:
        earlier = Stage(stage.family, name)
        if _fails(trials, [earlier]):
            stage = earlier
            break
        sound = earlier
    if sound:
        _fails_after(trials, [sound], stage)


def _look_inside(trials: Trials) -> tuple[str, Pipeline] | None:
    """Narrows a whole tool to its rules. If they fail only within it, returns them, and the tool with none on."""
    (stage, *others), case = _stages(trials), trials.best
    if others or stage.name not in FAMILIES[stage.family].bundles:
        return None
    switches = trials.call(_switches, case.original, stage, trials.task.runtime)

    def only(on: Sequence[str]) -> Stage:
        return replace(stage, off=stage.off | frozenset(switches or ()).difference(on))

    if not switches or trials.with_pass(case.original, Pipeline.of([only([])]), case.feeds):
        return None
    guilty = minimal_subset(switches, lambda on: _fails(trials, [only(on)]))
    rules = [Stage(stage.family, name) for name in guilty]
    if not all(trials.call(is_available, rule) for rule in rules):
        return None
    if len(guilty) == len(switches) > 1:  # no trial showed it again, so nothing is confirmed
        return None
    for rule in rules:
        # The order of the switches need not be the one in which the tool runs them.
        rest = [name for name in guilty if name != rule.name]
        if _fails(trials, [rule]) or _fails_after(trials, [only(rest)], rule):
            return None
    if len(rules) > 1 and _fails(trials, rules):
        return None
    return Pipeline.of(rules).label, Pipeline.of([only([])])


def _look_at_enablers(trials: Trials) -> None:
    """A rule that matched only after its enablers may owe its failure to them."""
    stage, *others = _stages(trials)
    if others or not (enablers := enablers_of(stage)):
        return
    alone = trials.call(apply_here, [stage], trials.best.original, trials.task.runtime, False)
    if alone is None or alone.matched:
        return
    if _fails(trials, enablers):
        _narrow(trials, enablers)
    elif not _fails_after(trials, enablers, stage):
        _fails(trials, [*enablers, stage])


def _without_rules(name: str) -> list[Stage]:
    """The family with every rule off, if it has rules. Where its round trip is a pass of its own, that is it."""
    family = FAMILIES[name]
    stages = (Stage(name, entry) for entry in (family.round_trip, NO_RULE) if entry)
    return [stage for stage in stages if is_available(stage)][:1]


def _members(trials: Trials, stage: Stage) -> list[Stage]:
    names = trials.call(FAMILIES[stage.family].members, stage.name) or [stage.name]
    return [stage] if names == [stage.name] else [Stage(stage.family, name) for name in names if name not in stage.off]


def _switches(model: Model, stage: Stage, runtime: Runtime) -> list[str]:
    try:
        return [name for name in FAMILIES[stage.family].switches(model, stage, runtime) if name not in stage.off]
    except RulesUnknown:
        return []
