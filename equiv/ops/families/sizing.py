"""Operators that measure a tensor, or make one of a size that they are told."""

import math
from functools import partial

import numpy as np
from onnx import NodeProto, numpy_helper

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.demands import as_size, axes, fit_together
from equiv.ops.fact import fact_of_array
from equiv.ops.interval import NON_NEGATIVE, ZERO, Interval
from equiv.ops.record import (
    COMMON,
    RARE,
    USUAL,
    Generator,
    always,
    define,
    each,
    exact,
    from_overflow,
    moves,
    never,
    picks,
    ranks,
    unary,
    unchanged,
)
from equiv.ops.rounding import ONCE, Magnitude, Rounding, Shake
from equiv.ops.site import Site
from equiv.ops.tensors import ANY, BOOL, FLOAT, INT32, INT64, INTS, NUMBERS, SINGLES, UINT8, WIDE

_measures = partial(exact, measures=True, bounds=always(NON_NEGATIVE))
_sized = partial(Generator, locked=True)


def shape_of(site: Site) -> NodeProto:
    start = site.dice.maybe((1, 0, -1, 2, -2, -9), 0.35)
    return site.node(site.x, start=start, end=site.dice.maybe((-1, 1, 2, site.rank, 9), 0.25))


_measures("Size", Generator("measure", (FLOAT, *INTS, BOOL), unary(), 2), fold=lambda call: call.x.size)
_measures(
    "Shape",
    Generator("measure", ANY, shape_of, COMMON),
    fold=lambda call: call.shape[call.get("start", 0) : call.get("end")],
)


def expand(site: Site) -> NodeProto:
    if not site.dice.chance(0.5):
        return site.node(site.x, shape=list(tensors.broadcastable(site.dice, site.shape) or (1,)))
    grown = [site.dice.pick((2, 3, 1, 2, 3, 0)) if size == 1 else site.dice.pick((size, 1)) for size in site.shape]
    return site.node(site.x, shape=[site.dice.pick((2, 1)), *grown] if site.dice.chance(0.5) else grown)


def _repeats_each_axis(call: Call) -> bool:
    return len(call.get("repeats")) == call.rank and min(call.get("repeats")) >= 0


def tile(site: Site) -> NodeProto:
    return site.node(site.x, repeats=[site.dice.pick((1, 1, 1, 2, 2, 3)) for _ in site.shape])


def constant_of_shape(site: Site) -> NodeProto:
    is_a_shape = site.dtype == INT64 and site.rank == 1 and site.fact.raw is not None
    shape = site.x if is_a_shape else site.constant(np.array(site.shape, np.int64))
    if not site.dice.chance(0.8):
        return site.node(shape)
    fill = np.nan_to_num(
        tensors.special(site.dice, site.dice.pick((FLOAT, site.dtype, FLOAT, INT64)), (1,)), posinf=9, neginf=-9
    )
    return site.node(shape, value=numpy_helper.from_array(fill))


moves(
    "Expand",
    _sized("repetition", ANY, expand, 6, lambda call: min(call.get("shape"), default=0) >= 0, (1,)),
    fold=lambda call: np.broadcast_to(call.x.data, np.broadcast_shapes(call.shape, call.get("shape"))),
    demand=lambda call: fit_together(call.shape, call.data(1).reshape(-1).tolist()),
    accepts={1: as_size(1, 4)},
)
moves(
    "Tile",
    _sized("repetition", ANY, tile, USUAL, _repeats_each_axis, (1,), ranks(1)),
    fold=each(np.tile),
    accepts={1: as_size(1, 3)},
)


_ZERO = numpy_helper.from_array(np.zeros(1, np.float32))
exact(
    "ConstantOfShape",
    _sized("source", ANY, constant_of_shape, USUAL, lambda call: call.rank == 1, (0,)),
    defaults={"value": _ZERO},
    bounds=lambda call: fact_of_array(numpy_helper.to_array(call.get("value", _ZERO))).interval,
    makes_nan=never,
    fold=lambda call: np.full(call.x.data, numpy_helper.to_array(call.get("value", _ZERO)).item()),
    accepts={0: as_size(1, 5)},
)


def _counts_exactly(call: Call) -> bool:
    # A float step that is not a dyadic fraction leaves the length to rounding.
    numbers = [call.get(name) for name in ("start", "limit", "delta")]
    is_exact = all(abs(number) < 100 and number * 4 % 1 == 0 for number in numbers)
    return is_exact and numbers[2] != 0 and call.x.dtype != tensors.HALF


def range_of(site: Site) -> NodeProto:
    start, delta = site.dice.pick((0, 1, -2)), site.dice.pick((1, 2, -1))
    dtype = FLOAT if site.dtype == tensors.HALF else site.dtype
    is_a_count = site.rank == 0 and site.fact.raw is not None and delta > 0
    limit = site.x if is_a_count else tensors.converted(start + delta * tensors.small_size(site.dice), dtype)
    return site.node(start=tensors.converted(start, dtype), limit=limit, delta=tensors.converted(delta, dtype))


