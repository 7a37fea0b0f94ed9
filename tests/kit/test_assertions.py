import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import find, given, settings
from support import NO_RELU, NOP_RELU, RELU, drop_relu, model, normal

from equiv import strategies
from equiv.testing import (
    assert_equivalent,
    assert_pass_does_not_fire,
    assert_pass_preserves,
    assert_pass_preserves_corpus,
    corpus,
)

LOOKUP = "g (int64[N,L] i) => (float[N,L] y) <float[3] t = {1, 2, 3}> { y = Gather(t, i) }"


def test_a_closure_runs_in_this_process():
    seen = []
    assert_pass_preserves(lambda proto: seen.append(drop_relu(proto)), NOP_RELU)
    assert seen


def test_the_message_is_the_whole_story():
    with pytest.raises(AssertionError) as failure:
        assert_pass_preserves(drop_relu, RELU)
    for words in ("Relu (", "Identity (", "[[-1.]]", "gap 1", "noise there 0"):
        assert words in str(failure.value)


def test_a_pass_that_does_not_fire_guards_nothing():
    with pytest.raises(AssertionError, match="did not fire"):
        assert_pass_preserves(drop_relu, NO_RELU)


def test_the_opposite_assertion():
    assert_pass_does_not_fire(drop_relu, NO_RELU)
    with pytest.raises(AssertionError, match="did not leave the model alone"):
        assert_pass_does_not_fire(drop_relu, NOP_RELU)


def test_an_inconclusive_check_fails():
    text = "g (float[N] x) => (float[N] y) <float k = {%s}> { a = Abs(x)  b = Sub(k, a)  y = Log(b) }"
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_equivalent(text % -1, text % -2)


def test_over_the_corpus():
    assert_pass_preserves_corpus("eliminate_nop_relu", corpus("own"))
    with pytest.raises(AssertionError, match="different"):
        assert_pass_preserves_corpus(drop_relu, corpus("eliminate_nop_relu"))
    with pytest.raises(AssertionError, match="fired on none"):
        assert_pass_preserves_corpus(lambda proto: None, corpus("eliminate_nop_relu"))


def test_a_function_as_the_original():
    weight = normal(8, 4)
    export = "g (float[N,8] x) => (float[N,4] y) { h = MatMul(x, w)  y = Tanh(h) }"
    assert_equivalent(lambda x: np.tanh(x @ weight), model(export, w=weight))
    with pytest.raises(AssertionError, match="different"):
        assert_equivalent(lambda x: np.tanh(x @ weight), model(export, w=weight * np.float32(1.001)))


@given(strategies.inputs(LOOKUP, dims={"L": (2, 3)}))
def test_inputs_are_valid(feeds):
    (result,) = ort.InferenceSession(model(LOOKUP).SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, feeds
    )
    assert result.shape[1] in (2, 3)


def test_inputs_shrink():
    assert find(strategies.inputs(RELU), lambda feeds: True)["x"].tolist() == [[0, 0, 0, 0]]
    assert find(strategies.inputs(RELU), lambda feeds: len(feeds["x"]) > 1)["x"].tolist()[0] == [0, 0, 0, 0]


@settings(max_examples=5)
@given(strategies.models(operators=["Relu", "Abs", "Add"]))
def test_models_are_valid_and_an_assertion_works_inside_a_property(proto):
    onnx.checker.check_model(proto, full_check=True)
    assert_equivalent(proto, proto, examples=10)


def test_models_shrink():
    smallest = find(
        strategies.models(operators=["Relu", "Abs", "Add"]), lambda m: any(n.op_type == "Abs" for n in m.graph.node)
    )
    assert [node.op_type for node in smallest.graph.node] == ["Abs"]
