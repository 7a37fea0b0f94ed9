"""Operators that enter, leave or compute in 8-bit integers."""

from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    AXIS,
    SCALAR_OR_VECTOR,
    Slot,
    covering,
    optional,
)
from equiv.ops.demands import usually
from equiv.ops.families.linear import multiplies, product_of
from equiv.ops.grid import RESULT, Grid, with_their_grids
from equiv.ops.interval import REALS, ZERO, Interval, computed_in, float_limits, numpy_type
from equiv.ops.record import RARE, Generator, always, define, exact, from_infinity, ranks
from equiv.ops.rounding import ONCE, Magnitude, Rounding, Shake, Terms, unless_scaling_by_two
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import BYTES, FLOAT, INT32, UINT8, Shape
from equiv.terms.undecided import require
from equiv.terms.value import Value, mapped
from equiv.tolerance import Array, limits

_SCALES = (0.5, 0.1, 1.0, 0.02, 0.25)
_FIRST_OPSET_WITH_AXIS = 13
_STEP_TYPES = (*BYTES, TensorProto.INT16, TensorProto.UINT16)
SCALE = usually(0.01, 2, 1e-6, 1e4)
# They round between integers, by their float scales.
REQUANTIZES = Rounding(Magnitude.RESULT, Shake.ALL)
# Only the operand is perturbed, so an element moves only if it sat near a boundary.
QUANTIZES = Rounding(Magnitude.NONE, Shake.FIRST)


def _scale(site: Site, shape: Shape = ()) -> Array:
    return tensors.positive(site.dice, FLOAT, shape) / 4 if shape else np.array(site.dice.pick(_SCALES), np.float32)


def _zero_point(site: Site, dtype: int, shape: Shape = ()) -> Array:
    options = {UINT8: (0, 128, 3, 255), INT32: (0,)}.get(dtype, (0, 3, -128, -5))
    return np.full(shape, site.dice.pick(options), numpy_type(dtype))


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
    per_axis = scale.rank == 1 and call.opset >= _FIRST_OPSET_WITH_AXIS and call.has_axis()
    if scale.shape != ((call.shape[call.get("axis", 1)],) if per_axis else ()) or call.x.interval.nan:
        return False
    if zero_point and (zero_point[0].shape != scale.shape or (call.x.dtype == INT32 and zero_point[0].data.any())):
        return False
    return _is_a_scale(scale.data)


def change_grid(site: Site) -> NodeProto:
    operands, attributes = _grid(site, site.dice.pick(BYTES) if site.dtype == FLOAT else site.dtype)
    return site.node(site.x, *operands, **attributes)


def _boundaries(call: Call) -> list[tuple[int, Any]]:
    low, high = np.array(limits(numpy_type(call.dtype))) - float(call.data(2, 0).flat[0])
    return [(0, float(call.data(1).flat[0]) * np.array([0.5, 1.5, -2.5, low - 0.5, high + 0.5, high]))]


def _dequantized(call: Call) -> Interval:
    steps = call.range(0) - call.range(2, ZERO)
    return call.rounded((computed_in(steps, INT32) if call.x.dtype == INT32 else steps) * call.range(1))


def _grid_of(step: Step, dtype: int) -> tuple[Value, Value]:
    """The scale and the zero point, each in the operand's shape."""
    x, scale, axis = step.x, step[1], step.get("axis", 1)
    zero = step.optional(2) or Value(step.table.constant(np.zeros(1, numpy_type(dtype)), dtype), scale.shape)
    require(zero.shape == scale.shape)
    if scale.size == 1:
        return scale.reshaped(()).expanded(x.shape), zero.reshaped(()).expanded(x.shape)
    require(step.opset >= _FIRST_OPSET_WITH_AXIS and scale.shape == (x.shape[x.axis(axis)],))
    return scale.along(x.axis(axis), x.rank).expanded(x.shape), zero.along(x.axis(axis), x.rank).expanded(x.shape)


def _dequantization(step: Step) -> Value:
    scale, zero = _grid_of(step, step.x.dtype)
    require(step.x.dtype != INT32 or zero.fill == 0)  # or it may be refused
    return mapped("dequantize", step.x, scale, zero, dtype=scale.dtype)


def _quantization(step: Step) -> Value:
    x, given = step.x, step.optional(2)
    dtype = given.dtype if given else step.get("output_dtype") or UINT8
    (scale, zero), scales = _grid_of(step, dtype), step[1].array if step[1].term.is_constant else None
    undoes = x.term.label == "dequantize" and x.term.operands[1:] == (scale.term, zero.term)
    if undoes and x.dtype == FLOAT and scales is not None and survives_a_round_trip(scales):
        return step.because("it undoes a DequantizeLinear", Value(x.term.operands[0], x.dims))
    return mapped("quantize", x, scale, zero, dtype=dtype)


