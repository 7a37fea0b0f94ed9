"""Reads a pass spec such as `all,-ort:default` or `a+b`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from equiv.advice import Flag
from equiv.errors import EquivError, brief, unknown_name
from equiv.isolation.steps import step
from equiv.optimizers.convert import Convert
from equiv.optimizers.family import DEFAULT, Family, Pipeline, RulesUnknown, Stage
from equiv.optimizers.onnxir import OnnxIr
from equiv.optimizers.onnxoptimizer import OnnxOptimizer
from equiv.optimizers.onnxscript import OnnxScript
from equiv.optimizers.onnxsim import OnnxSim
from equiv.optimizers.onnxslim import OnnxSlim
from equiv.optimizers.opset import Opset
from equiv.optimizers.ort import OnnxRuntime
from equiv.optimizers.ort_transformers import OrtTransformers
from equiv.optimizers.own import Own
from equiv.optimizers.user import User, name_of_callable, resolve

PassSpec: TypeAlias = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Own(),
        OnnxOptimizer(),
        OnnxRuntime(),
        OrtTransformers(),
        OnnxSlim(),
        OnnxSim(),
        OnnxScript(),
        OnnxIr(),
        Opset(),
        Convert(),
        User(),
    )
}
_BARE_NAME_ORDER = ("equiv", "onnxoptimizer")


def callable_pipeline(function: Callable[..., Any]) -> Pipeline:
    return Pipeline.of([Stage("user", name_of_callable(function), function=function)])


def families_of(pipeline: Pipeline | None) -> list[Family]:
    return [FAMILIES[name] for name in dict.fromkeys(stage.family for stage in pipeline.stages)] if pipeline else []


def parse(spec: str, left_out_of_all: Sequence[str] = ()) -> list[Pipeline]:
    """The pipelines of a spec. This imports the user's passes, so it belongs in a worker."""
    items = [item.strip() for item in spec.split(",") if item.strip()]
    chosen: dict[tuple[Stage, ...], Pipeline] = {}
    named = set()
    for item in (item for item in items if not item.startswith("-")):
        for pipeline in _expand(item, left_out_of_all):
            chosen.setdefault(pipeline.stages, pipeline)
            if _group(item) != "all":
                named.add(pipeline.stages)
    rules: list[Stage] = []
    notes: dict[str, tuple[str, ...]] = {}
    for item in (item[1:].strip() for item in items if item.startswith("-")):
        for pipeline in _expand(item, ()):
            first = pipeline.stages[0]
            if pipeline.notes:  # it stands for the whole tool, which is not what was to go
                notes[first.family] = pipeline.notes
                continue
            chosen.pop(pipeline.stages, None)
            if len(pipeline.stages) == 1 and _group(item) != "all" and _is_rule(first):
                rules.append(first)
    if not chosen:
        raise EquivError(f"{Flag.PASSES} {spec!r} leaves no pass to check; to take one out, write all,-NAME")
    # A rule that is an item of `all` leaves only as that item.
    not_items = [rule for rule in rules if rule.name not in FAMILIES[rule.family].passes()]
    return [_noted(_without(entry, rules if stages in named else not_items), notes) for stages, entry in chosen.items()]


def catalogue() -> dict[str, dict[str, str] | None]:
    """Each family's passes with their descriptions; None where the family is not installed."""
    return {
        name: family.passes() if family.installed() else None for name, family in FAMILIES.items() if name != "user"
    }


def is_available(stage: Stage) -> bool:
    """Whether an installed family has this pass or rule. It never imports a user's code."""
    family = FAMILIES.get(stage.family)
    try:
        return family is not None and family.installed() and family.has(stage.name)
    except RulesUnknown:
        return False


def _is_bundle(stage: Stage) -> bool:
    return stage.name in FAMILIES[stage.family].bundles


def _is_rule(stage: Stage) -> bool:
    try:
        return not _is_bundle(stage) and stage.name in FAMILIES[stage.family].rules()
    except RulesUnknown:
        return False


