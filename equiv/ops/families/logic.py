"""Comparisons, logic, bits, selection and casts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.ops.call import Call
from equiv.ops.cover import (
    ALIKE,
    EVERY_TYPE,
    FLAG,
    INTEGERS,
    PLAIN,
    Slot,
    covering,
    droppable,
)
from equiv.ops.demands import SWITCH, Dims, Values, broadcasts, lengths, usually
from equiv.ops.families.arithmetic import against_constants, binary, broadcasting, other, partner
from equiv.ops.interval import ANYTHING, HALF_PRECISION, REALS, Interval, numpy_type, of_type
from equiv.ops.record import RARE, Generator, always, define, each, picks, unary, unchanged
from equiv.ops.rounding import EXACT, ONCE
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import ANY, BOOL, BYTES, FLOAT, FLOATS, INT32, INT64, INTS, NUMBERS, UINT8, WIDE
from equiv.terms.polynomial import Size, at_least
from equiv.terms.table import Sizes, TermKind
from equiv.terms.undecided import known, require
from equiv.terms.value import Value, common_shape, constant, mapped
from equiv.tolerance import Array, epsilon, is_float, is_integer, limits


def negated(condition: Value) -> Value | None:
    """What it is the Not of."""
    is_negation = condition.term.kind is TermKind.MAP and condition.term.label == "Not"
    return Value(condition.term.operands[0], condition.dims) if is_negation else None


def _connective(step: Step, neutral: bool) -> Value:
    result = step.elementwise()
    a, b = map(negated, step.all())
    if a and b and step.call.node.op_type != "Xor":  # De Morgan's laws
        return step.standard("Not", *step.standard("Or" if neutral else "And", a, b))[0]
    for one, other_one in permutations(step.all()):
        if one.fill is not None and (one.fill == neutral or step.call.node.op_type != "Xor"):
            return step.because(
                "a constant settles it", (other_one if one.fill == neutral else one).expanded(result.shape)
            )
    return result


_logic = partial(broadcasting, rounding=EXACT, meaning=Step.elementwise)
_test_of_floats = partial(
    _logic,
    meaning=lambda step: step.elementwise(dtype=BOOL),
    covers=covering(Slot(REALS), detect_negative=FLAG, detect_positive=FLAG),
)
_logic(
    "Not",
    Generator("logic", (BOOL,), unary(), 5),
    fold=each(np.logical_not),
    meaning=lambda step: negated(step.x) or step.elementwise(),
    covers=covering(Slot([BOOL])),
    inverse=lambda call, slot, y: y == 0,
)
for _name, _fold in (("And", np.logical_and), ("Or", np.logical_or), ("Xor", np.logical_xor)):
    _logic(
        _name,
        Generator("logic", (BOOL,), binary, 2),
        fold=each(_fold),
        meaning=partial(_connective, neutral=_name == "And"),
        covers=covering(Slot([BOOL]), ALIKE),
        inverse=unchanged,
    )
_logic("BitwiseNot", Generator("bitwise", INTS + BYTES, unary(), RARE), covers=covering(Slot(INTEGERS)))
_logic(
    "BitwiseAnd BitwiseOr BitwiseXor", Generator("bitwise", INTS + BYTES, binary, RARE), thresholds=against_constants
)
_test_of_floats("IsNaN", Generator("comparison", FLOATS, unary(), RARE), handles_nan=always(True))
_test_of_floats("IsInf", Generator("comparison", FLOATS, unary(detect_negative=(0, 1), detect_positive=(0, 1)), RARE))


def _shifts_within_a_byte(call: Call) -> bool:
    return call.operands[1].is_constant and bool((call.operands[1].data < 8).all())


def bit_shift(site: Site) -> NodeProto:
    distance = site.constant(np.array(site.dice.pick((1, 0, 3, 7)), np.uint8))
    return site.node(site.x, distance, direction=site.dice.pick(("LEFT", "RIGHT")))


_logic(
    "BitShift",
    Generator("bitwise", (UINT8,), bit_shift, RARE, _shifts_within_a_byte),
    covers=covering(Slot(INTEGERS), ALIKE, direction=("LEFT", "RIGHT")),
    accepts={1: lambda call, dims: usually(0, 7, 0, 8 * numpy_type(call.x.dtype).itemsize - 1)},
)


def _beside(upward: int) -> Callable[[Call, int, Array], Array]:
    """The inverse of a comparison that holds above its other operand (1) or below it (-1)."""

    def inverse(call: Call, slot: int, wanted: Array) -> Array:
        level = other(call, slot, wanted, 0).astype(float)
        step = 1 if call.operands[slot].whole else np.where(level, abs(level) / 64, 0.5)
        return np.asarray(level + step * upward * np.where(wanted, 1, -1) * (-1 if slot else 1))

    return inverse


def _settled(test: Callable[[Any, Any], Any]) -> Callable[[Call], Interval]:
    def bounds(call: Call) -> Interval:
        a, b = call.ranges()
        # NaN makes any comparison false. Where it is not all tracked, only whole numbers are trusted to hold none.
        is_ordered = not (a.nan or b.nan) and (call.overflows or call.x.whole)
        corners = [bool(test(a.lo, b.hi)), bool(test(a.hi, b.lo)), *([] if is_ordered else [False])]
        return Interval(int(min(corners)), int(max(corners)))

    return bounds


def _length(slot: int) -> Callable[[Call, Dims], Values | None]:
    """Integers that are compared with 0, 1, 2, ... are lengths."""

    def accepts(call: Call, dims: Dims) -> Values | None:
        positions = call.data(1 - slot)
        counts = positions.size > 1 and np.array_equal(np.unique(positions), np.arange(max(positions.shape)))
        extent = dims(1 - slot)[int(np.argmax(positions.shape))] if counts and call.operands[slot].whole else None
        return None if extent is None else replace(lengths(extent), firm=False)

    return accepts


def _are_equal(a: Size, b: Size) -> bool:
    require(a == b or at_least(a, b + 1) or at_least(b, a + 1))
    return a == b


def _ordered(step: Step, upward: int, strictly: bool) -> Value:
    """One term for `a < b` and `b > a`."""

    def holds(*sizes: Size) -> bool:
        high, low = sizes[::upward]
        require(at_least(high, low + strictly) or at_least(low + strictly, high + 1))
        return at_least(high, low + strictly)

    return step.of_sizes(holds, BOOL) or mapped((">", strictly), *step.all()[::upward], dtype=BOOL)


_compares = partial(_logic, thresholds=against_constants, steps=True, gates=True)
_compares(
    "Equal",
    Generator("comparison", ANY, binary, 2),
    fold=each(np.equal),
    handles_nan=lambda call: call.node.input[0] == call.node.input[1],  # how IsNaN was spelled before it existed
    meaning=lambda step: step.of_sizes(_are_equal, BOOL) or step.elementwise(dtype=BOOL),
    covers=covering(Slot(PLAIN), ALIKE),
    accepts={0: lambda call, dims: SWITCH if call.data(1).item() in (0, 1) else None},
    inverse=lambda call, slot, y: other(call, slot, y, 0) if y.any() else other(call, slot, y, 0) + 1,
)
for _name, _test, _upward in (
    ("Greater", np.greater, 1),
    ("GreaterOrEqual", np.greater_equal, 1),
    ("Less", np.less, -1),
    ("LessOrEqual", np.less_equal, -1),
):
    _compares(
        _name,
        Generator("comparison", NUMBERS, binary, 2),
        fold=each(_test),
        meaning=partial(_ordered, upward=_upward, strictly="Equal" not in _name),
        bounds=_settled(_test),
        accepts={0: _length(0), 1: _length(1)},
        inverse=_beside(_upward),
    )


def _selection(step: Step) -> Value:
    """ONNX Runtime's kernel drops the sign of a zero on one side, so on floats no rewrite of it is exact."""
    condition, *sides = step.all()
    shape, dtype = common_shape(step.table, condition.shape, *(side.shape for side in sides)), sides[0].dtype
    simpler: Value | None
    if condition.fill is not None:
        simpler = sides[not condition.fill].expanded(shape)
    else:
        opposite = negated(condition)
        simpler = mapped("Where", opposite, *sides[::-1], dtype=dtype) if opposite else None
    picked = step.of_sizes(lambda chosen, a, b: a if chosen else b)
    return picked or (simpler if simpler and dtype not in REALS else step.elementwise(lambda *_: simpler, dtype))


