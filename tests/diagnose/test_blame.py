from pathlib import Path

import pytest
from support import DROP_RELU, operators, run_script

import equiv
from equiv.testing import corpus


def finding(source, passes):
    return equiv.check(source, passes, providers="cpu", jobs=1).results[0]


def guilty_pass(entry):
    return next(tag for tag in entry.tags if ":" in tag)


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(
            entry, id=entry.name, marks=[pytest.mark.long if index % 2 else pytest.mark.slow] * bool(index % 16)
        )
        for index, entry in enumerate(corpus("bugs"))
    ],
)
def test_a_real_bug_is_pinned_on_its_pass_and_shown_without_equiv(entry):
    family = guilty_pass(entry).partition(":")[0]
    result = finding(
        entry,
        f"onnxoptimizer:nop+{guilty_pass(entry)}+set_unique_name_for_nodes"
        if family == "onnxoptimizer"
        else f"{family}:default",
    )
    assert result.fails()
    assert result.culprit == guilty_pass(entry) or (
        guilty_pass(entry).endswith(":default") and result.culprit.startswith(family)
    )
    assert run_script(result.reproducer).returncode != 0
    assert "while the fault is there, and prints" in Path(result.reproducer, "report.md").read_text()


def test_a_bug_that_takes_two_passes():
    text = "g (float[N,3] x) => (int64[K] y) { t = Softmax<axis = 1>(x)  l = Log(t)  y = Shape(l) }"
    spec = "eliminate_identity+fuse_consecutive_log_softmax+eliminate_nop_cast+eliminate_shape_op"
    found = finding(text, spec)
    assert found.culprit == "onnxoptimizer:fuse_consecutive_log_softmax+onnxoptimizer:eliminate_shape_op"
    assert "fuse_consecutive_log_softmax-eliminate_shape_op" in found.reproducer


def test_a_fault_of_the_round_trip_is_nobody_elses():
    text = "g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }"
    results = equiv.check(text, "fuse_qkv,eliminate_identity", providers="cpu").results
    assert {(result.label, result.culprit) for result in results} == {("different (invalid)", "onnxoptimizer:nop")}


def test_a_sound_pass_that_only_prepares_the_ground_is_not_blamed():
    Path("mine.py").write_text(
        DROP_RELU
        + "\ndef to_relu(model):\n    model.graph.node[0].op_type = 'Relu'\n    del model.graph.node[0].attribute[:]"
    )
    text = "g (float[N] x) => (float[N] y) { y = ThresholdedRelu<alpha = 0.0>(x) }"
    result = finding(text, "mine.py:to_relu+mine.py:drop_relu")
    assert (result.culprit, operators(f"{result.reproducer}/original.onnx")) == ("mine.py:drop_relu", ["Relu"])
