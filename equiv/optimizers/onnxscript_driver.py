"""Runs onnxscript's optimizer with chosen rules. Reproducers quote this function, so it needs nothing around it."""

from typing import Any


def optimize_with(model: "Any", rules: "list[Any]", folders: "list[str]", fusions: "list[tuple[Any, bool]]") -> bool:
    """Optimizes an onnx-ir model in place, with all else off. Returns whether anything matched.

    `folders` names operators whose partial evaluator is on, and "constants" for folding in general. Each of the
    `fusions` is a rule for ONNX Runtime, and whether its match counts or it only serves another.
    """
    from onnx_ir.passes.common import ShapeInferencePass
    from onnxscript import optimizer, rewriter
    from onnxscript.optimizer import _constant_folding as folding

    matched = []
    # These also work out shapes and sequences that the others rely on. Turned off, they still do that much.
    informers = ("Add", "Concat", "Gather", "Reshape", "SequenceConstruct", "Shape", "Squeeze")

    class Rules(rewriter.RewriteRuleSet):  # type: ignore[misc]
        def __init__(self) -> None:  # the base class refuses an empty list
            pass

        def apply_to_model(self, model: "Any") -> int:
            count: int = rewriter.RewriteRuleSet(rules).apply_to_model(model) if rules else 0
            matched.append(count > 0)
            return count

    class Folding(folding.FoldConstantsPass):  # type: ignore[misc]
        def call(self, model: "Any") -> "Any":
            result = super().call(model)
            matched.append(result.modified)
            return result

    def inform(node: "Any", op: "Any", state: "Any") -> None:
        for evaluate in evaluators[node.domain, node.op_type]:
            scratch = type(op)()
            evaluate.function(node, scratch, state)
            for unwanted in scratch.nodes:
                for slot in range(len(unwanted.inputs)):
                    unwanted.replace_input_with(slot, None)

    def optimize() -> None:
        optimizer.optimize_ir(model, should_fold=lambda _: None if "constants" in folders else False)

    saved = rewriter._DEFAULT_REWRITE_RULES, folding.FoldConstantsPass, folding.registry.op_evaluators
    evaluators = saved[2]
    chosen = {key: [folding.PartialEvaluator(None, None, inform)] for key in evaluators if key[1] in informers}
    chosen |= {key: found for key, found in evaluators.items() if key[1] in folders}
    rewriter._DEFAULT_REWRITE_RULES, folding.FoldConstantsPass, folding.registry.op_evaluators = (
        Rules(),
        Folding,
        chosen,
    )
    try:
        if fusions:
            ShapeInferencePass()(model)
        optimize()
        for rule, counts in fusions:
            if rule.apply_to_model(model):
                matched.append(counts)
                ShapeInferencePass()(model)
        if fusions and any(matched):
            optimize()
    finally:
        rewriter._DEFAULT_REWRITE_RULES, folding.FoldConstantsPass, folding.registry.op_evaluators = saved
    return any(matched)
