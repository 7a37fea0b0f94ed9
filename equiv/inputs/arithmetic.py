"""Computes the small tensors of shape arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from equiv.graph.walk import attribute
from equiv.ops.call import op
from equiv.tolerance import Array, is_float

MAX_COMPUTED = 2**18


class Known:
    """A tensor's type and shape, and its value where shapes and constants settle it."""

    __slots__ = ("elem_type", "key", "shape", "size", "value")

    def __init__(self, elem_type: int, shape: tuple[int, ...], value: Array | None = None) -> None:
        self.elem_type, self.shape, self.value = elem_type, shape, value
        self.size = math.prod(shape)
        self.key = (elem_type, shape, None if value is None else hash(value.tobytes()))


def evaluate(node: NodeProto, operands: Sequence[Known | None], result: Known) -> Array | None:
    name, first = op(node), operands[0] if operands else None
    values = [entry and entry.value for entry in operands]
    try:
        with np.errstate(all="ignore"):
            if name == "Shape" and first:
                value: Any = np.array(first.shape[attribute(node, "start", 0) : attribute(node, "end")])
            elif name == "Size" and first:
                value = first.size
            elif any(entry and entry.value is None for entry in operands):
                return None
            elif name in _KEEP_THE_ELEMENTS:
                value = values[0]
            elif name == "Expand" and first and first.value is not None:
                value = np.broadcast_to(first.value, result.shape)
            elif name in _ELEMENTWISE:
                value = _ELEMENTWISE[name](*values)
            elif name in _WITH_ATTRIBUTES:
                value = _WITH_ATTRIBUTES[name](node, *values)
            else:
                return None
            dtype = onnx.helper.tensor_dtype_to_np_dtype(result.elem_type)
            return np.asarray(value).astype(dtype).reshape(result.shape)
    except (ValueError, IndexError, TypeError, OverflowError):  # a form that the table does not cover
        return None


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _slice(node: NodeProto, data: Array, *bounds: Any) -> Array:
    given: list[Any] = [*bounds, None, None] if bounds else [attribute(node, key) for key in _SLICE_KEYS]
    starts, ends, axes, steps = given[:4]
    index = [slice(None)] * data.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[at]), int(ends[at]), 1 if steps is None else int(steps[at]))
    return data[tuple(index)]


def _fill(node: NodeProto, shape: Array) -> Array:
    value = attribute(node, "value")
    return np.full(shape, 0 if value is None else onnx.numpy_helper.to_array(value).item())


_SLICE_KEYS = ("starts", "ends", "axes", "steps")
_KEEP_THE_ELEMENTS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": np.mod,
    "Pow": np.power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Where": np.where,
    "Range": lambda start, limit, delta: np.arange(start.item(), limit.item(), delta.item()),
    "Tile": np.tile,
    "Max": lambda *values: np.max(np.broadcast_arrays(*values), axis=0),
    "Min": lambda *values: np.min(np.broadcast_arrays(*values), axis=0),
}
_WITH_ATTRIBUTES: dict[str, Any] = {
    "Gather": lambda node, data, indices: np.take(data, indices, attribute(node, "axis", 0)),
    "Concat": lambda node, *values: np.concatenate(values, attribute(node, "axis")),
    "Transpose": lambda node, data: np.transpose(data, attribute(node, "perm")),
    # These two are right only for a reduction of everything; any other fails the final reshape.
    "ReduceProd": lambda node, data, *_: np.prod(data),
    "ReduceSum": lambda node, data, *_: np.sum(data),
    "Slice": _slice,
    "ConstantOfShape": _fill,
}
