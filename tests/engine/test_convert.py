"""The `convert` family, with the real converters and runtime."""

import logging
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import equiv
from equiv.advice import Flag
from equiv.engine.calibration import calibrated
from equiv.engine.subject import prepared
from equiv.graph.load import load, parse_text
from equiv.isolation.pool import warm_pool
from equiv.isolation.worker import InProcess
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import Stage
from equiv.optimizers.spec import catalogue, parse
from equiv.runtime.providers import Runtime
from equiv.settings import Settings

FORMS = ("fp16", "int8", "int8-static", "int4")
WIDTH = 128  # so that a weight is stored outside the graph
X = np.random.default_rng(0).normal(size=(4, WIDTH)).astype(np.float32)


def model_of(body, outputs="y", opset=17, node_name=""):
    declared = ", ".join(f"float[N,{WIDTH}] {name}" for name in outputs.split())
    model = parse_text(
        f'<ir_version: 8, opset_import: ["" : {opset}]> g (float[N,{WIDTH}] x) => ({declared}) {{ {body} }}'
    )
    rng = np.random.default_rng(1)
    for name, shape in (("w", (WIDTH, WIDTH)), ("v", (WIDTH, WIDTH)), ("b", (WIDTH,))):
        if any(name in node.input for node in model.graph.node):
            model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.1, shape).astype(np.float32), name))
    for node in model.graph.node:
        node.name = node_name
    return model


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("weights")


def applied(model, form, folder, kept="", calibration=({"x": X},)):
    stage = Stage("convert", form, frozenset(kept.split()), calibration=calibration)
    return apply_here([stage], load(model, folder), Runtime())


def converted(model, form, folder, kept=""):
    result = applied(model, form, folder, kept)
    assert result.model, result
    proto = result.model.whole()
    onnx.checker.check_model(proto, full_check=True)
    return proto


