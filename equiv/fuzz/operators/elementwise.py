"""Operators that work on each element alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, unary
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import (
    ANY,
    BOOL,
    BYTES,
    DOUBLE,
    FLOAT,
    FLOATS,
    INT8,
    INT32,
    INT64,
    INTS,
    NUMBERS,
    SINGLES,
    UINT8,
    WIDE,
    Array,
)

_SLOPES = (0.1, 0.0, 1.0, 0.01, 0.5, 2.0, -0.5)

operator("Relu", "activation", (*FLOATS, INT32, INT8), weight=COMMON)(unary())
operator("Sigmoid Tanh", "activation", FLOATS)(unary())
operator("Softplus Softsign HardSwish Mish", "activation", SINGLES, weight=RARE)(unary())
operator("LeakyRelu", "activation", SINGLES)(unary(alpha=_SLOPES))
operator("Elu ThresholdedRelu", "activation", SINGLES, weight=RARE)(unary(alpha=_SLOPES))
operator("Celu", "activation", (FLOAT,), weight=RARE)(unary(alpha=(1.0, 0.5, 2.0)))
operator("Selu", "activation", SINGLES, weight=RARE)(unary(alpha=_SLOPES, gamma=(1.0, 2.0, 0.5)))
operator("HardSigmoid", "activation", SINGLES)(unary(alpha=(1 / 6, 0.2, 1.0, -0.5), beta=(0.5, 0.0, 0.6)))
operator("Shrink", "activation", (FLOAT,), weight=RARE)(unary(bias=(0.0, 0.5, 1.5), lambd=(0.0, 0.5, 1.5)))
operator("Gelu", "activation", SINGLES)(unary(approximate=("none", "tanh")))

operator("Abs", "math", NUMBERS, weight=5)(unary())
operator("Neg", "math", (*WIDE, INT8), weight=5)(unary())
operator("Sign", "math", NUMBERS, weight=2)(unary())
operator("Exp Log Sqrt Reciprocal", "math", FLOATS, weight=5, wild=True)(unary())
operator("Erf", "math", SINGLES, weight=RARE)(unary())
operator("Floor Ceil Round", "rounding", FLOATS, weight=2)(unary())
operator("Sin Cos", "trigonometry", FLOATS, weight=RARE)(unary())
operator("Atan Asinh", "trigonometry", SINGLES, weight=RARE)(unary())
operator("Tan Asin Acos Sinh Cosh Acosh Atanh", "trigonometry", SINGLES, weight=RARE, wild=True)(unary())

operator("Not", "logic", (BOOL,), weight=5)(unary())
operator("BitwiseNot", "bitwise", INTS + BYTES, weight=RARE)(unary())
operator("IsNaN", "comparison", FLOATS, weight=RARE)(unary())
operator("IsInf", "comparison", FLOATS, weight=RARE)(unary(detect_negative=(0, 1), detect_positive=(0, 1)))
operator("Identity", "copy", ANY, weight=5, fold=lambda call: call.x.data)(unary())


def _partner(site: Site, dtype: int | None = None) -> str:
    """A second operand that broadcasts with `x`."""
    dice, dtype = site.dice, dtype or site.dtype
    producer = site.sketch.producer(site.x)
    origin = site.origin()
    if producer is not None and origin is not site.fact and origin.dtype == dtype:
        # A residual connection or a gate, as in x * sigmoid(x) and x - mean(x).
        if dice.chance(0.14):
            return str(producer.input[0])
        # The count that turns a sum into a mean.
        if origin.size > site.fact.size > 0 and dice.chance(0.15):
            return site.constant(tensors.converted(origin.size // site.fact.size, dtype))
    if dice.chance(0.18):
        return site.existing(site.shape, dtype, 0.6) or site.sketch.add_input(dtype, site.shape)
    if site.sketch.is_conventional:
        per_channel = (*site.shape[1:2], *[1] * (site.rank - 2))
        is_bias = producer is not None and origin.shape != site.shape
        shapes = [(), site.shape[-1:], per_channel, per_channel if site.rank < 3 else (1, *per_channel)]
        shape = dice.pick(shapes if is_bias else [(), (), (1,)[: site.rank], *shapes])
    else:
        shape = tensors.broadcastable(dice, site.shape)
    return site.operand(shape, dtype, variable=0.15, special=0.65, reuse=0.1)


def binary(site: Site) -> NodeProto:
    other = _partner(site)
    return site.node(other, site.x) if site.strays(0.4) else site.node(site.x, other)


def _folding(function: Callable[[Array, Array], Any]) -> Callable[[Call], Array]:
    return lambda call: np.asarray(function(call.operands[0].data, call.operands[1].data))


operator("Add", "arithmetic", NUMBERS, weight=14, fold=_folding(np.add))(binary)
operator("Mul", "arithmetic", NUMBERS, weight=12, fold=_folding(np.multiply))(binary)
operator("Sub", "arithmetic", NUMBERS, weight=COMMON, fold=_folding(np.subtract))(binary)
operator("Equal", "comparison", ANY, weight=2)(binary)
operator("Greater Less GreaterOrEqual LessOrEqual", "comparison", NUMBERS, weight=2)(binary)
operator("And Or Xor", "logic", (BOOL,), weight=2)(binary)
operator("BitwiseAnd BitwiseOr BitwiseXor", "bitwise", INTS + BYTES, weight=RARE)(binary)


def _divides_safely(call: Call) -> bool:
    if call.x.dtype in FLOATS:
        return call.node.op_type == "Div" or call.get("fmod") == 1
    # Zero traps, and so does the smallest integer divided by -1.
    divisor = call.operands[1]
    return divisor.is_constant and not {0, -1} & set(divisor.data.ravel().tolist())


@operator("Div", "arithmetic", NUMBERS, weight=COMMON, rule=_divides_safely, wild=True)
@operator("Mod", "arithmetic", NUMBERS, weight=RARE, rule=_divides_safely, wild=True)
def division(site: Site) -> NodeProto:
    if site.dtype in FLOATS and site.op_type == "Div":
        return binary(site)
    shape = tensors.broadcastable(site.dice, site.shape)
    divisor = tensors.converted(np.full(shape, site.dice.pick((2, 1, 3, 4, -2, -3))), site.dtype)
    return site.node(site.x, site.constant(divisor), fmod=1 if site.dtype in FLOATS else site.flag())


def _has_defined_power(call: Call) -> bool:
    exponent = call.operands[1]
    if call.x.dtype in FLOATS:
        return exponent.dtype == call.x.dtype or (exponent.dtype in (FLOAT, *INTS) and call.x.dtype != tensors.HALF)
    is_small = exponent.is_constant and set(exponent.data.ravel().tolist()) <= {0, 1, 2, 3}
    return exponent.dtype in INTS and is_small


@operator("Pow", "arithmetic", WIDE, weight=6, rule=_has_defined_power, wild=True)
def power(site: Site) -> NodeProto:
    if site.dtype in FLOATS and site.dice.chance(0.35):
        return binary(site)
    dtype = INT64 if site.opset >= 12 and site.dice.chance(0.1) else site.dtype
    exponent = site.dice.pick((2, 1, 2, 0, 3, 0.5, -1) if dtype in FLOATS else (2, 1, 0, 3))
    shape = tensors.broadcastable(site.dice, site.shape) if site.dice.chance(0.4) else ()
    return site.node(site.x, site.constant(tensors.converted(np.full(shape, exponent), dtype)))


def _shifts_within_a_byte(call: Call) -> bool:
    return call.operands[1].is_constant and bool((call.operands[1].data < 8).all())


@operator("BitShift", "bitwise", (UINT8,), weight=RARE, rule=_shifts_within_a_byte)
def bit_shift(site: Site) -> NodeProto:
    distance = site.constant(np.array(site.dice.pick((1, 0, 3, 7)), np.uint8))
    return site.node(site.x, distance, direction=site.dice.pick(("LEFT", "RIGHT")))


@operator("Max Min", "extremum", NUMBERS, weight=5)
@operator("Sum", "arithmetic", FLOATS, weight=2)
@operator("Mean", "arithmetic", SINGLES, weight=RARE)
def variadic(site: Site) -> NodeProto:
    operands = [site.x, *(_partner(site) for _ in range(site.dice.pick((1, 1, 1, 1, 0, 2))))]
    return site.node(*(operands[::-1] if site.dice.chance(0.25) else operands))


def _clips(call: Call) -> bool:
    is_ordered = call.attributes.get("min", -np.inf) <= call.attributes.get("max", np.inf)
    return is_ordered and call.are_scalars("min", "max") and (call.x.dtype != DOUBLE or call.opset >= 12)


@operator("Clip", "activation", NUMBERS, weight=COMMON, rule=_clips)
def clip(site: Site) -> NodeProto:
    low, high = sorted(tensors.constant_values(site.dice, site.dtype, (), 0.7) for _ in range(2))
    return site.node(site.x, min=site.dice.maybe([low], 0.8), max=site.dice.maybe([high], 0.75))


def _slope_fits(call: Call) -> bool:
    return np.broadcast_shapes(call.shape, call.operands[1].shape) == call.shape


@operator("PRelu", "activation", SINGLES, weight=2, rule=_slope_fits)
def parametric_relu(site: Site) -> NodeProto:
    return site.node(site.x, site.operand(tensors.broadcastable(site.dice, site.shape, may_grow=False), variable=0.1))


@operator("Where", "selection", ANY, weight=6, rule=lambda call: call.operands[1].dtype in (*WIDE, UINT8))
def where(site: Site) -> NodeProto:
    if site.dtype == BOOL:
        dtype = site.dice.pick((FLOAT, FLOAT, FLOAT, INT64))
        return site.node(site.x, _partner(site, dtype), _partner(site, dtype))
    return site.node(_partner(site, BOOL), *site.dice.shuffled([site.x, _partner(site)]))


def _cast_target(call: Call) -> int:
    return int(call.get("to") or call.operands[1].dtype)


def _casts_in_range(call: Call) -> bool:
    target = _cast_target(call)
    if call.x.dtype in FLOATS and target in INTS + BYTES:
        return target in INTS and not call.x.wild
    return target in ANY


def _cast_data(call: Call) -> Array:
    return call.x.data.astype(tensors.numpy_type(_cast_target(call)))


@operator("Cast", "cast", ANY, weight=10, rule=_casts_in_range, fold=_cast_data)
@operator("CastLike", "cast", ANY, weight=RARE, rule=_casts_in_range)
def cast(site: Site) -> NodeProto:
    others = (*WIDE, BOOL) if site.dtype in FLOATS else (FLOAT, FLOAT, *ANY)
    target = site.dice.pick((site.dtype, site.origin().dtype, *others, site.origin().dtype, site.origin().dtype))
    if site.op_type == "CastLike":
        return site.node(site.x, site.operand((), target))
    return site.node(site.x, to=target)


def _drops_repeatably(call: Call) -> bool:
    training = call.named.get("training_mode")
    may_train = training is not None and (not training.is_constant or call.get("training_mode"))
    is_repeatable = not may_train or "seed" in call.attributes
    return call.are_scalars("ratio", "training_mode") and 0 <= call.get("ratio", 0) < 1 and is_repeatable


@operator("Dropout", "copy", FLOATS, weight=4, rule=_drops_repeatably, structural=(1, 2), locked=True)
def dropout(site: Site) -> NodeProto:
    ratio = site.dice.maybe((0.0, 0.5, 0.0, 0.25), 0.7)
    training = site.dice.maybe((False, False, True), 0.3)
    return site.node(
        site.x,
        outputs=1 + site.dice.chance(0.25),
        ratio=None if ratio is None else np.array(ratio, np.float32),
        training_mode=None if training is None else np.array(training),
        seed=None if training is None else 1,
    )