def where(site: Site) -> NodeProto:
    if site.dtype == BOOL:
        dtype = site.dice.pick((FLOAT, FLOAT, FLOAT, INT64))
        return site.node(site.x, partner(site, dtype), partner(site, dtype))
    return site.node(partner(site, BOOL), *site.dice.shuffled([site.x, partner(site)]))


picks(
    "Where",
    Generator("selection", ANY, where, 6, lambda call: call.operands[1].dtype in (*WIDE, UINT8)),
    carries=(1, 2),
    fold=each(np.where),
    meaning=_selection,
    covers=covering(Slot([BOOL]), Slot(PLAIN), Slot(PLAIN)),
    demand=broadcasts,
    thresholds=always([(0, [True, False])]),
)


def _cast_bounds(call: Call) -> Interval:
    # Floats stay out of integers: what NaN becomes there is undefined.
    return call.rounded(call.range(0)) if call.dtype in REALS or of_type(call.x.dtype) != ANYTHING else ANYTHING


def _first_lost(call: Call) -> list[tuple[int, Any]]:
    """The first whole numbers that the new type cannot hold."""
    target = numpy_type(call.dtype)
    first = 2 / epsilon(target) + 1 if is_float(target) else limits(target)[1] + 2
    return [(0, [first, -first])] if call.dtype != call.x.dtype and call.dtype != BOOL and first < 2**53 else []


