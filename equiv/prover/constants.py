"""Reads constants, and folds the nodes that have no other operands with the runtime's own kernels."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from equiv.graph.cut import declared
from equiv.graph.hashes import tensor_digest
from equiv.graph.model import Model, is_external, location
from equiv.graph.weights import elements, place_of
from equiv.ops import record_of
from equiv.ops.call import Call, domain_of
from equiv.ops.cover import INTEGERS, PLAIN
from equiv.ops.interval import REALS, numpy_type
from equiv.ops.rounding import SUMS, Rounding, Shake
from equiv.ops.step import Step
from equiv.prover.fuel import MAX_ELEMENTS, Fuel
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.terms.needs import Runs
from equiv.terms.table import SMALL, Table, TermKind, elements_of
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import Value, constant
from equiv.tolerance import Array

FOLDING = "constants for a proof"  # what a worker that dies is said to have been running
_IR_VERSION = 10
_KEPT_SESSIONS = 64  # layers repeat, and fold their constants with the same few nodes
# Those that masks are made with. Log, Max and others give one element other bits than they give many.
_SAME_IN_ANY_LOOP = ("Cast", "Add", "Sub", "Mul", "Not", "And", "Or", "Equal", "Greater", "Less", "Where")


def stored(table: Table, tensor: TensorProto, folder: Path) -> Value:
    """A weight is mapped and not read: it is named by its hash."""
    dtype, shape = tensor.data_type, tuple(tensor.dims)
    if dtype == TensorProto.STRING:  # its objects would pass for sizes
        return Value(table.term(TermKind.GIVEN, tensor_digest(tensor), (), dtype, math.prod(shape)), shape)
    if not is_external(tensor):
        return constant(table, numpy_helper.to_array(tensor), dtype)
    name = location(tensor)
    return Value(table.constant(elements(tensor, place_of(name, folder)), dtype, digest=name), shape)


def count_of(value: Value) -> int | None:
    """The number of elements, if each dimension is a number."""
    is_static = value.dims is not None and all(isinstance(dim, int) for dim in value.dims)
    return value.size if is_static else None  # type: ignore[return-value]


def folded(step: Step, results: Sequence[Value], fuel: Fuel) -> list[Value]:
    """`results` as constants. Raises Undecided unless the operands are constants and the runtime takes them."""
    operands = [value for value in step.operands if value]
    counts = [count_of(value) if value.term.is_constant else None for value in operands]
    require(operands and None not in counts)
    run = cache(lambda: _run(step.call, step.operands, fuel))
    rounded = _is_rounded(step)
    if max(count or 0 for count in (*counts, *map(count_of, results))) <= SMALL:
        types = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in run()]
        step.table.needs = []  # it has run
        return [constant(step.table, a, t, rounded=rounded and t in REALS) for a, t in zip(run(), types, strict=True)]

    def deferred(at: int, value: Value) -> Value:
        def read() -> Array:
            fuel.spend(elements=count or 0)
            require((count or 0) <= MAX_ELEMENTS and (run()[at].shape, run()[at].dtype) == (value.dims, dtype))
            return run()[at].reshape(-1)

        require((count := count_of(value)) and value.dtype not in (0, TensorProto.STRING))
        dtype, inexact = numpy_type(value.dtype), rounded and value.dtype in REALS
        term = step.table.term(TermKind.CONSTANT, value.term, (), value.dtype, count, read=read, rounded=inexact)
        return Value(term, value.dims)

    constants = [deferred(at, value) for at, value in enumerate(results)]
    step.table.needs = [Runs(constants[0].term)]
    return constants


def is_of_fills(step: Step, results: Sequence[Value]) -> bool:
    """Whether a function of elements meets the same numbers everywhere, in a tensor whose size varies."""
    terms = [value.term for value in step.operands if value]
    is_uniform = all(term.kind is TermKind.FILL and term.is_constant and term.dtype in PLAIN for term in terms)
    return (
        is_uniform
        and step.call.node.op_type in _SAME_IN_ANY_LOOP
        and len(results) == 1
        and results[0].term.kind is TermKind.MAP
        and count_of(results[0]) is None
    )


def filled(step: Step, results: Sequence[Value], fuel: Fuel) -> list[Value]:
    (result,), numbers = results, [known(value.fill) for value in step.operands if value]
    # A kernel's loops for few and for many elements may disagree on a NaN, a zero's sign, or a number beyond a byte.
    require(all(0 <= number < 2**7 if result.dtype in INTEGERS else not math.isnan(number) for number in numbers))
    require(step.call.node.op_type != "Where" or not any(n == 0 and math.copysign(1, n) < 0 for n in numbers))
    (element,) = _run(step.call, [value and Value(value.term, ()) for value in step.operands], fuel)
    rounded = _is_rounded(step) and result.dtype in REALS
    return [Value(step.table.constant(element, result.dtype, rounded=rounded), result.dims)]


def _is_rounded(step: Step) -> bool:
    rounding = record_of(step.call.node).rounding
    # Two kernels for such an operator may differ in the last bit.
    is_approximate = isinstance(rounding, Rounding) and (rounding is SUMS or rounding.shake is not Shake.NONE)
    return is_approximate or any(value.term.rounded for value in step.operands if value)


def _run(call: Call, operands: Sequence[Value | None], fuel: Fuel) -> list[Array]:
    feeds = {}
    for slot, value in enumerate(operands):
        if value:
            count = count_of(value) or 0
            fuel.spend(20, count)  # a session takes a millisecond
            require(count <= MAX_ELEMENTS)
            feeds[f"x{slot}"] = np.array(elements_of(value.term, count)).reshape(value.shape)  # type: ignore[arg-type]
    inputs = [f"x{slot}" if value else "" for slot, value in enumerate(operands)]
    outputs, domain = [f"y{at}" for at in range(len(call.node.output))], domain_of(call.node.domain)
    graph = GraphProto(name="fold", input=[declared(*feed) for feed in feeds.items()])
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    graph.node.add(
        op_type=call.node.op_type, domain=domain, input=inputs, output=outputs, attribute=call.node.attribute
    )
    proto = ModelProto(ir_version=_IR_VERSION, graph=graph, opset_import=[helper.make_opsetid(domain, call.opset)])
    try:
        arrays = list(_session(proto.SerializeToString()).run(feeds).values())
    except RuntimeFailure:
        raise Undecided from None
    require(all(isinstance(array, np.ndarray) and array.dtype.kind != "O" for array in arrays))
    return arrays


@lru_cache(_KEPT_SESSIONS)
def _session(serialized: bytes) -> Session:
    return Session(Model(ModelProto.FromString(serialized), Path()), Runtime(), FOLDING, lean=True)
