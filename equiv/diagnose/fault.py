"""A short text that tells the faults of one culprit apart, and stays the same from run to run."""

from onnx import ModelProto

from equiv.diagnose.trials import Case
from equiv.graph.walk import all_nodes
from equiv.ops.call import op
from equiv.text import crash_site, printable
from equiv.verdict import Verdict

_MAX_OPERATORS = 12  # a graph with more was not reduced, and the rest would tell nothing


def fault_of(case: Case) -> str:
    result = case.outcome.result
    return printable(
        crash_site(result.message) if result.verdict is Verdict.CRASHED else _operators(case.original.proto)
    )


def _operators(model: ModelProto) -> str:
    """A function's domain is the model's own choice, so it is left out."""
    functions = {(function.domain, function.name) for function in model.functions}
    names = {
        f"function:{node.op_type}" if (node.domain, node.op_type) in functions else op(node)
        for node in all_nodes(model.graph.node)
    }
    shown = sorted(names - {"Constant"} or names)
    return " ".join(shown[:_MAX_OPERATORS] + ["..."] * (len(shown) > _MAX_OPERATORS)) or "no operator"
