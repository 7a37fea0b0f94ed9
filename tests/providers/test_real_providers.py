"""Run under `tox -e webgpu`, `tox -e openvino`, or `pytest -m cuda` on a machine with a GPU."""

import pytest
from support import ROOT, compared, drop_relu, model, normal, operators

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


def test_a_wrong_pass_is_different_on_every_provider(provider):
    results = equiv.check(model(LAYER % "Tanh", w=normal(32, 32)), drop_relu).results
    (result,) = (entry for entry in results if entry.provider == provider)
    assert (result.verdict, result.nodes_on_provider > 0, set(result.shows_on)) == (
        "different",
        True,
        {"cpu", provider},
    )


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
