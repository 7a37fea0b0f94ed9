"""onnxslim, onnxsim and onnxscript: tools that run as a whole."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import onnx

from equiv.graph.model import Model, externalized
from equiv.optimizers.family import DEFAULT, Family, Stage
from equiv.optimizers.ir_passes import run_ir_pass
from equiv.runtime.providers import Runtime

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'


class OnnxSlim(Family):
    name = module = "onnxslim"
    bloats = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxslim.slim(model)"}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        import onnxslim

        for stage in stages:
            patterns, steps = ([name for name in group if name in stage.off] for group in self._parts())
            result = onnxslim.slim(model.whole(), skip_fusion_patterns=patterns or None, skip_optimizations=steps)
            model = externalized(result, model.folder)
        return model

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        patterns, steps = self._parts()
        return [*patterns, *steps]

    def _parts(self) -> tuple[list[str], list[str]]:
        from onnxslim.core import OptimizationSettings
        from onnxslim.core.pattern.registry import DEFAULT_FUSION_PATTERNS

        steps = OptimizationSettings.keys()
        return list(DEFAULT_FUSION_PATTERNS), [name for name in steps if name != "graph_fusion"]


class OnnxSim(Family):
    name = module = "onnxsim"
    bloats = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxsim.simplify(model)"}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        import onnxsim

        for stage in stages:
            result, _ = onnxsim.simplify(
                model.whole(),
                skipped_optimizers=sorted(stage.off - {"constant_folding"}) or None,
                skip_constant_folding="constant_folding" in stage.off,
            )
            model = externalized(result, model.folder)
        return model

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        import onnxsim
        from onnxsim import onnxsim_cpp2py_export as native

        onnxsim.simplify(onnx.parser.parse_model(_TRIVIAL))  # it registers its own passes on first use
        return [*native._list_optimizers(), "constant_folding"]


class OnnxScript(Family):
    name = module = "onnxscript"
    bloats = True

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "onnxscript.optimizer.optimize(model)"}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        from onnxscript import optimizer, rewriter

        for stage in stages:
            folding = {"should_fold": lambda _: False} if "fold_constants" in stage.off else {}
            rules = rewriter._DEFAULT_REWRITE_RULES
            # Its optimizer takes no list of rules, so blame narrows the list that it reads.
            rewriter._DEFAULT_REWRITE_RULES = tuple(rule for rule in rules if _rule_name(rule) not in stage.off)
            try:
                model = run_ir_pass(partial(optimizer.optimize_ir, **folding), model)
            finally:
                rewriter._DEFAULT_REWRITE_RULES = rules
        return model

    def switches(self, model: Model, stage: Stage, runtime: Runtime) -> list[str]:
        from onnxscript import rewriter

        return [*dict.fromkeys(map(_rule_name, rewriter._DEFAULT_REWRITE_RULES)), "fold_constants"]


def _rule_name(rule: Any) -> str:
    return _exported_rule_names().get(id(rule)) or rule.name or "unnamed_rules"


@cache
def _exported_rule_names() -> dict[int, str]:
    from onnxscript.rewriter.rules import common

    return {id(rule): name for name, rule in vars(common).items()}
