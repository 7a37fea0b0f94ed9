"""Ways to run chosen rules of onnxscript through its public API, from the plainest to the most prepared."""

from collections.abc import Iterator, Sequence

from equiv.optimizers.onnxscript_catalogue import FOR_ORT, rewrite_rules
from equiv.optimizers.snippet import Snippet

OPTIMIZE = Snippet(
    "model = onnxscript.optimizer.optimize(model)", ("import onnxscript.optimizer",), "onnxscript.optimizer.optimize"
)
_FOR_THE_RUNTIME = Snippet(
    "graph, _ = optimize_for_ort(onnx_ir.from_proto(model))\nmodel = onnx_ir.to_proto(graph)",
    ("import onnx_ir", "from onnxscript.rewriter.ort_fusions import optimize_for_ort"),
    "onnxscript.rewriter.ort_fusions.optimize_for_ort",
    with_defaults=True,
)
_REWRITE = "onnxscript.rewriter.rewrite"
_FOLD = "onnxscript.optimizer.fold_constants"
_INLINING = "onnxscript.optimizer.inline(graph)"
_INFERENCE = "onnx_ir.passes.common.ShapeInferencePass()(graph)"
_PROPAGATION = "onnxscript.optimizer.basic_constant_propagation(graph.graph.all_nodes())"
_FOLDING = f"{_FOLD}(graph, onnx_shape_inference=True)"
_OPTIMIZING = "onnxscript.optimizer.optimize(graph)"


def public_snippets(names: Sequence[str], has_functions: bool) -> Iterator[Snippet]:
    """`names` are rules and folders, in the order in which they run. Without any, it only reads and writes."""
    sources = [rewrite_rules()[name].source for name in names if name in rewrite_rules()]
    rules = [source for source in sources if source]
    if len(rules) < len(sources):
        return
    inlining = [_INLINING] if has_functions else []
    if not rules:
        yield _on_a_graph([*inlining, _FOLDING] if names else inlining, (), _FOLD if names else "onnx_ir.to_proto")
        return
    imports = ("import onnxscript.rewriter", *(rule.import_line for rule in rules))
    if len(rules) == 1:
        listing = f"rules = {rules[0].expression}"
    else:
        listing = "\n".join(["rules = []", *(f"rules += {rule.expression}" for rule in rules)])
    yield Snippet(f"{listing}\nmodel = {_REWRITE}(model, rules)", imports, _REWRITE)
    rewriting = [listing, f"{_REWRITE}(graph, rules)"]
    yield _on_a_graph([*inlining, _INFERENCE, _PROPAGATION, *rewriting], imports, _REWRITE)
    # Folding and optimizing run default rules, any of which could be the one that shows a fault.
    yield _on_a_graph([*inlining, _FOLDING, *rewriting], imports, _REWRITE, with_defaults=len(rules) == len(names))
    yield _on_a_graph([_OPTIMIZING, *rewriting], imports, _REWRITE, with_defaults=True)
    yield _on_a_graph([_OPTIMIZING, *rewriting, _OPTIMIZING], imports, _REWRITE, with_defaults=True)
    if all(name.startswith(FOR_ORT) for name in names):
        yield _FOR_THE_RUNTIME


def _on_a_graph(steps: Sequence[str], imports: Sequence[str], call: str, with_defaults: bool = False) -> Snippet:
    body = "\n".join(["graph = onnx_ir.from_proto(model)", *steps, "model = onnx_ir.to_proto(graph)"])
    first = "import onnx_ir.passes.common" if _INFERENCE in steps else "import onnx_ir"
    return Snippet(body, (first, "import onnxscript.optimizer", *imports), call, with_defaults=with_defaults)
