"""onnx-ir's common passes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from equiv.graph.model import Model
from equiv.optimizers.bundle import Bundle, private_api
from equiv.optimizers.family import DEFAULT
from equiv.optimizers.ir_passes import run_ir_pass, run_ir_rules
from equiv.optimizers.snippet import Snippet

# It ships no pipeline. This one removes what is needless, and then restores what ONNX demands of a graph.
_CLEAN_UP = (
    "InlinePass",
    "IdentityEliminationPass",
    "RemoveUnusedNodesPass",
    "RemoveUnusedFunctionsPass",
    "RemoveUnusedOpsetsPass",
    "LiftConstantsToInitializersPass",
    "LiftSubgraphInitializersToMainGraphPass",
    "DeduplicateInitializersPass",
    "CommonSubexpressionEliminationPass",
    "OutputFixPass",
    "NameFixPass",
)
_NOT_IN_EACH = {
    "AddInitializersToInputsPass": "changes the interface on purpose",
    "RemoveInitializersFromInputsPass": "changes the interface on purpose",
    "CheckerPass": "rewrites nothing",
}


class OnnxIr(Bundle):
    name = "onnxir"
    module = "onnx_ir"
    in_all = False

    def passes(self) -> dict[str, str]:
        return {DEFAULT: "its passes that inline, remove and merge, in a row"}

    def rules(self) -> dict[str, str]:
        return {
            name: f"{_NOT_IN_EACH[name]}; not in each" if name in _NOT_IN_EACH else f"onnx_ir.passes.common.{name}()"
            for name in _classes()
        }

    def each(self) -> list[str]:
        return [name for name in _classes() if name not in _NOT_IN_EACH]

    def defaults(self) -> list[str]:
        return [name for name in _CLEAN_UP if name in _classes()]

    def run(self, model: Model, rules: Sequence[str] | None) -> Model:
        return run_ir_pass(lambda graph: _modify(graph, self.defaults() if rules is None else rules), model)

    def run_if_matched(self, model: Model, rules: Sequence[str]) -> Model:
        return run_ir_rules(lambda graph: _modify(graph, rules), model)

    def source(self, rules: Sequence[str] | None) -> Snippet:
        names = self.defaults() if rules is None else rules
        calls = (f"common.{name}()(graph)" for name in names)
        return Snippet(
            "\n".join(["graph = onnx_ir.from_proto(model)", *calls, "model = onnx_ir.to_proto(graph)"]),
            ("import onnx_ir", "from onnx_ir.passes import common"),
            f"onnx_ir.passes.common.{names[0]}" if len(names) == 1 else "onnx_ir",
        )


def _modify(graph: Any, rules: Sequence[str]) -> bool:
    results = [_classes()[name]()(graph) for name in rules]
    return any(result.modified for result in results)


@cache
def _classes() -> dict[str, Any]:
    with private_api("onnx-ir"):
        from onnx_ir.passes import common

        return {name: getattr(common, name) for name in common.__all__ if name.endswith("Pass")}
