"""Operators that combine or compare the elements along an axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.ops.call import Call
from equiv.ops.cover import (
    AXIS,
    FLAG,
    LIST_OF_AXES,
    NUMERIC,
    SHAPE,
    Slot,
    covering,
    from_rank,
    optional,
)
from equiv.ops.demands import Demand, Dims, Values, axes, indices, lengths, usually
from equiv.ops.families.activation import approximated
from equiv.ops.interval import NON_NEGATIVE, REALS, Interval
from equiv.ops.record import (
    COMMON,
    RARE,
    USUAL,
    Carried,
    Generator,
    always,
    define,
    exact,
    from_cancelling,
    from_infinity,
    from_overflow,
    never,
    picks,
    ranks,
    unchanged,
)
from equiv.ops.rounding import ABSOLUTE, EXACT, ONCE, RELATIVE, SUMS
from equiv.ops.site import Site
from equiv.ops.step import Meaning, Step
from equiv.ops.tensors import FLOATS, INT32, INT64, NUMBERS, SINGLES, WIDE
from equiv.terms.polynomial import product
from equiv.terms.table import EXP, Sizes
from equiv.terms.undecided import require
from equiv.terms.value import LOG, ROOT, SUM, Value, constant

_along_an_axis = partial(Generator, ranks=ranks(1), takes_empty=False)


def keeps_sign(call: Call) -> Interval:
    # The rounding error of a sum grows with its length, which is unknown, so only the sign is certain.
    return call.rounded(call.range(0) * NON_NEGATIVE)


def non_negative(call: Call) -> Interval:
    return call.rounded(NON_NEGATIVE)  # integers may wrap


def _may_reduce_nothing(call: Call) -> bool:
    is_fixed = "axes" not in call.named or call.named["axes"].is_constant
    return call.x.may_be_empty((is_fixed and call.get("axes")) or None)


def _extreme(call: Call) -> Interval:
    of_nothing = -math.inf if call.node.op_type == "ReduceMax" else math.inf
    return call.range(0) | Interval(of_nothing, of_nothing, inf=True) if _may_reduce_nothing(call) else call.range(0)


def _winning_end(call: Call) -> int:
    return -1 if call.node.op_type.endswith("Min") else 1


def reduce(site: Site) -> NodeProto:
    axes = site.axes() if site.rank and site.dice.chance(0.8) else None
    if site.takes("noop_with_empty_axes") and site.dice.chance(0.06):
        axes = []
    return site.node(
        site.x,
        axes=axes,
        keepdims=site.dice.maybe((0, 1, 0), 0.75),
        noop_with_empty_axes=site.flag(0.1 if axes else 0.5),
    )


def _reduces(definition: Callable[[Value, list[int], bool], Value]) -> Meaning:
    """The definition takes the operand, the axes, and whether to keep them."""

    def meaning(step: Step) -> Value:
        x, given, keep = step.x, step.ints("axes"), step.flag("keepdims")
        require(not step.flag("noop_with_empty_axes") or given)
        chosen = x.axes(given or range(x.rank))
        step.need_filled(*(x.shape[axis] for axis in chosen))
        result = definition(x, chosen, keep)
        return result if result.term.read else step.defined(result)

    return meaning


def _of(function: str, before: Callable[[Value], Value] = lambda x: x, after: str | None = None) -> Meaning:
    def definition(x: Value, axes: list[int], keep: bool) -> Value:
        result = before(x).reduced(function, axes, keep)
        return result.apply(after) if after else result

    return _reduces(definition)


def _multiplied(x: Value, axes: list[int], keep: bool) -> Value:
    result, sizes = x.reduced("product", axes, keep), x.array if isinstance(x.term.label, Sizes) else None
    if sizes is None or result.size != 1 or x.dtype != INT64:
        return result
    require(x.table.fits(product(sizes.flat), 53))  # ONNX Runtime multiplies them as doubles
    return constant(x.table, np.full([1] * result.rank, product(sizes.flat), object), INT64)


def _reduction(names: str, types: tuple[int, ...], weight: int = RARE, *, takes_empty: bool = False) -> Any:
    rule = lambda call: call.are_axes(call.get("axes", ()))  # noqa: E731
    generator = Generator("reduction", types, reduce, weight, rule, (1,), takes_empty=takes_empty)
    covers = covering(Slot(NUMERIC), optional(SHAPE), axes=LIST_OF_AXES, keepdims=FLAG, noop_with_empty_axes=FLAG)
    return partial(define, names, generator, accepts={1: axes}, inverse=unchanged, makes_nan=never, covers=covers)


# The folds are right only for a reduction of everything; any other has too few elements for its result.
_reduction("ReduceSum", WIDE, COMMON, takes_empty=True)(
    rounding=SUMS,
    bounds=keeps_sign,
    meaning=_of(SUM),
    makes_nan=from_cancelling,
    keeps_whole=True,
    adds_up=True,
    fold=lambda call: call.x.data.sum(),
)
_reduction("ReduceProd", FLOATS)(
    rounding=ONCE,
    meaning=_reduces(_multiplied),
    makes_nan=from_overflow,
    fold=lambda call: call.x.data.prod(),
    inverse=None,
)
_reduction("ReduceMean", FLOATS, 6)(
    rounding=SUMS,
    bounds=keeps_sign,
    meaning=_reduces(partial(Value.mean, kernel="ReduceMean")),
    makes_nan=lambda call: from_cancelling(call) or _may_reduce_nothing(call),
)
_reduction("ReduceMax ReduceMin", NUMBERS, USUAL)(
    rounding=EXACT,
    carries=(0,),
    picks=True,
    meaning=lambda step: _of(step.call.node.op_type)(step),
    bounds=_extreme,
    orders=True,
    drops_nan=True,
    contest=_winning_end,
)
_reduction("ReduceL1", WIDE)(meaning=_of(SUM, lambda x: x.apply("Abs")), rounding=ONCE, bounds=non_negative)
_reduction("ReduceL2", FLOATS)(meaning=_of(SUM, lambda x: x * x, ROOT), rounding=ONCE, bounds=non_negative)
_reduction("ReduceSumSquare", WIDE)(
    meaning=_of(SUM, lambda x: x * x), rounding=ONCE, bounds=non_negative, inverse=lambda call, slot, y: np.sqrt(y)
)
_reduction("ReduceLogSumExp", FLOATS)(
    meaning=_of(SUM, lambda x: x.apply(EXP), LOG),
    rounding=ABSOLUTE,
    makes_nan=lambda call: from_infinity(call) or _may_reduce_nothing(call),
)
_reduction("ReduceLogSum", FLOATS)(
    meaning=_of(SUM, after=LOG),
    rounding=ABSOLUTE,
    makes_nan=lambda call: call.range(0).lo <= 0 or _may_reduce_nothing(call),
    inverse=None,
)


def position_of_extreme(site: Site) -> NodeProto:
    _, axis = site.optional_axis(0)
    return site.node(site.x, axis=axis, keepdims=site.dice.maybe((0, 1)), select_last_index=site.flag(0.3))


exact(
    "ArgMax ArgMin",
    _along_an_axis("search", NUMBERS, position_of_extreme, 4, Call.has_axis),
    bounds=lambda call: Interval(0, call.shape[call.get("axis")] - 1) if call.x.vague is None else NON_NEGATIVE,
    inferred=True,
    positions=(0,),
    orders=True,
    steps=True,
    contest=_winning_end,
)


def _has_enough(call: Call) -> Demand:
    gap = int(np.ravel(call.get("K", call.get("k")))[0]) - call.shape[call.get("axis")]
    return Demand(gap <= 0, gap, "it needs at least k elements")


def _count(call: Call, dims: Dims) -> Values:
    extent = dims(0)[call.get("axis")] if dims(0) else None
    return usually(1, extent, 0, extent) if isinstance(extent, int) else usually(1, 1, 0)


def _selects_in_order(call: Call) -> bool:
    return bool(call.get("K")[0] > 0 and call.get("sorted", 1) and all(call.node.output))


def top_k(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(-1)
    count = site.dice.between(1, site.shape[axis])
    largest, ordered = site.dice.maybe((0, 1)), site.dice.maybe((1,), 0.2)
    return site.node(site.x, outputs=2, K=[count], axis=attribute, largest=largest, sorted=ordered)


def cumulative_sum(site: Site) -> NodeProto:
    axis = np.array(site.axis(), np.int32 if site.dtype == INT32 else np.int64)
    return site.node(site.x, axis=axis, exclusive=site.flag(0.4), reverse=site.flag(0.4))


picks(
    "TopK",
    _along_an_axis("search", WIDE, top_k, 2, _selects_in_order, (1,)),
    inferred=True,
    positions=(1,),
    orders=True,
    steps=True,
    demand=_has_enough,
    accepts={1: _count},
)
define(
    "CumSum",
    _along_an_axis("scan", WIDE, cumulative_sum, 2, Call.has_axis, (1,)),
    rounding=SUMS,
    bounds=keeps_sign,
    makes_nan=from_cancelling,
    like_first=True,
    keeps_whole=True,
    accepts={1: axes},
)


def softmax(site: Site) -> NodeProto:
    return site.node(site.x, axis=site.optional_axis(-1 if site.opset >= 13 else 1)[1])


def softmax_along(x: Value, along: Sequence[int], *, log: bool = False) -> Value:
    """As the specification computes it, less the maximum. A form without that overflows, and is not proved."""
    shifted = x - x.reduced("ReduceMax", along)
    total = shifted.apply(EXP).reduced(SUM, along)
    return shifted - total.apply(LOG) if log else shifted.apply(EXP) / total


def _normalized_exponential(step: Step, *, log: bool) -> Value:
    axis = step.x.axis(step.get("axis"))
    return step.defined(softmax_along(step.x, [axis] if step.opset >= 13 else range(axis, step.x.rank), log=log))


_softmax = partial(_along_an_axis, "softmax", build=softmax, rule=Call.has_axis)
_weighs = partial(define, makes_nan=from_infinity, attends=True, covers=covering(from_rank(1, REALS), axis=AXIS))
_weighs(
    "Softmax",
    _softmax(FLOATS, weight=COMMON),
    rounding=RELATIVE,
    bounds=approximated(0, 1),
    meaning=partial(_normalized_exponential, log=False),
    contest=_winning_end,
)
_weighs("LogSoftmax", _softmax(FLOATS), rounding=ABSOLUTE, meaning=partial(_normalized_exponential, log=True))
exact(
    "Hardmax",
    _softmax(SINGLES, weight=RARE),
    bounds=always(Interval(0, 1)),
    makes_nan=never,
    like_first=True,
    orders=True,
    steps=True,
)

define(
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    accepts={1: lambda call, dims: replace(indices(dims(0)[1:2], signed=False), firm=call.get("ignore_index") is None)},
    thresholds=lambda call: [(1, int(call.get("ignore_index")))],
)
define(
    "LSTM GRU RNN",
    rounding=ABSOLUTE,
    inferred=True,
    never_empty=lambda call, dims: dims(0)[:2],  # ONNX Runtime aborts, or leaves the state unwritten
    states=always([Carried(5, None, 1), Carried(6, None, 2)]),
    accepts={4: lambda call, dims: lengths(dims(0)[call.get("layout", 0)])},
)
