"""Functions of one element."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ALIKE,
    FINITE,
    NUMERIC,
    SCALAR_OR_VECTOR,
    Cover,
    Slot,
    Such,
    covering,
    optional,
)
from equiv.ops.demands import DIVISOR, broadcasts, finite
from equiv.ops.interval import ANYTHING, NON_NEGATIVE, REALS, ZERO, Interval, computed_in, float_limits
from equiv.ops.record import (
    COMMON,
    RARE,
    USUAL,
    Generator,
    always,
    define,
    each,
    exact,
    from_infinity,
    never,
    unary,
    unchanged,
)
from equiv.ops.rounding import ABSOLUTE, EXACT, GATED, ONCE, RELATIVE
from equiv.ops.site import Site
from equiv.ops.step import Meaning, Step
from equiv.ops.tensors import DOUBLE, FLOAT, FLOATS, INT8, INT32, NUMBERS, SINGLES, WIDE
from equiv.terms.polynomial import at_least
from equiv.terms.table import EXP
from equiv.terms.undecided import known, require
from equiv.terms.value import INVERSE, LOG, Value, mapped
from equiv.tolerance import Array

_SLOPES = (0.1, 0.0, 1.0, 0.01, 0.5, 2.0, -0.5)
_IDLE = "its operand's range leaves it nothing to do"
_NOT_NAN = Such(lambda number: not math.isnan(number))
_AT_ZERO = always([(0, 0.0)])


def _keeps_non_negative(call: Call) -> Interval:
    return NON_NEGATIVE if call.range(0).lo >= 0 else ANYTHING


def approximated(low: float, high: float) -> Callable[[Call], Interval]:
    # Kernels leave the exact range: on ONNX Runtime's CPU provider, float32 Sigmoid reaches 1.0000001 and Tanh
    # 1.0000002. The margin is far wider, for other kernels. An unknown type counts as the coarsest float.
    return lambda call: computed_in(Interval(low, high), call.dtype or TensorProto.BFLOAT16, error=2.0**-10)


def _sign(call: Call) -> Interval:
    return Interval(-1 if call.range(0).lo < 0 else 0, 1 if call.range(0).hi > 0 else 0)


def _squashes(call: Call) -> Interval:
    return approximated(_sign(call).lo, _sign(call).hi)(call)


def _changes_sign(call: Call) -> Interval:
    exact = abs(call.range(0)) if call.node.op_type == "Abs" else -call.range(0)
    return exact if call.dtype in REALS else call.rounded(exact)  # the lowest integer has no opposite


def _by(function: Callable[[Array], Any]) -> Callable[[Call, int, Array], Any]:
    return lambda call, slot, wanted: function(wanted)


def _at(name: str) -> Callable[[Call], list[tuple[int, Any]]]:
    return lambda call: [(0, [call.get(name), -call.get(name)])]


def _activation(names: str, weight: int = RARE, types: tuple[int, ...] = SINGLES, **options: Sequence[Any]) -> Any:
    generator = Generator("activation", types, unary(**options), weight)
    attributes = {name: values if isinstance(values[0], str) else FINITE for name, values in options.items()}
    covers = Cover([Slot(NUMERIC)], attributes=attributes)
    return partial(
        define, names, generator, makes_nan=from_infinity, meaning=Step.elementwise, covers=covers, gates=True
    )


def _is(definition: Callable[..., Value], *attributes: str) -> Meaning:
    """The definition takes the operand, and then these attributes."""
    return lambda step: step.elementwise(lambda x: definition(x, *map(step.get, attributes)))


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return x.clamped(low=0) + x.clamped(high=0) * slope


def sigmoid(x: Value) -> Value:
    return ((x * -1).apply(EXP) + 1).apply(INVERSE)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return (x * alpha + beta).clamped(0, 1)


def softplus(x: Value) -> Value:
    return (x.apply(EXP) + 1).apply(LOG)


def gelu(x: Value, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"))
    if approximate == "none":
        return x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1)
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


def _idle_within(is_idle: Callable[[Call], bool], meaning: Callable[[Step, Value | None], Value]) -> Meaning:
    """The `meaning` is given the operand if that is the result for finite inputs."""

    def rule(step: Step) -> Value:
        step.unread.clear()
        if is_idle(step.ranged(finite=False)):
            return step.because(_IDLE, step.x)
        return meaning(step, step.because(_IDLE, step.x) if is_idle(step.ranged(finite=True)) else None)

    return rule


_rectifier = {"bounds": _keeps_non_negative, "thresholds": _AT_ZERO, "inverse": unchanged}
_activation("Relu", COMMON, (*FLOATS, INT32, INT8))(
    rounding=EXACT,
    bounds=lambda call: Interval(max(call.range(0).lo, 0), max(call.range(0).hi, 0)),
    thresholds=_AT_ZERO,
    inverse=unchanged,
    keeps_whole=True,
    makes_nan=never,
    # ONNX Runtime's Relu and Clip keep NaN and the sign of zero.
    meaning=_idle_within(
        lambda call: call.range(0).lo >= 0, lambda step, same: step.elementwise(lambda x: same or x.clamped(low=0))
    ),
)
_activation("LeakyRelu", USUAL, alpha=_SLOPES)(rounding=ONCE, meaning=_is(leaky_relu, "alpha"), **_rectifier)
_activation("Elu", alpha=_SLOPES)(rounding=ABSOLUTE, **_rectifier)
_activation("Celu", RARE, (FLOAT,), alpha=(1.0, 0.5, 2.0))(
    rounding=ABSOLUTE, inverse=unchanged, makes_nan=lambda call: call.get("alpha") <= 0 or from_infinity(call)
)
_activation("Selu", alpha=_SLOPES, gamma=(1.0, 2.0, 0.5))(rounding=ABSOLUTE)
_activation("ThresholdedRelu", alpha=_SLOPES)(rounding=EXACT, **{**_rectifier, "thresholds": _at("alpha")})
_activation("Shrink", RARE, (FLOAT,), bias=(0.0, 0.5, 1.5), lambd=(0.0, 0.5, 1.5))(
    rounding=RELATIVE, thresholds=_at("lambd")
)
_activation("Gelu", USUAL, approximate=("none", "tanh"))(rounding=GATED, meaning=_is(gelu, "approximate"), **_rectifier)
_activation("HardSwish")(rounding=GATED, meaning=_is(lambda x: x * hard_sigmoid(x, 1 / 6, 0.5)), **_rectifier)
_activation("Mish")(rounding=GATED, meaning=_is(lambda x: x * softplus(x).apply("Tanh")), inverse=unchanged)
define(
    "Swish",
    rounding=GATED,
    makes_nan=from_infinity,
    meaning=_is(lambda x, alpha: x * sigmoid(x * alpha), "alpha"),
    covers=covering(Slot(REALS), alpha=FINITE),
    inverse=unchanged,
)
_activation("Softplus")(
    rounding=ABSOLUTE, rounding_elsewhere=GATED, bounds=always(NON_NEGATIVE), meaning=_is(softplus), inverse=unchanged
)
_activation("Softsign")(rounding=RELATIVE, bounds=_squashes, inverse=_by(lambda y: y / (1 - abs(y))))
_activation("Tanh", USUAL, FLOATS)(
    rounding=RELATIVE, rounding_elsewhere=ABSOLUTE, bounds=_squashes, makes_nan=never, inverse=_by(np.arctanh)
)
_activation("Sigmoid", USUAL, FLOATS)(
    rounding=ABSOLUTE,
    bounds=approximated(0, 1),
    makes_nan=never,
    meaning=_is(sigmoid),
    inverse=_by(lambda y: np.log(y / (1 - y))),
)
_activation("HardSigmoid", USUAL, alpha=(1 / 6, 0.2, 1.0, -0.5), beta=(0.5, 0.0, 0.6))(
    rounding=ABSOLUTE,
    bounds=always(Interval(0, 1)),
    meaning=_is(hard_sigmoid, "alpha", "beta"),
    inverse=lambda call, slot, y: (y - call.get("beta")) / call.get("alpha"),
)


def _slope_fits(call: Call) -> bool:
    return np.broadcast_shapes(call.shape, call.operands[1].shape) == call.shape


def _sloped(step: Step) -> Value:
    result = step.elementwise(leaky_relu)
    return result if result.shape == step.x.shape else step.shaped(result.shape)  # ONNX Runtime lets it grow


def parametric_relu(site: Site) -> NodeProto:
    return site.node(site.x, site.operand(tensors.broadcastable(site.dice, site.shape, may_grow=False), variable=0.1))


define(
    "PRelu",
    Generator("activation", SINGLES, parametric_relu, 2, _slope_fits),
    rounding=ONCE,
    demand=broadcasts,
    meaning=_sloped,
    covers=covering(Slot(NUMERIC), ALIKE),
    makes_nan=from_infinity,
    **_rectifier,
)


def _function(names: str, types: tuple[int, ...] = SINGLES, weight: int = RARE, family: str = "math") -> Any:
    generator = Generator(family, types, unary(), weight)
    covers = covering(Slot(NUMERIC))
    return partial(
        define, names, generator, rounding=RELATIVE, makes_nan=never, meaning=Step.elementwise, covers=covers
    )


def _absolute(step: Step) -> Value:
    """It clears the sign of a zero, so on floats it is never idle."""
    is_idle = step.ranged(finite=True).range(0).lo >= 0
    return step.of_sizes(lambda size: known(size if at_least(size) else None)) or step.elementwise(
        lambda x: x if is_idle else None
    )


def _finite_within(low: float, high: float = math.inf, margin: float = 0) -> dict[str, Any]:
    """With a `margin`, the ends themselves are outside."""

    def leaves(call: Call) -> bool:
        x = call.range(0)
        return not x.within(Interval(low, high)) or bool(margin and (x.lo == low or x.hi == high < math.inf))

    return {"accepts": {0: finite(low + margin, high - margin)}, "makes_nan": leaves}


def _root(call: Call) -> Interval:
    low = call.range(0).lo  # a subnormal operand may be flushed to zero
    is_normal = call.dtype in REALS and float_limits(call.dtype)[1] <= low < math.inf
    return call.rounded(Interval(math.sqrt(low), math.inf)) if is_normal else NON_NEGATIVE


_signed = {"rounding": EXACT, "bounds": _changes_sign, "keeps_whole": True}
_grows = {"overflows_early": True, "bounds": always(NON_NEGATIVE)}
_function("Abs", NUMBERS, 5)(fold=each(np.abs), meaning=_absolute, thresholds=_AT_ZERO, inverse=unchanged, **_signed)
_function("Neg", (*WIDE, INT8), 5)(
    fold=each(np.negative),
    meaning=lambda step: step.of_sizes(operator.neg) or step.elementwise(lambda x: x * -1),
    inverse=_by(np.negative),
    **_signed,
)
_function("Sign", NUMBERS, 2)(rounding=EXACT, bounds=_sign, drops_nan=True, thresholds=_AT_ZERO, inverse=unchanged)
_function("Exp", FLOATS, 5)(inverse=_by(np.log), **_grows)
_function("Log", FLOATS, 5)(inverse=_by(np.exp), **_finite_within(0, margin=1e-6))
_function("Sqrt", FLOATS, 5)(
    rounding=ONCE, bounds=_root, fold=each(np.sqrt), inverse=_by(np.square), **_finite_within(0)
)
_function("Reciprocal", FLOATS, 5)(
    rounding=ONCE,
    makes_nan=lambda call: ZERO.within(call.range(0)),
    accepts={0: DIVISOR},
    meaning=_is(lambda x: x.apply(INVERSE)),
    inverse=_by(lambda y: 1 / y),
)
_function("Erf")(
    rounding_elsewhere=ABSOLUTE, bounds=_squashes, inverse=_by(lambda y: np.arctanh(y) / 1.2)
)  # near enough to aim with

_trigonometry = partial(_function, family="trigonometry")
_trigonometry("Sin", FLOATS)(makes_nan=from_infinity, bounds=approximated(-1, 1), inverse=_by(np.arcsin))
_trigonometry("Cos", FLOATS)(makes_nan=from_infinity, bounds=approximated(-1, 1), inverse=_by(np.arccos))
_trigonometry("Tan")(makes_nan=from_infinity)
_trigonometry("Atan")()
_trigonometry("Asinh")(rounding_elsewhere=ABSOLUTE)
_trigonometry("Sinh")(rounding_elsewhere=ABSOLUTE, overflows_early=True)
_trigonometry("Cosh")(**_grows)
_trigonometry("Asin Acos")(**_finite_within(-1, 1))
_trigonometry("Acosh")(**_finite_within(1))
_trigonometry("Atanh")(rounding_elsewhere=ABSOLUTE, **_finite_within(-1, 1, margin=1e-3))

_to_whole = {
    "rounding": EXACT,
    "bounds": lambda call: Interval(float(np.floor(call.range(0).lo)), float(np.ceil(call.range(0).hi))),
    "thresholds": always([(0, [0.5, 2.5, -1.5, 1.0])]),
    "inverse": unchanged,
    "steps": True,
}
for _name, _fold in (("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint)):
    _function(_name, FLOATS, 2, "rounding")(fold=each(_fold), **_to_whole)


def clip_bounds(call: Call) -> tuple[Interval, Interval]:
    """A Clip's lower and upper bound.

    An omitted bound is the type's largest finite number on some runtimes and infinity on others.
    """
    largest = float_limits(call.dtype or TensorProto.FLOAT16)[2] if call.dtype in (0, *REALS) else math.inf
    if call.opset < 11:
        top = Interval(min(largest, float_limits(FLOAT)[2]), math.inf)
        return call.attribute_range("min", -top), call.attribute_range("max", top)
    top = Interval(largest, math.inf)
    return call.range(1, -top), call.range(2, top)


def _clipped(call: Call) -> Interval:
    x, (lower, upper) = call.range(0), clip_bounds(call)
    if lower.nan or upper.nan:
        return ANYTHING
    # In this order the upper bound wins when the two cross, as ONNX specifies.
    lo, hi = min(max(x.lo, lower.lo), upper.lo), min(max(x.hi, lower.hi), upper.hi)
    return Interval(lo, hi, inf=lower.inf or upper.inf)


def is_idle_clip(call: Call) -> bool:
    """The bounds are intervals too, so one that is computed or overridable counts at its tightest."""
    (lower, upper), values = clip_bounds(call), call.range(0)
    return lower.hi <= values.lo and values.hi <= upper.lo and not (lower.nan or upper.nan)


def _clip(step: Step, same: Value | None) -> Value:
    given = [
        step.optional(name) if step.get(name) is None else step.x.number(step.get(name)) for name in ("min", "max")
    ]
    bounds = [bound.reshaped(()) for bound in given if bound]
    ends = [end if bound is None else bound.fill for bound, end in zip(given, (-math.inf, math.inf), strict=True)]
    is_plain = step.x.dtype in REALS and ends[0] is not None and ends[1] is not None and ends[0] < ends[1]
    definition = same or (step.x.clamped(*ends) if is_plain else None)  # type: ignore[arg-type]
    return mapped(("Clip", step.opset < 11, *map(bool, given)), step.x, *bounds, definition=definition)


def _takes_scalars(meaning: Meaning) -> Meaning:
    def rule(step: Step) -> Value | Sequence[Value]:
        require(all(bound.dims in ((), (1,)) for bound in step.operands[1:] if bound))
        return meaning(step)

    return rule


def _clips(call: Call) -> bool:
    is_ordered = call.attributes.get("min", -np.inf) <= call.attributes.get("max", np.inf)
    return is_ordered and call.are_scalars("min", "max") and (call.x.dtype != DOUBLE or call.opset >= 12)


def clip(site: Site) -> NodeProto:
    low, high = sorted(tensors.constant_values(site.dice, site.dtype, (), 0.7) for _ in range(2))
    return site.node(site.x, min=site.dice.maybe([low], 0.8), max=site.dice.maybe([high], 0.75))


exact(
    "Clip",
    Generator("activation", NUMBERS, clip, COMMON, _clips),
    bounds=_clipped,
    gates=True,
    meaning=_takes_scalars(_idle_within(is_idle_clip, _clip)),
    covers=covering(Slot(NUMERIC), *[optional(SCALAR_OR_VECTOR)] * 2, min=_NOT_NAN, max=_NOT_NAN),
    inferred=True,
    makes_nan=never,
    fold=lambda call: np.minimum(np.maximum(call.x.data, call.get("min", -np.inf)), call.get("max", np.inf)),
    thresholds=lambda call: [(0, bound.lo) for bound in clip_bounds(call) if bound.lo == bound.hi],
    inverse=unchanged,
)