def _fits_the_type(call: Call) -> Any:
    if call.x.dtype not in REALS or not is_integer(numpy_type(call.dtype)):
        return True
    low, high = limits(numpy_type(call.dtype))
    whole = np.trunc(call.x.data.astype(float))
    return (whole >= low) & (whole < high + 1.0)


def _casts_in_range(call: Call) -> bool:
    target = call.get("to") or call.operands[1].dtype
    if call.x.dtype in FLOATS and target in INTS + BYTES:
        return target in INTS and not call.x.interval.nan
    return target in ANY


_CONVERTIBLE = tuple(dtype for dtype in EVERY_TYPE if dtype not in (0, TensorProto.STRING))  # text may not parse


def before_narrowing(value: Value) -> Value | None:
    """The int64 tensor that this int32 one was cast from."""
    term = value.term
    is_narrowed = term.kind is TermKind.MAP and term.label == ("Cast", INT32) and term.operands[0].dtype == INT64
    return Value(term.operands[0], value.dims) if is_narrowed else None


def _converted(step: Step) -> Value:
    saturates = step.get("saturate", 1)
    x, target = step.x, step.get("to") or step[1].dtype
    if not {x.dtype, target} <= {*ANY, *REALS}:  # a narrow float may saturate
        require(not step.optional(1))
        return step.elementwise(dtype=target)
    require(saturates == 1)  # the kernel refuses any other for these types
    if (wide := before_narrowing(x)) and step.ranged(wide, finite=False).range(0).within(of_type(INT32)):
        x = step.because("its operand's range fits the type between", wide) if target != INT32 else x
    inner = Value(x.term.operands[0], x.dims) if x.term.label == ("Cast", x.dtype) else None
    if inner and inner.dtype == target and _holds_all(x.dtype, target):
        return step.because("the type between holds each value", inner)
    if x.dtype == target:
        return step.because(step.reason or "it changes nothing", x)
    is_sizes = isinstance(x.term.label, Sizes) and target in INTS and x.array is not None
    if is_sizes and all(step.table.fits(size, 31) for size in known(x.array).flat):
        return constant(step.table, known(x.array), target)
    return mapped(("Cast", target), x, dtype=target)


def _holds_all(wide: int, narrow: int) -> bool:
    # NumPy calls int64 to float64 safe.
    return bool(np.can_cast(numpy_type(narrow), numpy_type(wide))) and numpy_type(narrow).itemsize < numpy_type(
        wide
    ).itemsize + (narrow == BOOL)


def cast(site: Site) -> NodeProto:
    others = (*WIDE, BOOL) if site.dtype in FLOATS else (FLOAT, FLOAT, *ANY)
    target = site.dice.pick((site.dtype, site.origin().dtype, *others, site.origin().dtype, site.origin().dtype))
    if site.op_type == "CastLike":
        return site.node(site.x, site.operand((), target))
    return site.node(site.x, to=target)


for _name, _weight in (("Cast", 10), ("CastLike", RARE)):
    define(
        _name,
        Generator("cast", ANY, cast, _weight, _casts_in_range),
        carries=(0,),
        fold=lambda call: call.x.data,
        meaning=_converted,
        covers=covering(Slot(_CONVERTIBLE), droppable(Slot(_CONVERTIBLE)), to=_CONVERTIBLE, saturate=FLAG),
        inferred=True,
        bounds=_cast_bounds,
        makes_nan=lambda call: call.x.dtype not in REALS and not call.x.whole,  # text can spell it
        # The runtime may skip a rounding to half precision.
        rounding=lambda call: ONCE if call.dtype in HALF_PRECISION else EXACT,
        overflows_early=True,
        accepts={0: lambda call, dims: SWITCH if call.dtype == BOOL else None},
        defined=_fits_the_type,
        thresholds=_first_lost,
    )
