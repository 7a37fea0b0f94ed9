"""TVM, tract, OpenVINO and an older ONNX Runtime. `tox -e runtimes` sets them up."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import NOP_RELU, RELU, drop_relu, run, run_for_results

import equiv

pytestmark = pytest.mark.runtimes
OLD = f"cpu@{os.environ.get('OLD_ONNXRUNTIME')}"
HEADER = '<ir_version: 9, opset_import: ["" : 19]> '
POOL = "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>"
# Only the runtime and NumPy, and for TVM the ONNX that its importer needs.
ALONE = "import runpy, sys; sys.modules.update(equiv=None, onnxruntime=None); runpy.run_path(sys.argv.pop(1), run_name='__main__')"
DISAGREEMENTS = {
    "tract": ("Softplus", "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  b = Softplus(a)  y = Neg(b) }"),
    "openvino-runtime": ("Add", "g (int64[N,4] a, int64[N,4] b) => (int64[N,4] y) { y = Add(a, b) }"),
    "tvm": ("ReduceL2", "g (float[2,3] x) => (float[2,3] y) { a = Neg(x)  y = ReduceL2<noop_with_empty_axes=1>(a) }"),
    OLD: ("AveragePool", f"g (float[1,1,6,6] x) => (float[1,1,3,3] y) {{ a = Neg(x)  y = {POOL}(a) }}"),
}


def across(text, provider, **options):
    (result,) = equiv.check(HEADER + text, providers=provider, cross_provider=True, jobs=1, **options).results
    return result


@pytest.mark.parametrize("provider", DISAGREEMENTS, ids=lambda name: name.partition("@")[0])
def test_a_known_disagreement_is_reduced_to_its_operator_and_shows_again(provider):
    operator, text = DISAGREEMENTS[provider]
    result = across(text, provider)
    assert (result.label, result.culprit) == ("different (values)", f"{provider}:{operator}")
    script = Path(result.reproducer, "reproduce.py")
    command = [sys.executable, script] if provider == OLD else [sys.executable, "-c", ALONE, script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1]) == (1, "DIFFERENT")
    assert "DIFFERENT" in Path(result.reproducer, "report.md").read_text()
    assert run("replay", result.reproducer, *["--providers", OLD] * (provider == OLD)).returncode == 1
    if provider == OLD:
        assert (result.split[OLD], "tract" in result.split["cpu"]) == (("reference",), True)
        assert subprocess.run([sys.executable, script, "--here"], capture_output=True).returncode == 0
    else:
        assert "reference" in result.split["cpu"]


def test_a_sound_network_is_cleared_on_each_and_tvm_gets_few_shapes():
    text = "g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {0.3, -1.7, 2.2, 0.9}> { a = MatMul(x, w)  b = Tanh(a)  y = Add(b, x) }"
    report = equiv.check(HEADER + text, providers=list(DISAGREEMENTS), cross_provider=True, diagnose_time=0, out=None)
    assert (report.exit_code, len(report.results)) == (0, 4)
    tvm = next(result for result in report.results if result.provider == "tvm")
    assert (tvm.examples >= 100, any("for each shape" in limit for limit in tvm.limits)) == (True, True)


def test_a_tie_that_rounding_moves_is_no_finding():
    text = "g (float[N] x) => (int8[N] y) <float s = {0.500009}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }"
    near_a_tie = {"x": np.array([0.7500135, 1], np.float32)}
    result = across(text, "tract", inputs=[near_a_tie], samples_only=True)
    assert (result.verdict, result.measurement.gap) == ("equivalent", 1)


@pytest.mark.parametrize(
    "text",
    [
        'g (float[N,1] x) => (float[M,3] y) <float[2] s = {2, 3}> { y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, "", s) }',
        "g (float[1,3] x) => (int64[1,1] y) <float big = {3e38}> { c = Mul(big, big)  a = Add(x, c)  s = Softmax(a)  y = ArgMin<axis=1>(s) }",
        "g (float[8,32] x) => (float[8,32] y) { y = Softplus(x) }",
    ],
)
def test_what_a_kernel_may_round_or_order_otherwise_is_at_most_a_drift(text):
    assert across(text, "openvino-runtime", diagnose_time=0, out=None).verdict != "different"


def test_an_operator_that_a_runtime_lacks_is_named():
    result = across("g (float[N,2,2] x) => (float[N] y) { a = Neg(x)  y = Det(a) }", "tract")
    assert (result.verdict, result.fault) == ("skipped", "Det")


def test_a_pass_is_checked_on_another_runtime():
    assert equiv.check(HEADER + NOP_RELU, drop_relu, providers="tract").exit_code == 0
    assert equiv.check(HEADER + RELU, drop_relu, providers="tract").exit_code == 1


def test_they_are_listed_and_are_no_part_of_all():
    listing = run("providers").stdout
    assert all(f"\n{name} " in listing for name in ("tvm", "tract", "openvino-runtime"))
    assert {result.provider for result in equiv.compare(RELU, RELU).results} == {"cpu"}


def test_openvinos_telemetry_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w')")
    Path("m.onnxtxt").write_text(HEADER + DISAGREEMENTS["openvino-runtime"][1])
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = run("check", "m.onnxtxt", "--cross-provider", "--providers", "openvino-runtime", env=environment)
    assert (done.returncode, (tmp_path / "loaded").exists()) == (1, False)


def test_fuzzing_gives_causes_that_their_scripts_confirm():
    done, results = run_for_results("fuzz", "--cross-provider", "--providers", "tract", "--time", 25, "--jobs", 1)
    assert (done.returncode, all(result["cause"].startswith("tract: ") for result in results)) == (1, True)
    for result in results:
        script = Path(result["reproducer"], "reproduce.py")
        assert subprocess.run([sys.executable, script], capture_output=True).returncode not in (0, 2)
