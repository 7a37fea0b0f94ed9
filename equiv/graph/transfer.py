"""What one node makes of what is known of its operands: types, shapes, small values and ranges."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper, shape_inference

from equiv.ops import record_of
from equiv.ops.call import Call, attempt, domain_of
from equiv.ops.demands import Demand
from equiv.ops.fact import UNKNOWN, Fact, Source, fact_of, fact_of_type
from equiv.ops.interval import ANYTHING, REALS, Interval, numpy_type, of_type
from equiv.ops.record import carried, from_infinity
from equiv.ops.rounding import EXACT, Terms
from equiv.tolerance import Array

# Exported models do their shape arithmetic in the graph, on tensors up to the size of an attention mask.
_MAX_FOLDED = 2**18
_SHAPE_DATA = 64  # ONNX's inference reads only short tensors
_ELEMENT_COST = 8  # moving one element through memory costs about as much as this many multiply-adds
_SCORE_COST = 150  # two products over a head of the usual 64, and a softmax
_COEFFICIENT = 65504  # any float holds it; a larger attribute may overflow before it meets an operand
_TYPE_ATTRIBUTES = ("to", "output_dtype", "dtype")
TYPE_NAMES = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}


class Transfer(NamedTuple):
    results: tuple[Fact, ...]
    demand: Demand | None = None
    work: float = 0  # roughly, multiply-adds
    inferred: bool = False  # ONNX knows the operator, and accepts the node
    scratch: int = 0  # elements that it holds only while it runs


def transfer(node: NodeProto, inputs: Sequence[Fact | None], opset: int) -> Transfer:
    call, record = Call(node, inputs, opset), record_of(node)
    is_sized = all(fact.vague is None for fact in call.operands)
    demand = attempt(record.demand, call) if is_sized else None
    found: list[Fact] = []
    try:
        found = _inferred(call) if demand is None or demand.met else []
    except shape_inference.InferenceError:
        demand = Demand(False, None, "its operands' shapes must fit") if is_sized else None
    except (checker.ValidationError, KeyError, ValueError, RuntimeError):
        pass
    if any(min(fact.shape, default=0) < 0 for fact in found):
        found, demand = [], Demand(False, None, "its result cannot have a negative size")
    results = [
        fact if fact.vague != b"" else (fact_of(dtype) if (dtype := type_from_schema(call, at)) else UNKNOWN)
        for at, fact in enumerate(found or [UNKNOWN] * len(node.output))
    ]
    if not results:
        return Transfer((), demand)
    if record.like_first:
        results[0] = fact_of(call.x.dtype, call.shape)._replace(vague=call.x.vague)
    if record.shapes and (dtype := (call.operand(record.typed_like) or UNKNOWN).dtype):
        shaped = [fact_of(dtype, tuple(shape)) for shape in attempt(record.shapes if is_sized else None, call) or ()]
        typed = (shaped or [fact_of(dtype)] * (not record.like_first))[: len(results)]
        results[: len(typed)] = typed
    call.dtype = results[0].dtype
    results = [bounded(call, at, fact) for at, fact in enumerate(results)]
    scores, products = ((is_sized and attempt(rule, call)) or 0 for rule in (record.scores, record.products))
    work = _work(call, results) + products + _SCORE_COST * scores
    return Transfer((_folded(call, results[0]), *results[1:]), demand, work, bool(found), scores)


def _inferred(call: Call) -> list[Fact]:
    if call.formal is None or any(fact.vague == b"" for fact in call.operands):
        return []
    known = {name: fact for name, fact in zip(call.node.input, call.inputs, strict=True) if fact is not None}
    types = {name: fact.type_proto for name, fact in known.items()}
    data = {name: _tensor(fact) for name, fact in known.items() if type(fact.raw) is bytes and fact.size <= _SHAPE_DATA}
    imports = [helper.make_opsetid(name, call.opset) for name in {call.node.domain, domain_of(call.node.domain)}]
    found = shape_inference.infer_node_outputs(call.formal.schema, call.node, types, data, opset_imports=imports)
    return [fact_of_type(found[name]) if name in found else UNKNOWN for name in call.node.output]


@lru_cache(maxsize=2048)
def _tensor(fact: Fact) -> TensorProto:
    return numpy_helper.from_array(fact.data)


def type_from_schema(call: Call, index: int) -> int:
    """Where inference has nothing to say, the schema may still give the type. 0 if it does not."""
    if call.formal is None:
        return 0
    schema = call.formal.schema
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    named = [call.attributes.get(name) for name in _TYPE_ATTRIBUTES if not index]
    only = [TYPE_NAMES.get(name) for name in output.types if len(output.types) == 1]
    alike = [
        fact.dtype
        for formal, fact in zip(schema.inputs, call.inputs, strict=False)
        if fact and formal.type_str == output.type_str and output.is_homogeneous
    ]
    return next((dtype for dtype in (*named, *only, *alike) if dtype in TYPE_NAMES.values() and dtype), 0)


def bounded(call: Call, index: int, fact: Fact, *, overflows: bool = False) -> Fact:
    """`fact`, which gives the type of result `index`, with the interval and wholeness that follow from the operands'.

    With `overflows`, they hold whenever the operands' do and the node runs. Without, an operand's infinite end is taken
    to be out of reach unless it is marked `inf`, and no NaN is expected from an overflow inside the kernel.
    """
    record, room = record_of(call.node), of_type(fact.dtype)
    call.overflows, call.dtype = overflows, call.dtype if index else fact.dtype
    numbers = [entry.f for entry in call.node.attribute]
    gets_nan = any(interval.nan for interval in call.ranges()) or any(map(math.isnan, numbers))
    applies = not index or (record.bounds is carried and index not in record.positions)
    bounds = (attempt(record.bounds, call) if applies and not (gets_nan and record.drops_nan) else None) or room
    lo, hi = max(bounds.lo, room.lo), min(bounds.hi, room.hi)
    if room != ANYTHING:
        return fact._replace(interval=Interval(lo, hi), whole=True)
    # A rule that trips promises nothing. Nor do any foresee a huge coefficient, or the NaN of a narrow float.
    is_safe = attempt(record.makes_nan, call) is False if record.makes_nan else bool(record.carries)
    is_foreseen = fact.dtype in (0, *REALS) and (
        record.rounding is EXACT or max(map(abs, numbers), default=0) <= _COEFFICIENT
    )
    nan = gets_nan or bounds.nan or call.formal is None or not (is_safe and is_foreseen)
    inf = not nan and (math.isinf(lo) or math.isinf(hi)) and (bounds.inf or from_infinity(call))
    all_whole = all(operand.whole for operand in call.operands) and all(number.is_integer() for number in numbers)
    whole = bool(record.carries or record.keeps_whole) and is_foreseen and all_whole
    return fact._replace(interval=Interval(lo, hi, nan, inf), whole=whole)


def _folded(call: Call, fact: Fact) -> Fact:
    record = record_of(call.node)
    is_known = call.x.vague is None if record.measures else all(operand.raw is not None for operand in call.operands)
    if not (record.fold and is_known and fact.vague is None and fact.size <= _MAX_FOLDED):
        return fact

    def elements(call: Call, fold: Callable[[Call], Any]) -> Array:
        return np.asarray(fold(call)).astype(numpy_type(fact.dtype)).reshape(fact.shape)

    value = None if fact.dtype == TensorProto.STRING else attempt(elements, call, record.fold)
    source = Source.SHAPE if record.measures else max(operand.source for operand in call.operands)
    return fact if value is None else fact.holding(value, source)


def _work(call: Call, results: Sequence[Fact]) -> float:
    def count(call: Call, terms: Terms) -> int:
        fact = call.operands[terms.slot]
        return fact.size // fact.shape[terms.axis] if terms.across else fact.shape[terms.axis]

    terms = attempt(record_of(call.node).terms, call)
    # A product with a single row takes as long as its weight takes to read.
    read = max(fact.size for fact in call.operands) if terms else 0
    moved = read + sum(fact.size for fact in results)
    return results[0].size * ((terms and attempt(count, call, terms)) or 0) + _ELEMENT_COST * moved
