"""Operators that slide a window over the axes after batch and channel."""

import contextlib
import math
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ANY_VALUE,
    COUNT,
    FLAG,
    VECTOR,
    Cover,
    Slot,
    covering,
    each_from,
    optional,
)
from equiv.ops.demands import MET, Demand, Dims, Values, as_size, equal, usually
from equiv.ops.families.quantization import REQUANTIZES, SCALE
from equiv.ops.families.reduction import keeps_sign, non_negative
from equiv.ops.grid import RESULT, Grid
from equiv.ops.interval import ANYTHING, REALS, Interval, float_limits
from equiv.ops.record import (
    RARE,
    USUAL,
    Generator,
    always,
    define,
    exact,
    from_cancelling,
    from_overflow,
    never,
    picks,
    ranks,
    unary,
    unchanged,
)
from equiv.ops.rounding import ABSOLUTE, EXACT, SUMS, Terms
from equiv.ops.site import Site
from equiv.ops.step import Meaning, Step
from equiv.ops.tensors import BYTES, FLOATS, HALF, INT32, INT64, SINGLES, UINT8
from equiv.terms.layout import strides_of
from equiv.terms.needs import need_equal
from equiv.terms.polynomial import Size, at_least, exact_quotient
from equiv.terms.sizes import floor_quotient, unknown
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import SUM, Value

_spatial = partial(Generator, ranks=ranks(3, 5), usual_ranks=(4,), takes_empty=False)


