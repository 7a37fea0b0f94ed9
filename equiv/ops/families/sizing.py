"""Operators that measure a tensor, or make one of a size that they are told."""

import contextlib
import math
from functools import partial

import numpy as np
from onnx import NodeProto, numpy_helper

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ANY_SETTING,
    ANY_VALUE,
    AXES,
    BOUNDS,
    EVERY_TYPE,
    INDEX_TYPES,
    LIST_OF_AXES,
    NUMERIC,
    PLAIN,
    SCALAR_OR_VECTOR,
    SHAPE,
    WHOLE,
    Cover,
    Slot,
    Such,
    covering,
    droppable,
    each_from,
    from_rank,
    of_rank,
    optional,
)
from equiv.ops.demands import as_size, axes, fit_together
from equiv.ops.fact import fact_of_array
from equiv.ops.interval import NON_NEGATIVE, REALS, ZERO, Interval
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
from equiv.ops.step import Step
from equiv.ops.tensors import ANY, BOOL, FLOAT, INT32, INT64, INTS, NUMBERS, SINGLES, UINT8, WIDE
from equiv.terms.layout import strides_of
from equiv.terms.polynomial import Size, at_least
from equiv.terms.sizes import ENDLESS, floor_quotient, natural
from equiv.terms.table import COUNTING, TermKind
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import Value, common_shape, constant

_measures = partial(
    exact, measures=True, bounds=always(NON_NEGATIVE), covers=covering(ANY_VALUE, start=WHOLE, end=WHOLE)
)
_sized = partial(Generator, locked=True)


def shape_of(site: Site) -> NodeProto:
    start = site.dice.maybe((1, 0, -1, 2, -2, -9), 0.35)
    return site.node(site.x, start=start, end=site.dice.maybe((-1, 1, 2, site.rank, 9), 0.25))


def _measured(step: Step, sizes: object) -> Value:
    return constant(step.table, np.array(sizes, object), INT64)


_measures(
    "Size",
    Generator("measure", (FLOAT, *INTS, BOOL), unary(), 2),
    fold=lambda call: call.x.size,
    meaning=lambda step: _measured(step, step.x.size),
)
_measures(
    "Shape",
    Generator("measure", ANY, shape_of, COMMON),
    meaning=lambda step: _measured(step, step.x.shape[step.get("start", 0) : step.get("end")]),
    fold=lambda call: call.shape[call.get("start", 0) : call.get("end")],
)


def _expanded(step: Step) -> Value:
    if (sizes := step.shape_in(1)) is None:
        return step.shaped([None] * max(step.x.rank, len(step.unknown_sizes(1))))
    return step.x.expanded(common_shape(step.table, step.x.shape, tuple(sizes)))


def _tiled(step: Step) -> Value:
    x, repeats = step.x, step.shape_in(1)
    if repeats is None:
        return step.shaped([None] * x.rank)
    spans = list(zip(repeats, x.shape, strides_of(x.shape), strict=True))
    tiles = x.viewed([axis for count, size, stride in spans for axis in ((count, 0), (size, stride))])
    return tiles.reshaped(count * size for count, size, _ in spans)


def _filled(step: Step) -> Value:
    tensor, sizes = step.get("value", _ZERO), step.shape_in(0)
    if sizes is None:
        return step.shaped(step.unknown_sizes(0), tensor.data_type)
    return Value(step.table.constant(numpy_helper.to_array(tensor).reshape(1), tensor.data_type), tuple(sizes))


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
    meaning=_expanded,
    covers=covering(ANY_VALUE, SHAPE),
    accepts={1: as_size(1, 4)},
)
moves(
    "Tile",
    _sized("repetition", ANY, tile, USUAL, _repeats_each_axis, (1,), ranks(1)),
    fold=each(np.tile),
    meaning=_tiled,
    covers=covering(from_rank(1, EVERY_TYPE), SHAPE),
    accepts={1: as_size(1, 3)},
)


