"""Decides, without a runtime, whether a sketch will run, and what each of its values looks like."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, checker, numpy_helper, shape_inference

from equiv.fuzz.facts import Fact, Source, fact_of_array, fact_of_type
from equiv.fuzz.nodes import Signature, reads, signature, subgraphs
from equiv.fuzz.operators import TABLE, Call, Operator
from equiv.fuzz.operators.table import MAX_RANK
from equiv.fuzz.site import FIRST_OPSET_WITH_NEGATIVE_AXES
from equiv.fuzz.sketch import Sketch
from equiv.fuzz.tensors import BOOL, FLOATS, INTS

Facts = dict[str, Fact]

_MAX_ELEMENTS = 1024
_MAX_FOLDED_ELEMENTS = 16
# A rule that trips over a malformed node has refused it.
_REFUSALS = (
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    checker.ValidationError,
    shape_inference.InferenceError,
)


def analyse(sketch: Sketch, stop: int | None = None) -> Facts | None:
    """Facts about the values that exist before node `stop`, or None if a node would not run."""
    facts = sketch.leaf_facts()
    return facts if _advance_all(sketch, sketch.nodes[:stop], facts) else None


def advance(sketch: Sketch, node: NodeProto, facts: Facts) -> bool:
    """Add the node's results to `facts`, if it would run."""
    if any(name and name not in facts for name in node.input):
        return False
    results = _results(sketch, node, facts)
    if results is None and sketch.trusted:
        results = sketch.trusted.get(trust_key(node, facts))
    if results is None:
        return False
    facts.update((name, fact) for name, fact in zip(node.output, results, strict=False) if name)
    return True


def trust_key(node: NodeProto, facts: Facts) -> tuple[bytes, tuple[Fact | None, ...]]:
    return node.SerializeToString(), tuple(facts.get(name) for name in reads(node))


def inferred(node: NodeProto, formal: Signature, inputs: Iterable[Fact | None], slots: Iterable[int]) -> list[Fact]:
    """ONNX's own inference for one node, given the data in `slots`."""
    known = {name: fact for name, fact in zip(node.input, inputs, strict=True) if fact is not None}
    names = [node.input[slot] for slot in slots if slot < len(node.input) and node.input[slot]]
    data = {name: _tensor(known[name]) for name in names}
    types = {name: fact.type_proto for name, fact in known.items()}
    results = shape_inference.infer_node_outputs(formal.schema, node, types, data)
    return [fact_of_type(results[name]) if name else Fact(0, ()) for name in node.output]


@lru_cache(maxsize=2048)
def _tensor(fact: Fact) -> TensorProto:
    return numpy_helper.from_array(fact.data)


def _advance_all(sketch: Sketch, nodes: Iterable[NodeProto], facts: Facts) -> bool:
    return all(advance(sketch, node, facts) for node in nodes)


def _results(sketch: Sketch, node: NodeProto, facts: Facts) -> tuple[Fact, ...] | None:
    if node.domain:
        called = (f for f in sketch.functions if (f.domain, f.name) == (node.domain, node.op_type))
        function = next(called, None)
        return None if function is None else _function_results(sketch, function, node, facts)
    if node.op_type == "If":
        return _if_results(sketch, node, facts)
    return _operator_results(node.SerializeToString(), tuple(facts.get(name) for name in node.input), sketch.opset)


def _function_results(
    sketch: Sketch, function: FunctionProto, call: NodeProto, facts: Facts
) -> tuple[Fact, ...] | None:
    if len(call.input) != len(function.input) or len(call.output) != len(function.output):
        return None
    inner = {formal: facts[actual] for formal, actual in zip(function.input, call.input, strict=True) if actual}
    return tuple(inner[name] for name in function.output) if _advance_all(sketch, function.node, inner) else None


def _if_results(sketch: Sketch, node: NodeProto, facts: Facts) -> tuple[Fact, ...] | None:
    condition = facts[node.input[0]]
    if condition.dtype != BOOL or condition.size != 1 or condition.vague is not None:
        return None
    first, second = (_branch_results(sketch, branch, facts) for branch in subgraphs(node))
    if first is None or second is None or len(first) != len(node.output):
        return None
    if any(a[:2] != b[:2] or a.vague != b.vague for a, b in zip(first, second, strict=True)):
        return None
    return tuple(a._replace(raw=None, wild=a.wild or b.wild) for a, b in zip(first, second, strict=True))


def _branch_results(sketch: Sketch, branch: GraphProto, facts: Facts) -> list[Fact] | None:
    inner = facts | {tensor.name: fact_of_array(numpy_helper.to_array(tensor)) for tensor in branch.initializer}
    if not _advance_all(sketch, branch.node, inner) or any(output.name not in inner for output in branch.output):
        return None
    return [inner[output.name] for output in branch.output]


@lru_cache(maxsize=8192)
def _operator_results(serialized: bytes, inputs: tuple[Fact | None, ...], opset: int) -> tuple[Fact, ...] | None:
    node = NodeProto.FromString(serialized)
    if node.op_type == "Constant" and node.attribute[0].HasField("t"):
        return (fact_of_array(numpy_helper.to_array(node.attribute[0].t)),)
    operator, formal = TABLE.get(node.op_type), signature(node.op_type, opset)
    if operator is None or formal is None:
        return None
    try:
        call = Call(node, formal, inputs, opset)
        # Rules come first, since ONNX's inference can crash on what they refuse.
        if not _meets_common_rules(operator, call, inputs) or (operator.rule and not operator.rule(call)):
            return None
        results = inferred(node, formal, inputs, operator.structural)
        limit = max(_MAX_ELEMENTS, *(fact.size for fact in call.operands))
        if not all(_is_modest(operator, fact, limit) for fact in results):
            return None
        return _with_data(operator, call, results)
    except _REFUSALS:
        return None


def _meets_common_rules(operator: Operator, call: Call, inputs: tuple[Fact | None, ...]) -> bool:
    if not operator.accepts(call.x) or any(fact.vague is not None for fact in call.operands):
        return False
    for slot, fact in enumerate(inputs):
        if fact is None:
            continue
        if slot in operator.structural:
            if fact.raw is None or (operator.locked and fact.source == Source.DEFAULT):
                return False
        elif 0 in fact.shape and not operator.takes_empty:
            return False
    if call.opset < FIRST_OPSET_WITH_NEGATIVE_AXES:
        return bool(min([call.get("axis", 0), *call.get("axes", ())]) >= 0)
    return True


def _is_modest(operator: Operator, fact: Fact, limit: int) -> bool:
    return fact.rank <= MAX_RANK and fact.size <= limit and min(fact.shape, default=1) >= (not operator.takes_empty)


def _with_data(operator: Operator, call: Call, results: list[Fact]) -> tuple[Fact, ...]:
    if operator.fold is not None and results[0].dtype in INTS and results[0].size <= _MAX_FOLDED_ELEMENTS:
        if operator.family == "measure":
            return (fact_of_array(operator.fold(call), Source.SHAPE),)
        if all(fact.raw is not None for fact in call.operands):
            with np.errstate(all="ignore"):
                return (fact_of_array(operator.fold(call), max(fact.source for fact in call.operands)),)
    wild = operator.wild or any(fact.wild for fact in call.operands)
    return tuple(fact._replace(wild=True) if wild and fact.dtype in FLOATS else fact for fact in results)