def _window(site: Site) -> tuple[list[int], dict[str, Any]]:
    """A kernel's shape, and the attributes that say how it moves."""
    dice, sizes = site.dice, site.shape[2:]
    kernel = [dice.between(1, min(size, 3)) if dice.chance(0.4) else min(size, 2) for size in sizes]
    attributes: dict[str, Any] = {}
    if dice.chance(0.1):
        kernel = [1] * len(sizes)
    if dice.chance(0.35):
        attributes["strides"] = [dice.pick((1, 2, 2)) for _ in sizes]
    if dice.chance(0.18):
        attributes["auto_pad"] = dice.pick(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    elif dice.chance(0.4):
        attributes["pads"] = [min(dice.pick((0, 1, 1)), extent - 1) for extent in kernel * 2]
    if dice.chance(0.2):
        attributes["dilations"] = [
            2 if 2 * extent - 1 <= size else 1 for extent, size in zip(kernel, sizes, strict=True)
        ]
    return kernel, attributes


def _window_fits(call: Call, kernel: Sequence[int]) -> Demand:
    if call.get("auto_pad").startswith("SAME"):
        return MET
    pads, dilations = call.get("pads", [0] * 2 * len(kernel)), call.get("dilations", [1] * len(kernel))
    for axis, size in enumerate(kernel):
        if call.shape[2 + axis] + pads[axis] + pads[len(kernel) + axis] <= (size - 1) * dilations[axis]:
            return Demand(False, None, "its window must fit in its input", axis=axis)
    return MET


def _is_plain_window(call: Call, kernel: Sequence[int]) -> bool:
    count = call.rank - 2
    strides, dilations = call.get("strides", [1] * count), call.get("dilations", [1] * count)
    pads, auto_pad = call.get("pads", [0] * 2 * count), call.get("auto_pad")
    if len(pads) != 2 * count or min(pads) < 0 or min(*strides, *dilations, *kernel) < 1:
        return False
    if (auto_pad != "NOTSET" and "pads" in call.attributes) or list(call.get("kernel_shape", kernel)) != list(kernel):
        return False
    spans = list(zip(call.shape[2:], kernel, strides, dilations, strict=True))
    if auto_pad.startswith("SAME") and any(gap > 1 or not stride <= span <= size for size, span, stride, gap in spans):
        return False
    return _window_fits(call, kernel).met


def _convolves(call: Call, weight: int = 1) -> Demand:
    _, channels, *kernel = call.operands[weight].shape
    channels *= call.get("group")
    demand = equal(call.shape[1], channels, f"its weight takes {channels} channels")
    return _window_fits(call, kernel) if demand.met else demand


def _is_plain_convolution(call: Call) -> bool:
    filters, _, *kernel = call.operands[1].shape
    has_bias = "B" not in call.named or call.named["B"].shape == (filters,)
    return bool(has_bias and filters % call.get("group") == 0 and _is_plain_window(call, kernel))


class _Windows(NamedTuple):
    kernel: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    counts: Sequence[Size]  # along each axis
    may_overhang: bool  # a pool then still runs, on the part of a window that fits

    def over(self, x: Value, fill: float) -> Value:
        """In the shape (batch, channel, *counts, *kernel)."""
        padded = x.padded([0, 0, *self.before], [0, 0, *self.after], x.number(fill))
        places = strides_of(padded.shape)
        axes = list(zip(padded.shape[:2], places, strict=False))
        for extents, steps in ((self.counts, self.strides), (self.kernel, self.dilations)):
            axes += ((n, step * place) for n, step, place in zip(extents, steps, places[2:], strict=True))
        return padded.viewed(axes)


def _windows(step: Step, kernel: Sequence[Size]) -> _Windows:
    """As many as fit. Runtimes and ONNX's inference each have their own way with one that overhangs."""
    sizes, count, auto_pad = step.x.shape[2:], len(kernel), step.get("auto_pad", "NOTSET")
    require(
        all(isinstance(extent, int) for extent in kernel) and list(step.get("kernel_shape", kernel)) == list(kernel)
    )
    strides, dilations = step.get("strides") or [1] * count, step.get("dilations") or [1] * count
    pads = list(step.get("pads") or [0] * 2 * count)
    require(count == len(sizes) > 0 and len(pads) == 2 * count and (auto_pad == "NOTSET" or not any(pads)))
    counts: list[Size] = []
    may_overhang = False
    for axis, (size, extent, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations, strict=True)):
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            total = (floor_quotient(size + stride - 1, stride) - 1) * stride + extent - size
            require(isinstance(total, int) and total >= 0 and dilation == 1)
            pads[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
            pads[count + axis] = total - pads[axis]
        slack = size + pads[axis] + pads[count + axis] - (extent - 1) * dilation - 1
        # Two precautions: a kernel that takes an axis shorter than its window may still refuse an empty one.
        step.need_filled(size)
        step.need_filled(slack + 1, what="whole windows")
        require(not step.flag("ceil_mode") or exact_quotient(slack, stride) is not None)
        if at_least(slack) or (stride == 1 and at_least(slack, -1)):
            counts.append(floor_quotient(slack, stride) + 1)
        else:  # below 0, the runtime rounds the quotient up
            counts.append(unknown(("windows", slack, stride)))
            may_overhang |= stride > 1
    return _Windows(kernel, pads[:count], pads[count:], strides, dilations, counts, may_overhang)  # type: ignore[arg-type]


_SPATIAL_RANKS = ranks(3, 5)
_WINDOW: dict[str, Container[Any]] = {
    **dict.fromkeys(("kernel_shape", "strides", "dilations"), each_from(1)),
    "pads": each_from(0),
    "auto_pad": ("VALID", "SAME_UPPER", "SAME_LOWER"),
}
_FILTER = _WINDOW | {"group": COUNT}
CONVOLUTIONS = Cover([Slot(REALS, _SPATIAL_RANKS), Slot(ranks=_SPATIAL_RANKS), optional(VECTOR)], attributes=_FILTER)
_INTEGER_CONVOLUTIONS = Cover([Slot(BYTES, _SPATIAL_RANKS)], optional(ANY_VALUE), attributes=_FILTER)
_POOLS = Cover(
    [Slot((*REALS, *BYTES), _SPATIAL_RANKS)],
    attributes=_WINDOW | dict.fromkeys(("ceil_mode", "count_include_pad", "storage_order"), FLAG) | {"p": COUNT},
)
_GLOBAL_POOLS = covering(Slot(REALS, _SPATIAL_RANKS))


def convolved(step: Step) -> Value:
    x, weight, groups = step.x, step[1], step.get("group", 1)
    (batch, channels, *_), (filters, depth, *kernel) = x.shape, weight.shape
    need_equal(step.table, channels, depth * groups)
    step.kernel = "Conv"
    step.need_filled(weight.size, what="weight")
    windows, share, rank = _windows(step, kernel), known(exact_quotient(filters, groups)), len(kernel)
    patches = Value(windows.over(x, 0).term, (batch, groups, 1, depth, *windows.counts, *kernel))
    patches = patches.transposed([0, 1, 2, *range(4, 4 + rank), 3, *range(4 + rank, 4 + 2 * rank)])
    terms = patches * weight.reshaped([groups, share, *[1] * rank, depth, *kernel])
    result = terms.reduced(SUM, range(3 + rank, terms.rank), keep=False).reshaped([batch, filters, *windows.counts])
    bias = step.optional(2)
    require(bias is None or bias.shape == (filters,))
    return result + bias.along(1, result.rank) if bias else result


def _group(site: Site) -> int | None:
    return site.dice.maybe([group for group in (1, 2, 3, 4) if site.shape[1] % group == 0], 0.35)


def _filters(site: Site) -> tuple[tuple[int, ...], dict[str, Any]]:
    kernel, attributes = _window(site)
    group = _group(site)
    shape = ((group or 1) * site.dice.pick((2, 1, 3, 2)), site.shape[1] // (group or 1), *kernel)
    return shape, {"group": group, "kernel_shape": site.dice.maybe([kernel]), **attributes}


def convolution(site: Site) -> NodeProto:
    shape, attributes = _filters(site)
    weights = site.weight(shape)
    bias = site.operand(shape[:1], variable=0.08, special=0.25) if site.dice.chance(0.45) else None
    return site.node(site.x, weights, B=bias, **attributes)


def _convolves_bytes(call: Call) -> bool:
    is_unsigned = call.operands[1].dtype == UINT8
    return is_unsigned and call.are_scalars("x_zero_point", "w_zero_point") and _is_plain_convolution(call)


def integer_convolution(site: Site) -> NodeProto:
    shape, attributes = _filters(site)
    zero_points = [site.operand(()) for _ in range(site.dice.below(3))]
    return site.node(site.x, site.weight(shape), *zero_points, **attributes)


def _filtered(step: Step, weight: Value, dtype: int) -> Value:
    return step.shaped([step.x.shape[0], weight.shape[0], *_windows(step, weight.shape[2:]).counts], dtype)


_filter = {"demand": _convolves, "terms": always(Terms(1, 0, across=True))}
define(
    "Conv",
    _spatial("convolution", SINGLES, convolution, 12, _is_plain_convolution),
    rounding=SUMS,
    makes_nan=from_overflow,
    meaning=lambda step: step.defined(convolved(step)),
    covers=CONVOLUTIONS,
    **_filter,
)
exact(
    "ConvInteger",
    _spatial("convolution", (UINT8,), integer_convolution, RARE, _convolves_bytes),
    meaning=lambda step: _filtered(step, step[1], INT32),
    covers=_INTEGER_CONVOLUTIONS,
    grids=always([Grid(0, None, 2), Grid(1, None, 3, axis=0)]),
    **_filter,
)
define(
    "QLinearConv",
    rounding=REQUANTIZES,
    grids=always([Grid(0, 1, 2), Grid(3, 4, 5, axis=0), Grid(8), Grid(RESULT, 6, 7)]),
    meaning=lambda step: _filtered(step, step[3], step[7].dtype),
    covers=_INTEGER_CONVOLUTIONS,
    demand=partial(_convolves, weight=3),
    accepts=dict.fromkeys((1, 4, 6), SCALE),
    terms=always(Terms(3, 0, across=True)),
    steps=True,
)


def _convolves_backwards(call: Call) -> bool:
    channels, filters, *kernel = call.operands[1].shape
    extras = zip(call.get("output_padding", [0] * len(kernel)), call.get("strides", [1] * len(kernel)), strict=True)
    return bool(
        ("B" not in call.named or call.named["B"].shape == (filters * call.get("group"),))
        and channels % call.get("group") == 0
        and all(0 <= extra < stride for extra, stride in extras)
        and not call.get("auto_pad").startswith("SAME")
        and _is_plain_window(call, kernel)
    )


def _spreads(call: Call) -> Demand:
    channels = call.operands[1].shape[0]
    return equal(call.shape[1], channels, f"its weight takes {channels} channels")


def _spread(step: Step) -> Value:
    """Only its shape."""
    (batch, _, *sizes), (_, filters, *kernel) = step.x.shape, step[1].shape
    count, found = len(sizes), list[Size | None]()
    pads, is_plain = (
        step.get("pads") or [0] * 2 * count,
        step.get("auto_pad") == "NOTSET" and not step.get("output_shape"),
    )
    traits = (
        step.get(name) or [usual] * count for name, usual in (("strides", 1), ("dilations", 1), ("output_padding", 0))
    )
    for axis, (size, extent, stride, dilation, extra) in enumerate(zip(sizes, kernel, *traits, strict=True)):
        spread = (size - 1) * stride + (extent - 1) * dilation + 1 + extra - pads[axis] - pads[count + axis]
        found.append(spread if is_plain and at_least(spread) else None)
    return step.shaped([batch, filters * step.get("group"), *found])


def transposed_convolution(site: Site) -> NodeProto:
    kernel, attributes = _window(site)
    group, filters = _group(site), tensors.small_size(site.dice) % 3 + 1
    weights = site.weight((site.shape[1], filters, *kernel))
    bias = site.weight((filters * (group or 1),)) if site.dice.chance(0.45) else None
    if "strides" in attributes and site.dice.chance(0.4):
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    return site.node(site.x, weights, B=bias, group=group, kernel_shape=site.dice.maybe([kernel]), **attributes)


define(
    "ConvTranspose",
    _spatial("convolution", SINGLES, transposed_convolution, USUAL, _convolves_backwards),
    rounding=SUMS,
    makes_nan=from_overflow,
    meaning=_spread,
    covers=Cover(
        CONVOLUTIONS.slots, attributes=_FILTER | {"output_padding": each_from(0), "output_shape": each_from(1)}
    ),
    demand=_spreads,
    terms=always(Terms(1, 1, across=True)),
)


def _windows_hold_data(call: Call) -> bool:
    """A window that holds padding alone has no defined result."""
    kernel = call.get("kernel_shape")
    pads, strides = call.get("pads") or [0] * 2 * len(kernel), call.get("strides") or [1] * len(kernel)
    if (any(pads) or call.get("auto_pad").startswith("SAME")) and max(call.get("dilations") or [1]) > 1:
        return False
    # Shape inference before opset 22 counts a last window that starts in the padding, and runtimes do not.
    overhangs = zip(pads[len(kernel) :], strides, kernel, strict=True)
    if call.get("ceil_mode") and any(pad + stride > size for pad, stride, size in overhangs):
        return False
    return all(pad < size for pad, size in zip(pads, kernel * 2, strict=True))


def _greatest(call: Call) -> Interval:
    # ONNX Runtime starts from the lowest finite number, which is what a window of -Inf then gives.
    x = call.range(0)
    return Interval(x.lo, max(x.hi, -float_limits(call.dtype if call.dtype in REALS else HALF)[2]))


def _pools(call: Call) -> bool:
    is_ambiguous = call.get("ceil_mode") and "auto_pad" in call.attributes
    return not is_ambiguous and _is_plain_window(call, call.get("kernel_shape")) and _windows_hold_data(call)


def _pooled(definition: Callable[[Step, _Windows], Value | None]) -> Meaning:
    def meaning(step: Step) -> Sequence[Value]:
        x, kernel = step.x, step.get("kernel_shape")
        shape: list[Size | None] = [*x.shape[:2], *[None] * len(kernel)]
        with contextlib.suppress(Undecided):
            windows = _windows(step, kernel)
            shape[2:] = windows.counts
            step.need_filled(x.shape[1], what="channels")
            require(len(step.call.node.output) == 1 and _windows_hold_data(step.call) and not windows.may_overhang)
            return [step.defined(known(definition(step, windows)))]
        return step.opaque((x.dtype, shape), (INT64, shape))

    return meaning


def _largest(step: Step, windows: _Windows) -> Value:
    """A Pad before it counts as its own padding, where each window holds an element that is at least the fill."""
    x, within = step.x, range(step.x.rank, step.x.rank + len(windows.kernel))
    step.get("storage_order")  # of the indices
    if found := x.unpadded():
        inner, padding, fill = found
        values, filling = step.ranged(inner, fill, finite=True).ranges()
        before, after = (
            np.add(own, side[2:]).tolist()
            for own, side in ((windows.before, padding.before), (windows.after, padding.after))
        )
        holds_data = all(pad < extent for pad, extent in zip(before + after, [*windows.kernel] * 2, strict=True))
        holds_data &= set(windows.dilations) == {1} and all(at_least(size, 1) for size in inner.shape[2:])
        if (
            holds_data
            and inner.shape[:2] == x.shape[:2]
            and values.lo >= filling.hi
            and not (values.nan or filling.nan)
        ):
            x, windows = (
                step.because("by its operand's range the fill never wins", inner),
                windows._replace(before=before, after=after),
            )
    return windows.over(x, -math.inf).reduced("ReduceMax", within, keep=False)


def _average(step: Step, windows: _Windows) -> Value | None:
    is_plain = step.flag("count_include_pad") or not any((*windows.before, *windows.after))
    return windows.over(step.x, 0).mean(range(step.x.rank, 2 * step.x.rank - 2), keep=False) if is_plain else None


def _globally(definition: Callable[[Value, range], Value]) -> Meaning:
    def meaning(step: Step) -> Value:
        step.need_filled(*step.x.shape[1:])
        return step.defined(definition(step.x, range(2, step.x.rank)))

    return meaning


def pool(site: Site) -> NodeProto:
    kernel, attributes = _window(site)
    if site.dice.chance(0.1):
        kernel = list(site.shape[2:])
    return site.node(
        site.x,
        outputs=1 + (site.op_type == "MaxPool" and site.dice.chance(0.12)),
        kernel_shape=kernel,
        ceil_mode=site.flag(0.25),
        count_include_pad=site.flag(),
        storage_order=site.flag(0.1),
        p=site.dice.maybe((1, 2, 3)),
        **attributes,
    )


def _unpooled_shape(call: Call, dims: Dims) -> Values:
    spans = zip(call.shape[2:], call.get("kernel_shape"), call.get("strides", [1] * (call.rank - 2)), strict=True)
    return as_size(4, 8, choices=((*dims(0)[:2], *((size - 1) * step + span + 1 for size, span, step in spans)),))


_pool = partial(
    define,
    demand=lambda call: None if call.get("ceil_mode") else _window_fits(call, call.get("kernel_shape")),
    covers=_POOLS,
    inverse=unchanged,
)
_pool(
    "MaxPool",
    _spatial("pool", FLOATS, pool, 6, _pools),
    rounding=EXACT,
    bounds=lambda call: _greatest(call) if _windows_hold_data(call) else ANYTHING,
    meaning=_pooled(_largest),
    makes_nan=lambda call: not _windows_hold_data(call),
    drops_nan=True,
    orders=True,
    positions=(1,),
)
_pool(
    "AveragePool",
    _spatial("pool", SINGLES, pool, 6, _pools),
    rounding=SUMS,
    bounds=keeps_sign,
    meaning=_pooled(_average),
    makes_nan=lambda call: from_cancelling(call) or not _windows_hold_data(call),
)
_pool(
    "LpPool",
    _spatial("pool", SINGLES, pool, RARE, _pools),
    meaning=_pooled(always(None)),
    bounds=non_negative,
    makes_nan=never,
)
_everything = _spatial("pool", SINGLES, unary(), 2)
define(
    "GlobalAveragePool",
    _everything,
    meaning=_globally(partial(Value.mean, kernel="GlobalAveragePool")),
    covers=_GLOBAL_POOLS,
    rounding=SUMS,
    bounds=keeps_sign,
    makes_nan=from_cancelling,
    inverse=unchanged,
)
picks(
    "GlobalMaxPool",
    _everything,
    meaning=_globally(lambda x, axes: x.reduced("ReduceMax", axes)),
    covers=_GLOBAL_POOLS,
    bounds=_greatest,
    drops_nan=True,
    orders=True,
)
define("GlobalLpPool", bounds=non_negative, makes_nan=never)
exact("MaxUnpool", accepts={1: usually(0, 3, 0, distinct=-1), 2: _unpooled_shape})
exact(
    "NonMaxSuppression",
    accepts={2: usually(1, 9), 3: usually(0, 1, 0, 1)},
    thresholds=lambda call: [(1, call.data(4))],
    positions=(0,),
    inferred=True,
    selective=True,
    steps=True,
)


def _tilings(call: Call, dims: Dims, slot: int) -> Values:
    """Images and blocks that give Col2Im's operand its columns: the blocks lie along one axis, and slide along one."""
    rank, (_, channels, columns) = call.operands[1].size, np.array(dims(0), int)
    strides, dilations = (np.array(call.get(name, 1)) for name in ("strides", "dilations"))
    pads = np.reshape(call.get("pads", [0] * 2 * rank), (2, rank)).sum(axis=0)
    axes = np.eye(rank, dtype=int)
    blocks = [(channels**along, columns**sliding) for along in axes for sliding in axes]
    found = [((steps - 1) * strides + (block - 1) * dilations + 1 - pads, block) for block, steps in blocks]
    return as_size(1, 6, choices=tuple(tuple(pair[slot - 1].tolist()) for pair in found if pair[0].min() > 0))


def _grid_sizes(call: Call, dims: Dims) -> Values:
    batch, axes, _ = dims(0)
    return as_size(1, 6, choices=tuple((batch, 2, *sizes) for sizes in product((3, 1, 4), repeat=int(axes or 2))))


define("Col2Im", accepts={slot: partial(_tilings, slot=slot) for slot in (1, 2)})
define("AffineGrid", accepts={1: _grid_sizes}, rounding=ABSOLUTE)
