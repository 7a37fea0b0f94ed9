"""The fixed rule, and the facts about each float type."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
# A value is an array, a list of them (a sequence) or None (an absent optional).
Feeds: TypeAlias = dict[str, Any]

# (atol, rtol), as in ONNX Runtime's provider tests.
_FIXED_RULE = {
    "float64": (1e-5, 1e-5),
    "float32": (1e-5, 1e-4),
    "float16": (2.5e-3, 1e-3),
    "bfloat16": (2e-2, 1e-2),
}


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name


@cache
def epsilon(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if is_float(dtype):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    return 0, 1


def fixed_rule(dtype: np.dtype[Any], atol: float | None = None, rtol: float | None = None) -> tuple[float, float]:
    """(atol, rtol) for this type. Integers, booleans and strings are exact."""
    if not is_float(dtype):
        return 0.0, 0.0
    default = _FIXED_RULE.get(dtype.name, (0.0, 0.0))
    return default[0] if atol is None else atol, default[1] if rtol is None else rtol


def widened(array: Array) -> Array:
    """The values in a type that NumPy computes with, and that holds them."""
    narrow_float = is_float(array.dtype) and array.dtype.itemsize <= 4
    return array.astype(np.float32 if narrow_float else np.float64, copy=False)


def excerpt(array: Array) -> str:
    return np.array2string(array, threshold=48, edgeitems=3, separator=", ", floatmode="unique", max_line_width=100)