def survives_a_round_trip(scales: Array) -> bool:
    """Whether 16-bit integers do, in float32: no scale is flushed to zero, and none overflows."""
    _, tiny, largest = float_limits(FLOAT)
    return bool(((scales >= tiny) & (scales <= largest / 2**17)).all())


def linear_grid(codes: int, call: Call) -> list[Grid]:
    return [Grid(codes, 1, 2, call.get("axis", 1), call.get("block_size", 0), precision=call.get("precision", 0))]


_changes_grid = partial(
    Generator, "quantization", build=change_grid, weight=5, rule=_has_valid_grid, structural=(1,), locked=True
)
define(
    "QuantizeLinear",
    _changes_grid((FLOAT,), takes_empty=False),
    rounding=unless_scaling_by_two(1, otherwise=QUANTIZES),
    accepts={1: SCALE},
    meaning=_quantization,
    covers=covering(
        Slot(REALS), SCALAR_OR_VECTOR, optional(Slot(_STEP_TYPES, range(2))), axis=AXIS, output_dtype=_STEP_TYPES
    ),
    inferred=True,
    thresholds=_boundaries,
    grids=partial(linear_grid, RESULT),
    inverse=lambda call, slot, y: (y - float(call.data(2, 0).flat[0])) * float(call.data(1).flat[0]),
    steps=True,
)
define(
    "DequantizeLinear",
    _changes_grid((*BYTES, INT32), takes_empty=False),
    rounding=ONCE,
    rounding_elsewhere=Rounding(Magnitude.RESULT_OR_ZERO_POINT),  # as x * scale - zero * scale
    meaning=_dequantization,
    covers=covering(Slot((*_STEP_TYPES, INT32)), Slot(REALS, range(2)), optional(SCALAR_OR_VECTOR), axis=AXIS),
    inferred=True,
    bounds=_dequantized,
    grids=partial(linear_grid, 0),
    makes_nan=from_infinity,
    accepts={1: SCALE},
    inverse=lambda call, slot, y: y / float(call.data(1).flat[0]) + float(call.data(2, 0).flat[0]),
)


def _quantizes_finite_values(call: Call) -> bool:
    return not call.x.interval.nan and all(call.node.output)


def dynamic_quantize(site: Site) -> NodeProto:
    return site.node(site.x, outputs=3)


def _multiplies_bytes(call: Call) -> bool:
    # With mixed signs, some processors saturate partial sums.
    scales = [fact for fact in call.operands if fact.dtype == FLOAT]
    is_unsigned = all(fact.dtype in (UINT8, FLOAT) for fact in call.operands)
    are_scalars = call.are_scalars(*(name for name in call.named if "_" in name))
    return is_unsigned and are_scalars and all(_is_a_scale(scale.data) for scale in scales)


def integer_matmul(site: Site) -> NodeProto:
    zero_points = [site.constant(_zero_point(site, UINT8)) for _ in range(site.dice.below(3))]
    return site.node(site.x, site.weight((site.shape[-1], tensors.small_size(site.dice))), *zero_points)


def quantized_matmul(site: Site) -> NodeProto:
    left, right, result = ([site.constant(_scale(site)), site.constant(_zero_point(site, UINT8))] for _ in range(3))
    return site.node(site.x, *left, site.weight((site.shape[-1], tensors.small_size(site.dice))), *right, *result)


define(
    "DynamicQuantizeLinear",
    Generator("quantization", (FLOAT,), dynamic_quantize, RARE, _quantizes_finite_values, takes_empty=False),
    rounding=QUANTIZES,
    grids=always([Grid(RESULT)]),
    inferred=True,
    steps=True,
)
_product = partial(product_of, (UINT8,), weight=RARE, rule=_multiplies_bytes, ranks=ranks(2))
exact(
    "MatMulInteger",
    _product(integer_matmul),
    demand=multiplies,
    inferred=True,
    terms=always(Terms(0, -1)),
    grids=always([Grid(0, None, 2), Grid(1, None, 3)]),
)
define(
    "QLinearMatMul",
    _product(quantized_matmul, structural=(1, 4, 6), locked=True),
    rounding=REQUANTIZES,
    grids=always(with_their_grids(0, 3)),
    inferred=True,
    demand=partial(multiplies, right=3),
    accepts=dict.fromkeys((1, 4, 6), SCALE),
    terms=always(Terms(0, -1)),
    steps=True,
)
