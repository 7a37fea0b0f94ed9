"""Passes the types that NumPy lacks (bfloat16, float8, int4) to ONNX Runtime and back."""

import ctypes
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from equiv.tolerance import Array, Feeds


def is_exotic(type_name: str) -> bool:
    return bool(re.search(r"bfloat16|float[468]|int[24]\b", type_name))


def run_with_exotic_types(session: Any, outputs: list[str], feeds: Feeds, run_options: Any) -> list[Any]:
    values = {name: _to_runtime(value) for name, value in feeds.items()}
    return [_from_runtime(value) for value in session.run_with_ort_values(outputs, values, run_options)]


def _to_runtime(array: Array) -> Any:
    if not is_exotic(array.dtype.name):
        return ort.OrtValue.ortvalue_from_numpy(array)
    # Going through ONNX's own encoding packs the types that are narrower than a byte.
    tensor = onnx.numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes()))
    return value


def _from_runtime(value: Any) -> Array:
    if not is_exotic(value.data_type()):
        return np.array(value.numpy())
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    )
