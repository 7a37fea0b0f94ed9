"""The two assertions that guard a pass, on graphs written as ONNX text."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort


def assert_pass_preserves(the_pass: ir.passes.InPlacePass, onnx_text: str) -> None:
    """The pass fires, and its result is valid and computes the same outputs on ONNX Runtime."""
    before, after, modified = _apply(the_pass, onnx_text)
    assert before != after, "the pass did not fire"
    assert modified, "the pass changed the model and said it did not"
    onnx.checker.check_model(after, full_check=True)
    assert [output.name for output in after.graph.output] == [output.name for output in before.graph.output]

    original, optimized = _session(before), _session(after)
    rng = np.random.default_rng(0)
    for scale in (0.01, 1, 1, 10, 10, 100):
        feeds = _feeds(before, rng, scale)
        for expected, actual in zip(original.run(None, feeds), optimized.run(None, feeds), strict=True):
            if expected.dtype.kind == "f":
                noise = 1e-6 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=noise, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def assert_pass_does_not_fire(the_pass: ir.passes.InPlacePass, onnx_text: str) -> None:
    """The pass leaves this valid model as it is, and says so."""
    before, after, modified = _apply(the_pass, onnx_text)
    assert before == after, f"the pass fired:\n{onnx.printer.to_text(after)}"
    assert not modified, "the pass left the model alone and said it did not"


def _apply(the_pass, onnx_text):
    proto = onnx.parser.parse_model(onnx_text)
    onnx.checker.check_model(proto, full_check=True)
    model = ir.from_proto(proto)
    before = ir.to_proto(model)
    result = the_pass(model)
    return before, ir.to_proto(result.model), result.modified


def _session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _feeds(model, rng, scale):
    fixed = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    feeds = {}
    for value in model.graph.input:
        if value.name in fixed:
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [dim.dim_value or 5 for dim in value.type.tensor_type.shape.dim]
        if dtype.kind == "f":
            array = rng.normal(0, scale, shape)
        elif dtype.kind == "b":
            array = rng.integers(0, 2, shape)
        else:
            array = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        feeds[value.name] = np.asarray(array, dtype)
    return feeds
