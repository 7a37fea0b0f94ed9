"""Runs generated models for real."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime as ort

_SIZES_TO_TRY = (3, 4, 1, 2, 6, 5)


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def ordinary_inputs(model, size, seed=0):
    numbers = np.random.default_rng(seed)
    defaults = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for value in model.graph.input:
        if value.name not in defaults:
            shape = [dim if isinstance(dim, int) else size for dim in declared_dims(value)]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            low, high = {"b": (0, 2), "u": (0, 9)}.get(dtype.kind, (-5, 6))
            values = numbers.normal(0, 2, shape) if dtype.kind == "f" else numbers.integers(low, high, shape)
            feeds[value.name] = np.asarray(values, dtype)
    return feeds


def declared_dims(value):
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in value.type.tensor_type.shape.dim]


def fault(model):
    """Why the model is not valid, does not run at any size, or misdeclares an output; None if it is sound."""
    try:
        onnx.checker.check_model(model, full_check=True)
        loaded = session(model)
    except Exception as error:
        return f"invalid: {error}"
    is_dynamic = any(isinstance(dim, str) for value in model.graph.input for dim in declared_dims(value))
    errors = []
    sizes = _SIZES_TO_TRY if is_dynamic else (1,)
    for size in sizes:
        try:
            results = loaded.run(None, ordinary_inputs(model, size))
        except Exception as error:
            errors.append(error)
            continue
        symbols = {dim: size for value in model.graph.input for dim in declared_dims(value) if isinstance(dim, str)}
        for output, result in zip(model.graph.output, results, strict=True):
            if isinstance(result, np.ndarray) and not _fits(declared_dims(output), result.shape, symbols):
                return f"misdeclared: {output.name} has shape {result.shape} at size {size}"
    return f"does not run: {errors[0]}" if len(errors) == len(sizes) else None


def _fits(dims, shape, symbols):
    expected = [symbols.get(dim, size) if isinstance(dim, str) else dim for dim, size in zip(dims, shape, strict=False)]
    return len(dims) == len(shape) and tuple(expected) == shape
