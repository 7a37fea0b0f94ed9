"""Operators that slide a window over the axes after batch and channel."""

from collections.abc import Sequence
from typing import Any

from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, ranks, unary
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import FLOATS, SINGLES, UINT8

_SPATIAL = {"ranks": ranks(3, 5), "usual_ranks": (4,), "takes_empty": False}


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


def _window_fits(call: Call, kernel: Sequence[int]) -> bool:
    count = call.rank - 2
    strides, dilations = call.get("strides", [1] * count), call.get("dilations", [1] * count)
    pads, auto_pad = call.get("pads", [0] * 2 * count), call.get("auto_pad", "NOTSET")
    if len(pads) != 2 * count or min(pads) < 0 or min(*strides, *dilations, *kernel) < 1:
        return False
    if (auto_pad != "NOTSET" and "pads" in call.attributes) or list(call.get("kernel_shape", kernel)) != list(kernel):
        return False
    for axis, (size, extent, stride, dilation) in enumerate(
        zip(call.shape[2:], kernel, strides, dilations, strict=True)
    ):
        if auto_pad.startswith("SAME") and (dilation > 1 or stride > extent):
            return False
        if size + pads[axis] + pads[axis + count] <= (extent - 1) * dilation:
            return False
    return True


def _convolves(call: Call) -> bool:
    filters, channels, *kernel = call.operands[1].shape
    group = call.get("group", 1)
    has_bias = "B" not in call.named or call.named["B"].shape == (filters,)
    return bool(has_bias and channels * group == call.shape[1] and filters % group == 0 and _window_fits(call, kernel))


def _group(site: Site) -> int | None:
    return site.dice.maybe([group for group in (1, 2, 3, 4) if site.shape[1] % group == 0], 0.35)


def _filters(site: Site) -> tuple[tuple[int, ...], dict[str, Any]]:
    kernel, attributes = _window(site)
    group = _group(site)
    shape = ((group or 1) * site.dice.pick((2, 1, 3, 2)), site.shape[1] // (group or 1), *kernel)
    return shape, {"group": group, "kernel_shape": site.dice.maybe([kernel]), **attributes}


@operator("Conv", "convolution", SINGLES, weight=12, rule=_convolves, **_SPATIAL)
def convolution(site: Site) -> NodeProto:
    shape, attributes = _filters(site)
    weights = site.weight(shape)
    bias = site.operand(shape[:1], variable=0.08, special=0.25) if site.dice.chance(0.45) else None
    return site.node(site.x, weights, B=bias, **attributes)


def _convolves_bytes(call: Call) -> bool:
    return call.operands[1].dtype == UINT8 and call.are_scalars("x_zero_point", "w_zero_point") and _convolves(call)


@operator("ConvInteger", "convolution", (UINT8,), weight=RARE, rule=_convolves_bytes, **_SPATIAL)
def integer_convolution(site: Site) -> NodeProto:
    shape, attributes = _filters(site)
    zero_points = [site.operand(()) for _ in range(site.dice.below(3))]
    return site.node(site.x, site.weight(shape), *zero_points, **attributes)


def _convolves_backwards(call: Call) -> bool:
    channels, filters, *kernel = call.operands[1].shape
    group = call.get("group", 1)
    ones = [1] * len(kernel)
    extras = zip(call.get("output_padding", [0] * len(kernel)), call.get("strides", ones), strict=True)
    return bool(
        ("B" not in call.named or call.named["B"].shape == (filters * group,))
        and channels == call.shape[1]
        and channels % group == 0
        and all(0 <= extra < stride for extra, stride in extras)
        and not call.get("auto_pad", "").startswith("SAME")
        and _window_fits(call, kernel)
    )


@operator("ConvTranspose", "convolution", SINGLES, rule=_convolves_backwards, **_SPATIAL)
def transposed_convolution(site: Site) -> NodeProto:
    kernel, attributes = _window(site)
    group, filters = _group(site), tensors.small_size(site.dice) % 3 + 1
    weights = site.weight((site.shape[1], filters, *kernel))
    bias = site.weight((filters * (group or 1),)) if site.dice.chance(0.45) else None
    if "strides" in attributes and site.dice.chance(0.4):
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    return site.node(site.x, weights, B=bias, group=group, kernel_shape=site.dice.maybe([kernel]), **attributes)


def _pools(call: Call) -> bool:
    kernel, pads = call.get("kernel_shape"), call.get("pads", [])
    if not _window_fits(call, kernel) or any(pad >= extent for pad, extent in zip(pads, kernel * 2, strict=False)):
        return False
    # A dilated window can fall wholly in the padding, where the result is undefined.
    if any(pads) and max(call.get("dilations", [1])) > 1:
        return False
    if not call.get("ceil_mode"):
        return True
    # Before opset 22, shape inference counts a last window that starts in the padding, and runtimes do not.
    strides = call.get("strides", [1] * len(kernel))
    spans = zip(strides, kernel, pads[len(kernel) :] or [0] * len(kernel), strict=True)
    return "auto_pad" not in call.attributes and (call.opset >= 22 or all(s + p <= k for s, k, p in spans))


@operator("MaxPool", "pool", FLOATS, weight=6, rule=_pools, **_SPATIAL)
@operator("AveragePool", "pool", SINGLES, weight=COMMON - 2, rule=_pools, **_SPATIAL)
@operator("LpPool", "pool", SINGLES, weight=RARE, rule=_pools, **_SPATIAL)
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


operator("GlobalAveragePool GlobalMaxPool", "pool", SINGLES, weight=2, **_SPATIAL)(unary())
