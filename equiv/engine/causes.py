"""Tells which findings are one mistake, across the rules of a tool."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, NodeProto

from equiv.diagnose.trials import Case
from equiv.graph.signature import inputs, outputs
from equiv.graph.walk import all_nodes, all_tensors
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.demands import broadcasts
from equiv.oracle.gaps import leaves
from equiv.text import crash_site
from equiv.tolerance import is_float, is_integer
from equiv.verdict import Kind, Result, Verdict

_FUNCTION = "a local function that is named like a standard operator"
_DEFAULT = "a weight that is also an input"
_NO_KERNEL = "a type for which the new operator has no kernel"
_EMPTY = "an empty tensor"
_WIDE_INTEGER = "an integer beyond 2**24"
_DOUBLE = "a float64 that is needed in full"
_EARLIER = "an earlier input"
_SINGLE_INTEGERS, _SINGLE_PRECISION = 2**24, 1e-3  # what a float32 holds exactly, and how far it may drift in a graph
_LOST_INPUT = "a lost input"
# A tool forgets these everywhere at once, whatever the rule.
_SHARED_BY_A_TOOL = (_FUNCTION, _DEFAULT, _WIDE_INTEGER, _DOUBLE, _EARLIER)
# Rules of all sorts bring these in.
_GLUE = frozenset({"Constant", "Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Shape", "elementwise"})
_ABOUT_SHAPES = re.compile(r"\b(shapes?|dimensions?|rank|broadcast)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Symptoms:
    """What a reproducer shows, without the names and numbers of one graph."""

    oddity: str | None
    effect: str
    operators: frozenset[str]  # by their kinds
    made: frozenset[str] = frozenset()  # the telling operators that the rewrite brings in

    @classmethod
    def of(cls, case: Case, *, is_a_runtimes: bool = False) -> "Symptoms":
        result, proto = case.outcome.result, case.original.proto
        if is_a_runtimes:  # which has a kernel for each operator
            operators = frozenset(map(op, proto.graph.node)) - {"Constant"}
            oddity = _EARLIER if case.earlier else narrowing_in(case) or _oddity(proto, result)
            return cls(oddity, _effect_on_a_runtime(result), operators)
        before = _kinds(proto)
        made = _kinds(case.optimized.proto) - before - _GLUE if case.optimized else frozenset()
        return cls(_oddity(proto, result), effect_of(result), before - {"Constant"}, made)


def with_causes(findings: Sequence[tuple[Result, Symptoms | None]]) -> list[Result]:
    """Two findings of one tool share a cause if they have one effect and like operators, or an oddity that misleads it.

    It is a guess from the reproducers, which knows nothing of the tool's code.
    """
    groups: list[tuple[set[object], list[int]]] = []
    for at, (result, symptoms) in enumerate(findings):
        if symptoms is None:
            continue
        marks, members = _marks(result, symptoms), [at]
        for other in [group for group in groups if not group[0].isdisjoint(marks)]:
            groups.remove(other)
            marks, members = marks | other[0], members + other[1]
        groups.append((marks, members))
    results = [replace(result, oddity=symptoms.oddity) if symptoms else result for result, symptoms in findings]
    for _, members in groups:
        keys = (_key(result, symptoms) for result, symptoms in map(findings.__getitem__, members) if symptoms)
        key = min(keys, key=lambda text: (len(text), text))
        for at in members:
            results[at] = replace(results[at], cause=key)
    return results


def kind_of(node: NodeProto) -> str:
    """The same for operators that a tool tends to treat with one piece of code."""
    if record_of(node).demand is broadcasts or op(node) == "PRelu":
        return "elementwise"
    return "Conv" if "Conv" in op(node) else op(node)


def _kinds(model: ModelProto) -> frozenset[str]:
    return frozenset(map(kind_of, all_nodes(model.graph.node)))


def calls_a_function(model: ModelProto) -> bool:
    functions = {(function.domain, function.name) for function in model.functions}
    return any((node.domain, node.op_type) in functions for node in all_nodes(model.graph.node))


def _marks(result: Result, symptoms: Symptoms) -> set[object]:
    marks: set[object] = {(result.provider, _key(result, symptoms))}
    if result.against and result.kind is Kind.RUNTIME_ERROR and result.message.count(": ") > 1:
        marks.add((result.provider, gist_of(result.message)))  # one complaint, whichever operator led to it
    if symptoms.oddity not in _SHARED_BY_A_TOOL:
        marks |= {(result.provider, result.culprit, symptoms.effect, kind) for kind in symptoms.operators}
    return marks


def _key(result: Result, symptoms: Symptoms) -> str:
    name = (result.culprit or result.pass_ or "").rpartition("+")[2]
    tool = result.provider if result.against else name.rpartition(":")[0] or name
    if symptoms.oddity in _SHARED_BY_A_TOOL:
        return f"{tool}: goes wrong with {symptoms.oddity}"
    # What native code raises has the same place in Python, wherever it came from.
    is_one_place = " in " in symptoms.effect and not symptoms.effect.startswith("RuntimeError")
    if is_one_place or symptoms.effect == _LOST_INPUT:
        return f"{tool}: {symptoms.effect}"
    if symptoms.made:
        return f"{tool}: {symptoms.effect} in making {', '.join(sorted(symptoms.made))}"
    return f"{tool}: {symptoms.effect} for {', '.join(sorted(symptoms.operators)) or 'no operator'}"


def _oddity(model: ModelProto, result: Result) -> str | None:
    shapes = [*(result.input_shapes or {}).values(), *(tuple(tensor.dims) for tensor in all_tensors(model))]
    if calls_a_function(model):
        return _FUNCTION
    if any(port.has_default for port in inputs(model)):
        return _DEFAULT
    if "Could not find an implementation" in result.message:
        return _NO_KERNEL
    return _EMPTY if any(0 in shape for shape in shapes) else None


def narrowing_in(case: Case) -> str | None:
    """A type that a runtime computes in a narrower one, and so gets wrong in every operator."""
    result, arrays = case.outcome.result, list(leaves(case.feeds or {}).values())
    numbers = [abs(array.astype(float)) for array in arrays if is_integer(array.dtype)]
    ports = {port.name: port.dtype for port in outputs(case.original.proto)}
    dtype = ports.get(result.mismatch.output) if result.mismatch else None
    if result.mismatch and dtype is not None and is_integer(dtype):
        numbers.append(np.array(abs(float(result.mismatch.original))))
    if result.mismatch and any((array > _SINGLE_INTEGERS).any() for array in numbers):
        return _WIDE_INTEGER
    gap = result.measurement.gap if result.measurement else None
    has_doubles = dtype == np.float64 or any(array.dtype == np.float64 for array in arrays)
    if not (result.mismatch and has_doubles and dtype is not None):
        return None
    # Shrinking has rounded whatever it could.
    fed = (value for array in arrays if array.dtype == np.float64 for value in array.flat)
    has_fine_digits = any(float(f"{value:.7g}") != value for value in fed)
    size = abs(float(result.mismatch.original)) if is_float(dtype) else 0
    is_slight = is_float(dtype) and (gap or math.inf) < _SINGLE_PRECISION * max(1, size)
    return _DOUBLE if is_slight or has_fine_digits or size > float(np.finfo(np.float32).max) else None


def _effect_on_a_runtime(result: Result) -> str:
    if result.kind is Kind.RUNTIME_ERROR:
        death = re.search(r"died of \w+|ran out of time", result.message)
        return death[0] if death else "a refusal"
    return "wrong types" if result.kind is Kind.DTYPE else effect_of(result)


def gist_of(complaint: str) -> str:
    """Without the names and numbers of one graph."""
    return re.sub(r"'.*?'|\".*?\"|(name|input): \S+|\w*\d\w*|\W", "", complaint)


def effect_of(result: Result) -> str:
    """A wrong shape also shows as a model that does not load, or that fails at a later node."""
    if result.verdict is Verdict.CRASHED:
        assertion = re.search(r"(\w+): Assertion `", result.message)  # of native code, which says where it stands
        return f"a failed assertion in {assertion[1]}" if assertion else crash_site(result.message)
    if result.kind is Kind.INTERFACE and re.match("input .* is gone", result.message):
        return _LOST_INPUT
    if result.kind is Kind.SHAPE or (
        result.kind in (Kind.INVALID, Kind.RUNTIME_ERROR) and _ABOUT_SHAPES.search(result.message)
    ):
        return "wrong shapes"
    if result.kind in (Kind.INVALID, Kind.RUNTIME_ERROR, Kind.INTERFACE, Kind.DTYPE):
        return "a broken model"
    return "wrong values"
