"""Run under `tox -e webgpu`, `tox -e openvino`, or `pytest -m cuda` on a machine with a GPU."""

import numpy as np
import pytest
from support import ROOT, compared, drop_relu, model, normal, operators, run_script

import equiv

LAYER = "g (float[N,32] x) => (float[N,32] y) { h = MatMul(x, w)  s = %s(h)  r = Relu(s)  y = MatMul(r, w) }"


@pytest.fixture(
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("webgpu", "openvino", "cuda")]
)
def provider(request):
    return request.param


def test_a_sound_pass_is_equivalent_with_nodes_really_there(provider):
    (result,) = equiv.check(
        model(LAYER % "Sigmoid", w=normal(32, 32)), "eliminate_nop_relu", providers=provider
    ).results
    assert (result.verdict, result.nodes_on_provider, result.nodes) == ("equivalent", 3, 3)


def test_a_result_says_what_was_measured(provider):
    same = model(LAYER % "Sigmoid", w=normal(32, 32))
    assert compared(same, same, providers=provider, examples=1).notes[0].startswith(f"{provider}, measured: float32")


def test_a_fault_that_needs_a_special_value_shows(provider):
    text = "g (float[N,4] x) => (float[N,4] y) { %s }"
    bodies = "p = IsNaN(x)  m = Where(p, zero, x)  y = Add(m, one)", "y = Add(x, one)"
    pair = (model(text % body, zero=np.float32(0), one=np.float32(1)) for body in bodies)
    result = compared(*pair, providers=provider)
    assert (result.label, "NaN" in result.message) == ("different (values)", True)


def test_an_overflow_in_real_half_precision_fails_only_a_sample_that_meets_it(provider):
    row = np.zeros((1, 64), np.float16)
    row[0, 4:6] = -120, 230  # each square fits, and their sum does not
    pair = sorted((ROOT / "tests/pairs/equivalent/fp16-layernorm-fuse").iterdir(), reverse=True)
    assert not compared(*pair, providers=provider).fails(strict=False)
    result = compared(*pair, providers=provider, inputs=[{"x": row}], samples_only=True)
    # WebGPU sums in float16, so there the original's variance is Inf, and fusing it changes the user's result.
    overflows = result.verdict == "different" and "after ReduceMean overflows" in result.message
    assert overflows if provider == "webgpu" else overflows or not result.fails(strict=False)


def test_a_nan_that_only_the_provider_loses_is_no_drift(provider):
    text = "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  y = %s(a) }"
    assert compared(text % "Relu", text % "Identity", providers=provider, strict=True).verdict == "equivalent"


def test_an_index_out_of_range_is_no_evidence(provider):
    text = "g (int64[3] i) => (float[3] y) { j = %s  y = Gather(table, j) }"
    weights = {"table": normal(4), "last": np.int64(3), "first": np.int64(-4)}
    pair = (model(text % each, **weights) for each in ("Identity(i)", "Clip(i, first, last)"))
    samples = [{"i": np.array([0, 1, 2])}, {"i": np.array([0, 1, 9])}]
    assert compared(*pair, providers=provider, inputs=samples, examples=20).verdict == "equivalent"


def test_a_wrong_pass_is_different_on_every_provider(provider):
    results = equiv.check(model(LAYER % "Tanh", w=normal(32, 32)), drop_relu).results
    (result,) = (entry for entry in results if entry.provider == provider)
    assert (result.verdict, result.nodes_on_provider > 0, set(result.shows_on)) == (
        "different",
        True,
        {"cpu", provider},
    )
    done = run_script(result.reproducer)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (1, ["DIFFERENT"]), done.stderr


def test_a_provider_that_takes_no_node_is_skipped(provider):
    text = "g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }"
    report = equiv.compare(text, text, providers=provider)
    assert (report.results[0].verdict, report.exit_code) == ("skipped", 3)


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/pairs/equivalent").iterdir()), ids=lambda folder: folder.name)
def test_no_false_alarm(provider, folder):
    assert compared(*sorted(folder.iterdir(), reverse=True), providers=provider, examples=40).verdict in (
        "equivalent",
        "drift",
    )


def test_the_convtranspose_gradient_agrees_with_the_cpu(provider):
    (result,) = equiv.check(
        "corpus:field/convtranspose_gradient", providers=provider, cross_provider=True, examples=16
    ).results
    assert result.verdict == "equivalent"
    assert result.measurement.run_to_run < result.measurement.suggested_atol
    assert result.measurement.unit_scale_atol < 0.01


def test_a_disagreement_is_reduced_to_its_node(provider):
    if provider == "cuda":
        pytest.skip("it is not known to disagree on Relu")
    text = "g (float[N,4] x) => (float[N,4] y) { a = Neg(x)  b = Add(a, a)  c = Relu(b)  d = Add(c, c)  y = Neg(d) }"
    (result,) = equiv.check(text, providers=provider, cross_provider=True).results
    assert (result.culprit, operators(f"{result.reproducer}/original.onnx")) == (f"{provider}:Relu", ["Relu"])