define(
    "Range",
    _sized("source", WIDE, range_of, RARE, _counts_exactly, (0, 1, 2)),
    fold=each(lambda start, limit, delta: np.arange(start.item(), limit.item(), delta.item())),
    keeps_whole=True,
    makes_nan=from_overflow,
    rounding=ONCE,
    # The grain keeps a tiny step from making a huge result.
    accepts={0: as_size(-3, 3, -math.inf), 1: as_size(0, 9, -math.inf), 2: as_size(1, 3, -math.inf, grain=0.25)},
    inverse=lambda call, slot, y: y + (slot == 1),
)


def pad_fill(call: Call) -> Interval:
    """What a Pad in constant mode fills with."""
    return call.attribute_range("value", ZERO) if call.opset < 11 else call.range(2, ZERO)


def _pads_within_reach(call: Call) -> bool:
    axes, pads, mode = call.get("axes", range(call.rank)), call.get("pads"), call.get("mode", "constant")
    if not (axes and call.are_axes(axes) and len(pads) == 2 * len(axes) and call.are_scalars("constant_value")):
        return False
    if mode == "wrap" and call.opset < 19:
        return False
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        left = call.shape[axis] + min(before, 0) + min(after, 0)
        reach = {"reflect": left - 1, "wrap": left}.get(mode, max(before, after))
        if left < 1 or max(before, after) > reach or (mode != "constant" and min(before, after) < 0):
            return False
    return True


def pad(site: Site) -> NodeProto:
    mode = site.dice.maybe(("constant", "constant", "reflect", "edge", "wrap")[: 5 if site.opset >= 19 else 4], 0.45)
    axes = site.axes() if site.takes("axes") and site.dice.chance(0.2) else None
    amounts = site.dice.pick(((1, 0), (1,), (0,), (0, 1, 2), (1, 0), (0, 1, -1)))
    first_padded = 2 if site.rank > 2 and not site.strays(0.35) else 0
    pads = [
        site.dice.pick(amounts) if axis % site.rank >= first_padded else 0 for axis in [*(axes or range(site.rank))] * 2
    ]
    fill = None
    if site.dice.chance(0.45):
        fill = tensors.special(site.dice, site.dtype, ()) if site.dice.chance(0.6) else tensors.converted(0, site.dtype)
    return site.node(site.x, pads=pads, mode=mode, constant_value=fill, axes=axes)


picks(
    "Pad",
    Generator("padding", NUMBERS, pad, 10, _pads_within_reach, (1, 3), ranks(1), takes_empty=False),
    bounds=lambda call: call.range(0) | pad_fill(call) if call.get("mode") == "constant" else call.range(0),
    accepts={1: as_size(0, 3, -math.inf), 3: axes},
)


def _resizes_spatial_axes(call: Call) -> bool:
    axes = call.get("axes", range(call.rank))
    scales, sizes = call.get("scales") or None, call.get("sizes")
    if (
        not call.are_axes(axes)
        or (scales is None) == (sizes is None)
        or (call.opset < 13 and "roi" not in call.named and call.opset > 10)
    ):
        return False
    factors = scales or [size / call.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    by_axis = {axis % call.rank: factor for axis, factor in zip(axes, factors, strict=True)}
    is_spatial = all(by_axis.get(axis, 1) == 1 for axis in range(call.rank - 2))
    is_supported = call.get("mode", "nearest") == "nearest" or (call.rank in (2, 4) and call.x.dtype in SINGLES)
    is_known = call.opset > 10 or call.get("mode") != "cubic"
    return is_spatial and is_supported and is_known and all(0 < factor <= 4 for factor in factors)


def resize(site: Site) -> NodeProto:
    dice = site.dice
    axes = dice.shuffled((site.rank - 2, site.rank - 1)) if site.takes("axes") and dice.chance(0.3) else None
    factors = dice.pick(((1,), (2,), (1, 2, 3), (1, 2, 0.5, 1.5, 1.25)))
    scales = [dice.pick(factors) if axis >= site.rank - 2 else 1 for axis in axes or range(site.rank)]
    sizes = [
        max(1, int(site.shape[axis] * scale)) for axis, scale in zip(axes or range(site.rank), scales, strict=True)
    ]
    by_size = site.takes("sizes") and dice.chance(0.4)
    nothing = np.zeros(0, np.float32) if site.opset < 13 else None
    return site.node(
        site.x,
        roi=nothing,
        scales=nothing if by_size else np.array(scales, np.float32),
        sizes=sizes if by_size else None,
        axes=axes,
        mode=dice.maybe(("nearest", "linear", "linear", "cubic")),
        coordinate_transformation_mode=dice.maybe(("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")),
        nearest_mode=dice.maybe(("floor", "ceil", "round_prefer_ceil", "round_prefer_floor"), 0.3),
    )


_interpolates = partial(define, rounding=Rounding(Magnitude.RESULT_OR_TYPICAL, Shake.FIRST), inverse=unchanged)
_SCALES = as_size(1, 3, 0.25, grain=0.25)
_interpolates(
    "Resize",
    _sized(
        "resizing",
        (*SINGLES, INT32, UINT8),
        resize,
        USUAL,
        _resizes_spatial_axes,
        (1, 2, 3),
        ranks(2, 4),
        takes_empty=False,
    ),
    makes_nan=lambda call: call.get("mode") != "nearest" and from_overflow(call),
    accepts={1: lambda call, dims: _SCALES if call.opset < 11 else None, 2: _SCALES, 3: as_size(1, 6)},
)
_interpolates("Upsample", accepts={1: as_size(1, 3, 1, grain=0.25)})
