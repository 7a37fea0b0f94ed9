import numpy as np
import pytest
from support import NO_RELU, NOP_RELU, RELU, drop_relu, model, normal

from equiv.testing import (
    assert_equivalent,
    assert_pass_does_not_fire,
    assert_pass_preserves,
    assert_pass_preserves_corpus,
    corpus,
)


def test_a_closure_runs_in_this_process():
    seen = []
    assert_pass_preserves(lambda proto: seen.append(drop_relu(proto)), NOP_RELU)
    assert seen


def test_the_message_is_the_whole_story():
    with pytest.raises(AssertionError) as failure:
        assert_pass_preserves(drop_relu, RELU)
    for words in (
        "Relu (",
        "Identity (",
        "[[-1.]]",
        "in the original, and 1.0 in the optimized model",
        "next:",
    ):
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
