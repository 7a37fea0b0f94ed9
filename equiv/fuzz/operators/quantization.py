"""Operators that enter, leave or compute in 8-bit integers."""

from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import RARE, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import BYTES, FLOAT, INT32, UINT8, Array, Shape

_SCALES = (0.5, 0.1, 1.0, 0.02, 0.25)
_FIRST_OPSET_WITH_AXIS = 13


def _scale(site: Site, shape: Shape = ()) -> Array:
    return tensors.positive(site.dice, FLOAT, shape) / 4 if shape else np.array(site.dice.pick(_SCALES), np.float32)


def _zero_point(site: Site, dtype: int, shape: Shape = ()) -> Array:
    options = {UINT8: (0, 128, 3, 255), INT32: (0,)}.get(dtype, (0, 3, -128, -5))
    return np.full(shape, site.dice.pick(options), tensors.numpy_type(dtype))


def _grid(site: Site, dtype: int) -> tuple[list[str], dict[str, Any]]:
    """A scale and zero point: often those of the node before, so that the two undo each other."""
    producer = site.sketch.producer(site.x)
    if producer is not None and producer.op_type in ("QuantizeLinear", "DequantizeLinear") and site.dice.chance(0.65):
        return list(producer.input[1:]), {"axis": site.earlier("axis")}
    axis = site.axis() if site.rank and site.opset >= _FIRST_OPSET_WITH_AXIS and site.dice.chance(0.25) else None
    shape = () if axis is None else (site.shape[axis],)
    arrays = [_scale(site, shape)]
    if site.dice.chance(0.75):
        arrays.append(_zero_point(site, dtype, shape))
    return [site.constant(array) for array in arrays], {"axis": axis}


def _is_a_scale(array: Array) -> bool:
    return array.dtype == np.float32 and bool(((array > 1e-4) & (array < 1e4)).all())


def _has_valid_grid(call: Call) -> bool:
    scale, *zero_point = call.operands[1:]
    per_axis = scale.rank == 1 and call.opset >= _FIRST_OPSET_WITH_AXIS and call.has_axis(1)
    if scale.shape != ((call.shape[call.get("axis", 1)],) if per_axis else ()) or call.x.wild:
        return False
    if zero_point and (zero_point[0].shape != scale.shape or (call.x.dtype == INT32 and zero_point[0].data.any())):
        return False
    return _is_a_scale(scale.data)


_GRID = {"weight": 5, "rule": _has_valid_grid, "structural": (1,), "locked": True, "takes_empty": False}


@operator("QuantizeLinear", "quantization", (FLOAT,), **_GRID)
@operator("DequantizeLinear", "quantization", (*BYTES, INT32), **_GRID)
def change_grid(site: Site) -> NodeProto:
    operands, attributes = _grid(site, site.dice.pick(BYTES) if site.dtype == FLOAT else site.dtype)
    return site.node(site.x, *operands, **attributes)


@operator(
    "DynamicQuantizeLinear",
    "quantization",
    (FLOAT,),
    weight=RARE,
    rule=lambda call: not call.x.wild and all(call.node.output),
    takes_empty=False,
)
def dynamic_quantize(site: Site) -> NodeProto:
    return site.node(site.x, outputs=3)


def _multiplies_bytes(call: Call) -> bool:
    # With mixed signs, some processors saturate partial sums.
    scales = [fact for fact in call.operands if fact.dtype == FLOAT]
    is_unsigned = all(fact.dtype in (UINT8, FLOAT) for fact in call.operands)
    are_scalars = call.are_scalars(*(name for name in call.named if "_" in name))
    return is_unsigned and are_scalars and all(_is_a_scale(scale.data) for scale in scales)


_PRODUCT = {"ranks": ranks(2), "weight": RARE, "rule": _multiplies_bytes, "takes_empty": False}


@operator("MatMulInteger", "matmul", (UINT8,), **_PRODUCT)
def integer_matmul(site: Site) -> NodeProto:
    zero_points = [site.constant(_zero_point(site, UINT8)) for _ in range(site.dice.below(3))]
    return site.node(site.x, site.weight((site.shape[-1], tensors.small_size(site.dice))), *zero_points)


@operator("QLinearMatMul", "matmul", (UINT8,), structural=(1, 4, 6), locked=True, **_PRODUCT)
def quantized_matmul(site: Site) -> NodeProto:
    left, right, result = ([site.constant(_scale(site)), site.constant(_zero_point(site, UINT8))] for _ in range(3))
    return site.node(site.x, *left, site.weight((site.shape[-1], tensors.small_size(site.dice))), *right, *result)
