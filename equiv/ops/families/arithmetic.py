"""Arithmetic on operands that broadcast."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ALIKE,
    FLAG,
    NUMERIC,
    Slot,
    covering,
)
from equiv.ops.demands import DIVISOR, SWITCH, Dims, Role, Values, broadcasts, finite, usually
from equiv.ops.interval import ANYTHING, HALF_PRECISION, NON_NEGATIVE, REALS, ZERO, Interval
from equiv.ops.record import COMMON, RARE, Generator, define, each, from_cancelling, from_infinity, never, unchanged
from equiv.ops.rounding import EXACT, RELATIVE, Magnitude, Rounding, unless_scaling_by_two
from equiv.ops.site import Site
from equiv.ops.step import Meaning, Step
from equiv.ops.tensors import FLOAT, FLOATS, INT64, INTS, NUMBERS, SINGLES, WIDE
from equiv.terms.needs import need_at_least
from equiv.terms.polynomial import Size, at_least
from equiv.terms.sizes import floor_quotient, greatest, least
from equiv.terms.undecided import require
from equiv.terms.value import INVERSE, ROOT, Value, common_shape
from equiv.tolerance import Array, is_float

# A mask is multiplied by at least this before a softmax.
_MASK_PENALTY = 1000


def partner(site: Site, dtype: int | None = None) -> str:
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
    other = partner(site)
    return site.node(other, site.x) if site.strays(0.4) else site.node(site.x, other)


def variadic(site: Site) -> NodeProto:
    operands = [site.x, *(partner(site) for _ in range(site.dice.pick((1, 1, 1, 1, 0, 2))))]
    return site.node(*(operands[::-1] if site.dice.chance(0.25) else operands))


def other(call: Call, slot: int, wanted: Array, neutral: float) -> Array:
    """The operand beside `slot`, lined up with the values that are `wanted`; `neutral` if it is not known."""
    return np.resize(call.data(1 - slot, neutral), wanted.shape)


def against_constants(call: Call) -> list[tuple[int, Array]]:
    """The thresholds of an operator that compares its operands with each other."""
    known = [fact.data for fact in call.operands if fact.is_constant]
    return [(slot, data) for slot, fact in enumerate(call.operands) if not fact.is_constant for data in known]


def _twice(call: Call) -> bool:
    return len(call.node.input) == 2 and call.node.input[0] == call.node.input[1]


def _sum(call: Call) -> Interval:
    terms = call.ranges()
    if len(terms) > 2:  # added in an unknown order
        return call.rounded(reduce(Interval.__or__, terms) * NON_NEGATIVE)
    return call.rounded(sum(terms, ZERO))


def _product(call: Call) -> Interval:
    a, b = call.ranges()
    return call.rounded(abs(a) * abs(a) if _twice(call) else a * b)


def _infinities_cancel(call: Call, sign: int = 1) -> bool:
    return any(-sign * end in call.infinities(1) for end in call.infinities(0))


def _zero_meets_infinity(call: Call) -> bool:
    return not _twice(call) and any(call.infinities(slot) and ZERO.within(call.range(1 - slot)) for slot in (0, 1))


def _penalty(call: Call, dims: Dims) -> Values | None:
    is_huge = any(fact.is_constant and abs(fact.interval).lo >= _MASK_PENALTY for fact in call.operands)
    return Values(Role.PENALTY, reason="turns it into a penalty") if is_huge else None


def _beside(step: Step, neutral: float, *slots: int) -> Value | None:
    """The other operand, where one of these holds only the neutral element, sign included: x + 0.0 loses -0.0."""
    for slot in slots:
        fill = step[slot].fill
        if fill == neutral and (isinstance(fill, int) or math.copysign(1, fill) == math.copysign(1, neutral)):
            return step.because("it changes nothing", step[1 - slot].expanded(step.elementwise().shape))
    return None


def _ring_meaning(function: Callable[[Any, Any], Any], neutral: float, *slots: int) -> Meaning:
    # Add and Mul are what definitions are made of.
    definition = function if function is operator.sub else None
    return lambda step: step.of_sizes(function) or _beside(step, neutral, *slots) or step.elementwise(definition)


def _broadcast(step: Step) -> Value:
    """For an operator that fails on some values."""
    return step.shaped(common_shape(step.table, *(value.shape for value in step.all())))


def _whole_quotient(step: Step, a: Size, b: Size) -> Size:
    require(at_least(a) and at_least(b))
    need_at_least(step.table, b, 1)
    return floor_quotient(a, b)


def _division(step: Step) -> Value:
    found = step.of_sizes(partial(_whole_quotient, step)) or _beside(step, 1, 1)
    is_safe = step.x.dtype in REALS or step[1].fill not in (None, 0, -1)
    return found or (step.elementwise(operator.truediv) if is_safe else _broadcast(step))


def _modulo(step: Step) -> Value:
    step.get("fmod")  # both kinds agree on sizes
    return step.of_sizes(lambda a, b: a - b * _whole_quotient(step, a, b)) or _broadcast(step)


def _power(x: Value, exponent: Value) -> Value | None:
    power = exponent.fill
    if power is None or abs(power) not in (0.5, 1, 2, 3, 4):
        return None
    raised = x.apply(ROOT) if abs(power) == 0.5 else reduce(operator.mul, [x] * int(abs(power)))
    return raised if power > 0 else raised.apply(INVERSE)


def _of_many(definition: Callable[..., Value | None], on_sizes: Callable[..., Size] | None = None) -> Meaning:
    def meaning(step: Step) -> Value:
        if len(step.operands) == 1:
            return step.because("it changes nothing", step.x)
        return (on_sizes and step.of_sizes(on_sizes)) or step.elementwise(definition)

    return meaning


def _bounded_by(end: str, *operands: Value) -> Value | None:
    match sorted(operands, key=lambda value: value.fill is not None):
        case [x, bound] if bound.fill is not None:
            return x.clamped(**{end: bound.fill})
    return None


_ADDS = Rounding(Magnitude.OPERANDS)
_ANY_NUMBER = covering(Slot(NUMERIC), further=ALIKE, since=8)  # of operands; before, they did not broadcast
broadcasting = partial(define, demand=broadcasts, covers=covering(Slot(NUMERIC), ALIKE))
_ring = partial(broadcasting, keeps_whole=True, affine=True)
_ring(
    "Add",
    Generator("arithmetic", NUMBERS, binary, 14),
    fold=each(np.add),
    meaning=_ring_meaning(operator.add, -0.0, 0, 1),
    bounds=_sum,
    makes_nan=_infinities_cancel,
    rounding=lambda call: Rounding(Magnitude.UNDERFLOW) if _twice(call) and call.dtype not in HALF_PRECISION else _ADDS,
    inverse=lambda call, slot, y: y / 2 if _twice(call) else y - other(call, slot, y, 0),
)
_ring(
    "Sub",
    Generator("arithmetic", NUMBERS, binary, COMMON),
    fold=each(np.subtract),
    meaning=_ring_meaning(operator.sub, 0.0, 1),
    bounds=lambda call: call.rounded(call.range(0) - call.range(1)),
    makes_nan=partial(_infinities_cancel, sign=-1),
    rounding=_ADDS,
    accepts={1: lambda call, dims: SWITCH if (call.data(0) == 1).all() else None},
    inverse=lambda call, slot, y: other(call, slot, y, 0) + (-y if slot else y),
)
_ring(
    "Mul",
    Generator("arithmetic", NUMBERS, binary, 12),
    fold=each(np.multiply),
    meaning=_ring_meaning(operator.mul, 1, 0, 1),
    bounds=_product,
    makes_nan=_zero_meets_infinity,
    rounding=unless_scaling_by_two(0, 1),
    accepts={0: _penalty, 1: _penalty},
    inverse=lambda call, slot, y: np.sqrt(y) if _twice(call) else y / other(call, slot, y, 1),
)
_totals = partial(broadcasting, makes_nan=from_cancelling, rounding=_ADDS, inverse=unchanged, covers=_ANY_NUMBER)
_totals(
    "Sum",
    Generator("arithmetic", FLOATS, variadic, 2),
    bounds=_sum,
    meaning=_of_many(lambda *terms: reduce(operator.add, terms)),
)
_totals(
    "Mean",
    Generator("arithmetic", SINGLES, variadic, RARE),
    meaning=_of_many(lambda *terms: reduce(operator.add, terms) / len(terms)),
)


def _quotient(call: Call) -> Interval:
    a, b = call.ranges()
    return ANYTHING if call.dtype not in REALS or ZERO.within(b) else call.rounded(a / b)


def _remainder(call: Call) -> Interval:
    x, divisor = call.ranges()
    if call.dtype in REALS or not call.dtype or divisor.lo < 1:
        return ANYTHING
    return Interval(1 - divisor.hi if call.get("fmod") and x.lo < 0 else 0, divisor.hi - 1)


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _divides_safely(call: Call) -> bool:
    if call.x.dtype in FLOATS:
        return call.node.op_type == "Div" or call.get("fmod") == 1
    # Zero traps, and so does the smallest integer divided by -1.
    divisor = call.operands[1]
    return divisor.is_constant and not {0, -1} & set(divisor.data.ravel().tolist())


def division(site: Site) -> NodeProto:
    if site.dtype in FLOATS and site.op_type == "Div":
        return binary(site)
    shape = tensors.broadcastable(site.dice, site.shape)
    divisor = tensors.converted(np.full(shape, site.dice.pick((2, 1, 3, 4, -2, -3))), site.dtype)
    return site.node(site.x, site.constant(divisor), fmod=1 if site.dtype in FLOATS else site.flag())


_dividing = partial(broadcasting, accepts={1: DIVISOR})
_dividing(
    "Div",
    Generator("arithmetic", NUMBERS, division, COMMON, _divides_safely),
    fold=each(_divide),
    meaning=_division,
    bounds=_quotient,
    makes_nan=lambda call: ZERO.within(call.range(1)) or bool(call.infinities(0) and call.infinities(1)),
    rounding=unless_scaling_by_two(1),
    inverse=lambda call, slot, y: other(call, slot, y, 1) * (1 / y if slot else y),
    affine=True,
)
_dividing(
    "Mod",
    Generator("arithmetic", NUMBERS, division, RARE, _divides_safely),
    fold=lambda call: (np.fmod if call.get("fmod") else np.mod)(call.data(0), call.data(1)),
    meaning=_modulo,
    covers=covering(Slot(NUMERIC), ALIKE, fmod=FLAG),
    bounds=_remainder,
    makes_nan=lambda call: ZERO.within(call.range(1)) or from_infinity(call),
    rounding=RELATIVE,
    thresholds=lambda call: [(0, call.data(1))],
    inverse=unchanged,
)


def _is_even(exponent: Interval) -> bool:
    return exponent.lo == exponent.hi and exponent.lo > 0 and exponent.lo % 2 == 0


def _has_defined_power(call: Call) -> bool:
    exponent = call.operands[1]
    if call.x.dtype in FLOATS:
        return exponent.dtype == call.x.dtype or (exponent.dtype in (FLOAT, *INTS) and call.x.dtype != tensors.HALF)
    is_small = exponent.is_constant and set(exponent.data.ravel().tolist()) <= {0, 1, 2, 3}
    return exponent.dtype in INTS and is_small


def power(site: Site) -> NodeProto:
    if site.dtype in FLOATS and site.dice.chance(0.35):
        return binary(site)
    dtype = INT64 if site.opset >= 12 and site.dice.chance(0.1) else site.dtype
    exponent = site.dice.pick((2, 1, 2, 0, 3, 0.5, -1) if dtype in FLOATS else (2, 1, 0, 3))
    shape = tensors.broadcastable(site.dice, site.shape) if site.dice.chance(0.4) else ()
    return site.node(site.x, site.constant(tensors.converted(np.full(shape, exponent), dtype)))


broadcasting(
    "Pow",
    Generator("arithmetic", WIDE, power, 6, _has_defined_power),
    fold=each(np.power),
    meaning=lambda step: step.elementwise(_power, step.x.dtype),
    covers=covering(Slot(NUMERIC), Slot(NUMERIC)),
    bounds=lambda call: call.rounded(NON_NEGATIVE) if _is_even(call.range(1)) else ANYTHING,
    makes_nan=lambda call: call.range(0).lo <= 0 and not _is_even(call.range(1)),
    rounding=RELATIVE,
    accepts={
        0: lambda call, dims: finite(0) if (call.data(1) % 1).any() else None,
        1: lambda call, dims: usually(0, 4, 0 if call.x.whole else -math.inf) if call.operands[1].whole else None,
    },
    inverse=lambda call, slot, y: y ** (1 / other(call, slot, y, 1)),
)


def _extreme(call: Call) -> Interval:
    pick = max if call.node.op_type == "Max" else min
    return Interval(pick(x.lo for x in call.ranges()), pick(x.hi for x in call.ranges()))


for _name, _fold, _end, _on_sizes in (("Max", np.maximum, "low", greatest), ("Min", np.minimum, "high", least)):
    broadcasting(
        _name,
        Generator("extremum", NUMBERS, variadic, 5),
        fold=each(partial(lambda pick, *operands: reduce(pick, operands), _fold)),
        meaning=_of_many(partial(_bounded_by, _end), _on_sizes),
        covers=_ANY_NUMBER,
        bounds=_extreme,
        makes_nan=never,
        drops_nan=True,
        keeps_whole=True,
        rounding=EXACT,
        thresholds=against_constants,
        gates=True,
        inverse=unchanged,
    )
