"""Operators that measure a tensor, or make one of a size that they are told."""

import numpy as np
from onnx import NodeProto, numpy_helper

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, ranks, unary
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import ANY, BOOL, FLOAT, INT32, INT64, INTS, NUMBERS, SINGLES, WIDE

operator("Size", "measure", (FLOAT, *INTS, BOOL), weight=2, fold=lambda call: np.array(call.x.size, np.int64))(unary())


@operator(
    "Shape",
    "measure",
    ANY,
    weight=COMMON,
    fold=lambda call: np.array(call.shape[call.get("start", 0) : call.get("end")], np.int64),
)
def shape_of(site: Site) -> NodeProto:
    start = site.dice.maybe((1, 0, -1, 2, -2, -9), 0.35)
    return site.node(site.x, start=start, end=site.dice.maybe((-1, 1, 2, site.rank, 9), 0.25))


@operator(
    "Expand",
    "repetition",
    ANY,
    weight=6,
    rule=lambda call: min(call.get("shape"), default=0) >= 0,
    structural=(1,),
    locked=True,
)
def expand(site: Site) -> NodeProto:
    if not site.dice.chance(0.5):
        return site.node(site.x, shape=list(tensors.broadcastable(site.dice, site.shape) or (1,)))
    grown = [site.dice.pick((2, 3, 1, 2, 3, 0)) if size == 1 else site.dice.pick((size, 1)) for size in site.shape]
    return site.node(site.x, shape=[site.dice.pick((2, 1)), *grown] if site.dice.chance(0.5) else grown)


def _repeats_each_axis(call: Call) -> bool:
    return len(call.get("repeats")) == call.rank and min(call.get("repeats")) >= 0


@operator("Tile", "repetition", ANY, ranks=ranks(1), rule=_repeats_each_axis, structural=(1,), locked=True)
def tile(site: Site) -> NodeProto:
    return site.node(site.x, repeats=[site.dice.pick((1, 1, 1, 2, 2, 3)) for _ in site.shape])


@operator("ConstantOfShape", "source", ANY, rule=lambda call: call.rank == 1, structural=(0,), locked=True)
def constant_of_shape(site: Site) -> NodeProto:
    is_a_shape = site.dtype == INT64 and site.rank == 1 and site.fact.raw is not None
    shape = site.x if is_a_shape else site.constant(np.array(site.shape, np.int64))
    if not site.dice.chance(0.8):
        return site.node(shape)
    fill = np.nan_to_num(
        tensors.special(site.dice, site.dice.pick((FLOAT, site.dtype, FLOAT, INT64)), (1,)), posinf=9, neginf=-9
    )
    return site.node(shape, value=numpy_helper.from_array(fill))


def _counts_exactly(call: Call) -> bool:
    # A float step that is not a dyadic fraction leaves the length to rounding.
    numbers = [call.get(name) for name in ("start", "limit", "delta")]
    is_exact = all(abs(number) < 100 and number * 4 % 1 == 0 for number in numbers)
    return is_exact and numbers[2] != 0 and call.x.dtype != tensors.HALF


@operator("Range", "source", WIDE, weight=RARE, rule=_counts_exactly, structural=(0, 1, 2), locked=True)
def range_of(site: Site) -> NodeProto:
    start, delta = site.dice.pick((0, 1, -2)), site.dice.pick((1, 2, -1))
    dtype = FLOAT if site.dtype == tensors.HALF else site.dtype
    is_a_count = site.rank == 0 and site.fact.raw is not None and delta > 0
    limit = site.x if is_a_count else tensors.converted(start + delta * tensors.small_size(site.dice), dtype)
    return site.node(start=tensors.converted(start, dtype), limit=limit, delta=tensors.converted(delta, dtype))


def _draws_repeatably(call: Call) -> bool:
    # Without a seed, the numbers depend on the node's place in the graph. ONNX Runtime has no kernel from opset 22.
    return "seed" in call.attributes and call.opset < 22


@operator("RandomUniformLike RandomNormalLike", "random", (FLOAT,), weight=RARE, rule=_draws_repeatably)
def random_like(site: Site) -> NodeProto:
    return site.node(
        site.x, seed=site.dice.pick((1.0, 2.0)), high=site.dice.maybe((2.0,)), mean=site.dice.maybe((1.0,))
    )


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


@operator(
    "Pad", "padding", NUMBERS, ranks=ranks(1), weight=10, rule=_pads_within_reach, structural=(1, 3), takes_empty=False
)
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


@operator(
    "Resize",
    "resizing",
    (*SINGLES, INT32, tensors.UINT8),
    ranks=ranks(2, 4),
    rule=_resizes_spatial_axes,
    structural=(1, 2, 3),
    locked=True,
    takes_empty=False,
)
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
