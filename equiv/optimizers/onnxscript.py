"""onnxscript: its optimizer, and each rewrite rule and folder that it ships."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import ModelProto, defs

from equiv.graph.model import Model
from equiv.graph.walk import opset
from equiv.optimizers.bundle import Bundle
from equiv.optimizers.family import DEFAULT, Stage
from equiv.optimizers.ir_passes import run_ir_pass, run_ir_rules
from equiv.optimizers.onnxscript_catalogue import FOR_ONNX, FOR_ORT, folders, rewrite_rules
from equiv.optimizers.onnxscript_driver import optimize_with
from equiv.optimizers.onnxscript_patterns import operators, outlines
from equiv.optimizers.onnxscript_snippets import OPTIMIZE, public_snippets
from equiv.optimizers.outline import outline_of_one
from equiv.optimizers.snippet import Snippet
from equiv.runtime.providers import Runtime

# Some fusions meet in operators that no runtime knows. These make them, and the last lowers one that is left over.
_PRIVATE_DOMAIN = "ai.onnxruntime._fusion"
_MAKERS = {"SDPA": "ort.SDPA", "RotaryEmbedding": "ort.RotaryEmbedding"}
_LOWERING = "ort.SDPAImplementation"
_WITHOUT_CPU_KERNEL = ("ort.instance_to_group_normalization", "ort.group_normalization_merge_silu")
# These rules leave it to their caller to see that the operator which they make exists.
_FIRST_OPSETS = {f"{FOR_ONNX}LayerNorm": 17, FOR_ONNX: 23}


class OnnxScript(Bundle):
    name = module = "onnxscript"
    bloats = True
    has_entry_point = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxscript.optimizer.optimize(model)"}

    def rules(self) -> dict[str, str]:
        folding = {name: f"folds {what}" for name, what in folders().items()}
        return {name: _describe(name) for name in rewrite_rules()} | folding

    def each(self) -> list[str]:
        return [name for name in (*rewrite_rules(), *folders()) if not name.startswith(_WITHOUT_CPU_KERNEL)]

    def defaults(self) -> list[str]:
        return [*(name for name, rule in rewrite_rules().items() if rule.is_default), *folders()]

    def run(self, model: Model, rules: Sequence[str] | None) -> Model:
        from onnxscript import optimizer

        return run_ir_pass(optimizer.optimize_ir if rules is None else _plan(tuple(rules)).run, model)

    def run_if_matched(self, model: Model, rules: Sequence[str]) -> Model:
        usable = tuple(name for name in rules if _first_opset(name) <= max(opset(model.proto), 1))
        return run_ir_rules(_plan(usable).run, model) if usable else model

    def source(self, rules: Sequence[str] | None) -> Snippet:
        return OPTIMIZE if rules is None else _plan(tuple(rules)).source()

    def public_scripts(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Iterator[Snippet]:
        if all(stage.name == DEFAULT and not stage.off for stage in stages):
            yield self.script(stages, runtime)
            return
        names = [name for stage in stages for name in self.rules_of(stage)]
        ordinary = [name for name in names if not name.startswith(FOR_ORT)]
        yield from public_snippets([*ordinary, *_fusions_for(names)], bool(model.proto.functions))

    def patterns(self, stage: Stage) -> list[ModelProto]:
        if stage.name in folders() and defs.has(op_type := folders()[stage.name]):
            return [outline_of_one(op_type)]
        names = [name for name in self.rules_of(stage) if name in rewrite_rules()]
        return [
            found for name in names for form in _forms(name).values() for found in outlines(form, _first_opset(name))
        ]


class _Plan(NamedTuple):
    """The driver's arguments. Each rule is under the expression that finds it."""

    rules: dict[str, Any]
    folders: list[str]
    fusions: dict[str, tuple[Any, bool]]

    def run(self, graph: Any) -> bool:
        return optimize_with(graph, list(self.rules.values()), self.folders, list(self.fusions.values()))

    def source(self) -> Snippet:
        rules = "".join(f"    {expression},\n" for expression in self.rules)
        fusions = "".join(f"    ({expression}, {counts}),\n" for expression, (_, counts) in self.fusions.items())
        body = (
            f"\n\n{inspect.getsource(optimize_with)}\n\n"
            f"rules = [\n{rules}]\nfusions = [\n{fusions}]\ngraph = onnx_ir.from_proto(model)\n"
            f"optimize_with(graph, rules, {self.folders}, fusions)\nmodel = onnx_ir.to_proto(graph)"
        )
        return Snippet(body, ("from importlib import import_module", "import onnx_ir"))


@cache
def _plan(names: tuple[str, ...]) -> _Plan:
    ordinary = [name for name in rewrite_rules() if name in names and not name.startswith(FOR_ORT)]
    return _Plan(
        {expression: form for name in ordinary for expression, form in _forms(name).items()},
        [what for name, what in folders().items() if name in names],
        {
            expression: (form, name in names)
            for name in _fusions_for(names)
            for expression, form in _forms(name).items()
        },
    )


def _fusions_for(names: Sequence[str]) -> list[str]:
    """The fusions for ONNX Runtime among them, with those that must run before and after."""
    asked = [name for name in names if name.startswith(FOR_ORT)]
    needed = [maker for name in asked for maker in _makers_for(name)]
    fusions = [*needed, *(name for name in asked if name != _LOWERING)]
    if _MAKERS["SDPA"] in fusions:
        fusions.append(_LOWERING)
    return fusions


def _forms(name: str) -> dict[str, Any]:
    return rewrite_rules()[name].forms


def _operators(name: str) -> list[tuple[str, str]]:
    return operators(next(iter(_forms(name).values())))


def _makers_for(name: str) -> list[str]:
    makers = (_MAKERS.get(op_type) for domain, op_type in _operators(name) if domain == _PRIVATE_DOMAIN)
    return [maker for maker in makers if maker in rewrite_rules()]


def _first_opset(name: str) -> int:
    return next((version for prefix, version in _FIRST_OPSETS.items() if name.startswith(prefix)), 1)


def _describe(name: str) -> str:
    kind = "a default rule" if rewrite_rules()[name].is_default else "an opt-in rule"
    text = f"{kind} on {', '.join(op_type for _, op_type in _operators(name))}"
    if name.startswith(_WITHOUT_CPU_KERNEL):
        return f"{text}, whose result has no CPU kernel; not in each"
    return f"{text}, run after {' and '.join(makers)}" if (makers := _makers_for(name)) else text
