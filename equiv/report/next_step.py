"""What the reader of a finding can do about it."""

import math

from equiv.advice import Flag, advice_in
from equiv.verdict import ExportStage, Kind, Origin, Result, Verdict

_SLIGHT = 0.01  # of the value; an approximation that was chosen on purpose is usually off by less
_DRIFTS: dict[Kind | None, str] = {
    Kind.EDGE: "if the model never meets this case, nothing needs doing",
    Kind.SMALL: "the difference is too small to matter to most uses",
    Kind.LESS_STABLE: f"see whether it shows on real inputs, by giving some with {Flag.INPUTS}",
    Kind.INTERFACE: "check that no caller feeds that input",
}
_STAGES: dict[ExportStage | None, str] = {
    ExportStage.CAPTURE: (
        "the export holds only the path that the example took through Python code, such as one side of an `if`; "
        f"write that with tensors or torch.cond, or rule the other inputs out with {Flag.DIM} or {Flag.RANGE}"
    ),
    ExportStage.DECOMPOSITION: "write that line with other operators, and report the decomposition to PyTorch",
    ExportStage.TRANSLATION: "write that line with other operators, and report the translation to onnxscript",
    ExportStage.OPTIMIZATION: "export with optimize=False, and report the rule to onnxscript",
    ExportStage.RUNTIME: "the export is right and the runtime is not, so avoid that operator or use another runtime",
}


def next_step(result: Result) -> str | None:
    if own := advice_in(result.message):
        return f"fix {result.culprit}; {own}" if result.kind is Kind.INVALID and result.culprit else own
    if result.verdict is Verdict.DIFFERENT and any(str(Flag.LOSSY) in (advice_in(n) or "") for n in result.notes):
        return f"if it was converted to fewer bits on purpose, add {Flag.LOSSY}"
    if result.verdict is Verdict.DRIFT:
        return f"{_DRIFTS.get(result.kind, _DRIFTS[Kind.EDGE])}; a drift fails only with {Flag.STRICT}"
    if result.verdict is Verdict.CRASHED:
        return "fix the pass or report the crash to its maintainers, and leave the pass out until then"
    return _after_a_difference(result) if result.verdict is Verdict.DIFFERENT else None


def _after_a_difference(result: Result) -> str:
    if result.stage:
        return _STAGES[result.stage]
    if result.kind is Kind.BUDGET:
        return "let `equiv optimize` keep the worst layers in float32, or allow a larger loss"
    if result.layers and result.layers[0].sqnr is None:
        return "keep that layer in float32; `equiv optimize` with a convert: pass does that for you"
    if result.layers:
        return "check that layer's scales, zero points and weights, or keep it in float32"
    if result.against:
        return _across_runtimes(result)
    if result.forms is not None:
        return "add a condition to the rule, so that it does not fire where it is wrong"
    if result.pass_:
        step = f"leave out or fix {result.culprit or result.pass_}"
    elif result.is_of_a_source:
        step = "export it again if the file is stale; otherwise look near that line for a branch that tracing froze"
    else:
        step = "undo that change, or fix the tool that made it"
    if _is_slight(result):
        return f"{step}. If so small an error is acceptable, allow it with {Flag.ATOL} and {Flag.RTOL}"
    is_generated = result.origin in (Origin.EVERYDAY, Origin.HOSTILE) and result.graphs is None
    return step + f". If no real input is like this one, say so with {Flag.RANGE} or {Flag.DIM}" * is_generated


def _is_slight(result: Result) -> bool:
    try:
        values = (float(result.mismatch.original), float(result.mismatch.optimized)) if result.mismatch else ()
    except ValueError:  # they are strings, or booleans
        return False
    return bool(values) and math.isclose(*values, rel_tol=_SLIGHT)


def _across_runtimes(result: Result) -> str:
    split = result.split or {}
    is_the_cpus = split.get(result.provider) and not split.get(str(result.against))
    suspect = "ONNX Runtime" if is_the_cpus else result.provider
    return f"avoid that operator on {suspect}, and send the reproducer's report.md to its maintainers"