_ZERO = numpy_helper.from_array(np.zeros(1, np.float32))
exact(
    "ConstantOfShape",
    _sized("source", ANY, constant_of_shape, USUAL, lambda call: call.rank == 1, (0,)),
    defaults={"value": _ZERO},
    meaning=_filled,
    covers=covering(SHAPE, value=Such(lambda tensor: tensor.data_type in PLAIN and list(tensor.dims) == [1])),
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


def _counted(step: Step) -> Value:
    with contextlib.suppress(Undecided):
        require(all(value.dims in ((), (1,)) for value in step.all()))
        (start,), (limit,), (delta,) = (known(step.sizes(slot)) for slot in range(3))
        require(isinstance(delta, int) and 0 < delta < ENDLESS)
        # ONNX Runtime subtracts in the operands' type, and divides as doubles.
        require(step.table.fits(limit - start, {INT32: 31, INT64: 53}[step.x.dtype]))
        count = floor_quotient(natural(limit - start) + delta - 1, delta)
        if (start, delta) == (0, 1):
            return Value(step.table.term(TermKind.NODE, COUNTING, (), step.x.dtype, count), (count,))
        return step.shaped([count], runs=True)
    return step.shaped([None])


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
    meaning=_counted,
    covers=covering(Slot((*REALS, *INDEX_TYPES), range(2)), SCALAR_OR_VECTOR, SCALAR_OR_VECTOR),
    sized_by=(0, 1, 2),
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


def _padded(step: Step) -> Value:
    x = step.x
    chosen = x.axes(step.ints("axes") or range(x.rank))
    if step.opset >= 11 and step[1].array is None:
        return step.shaped([None] * x.rank)
    pads = known(step.sizes("pads"))
    before, after = (dict(zip(chosen, half, strict=True)) for half in (pads[: len(chosen)], pads[len(chosen) :]))
    amounts = [[side.get(axis, 0) for axis in range(x.rank)] for side in (before, after)]
    fill = step.optional("constant_value") or x.number(step.get("value", 0))
    is_plain = all(isinstance(amount, int) and amount >= 0 for amount in pads) and fill.dims in ((), (1,))
    if is_plain and (step.get("mode") == "constant" or (not any(pads) and at_least(x.size, 1))):
        return x.padded(*amounts, fill.reshaped(()))  # type: ignore[call-arg, arg-type]
    sizes = (size + a + b for size, a, b in zip(x.shape, *amounts, strict=True))
    return step.shaped(list(map(natural, sizes)))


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
    meaning=_padded,
    covers=covering(
        from_rank(1, PLAIN),
        droppable(AXES),
        optional(SCALAR_OR_VECTOR),
        optional(BOUNDS),
        mode=("constant", "reflect", "edge", "wrap"),
        pads=each_from(-math.inf),
        value=ANY_SETTING,
    ),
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


def _scaled(size: Size, factor: float) -> Size | None:
    """ONNX Runtime multiplies in float32."""
    is_exact = factor in range(1, 65) and at_least(2**24, size * int(factor))
    return size * int(factor) if is_exact else None


def _resized(step: Step) -> Value:
    """Only its shape, and only where no rounding decides that."""
    x, scales, sizes = step.x, step.optional("scales"), step.optional("sizes")
    chosen, found = x.axes(step.get("axes") or range(x.rank)), list[Size | None]()
    if sizes and sizes.size != 0 and step.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        found += step.shape_in(3) or ()
    elif scales and scales.term.is_constant and scales.array is not None and scales.size != 0:
        require(step.get("coordinate_transformation_mode") != "tf_crop_and_resize")
        factors = zip(chosen, scales.array.tolist(), strict=True)
        found += (_scaled(x.shape[axis], factor) for axis, factor in factors)
    resized = dict(zip(chosen, found or [None] * len(chosen), strict=True))
    return step.shaped([resized.get(axis, size) for axis, size in enumerate(x.shape)])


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


_interpolates = partial(
    define,
    rounding=Rounding(Magnitude.RESULT_OR_TYPICAL, Shake.FIRST),
    rounding_elsewhere=Rounding(Magnitude.RESULT_OR_COORDINATE, Shake.FIRST),
    inverse=unchanged,
)
_RESIZING_MODES = (
    *("mode", "nearest_mode", "coordinate_transformation_mode", "keep_aspect_ratio_policy"),
    *("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value"),
)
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
    meaning=_resized,
    covers=Cover(
        [from_rank(1, NUMERIC), optional(of_rank(1, REALS)), optional(of_rank(1, [FLOAT])), optional(SHAPE)],
        oldest_opset=11,
        attributes={"axes": LIST_OF_AXES, **dict.fromkeys(_RESIZING_MODES, ANY_SETTING)},
    ),
    sized_by=(1, 2),
    makes_nan=lambda call: call.get("mode") != "nearest" and from_overflow(call),
    accepts={1: lambda call, dims: _SCALES if call.opset < 11 else None, 2: _SCALES, 3: as_size(1, 6)},
)
_interpolates("Upsample", sized_by=(1,), accepts={1: as_size(1, 3, 1, grain=0.25)})