def run(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def test_the_converters_are_listed_and_are_no_part_of_all():
    assert tuple(catalogue()["convert"]) == FORMS
    assert [pipeline.label for pipeline in parse("convert:all")] == [f"convert:{form}" for form in FORMS]
    assert not any(pipeline.uses("convert") for pipeline in parse("all"))


@pytest.mark.parametrize(
    ("form", "sign"), list(zip(FORMS, ("Cast", "MatMulInteger", "QuantizeLinear", "MatMulNBits"), strict=True))
)
def test_each_form_comes_near_the_original(form, sign, folder):
    model = model_of("t = MatMul(x, w) r = Relu(t) y = MatMul(r, v)")
    result = converted(model, form, folder)
    (expected,), (got,) = run(model), run(result)
    assert operators(result)[sign] and got.dtype == np.float32
    assert 0 < np.linalg.norm(got - expected) < 0.2 * np.linalg.norm(expected)


def test_float16_weights_are_those_of_the_converter_itself(folder):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = model_of("t = MatMul(x, w) y = Add(t, b)")
    ours, theirs = converted(model, "fp16", folder), convert_float_to_float16(model, keep_io_types=True)
    assert [(t.dims, t.raw_data) for t in ours.graph.initializer] == [
        (t.dims, t.raw_data) for t in theirs.graph.initializer
    ]
    assert sorted(map(str, ours.graph.node)) == sorted(map(str, theirs.graph.node))


@pytest.mark.parametrize("node_name", ["", "namesake"])
@pytest.mark.parametrize("form", FORMS)
def test_a_kept_node_stays_exact_though_it_shares_its_weight(form, node_name, folder):
    body = "p = Neg(x) y = MatMul(p, w) q = Abs(x) z = MatMul(q, w)"
    result = converted(model_of(body, "y z", node_name=node_name), form, folder, kept="p y")
    (y, z), (kept, rounded) = run(model_of(body, "y z")), run(result)
    assert np.array_equal(kept, y) and not np.array_equal(rounded, z)
    assert not any("kept" in node.name for node in result.graph.node)


def test_the_dynamic_quantizer_spares_a_kept_gemm(folder):
    model = model_of("y = Gemm<transB=1>(x, w, b) z = Gemm<transB=1>(x, w, b)", "y z")
    result = converted(model, "int8", folder, kept="y")
    assert operators(result)["MatMulInteger"] == 1
    np.testing.assert_allclose(run(result)[0], run(model)[0], atol=1e-5)


def test_adjacent_kept_nodes_hand_on_float32_and_keep_their_constants(folder):
    model = model_of(
        """c = Constant<value=float {100000.1}>() big = Identity(c) t = Mul(x, big) u = Div(t, c) y = Add(u, b)
        m = Add(u, b) z = Div(m, big)""",
        "y z",
    )
    result = converted(model, "fp16", folder, kept="t u y")
    assert np.array_equal(run(result)[0], run(model)[0])
    assert [node.output[0] for node in result.graph.node if node.op_type == "Mul"] == ["t"]
    assert operators(result)["Cast"] == 2  # before and after the two nodes that are converted


def test_a_kept_output_may_feed_a_converted_node(folder):
    model = model_of("y = MatMul(x, w) z = Relu(y)", "y z")
    (y, z), (kept, rounded) = run(model), run(converted(model, "fp16", folder, kept="y"))
    assert np.array_equal(kept, y)
    np.testing.assert_allclose(rounded, z, atol=1e-2)


def test_a_kept_branch_reads_float32_from_outside(folder):
    model = model_of(
        """r = Relu(x) c = Constant<value=bool {1}>()
        i = If(c) <then_branch = a () => (float[N,128] p) { p = Neg(r) }, else_branch = e () => (float[N,128] q) { q = Abs(r) }>
        y = Add(i, b)"""
    )
    np.testing.assert_allclose(run(converted(model, "fp16", folder, kept="i"))[0], run(model)[0], atol=1e-2)


def test_what_a_converter_cannot_take_is_no_finding(folder):
    assert "opset 10" in applied(model_of("y = MatMul(x, w)", opset=9), "int8", folder).refusal
    assert str(Flag.INPUTS) in applied(model_of("y = MatMul(x, w)"), "int8-static", folder, calibration=()).refusal
    assert (
        "quantized already" in applied(converted(model_of("y = MatMul(x, w)"), "int8", folder), "fp16", folder).refusal
    )


def test_the_converters_are_silent_and_leave_nothing_behind(folder, tmp_path):
    onnx.save(model_of("y = MatMul(x, w)"), folder / "model.onnx")
    script = f"""
import logging, pathlib, sys, numpy
from equiv.graph.load import load
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import Stage
from equiv.runtime.providers import Runtime
folder, path = pathlib.Path({str(folder)!r}), list(sys.path)
for form in {FORMS}:
    stage = Stage("convert", form, calibration=({{"x": numpy.ones((1, {WIDTH}), "float32")}},))
    assert apply_here([stage], load(folder / "model.onnx", folder), Runtime()).model
assert sys.path == path and not logging.root.handlers and logging.root.level == {logging.WARNING}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir()) and not any(path.is_dir() for path in folder.iterdir())


def test_calibration_takes_the_samples_or_else_seeded_inputs(folder):
    model, (pipeline,) = load(model_of("y = MatMul(x, w)"), folder), parse("convert:int8-static")

    def inputs(**settings):
        filled = calibrated(pipeline, prepared(InProcess(), "m", model, Settings(**settings)), warm_pool())
        assert filled == pipeline and hash(filled) == hash(pipeline) and repr(filled) == repr(pipeline)
        return [feeds["x"].tolist() for feeds in filled.stages[0].calibration]

    assert inputs(inputs=({"x": X},)) == [X.tolist()]
    assert len(inputs()) == 8 and inputs() == inputs() != inputs(seed=1)


def test_check_calibrates_and_tells_which_converters_fired():
    model = model_of("y = Gemm(x, w, b)")
    report = equiv.check(model, "convert:int8-static,convert:int4", providers="cpu", jobs=1, out=None, diagnose_time=1)
    static, int4 = report.results
    assert static.examples and static.changes
    assert int4.verdict == "approximate"
    (idle,) = equiv.check(model_of("y = Add(x, b)"), "convert:int4", providers="cpu", jobs=1, out=None).results
    assert idle.verdict == "unchanged"


def test_a_large_weight_is_quantized_as_the_quantizer_alone_does_it(folder):
    from onnxruntime.quantization import quantize_dynamic

    model = parse_text("g (float[N,1100] x) => (float[N,1000] y) { y = MatMul(x, w) }")
    weight = np.random.default_rng(0).normal(size=(1100, 1000)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    ours = converted(model, "int8", folder)
    quantize_dynamic(model, "theirs.onnx")
    mine, theirs = (
        {t.name: numpy_helper.to_array(t).tobytes() for t in proto.graph.initializer}
        for proto in (ours, onnx.load("theirs.onnx"))
    )
    assert mine == theirs
