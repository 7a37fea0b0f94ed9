"""What each operator does to an interval. An operator that is not here can give any value of its type."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from equiv.graph.range_call import Call, clip_bounds, pad_fill
from equiv.graph.range_interval import ANYTHING, NON_NEGATIVE, ZERO, Interval, computed_in, is_float, of_type

Rule = Callable[[Call], Interval]

#: The interval of the first output (of every output, for Split).
RULES: dict[str, Rule] = {}

#: When these operators make NaN out of ordinary numbers.
MAKES_NAN: dict[str, Callable[[Call], bool]] = {
    "Sqrt": lambda call: call.input(0).lo < 0,
    "Log": lambda call: call.input(0).lo <= 0,
    "ReduceLogSum": lambda call: call.input(0).lo <= 0,
    "Reciprocal": lambda call: ZERO.within(call.input(0)),
    "Div": lambda call: ZERO.within(call.input(1)),
    "Mod": lambda call: ZERO.within(call.input(1)),
    "Pow": lambda call: call.input(0).lo <= 0 and not _is_even(call.input(1)),
    "Asin": lambda call: not call.input(0).within(Interval(-1, 1)),
    "Acos": lambda call: not call.input(0).within(Interval(-1, 1)),
    "Atanh": lambda call: abs(call.input(0)).hi >= 1,
    "Acosh": lambda call: call.input(0).lo < 1,
    "BatchNormalization": lambda call: call.input(4).lo < 0,
}

#: These may turn NaN into a number outside their rule's interval: ONNX Runtime's MaxPool gives -3.4e38.
DROPS_NAN = frozenset({"MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Max", "Min", "Sign"})


def _rule(op_types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


@_rule("Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split DepthToSpace SpaceToDepth")
@_rule("Gather GatherElements GatherND Compress ReverseSequence TopK GlobalMaxPool")
def _selects(call: Call) -> Interval:
    return call.input(0)


@_rule("AveragePool GlobalAveragePool ReduceMean ReduceSum CumSum Dropout")
def _keeps_sign(call: Call) -> Interval:
    # The rounding error of a sum grows with its length, which is unknown, so only the sign is certain.
    return call.rounded(call.input(0) * NON_NEGATIVE)


@_rule("LeakyRelu PRelu Elu Gelu HardSwish ThresholdedRelu")
def _keeps_non_negative(call: Call) -> Interval:
    return NON_NEGATIVE if call.input(0).lo >= 0 else ANYTHING


@_rule("ReduceL1 ReduceL2 ReduceSumSquare LpPool GlobalLpPool")
def _non_negative_unless_it_wraps(call: Call) -> Interval:
    return call.rounded(NON_NEGATIVE)


@_rule("Exp Sqrt Softplus Cosh Shape Size ArgMax ArgMin NonZero")
def _non_negative(call: Call) -> Interval:
    return NON_NEGATIVE


def _approximated(call: Call, exact: Interval) -> Interval:
    # Kernels leave the exact range: on ONNX Runtime's CPU provider, float32 Sigmoid reaches 1.0000001 and Tanh
    # 1.0000002. The margin is far wider, for other kernels. An unknown type counts as the coarsest float.
    return computed_in(exact, call.dtype or ir.DataType.BFLOAT16, error=2.0**-10)


@_rule("Sigmoid Softmax")
def _about_zero_to_one(call: Call) -> Interval:
    return _approximated(call, Interval(0, 1))


@_rule("HardSigmoid Hardmax")
def _zero_to_one(call: Call) -> Interval:
    return Interval(0, 1)


@_rule("Sin Cos")
def _wave(call: Call) -> Interval:
    return _approximated(call, Interval(-1, 1))


@_rule("Sign")
def _sign(call: Call) -> Interval:
    x = call.input(0)
    return Interval(-1 if x.lo < 0 else 0, 1 if x.hi > 0 else 0)


@_rule("Tanh Erf Softsign")
def _squashes(call: Call) -> Interval:
    return _approximated(call, _sign(call))


@_rule("Relu")
def _relu(call: Call) -> Interval:
    x = call.input(0)
    return Interval(max(x.lo, 0), max(x.hi, 0))


@_rule("Clip")
def _clip(call: Call) -> Interval:
    x, (lower, upper) = call.input(0), clip_bounds(call)
    if lower.nan or upper.nan:
        return ANYTHING
    # In this order the upper bound wins when the two cross, as ONNX specifies.
    return Interval(min(max(x.lo, lower.lo), upper.lo), min(max(x.hi, lower.hi), upper.hi))


@_rule("Abs Neg")
def _changes_sign(call: Call) -> Interval:
    exact = abs(call.input(0)) if call.node.op_type == "Abs" else -call.input(0)
    return exact if is_float(call.dtype) else call.rounded(exact)  # the lowest integer has no opposite


@_rule("Floor Ceil Round")
def _to_whole(call: Call) -> Interval:
    x = call.input(0)
    return Interval(float(np.floor(x.lo)), float(np.ceil(x.hi)))


@_rule("Add Sum")
def _add(call: Call) -> Interval:
    terms = call.inputs()
    if len(terms) > 2:  # added in an unknown order
        return call.rounded(functools.reduce(operator.or_, terms) * NON_NEGATIVE)
    return call.rounded(sum(terms, ZERO))


@_rule("Sub")
def _sub(call: Call) -> Interval:
    return call.rounded(call.input(0) - call.input(1))


@_rule("Mul")
def _mul(call: Call) -> Interval:
    a, b = call.inputs()
    return call.rounded(abs(a) * abs(a) if call.node.inputs[0] is call.node.inputs[1] else a * b)


@_rule("Div")
def _div(call: Call) -> Interval:
    a, b = call.inputs()
    if not is_float(call.dtype) or ZERO.within(b):
        return ANYTHING
    return call.rounded(a * Interval(1 / b.hi, 1 / b.lo))


def _is_even(exponent: Interval) -> bool:
    return exponent.lo == exponent.hi and exponent.lo > 0 and exponent.lo % 2 == 0


@_rule("Pow")
def _pow(call: Call) -> Interval:
    return call.rounded(NON_NEGATIVE) if _is_even(call.input(1)) else ANYTHING


@_rule("Max Min")
def _extreme(call: Call) -> Interval:
    pick, inputs = max if call.node.op_type == "Max" else min, call.inputs()
    return Interval(pick(x.lo for x in inputs), pick(x.hi for x in inputs))


@_rule("ReduceMax ReduceMin")
def _reduce_extreme(call: Call) -> Interval:
    of_nothing = -math.inf if call.node.op_type == "ReduceMax" else math.inf
    return call.input(0) | Interval(of_nothing, of_nothing)


@_rule("Concat")
def _concat(call: Call) -> Interval:
    return functools.reduce(operator.or_, call.inputs())


@_rule("Where")
def _where(call: Call) -> Interval:
    return call.input(1) | call.input(2)


@_rule("Pad")
def _pad(call: Call) -> Interval:
    copies = call.node.attributes.get_string("mode", "constant") != "constant"
    return call.input(0) if copies else call.input(0) | pad_fill(call)


@_rule("MaxPool")
def _max_pool(call: Call) -> Interval:
    """Unbounded when a window can hold padding alone, since it then gives the type's lowest number."""
    attributes = call.node.attributes
    kernel = list(attributes.get_ints("kernel_shape", ()))
    pads = attributes.get_ints("pads") or [0] * 2 * len(kernel)
    strides = attributes.get_ints("strides") or [1] * len(kernel)
    padded = any(pads) or attributes.get_string("auto_pad", "NOTSET").startswith("SAME")
    if padded and any(dilation != 1 for dilation in attributes.get_ints("dilations", ())):
        return ANYTHING
    if any(pad >= size for pad, size in zip(pads, kernel * 2, strict=False)):
        return ANYTHING
    overhangs = zip(pads[len(kernel) :], strides, kernel, strict=False)
    if attributes.get_int("ceil_mode", 0) and any(pad + stride > size for pad, stride, size in overhangs):
        return ANYTHING
    return call.input(0)


@_rule("Cast CastLike")
def _cast(call: Call) -> Interval:
    x = call.input(0)
    if is_float(call.dtype):
        return call.rounded(x)
    # Floats stay out: what NaN becomes as an integer is undefined.
    source = call.node.inputs[0]
    return call.rounded(x) if source is not None and of_type(call.type_of(source)) != ANYTHING else ANYTHING


@_rule("DequantizeLinear")
def _dequantize(call: Call) -> Interval:
    return call.rounded((call.input(0) - call.input(2, ZERO)) * call.input(1))
