"""What each operator demands of its operands' sizes, and what it costs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from equiv.graph.operators import BROADCASTS
from equiv.graph.walk import attribute
from equiv.inputs.arithmetic import Known
from equiv.ops.call import op

_ELEMENT_COST = 8  # moving one element through memory costs about as much as this many multiply-adds


@dataclass(frozen=True)
class Demand:
    met: bool
    # How far the sizes are from just fitting, with a sign, so that a solver can aim at zero.
    gap: int | None
    text: str
    broadcasts: bool = False
    axis: int | None = None

    def same_as(self, other: "Demand") -> bool:
        """A node may make several demands, which are met one at a time."""
        return (self.text, self.axis) == (other.text, other.axis)


def demand_of(node: NodeProto, operands: Sequence[Known | None]) -> Demand | None:
    rule = _broadcast if op(node) in BROADCASTS else _RULES.get(op(node))
    try:
        return rule(node, *filter(None, operands)) if rule else None
    except (IndexError, TypeError, ZeroDivisionError):  # a rank that ONNX's own inference will refuse
        return None


def work_of(node: NodeProto, operands: Sequence[Known | None], result: Known) -> float:
    terms = 0
    first, second = (*operands, None, None)[:2]
    if first and second and first.shape and second.shape:
        if "MatMul" in node.op_type or node.op_type == "Gemm":
            terms = first.shape[0 if attribute(node, "transA") else -1]
        elif node.op_type == "ConvTranspose":
            return first.size * math.prod(second.shape[1:]) + result.size * _ELEMENT_COST
        elif node.op_type.startswith("Conv"):
            terms = math.prod(second.shape[1:])
    return result.size * (terms + _ELEMENT_COST)


def _equal(actual: int, wanted: int, text: str) -> Demand:
    return Demand(actual == wanted, actual - wanted, text)


def _fit_together(shapes: Sequence[Sequence[int]]) -> Demand:
    for axis in range(-1, -1 - max(map(len, shapes)), -1):
        sizes = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1))
        if len(sizes) > 1:
            return Demand(False, sizes[0] - sizes[1], "its operands must broadcast", broadcasts=True, axis=axis)
    return Demand(True, 0, "", broadcasts=True)


def _broadcast(node: NodeProto, *operands: Known) -> Demand | None:
    return None if attribute(node, "broadcast") else _fit_together([entry.shape for entry in operands])


def _expand(node: NodeProto, data: Known, shape: Known) -> Demand | None:
    return None if shape.value is None else _fit_together([data.shape, shape.value.reshape(-1).tolist()])


def _matmul(node: NodeProto, a: Known, b: Known, *_: Known) -> Demand:
    inner = _equal(a.shape[-1], b.shape[max(-2, -len(b.shape))], "its inner dimensions must agree")
    return _fit_together([a.shape[:-2], b.shape[:-2]]) if inner.met else inner


def _gemm(node: NodeProto, a: Known, b: Known, *bias: Known) -> Demand:
    flip_a, flip_b = bool(attribute(node, "transA")), bool(attribute(node, "transB"))
    inner = _equal(a.shape[not flip_a], b.shape[flip_b], "its inner dimensions must agree")
    result = (a.shape[flip_a], b.shape[not flip_b])
    return _fit_together([result, *(entry.shape for entry in bias)]) if inner.met else inner


def _conv(node: NodeProto, data: Known, *rest: Known) -> Demand:
    weight = rest[2 if node.op_type == "QLinearConv" else 0]
    channels = weight.shape[0] if node.op_type == "ConvTranspose" else weight.shape[1] * attribute(node, "group", 1)
    demand = _equal(data.shape[1], channels, f"its weight takes {channels} channels")
    return (_window(node, data, weight.shape[2:]) if demand.met and node.op_type != "ConvTranspose" else None) or demand


def _window(node: NodeProto, data: Known, kernel: Sequence[int]) -> Demand | None:
    """None if it fits."""
    if attribute(node, "auto_pad", b"").startswith(b"SAME") or attribute(node, "ceil_mode"):
        return None
    pads, dilations = attribute(node, "pads", [0] * 2 * len(kernel)), attribute(node, "dilations", [1] * len(kernel))
    for axis, size in enumerate(kernel):
        if data.shape[2 + axis] + pads[axis] + pads[len(kernel) + axis] <= (size - 1) * dilations[axis]:
            return Demand(False, None, "its window must fit in its input", axis=axis)
    return None


def _pool(node: NodeProto, data: Known) -> Demand | None:
    return _window(node, data, attribute(node, "kernel_shape"))


def _per_channel(node: NodeProto, data: Known, scale: Known, *_: Known) -> Demand:
    return _equal(data.shape[1], scale.size, f"its scale has {scale.size} channels")


def _concat(node: NodeProto, first: Known, *rest: Known) -> Demand:
    joined = attribute(node, "axis") % len(first.shape)
    for other in rest:
        for axis, size in enumerate(first.shape):
            if axis != joined and size != other.shape[axis]:
                return Demand(False, size - other.shape[axis], "its other axes must agree", axis=axis)
    return _equal(0, 0, "")


def _reshape(node: NodeProto, data: Known, shape: Known) -> Demand | None:
    if shape.value is None:
        return None
    copies = not attribute(node, "allowzero")
    dims = [data.shape[axis] if size == 0 and copies else size for axis, size in enumerate(shape.value.tolist())]
    count = math.prod(size for size in dims if size != -1)
    if -1 in dims:
        return Demand(data.size % count == 0, None, "its elements must divide evenly")
    return _equal(data.size, count, "it must keep its number of elements")


def _split(node: NodeProto, data: Known, *sizes: Known) -> Demand | None:
    parts = sizes[0].value if sizes else attribute(node, "split")
    if parts is None:
        return None
    return _equal(data.shape[attribute(node, "axis", 0)], int(sum(parts)), "its parts must add up")


def _squeeze(node: NodeProto, data: Known, *axes: Known) -> Demand | None:
    chosen = axes[0].value if axes else attribute(node, "axes")
    if chosen is None:
        return None
    return _equal(max((data.shape[axis] for axis in chosen), default=1), 1, "it removes an axis of size 1")


def _gather(node: NodeProto, data: Known, indices: Known) -> Demand | None:
    if indices.value is None or not indices.size:
        return None
    if node.op_type == "GatherND":
        sizes = np.array(data.shape[attribute(node, "batch_dims", 0) :][: indices.shape[-1]])
    else:
        sizes = np.array(data.shape[attribute(node, "axis", 0)])
    excess = (np.maximum(indices.value + 1, -indices.value) - sizes).reshape(-1, sizes.size).max(axis=0)
    # An axis that fits exactly, such as the batch, says nothing about the slack in another.
    gap = int(max(excess[excess != 0], default=0))
    return Demand(gap <= 0, gap, "its indices must lie within its table")


def _top_k(node: NodeProto, data: Known, count: Known) -> Demand | None:
    if count.value is None:
        return None
    gap = int(count.value.item()) - data.shape[attribute(node, "axis", -1)]
    return Demand(gap <= 0, gap, "it needs at least k elements")


def _einsum(node: NodeProto, *operands: Known) -> Demand | None:
    terms = attribute(node, "equation").decode().replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=False):
        for letter, size in zip("" if "." in term else term, operand.shape, strict=False):
            if size != 1 and sizes.setdefault(letter, size) != size:
                return _equal(size, sizes[letter], f"index {letter} must have one size")
    return _equal(0, 0, "")


_RULES: dict[str, Callable[..., Demand | None]] = {
    "Expand": _expand,
    "Gemm": _gemm,
    "Concat": _concat,
    "Reshape": _reshape,
    "Split": _split,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Einsum": _einsum,
    "LayerNormalization": _broadcast,
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"), _conv),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _per_channel),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _gather),
}
