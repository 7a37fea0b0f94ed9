"""Operators that combine or compare the elements along an axis."""

import numpy as np
from onnx import NodeProto

from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import FLOATS, INT32, NUMBERS, SINGLES, WIDE

_REDUCES = {"rule": lambda call: call.are_axes(call.get("axes", ())), "structural": (1,), "takes_empty": False}
_ALONG_AN_AXIS = {"ranks": ranks(1), "takes_empty": False}


@operator("ReduceSum", "reduction", WIDE, weight=COMMON, **{**_REDUCES, "takes_empty": True})
@operator("ReduceMean", "reduction", FLOATS, weight=6, **_REDUCES)
@operator("ReduceMax ReduceMin", "reduction", NUMBERS, **_REDUCES)
@operator("ReduceL1 ReduceSumSquare", "reduction", WIDE, weight=RARE, **_REDUCES)
@operator("ReduceL2 ReduceLogSumExp", "reduction", FLOATS, weight=RARE, **_REDUCES)
@operator("ReduceProd ReduceLogSum", "reduction", FLOATS, weight=RARE, wild=True, **_REDUCES)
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


@operator("ArgMax ArgMin", "search", NUMBERS, weight=4, rule=lambda call: call.has_axis(0), **_ALONG_AN_AXIS)
def position_of_extreme(site: Site) -> NodeProto:
    _, axis = site.optional_axis(0)
    return site.node(site.x, axis=axis, keepdims=site.dice.maybe((0, 1)), select_last_index=site.flag(0.3))


def _selects_in_order(call: Call) -> bool:
    (count,) = call.get("K")
    return bool(0 < count <= call.shape[call.get("axis", -1)] and call.get("sorted", 1) and all(call.node.output))


@operator("TopK", "search", WIDE, weight=2, rule=_selects_in_order, structural=(1,), **_ALONG_AN_AXIS)
def top_k(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(-1)
    count = site.dice.between(1, site.shape[axis])
    largest, ordered = site.dice.maybe((0, 1)), site.dice.maybe((1,), 0.2)
    return site.node(site.x, outputs=2, K=[count], axis=attribute, largest=largest, sorted=ordered)


@operator("CumSum", "scan", WIDE, weight=2, rule=lambda call: call.has_axis(0), structural=(1,), **_ALONG_AN_AXIS)
def cumulative_sum(site: Site) -> NodeProto:
    axis = np.array(site.axis(), np.int32 if site.dtype == INT32 else np.int64)
    return site.node(site.x, axis=axis, exclusive=site.flag(0.4), reverse=site.flag(0.4))


def _default_softmax_axis(opset: int) -> int:
    return -1 if opset >= 13 else 1


def _has_softmax_axis(call: Call) -> bool:
    return call.has_axis(_default_softmax_axis(call.opset))


@operator("Softmax", "softmax", FLOATS, weight=COMMON, rule=_has_softmax_axis, **_ALONG_AN_AXIS)
@operator("LogSoftmax", "softmax", FLOATS, rule=_has_softmax_axis, **_ALONG_AN_AXIS)
@operator("Hardmax", "softmax", SINGLES, weight=RARE, rule=_has_softmax_axis, **_ALONG_AN_AXIS)
def softmax(site: Site) -> NodeProto:
    return site.node(site.x, axis=site.optional_axis(_default_softmax_axis(site.opset))[1])