def _without(pipeline: Pipeline, rules: Sequence[Stage]) -> Pipeline:
    """With these rules off in the stages that bundle them. The label stays a spec."""
    label, stages = pipeline.label, pipeline.stages
    for rule in dict.fromkeys(rules):
        fewer = tuple(
            replace(stage, off=stage.off | {rule.name}) if stage.family == rule.family and _is_bundle(stage) else stage
            for stage in stages
        )
        label, stages = label if fewer == stages else f"{label},-{rule}", fewer
    return replace(pipeline, label=label, stages=stages)


def _noted(pipeline: Pipeline, notes: Mapping[str, tuple[str, ...]]) -> Pipeline:
    more = (note for family in families_of(pipeline) for note in notes.get(family.name, ()))
    return replace(pipeline, notes=tuple(dict.fromkeys((*pipeline.notes, *more))))


def _group(item: str) -> str | None:
    """`all` or `each`, if the item stands for many."""
    prefix, _, name = item.rpartition(":")
    return name if (name in ("all", "each") and prefix in FAMILIES) or item == "all" else None


def _expand(item: str, left_out_of_all: Sequence[str]) -> list[Pipeline]:
    prefix, group = item.rpartition(":")[0], _group(item)
    if group == "each":
        return _each(_installed(prefix))
    if group == "all":
        wanted = (entry for entry in FAMILIES.values() if entry.in_all and entry.name not in left_out_of_all)
        everyone = [entry for entry in wanted if entry.installed()]
        families = [_installed(prefix)] if prefix else everyone
        return [Pipeline.of([Stage(family.name, name)]) for family in families for name in family.preserving()]
    stages: list[Stage] = []
    notes: tuple[str, ...] = ()
    for part in map(str.strip, item.split("+")):
        try:
            stages.append(_stage(part))
        except RulesUnknown as reason:
            whole = _whole_tool(FAMILIES[part.rpartition(":")[0]], reason)
            stages += whole.stages
            notes += whole.notes
    return [Pipeline(Pipeline.of(stages).label if notes else item, tuple(stages), notes)]


def _each(family: Family) -> list[Pipeline]:
    try:
        names = family.each()
    except RulesUnknown as reason:
        return [_whole_tool(family, reason)]
    if not names:
        raise EquivError(f"{family.name} has no single rules; `equiv passes` lists what it has")
    return [Pipeline.of([Stage(family.name, name)]) for name in names]


def _whole_tool(family: Family, reason: RulesUnknown) -> Pipeline:
    problem = f"this version of {family.module} does not let equiv pick single rules ({brief(reason)})"
    if DEFAULT not in family.passes():
        raise EquivError(problem)
    return replace(Pipeline.of([Stage(family.name, DEFAULT)]), notes=(f"{problem}, so the whole tool ran",))


def _stage(text: str) -> Stage:
    prefix, _, name = text.rpartition(":")
    if _group(text):
        raise EquivError(f"{text!r} stands for many items, so it cannot be part of a pipeline; use FAMILY:default")
    if prefix in FAMILIES and prefix != "user":
        family = _installed(prefix)
        if not family.has(name):
            raise family.unknown(name)
        return Stage(prefix, name)
    if prefix:
        try:
            with step(f"import {prefix}"):
                resolve(text)
        except EquivError as error:
            if f"No module named '{prefix}'" in str(error):
                raise unknown_name("pass, or module of a pass,", text, _every_name()) from None
            raise
        return Stage("user", text)
    if text.endswith(".py"):
        raise EquivError(f"name the function too, as in {text}:my_pass")
    if text == Opset.name:
        raise EquivError("name the opset too, as in opset:21, or write opset:each")
    if text == "each":
        raise EquivError("name the family too, as in ort:each")
    for family in (FAMILIES[family] for family in _BARE_NAME_ORDER):
        if name != "default" and family.installed() and name in family.passes():
            return Stage(family.name, name)
    raise unknown_name("pass", text, _every_name())


def _installed(name: str) -> Family:
    if not FAMILIES[name].installed():
        raise EquivError(f"{name} is not installed; run `pip install {FAMILIES[name].module}`")
    return FAMILIES[name]


def _every_name() -> list[str]:
    return [
        name if family in _BARE_NAME_ORDER and name != "default" else f"{family}:{name}"
        for family, passes in catalogue().items()
        for name in passes or ()
    ]
