"""ONNX's version converter as a family of passes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import RELU, model, normal, operators, run

import equiv
from equiv.graph.model import Model
from equiv.graph.walk import opset
from equiv.optimizers.apply import apply_here
from equiv.optimizers.spec import parse
from equiv.runtime.providers import Runtime

SOFTMAX = "g (float[N,3,4] x) => (float[N,3,4] y) { y = Softmax<axis = 1>(x) }"
DROPOUT_MASK = "g (float[N] x) => (bool[N] mask) { d, mask = Dropout<ratio = 0.0>(x) }"
FUNCTION = """<ir_version: 8, opset_import: ["" : 18, "local" : 1]>
    g (float[N] x) => (float[N] y) { y = local.f(x) }
    <domain: "local", opset_import: ["" : 18]> f (a) => (b) { b = Neg(a) }"""


def at(version, text, ir_version=8, **weights):
    return model(f'<ir_version: {ir_version}, opset_import: ["" : {version}]> {text}', **weights)


def checked(proto, spec, **options):
    (result,) = equiv.check(proto, spec, **{"providers": "cpu", "jobs": 1, "examples": 10, **options}).results
    return result


def applied(proto, spec):
    return apply_here(parse(spec)[0].stages, Model(proto, Path()), Runtime())


@pytest.mark.parametrize(
    ("version", "text", "spec", "verdict"),
    [
        (18, RELU, "opset:18", "unchanged"),
        (18, RELU, "opset:19", "equivalent"),
        (18, RELU.replace("Relu", "Mish"), "opset:13", "skipped"),
        pytest.param(18, RELU, "opset:11", "equivalent", marks=pytest.mark.slow),
        pytest.param(11, SOFTMAX, "opset:21", "equivalent", marks=pytest.mark.slow),
        pytest.param(11, SOFTMAX, "opset:13+onnxoptimizer:default+opset:17", "equivalent", marks=pytest.mark.slow),
    ],
)
def test_a_conversion_is_compared_unless_the_model_is_there_already(version, text, spec, verdict):
    assert checked(at(version, text), spec).verdict == verdict


@pytest.mark.parametrize(
    ("text", "spec", "reason"),
    [
        ("g (float[N] x) => (float[N] y) { y = Mish(x) }", "opset:13", "No Previous Version of Mish"),
        ("g (float[2] x) => (float[2,1] y) <int64[1] a = {-1}> { y = Unsqueeze(x, a) }", "opset:10", "from 18 to 10"),
        ("g (int32[N] x) => (int32[N] y) { y = Neg(x) }", "opset:6", "ONNX Runtime"),
        ("g (double[2] x) => (double[2] y) { y = Max(x, x) }", "opset:7", "no kernel for its Max at opset 7"),
    ],
)
def test_what_the_converter_or_the_runtime_does_not_support_is_skipped(text, spec, reason):
    assert reason in applied(at(18, text), spec).refusal


@pytest.mark.slow
def test_the_reference_runs_an_opset_that_the_runtime_may_lack():
    newest = onnx.defs.onnx_opset_version()
    assert checked(at(18, RELU), f"opset:{newest}", providers="reference").verdict == "equivalent"


def test_each_is_every_opset_that_loads_and_none_is_in_all():
    versions = [int(pipeline.stages[0].name) for pipeline in parse("opset:each")]
    assert versions == list(range(7, versions[-1] + 1)) and versions[-1] >= 21
    assert opset(applied(at(18, RELU), f"opset:{versions[-1]}").model.proto) == versions[-1]
    assert "opset:9" not in [pipeline.label for pipeline in parse("opset:each,-opset:9")]
    assert not any(pipeline.uses("opset") for pipeline in parse("all"))


@pytest.mark.parametrize("spec", ["opset:0", "opset:999", "opset:x", "opset:default", "opset:017", "opset:", "opset"])
def test_a_bad_opset_is_refused_with_an_example(spec):
    with pytest.raises(equiv.EquivError, match=r"as in opset:\d+"):
        parse(spec)


def test_the_step_that_goes_wrong_is_blamed():
    result = checked(at(10, DROPOUT_MASK), "opset:17")
    assert (result.label, result.culprit) == ("different (values)", "opset:12")
    assert opset(onnx.load(f"{result.reproducer}/original.onnx")) == 11


def test_an_invalid_result_on_the_way_up_is_a_finding():
    text = 'g (float[2] x) => (float[4] y) { y = Pad<pads = [1, 1], mode = "edge", value = 1.0>(x) }'
    assert "failed validation" in applied(at(10, text), "opset:11").crash


@pytest.mark.slow
def test_lost_functions_are_a_finding_that_inlining_avoids():
    result = checked(model(FUNCTION), "opset:21")
    assert (result.label, result.culprit) == ("different (invalid)", "opset:none")
    assert checked(model(FUNCTION), "onnxir:InlinePass+opset:21").verdict == "equivalent"


def test_the_weights_of_an_old_model_stay_constants_at_the_new_ir_version():
    old = at(
        9, "g (float[2] x, float[2] w) => (float[4] y) { a = Add(x, w)  y = Pad<pads = [1, 1]>(a) }", 3, w=normal(2)
    )
    new = applied(old, "opset:21").model.proto
    assert (new.ir_version, [value.name for value in new.graph.input]) == (10, ["x"])
    onnx.checker.check_model(new, full_check=True)


@pytest.mark.slow
def test_optimize_converts_a_model_with_external_weights():
    weight = normal(128, 128)
    proto = at(11, "g (float[N,128] x) => (float[N,128] y) { h = MatMul(x, w)  y = Softmax(h) }", 6, w=weight)
    onnx.save(proto, "old.onnx", save_as_external_data=True, location="old.data")
    assert run("optimize", "old.onnx", "-o", "new.onnx", "--passes", "opset:21", "--providers", "cpu").returncode == 0
    new = onnx.load("new.onnx")
    assert (opset(new), new.ir_version, "MatMul" in operators("new.onnx")) == (21, 10, True)
    assert np.array_equal(onnx.numpy_helper.to_array(new.graph.initializer[0]), weight)
    assert run("replay", checked(at(10, DROPOUT_MASK), "opset:17").reproducer).returncode == 1
    assert "opset:21" in run("passes").stdout
