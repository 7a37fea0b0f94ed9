import pytest
from equiv.passes.eliminate_nop_clip import EliminateNopClip

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves


def graph(nodes, inputs="", opset=21, dtype="float", constants=None):
    constants = constants or "float zero = {0}, float one = {1}, float six = {6}, float low = {-6}"
    return f"""
    <ir_version: 10, opset_import: ["" : {opset}, "other" : 1]>
    g ({dtype}[N,4] x {inputs}) => ({dtype}[N,4] y) <{constants}> {{ {nodes} }}"""


IDLE = {
    "same bounds": graph("t = Clip(x, zero, six)  y = Clip(t, zero, six)"),
    "wider bounds": graph("t = Clip(x, zero, one)  y = Clip(t, low, six)"),
    "sigmoid with room": graph("t = Sigmoid(x)  y = Clip(t, zero, six)"),
    "hard sigmoid": graph("t = HardSigmoid(x)  y = Clip(t, zero, one)"),
    "omitted lower bound": graph('t = Tanh(x)  y = Clip(t, "", six)'),
    "omitted upper bound": graph("t = Sigmoid(x)  y = Clip(t, zero)"),
    "infinite upper bound": graph("top = Constant<value_float = inf>()  t = Relu(x)  y = Clip(t, zero, top)"),
    "computed bound": graph("b = HardSigmoid(k)  top = Add(b, six)  t = Tanh(x)  y = Clip(t, low, top)", ", float k"),
    "attributes": graph("t = Tanh(x)  y = Clip<min = -2.0, max = 2.0>(t)", opset=9),
    "whole type": graph("y = Clip(x, a, b)", dtype="int8", constants="int8 a = {-128}, int8 b = {127}"),
    "integer with one bound": graph("y = Clip(x, a)", dtype="uint8", constants="uint8 a = {0}"),
}

ACTIVE = {
    "input": graph("y = Clip(x, zero, six)"),
    "below": graph("t = Tanh(x)  y = Clip(t, zero, six)"),
    "above": graph("t = Relu(x)  y = Clip(t, zero, six)"),
    "disjoint": graph("t = Clip(x, low, zero)  y = Clip(t, one, six)"),
    "crossed bounds": graph("t = Clip(x, zero, one)  y = Clip(t, six, low)"),
    "sigmoid, as the kernel passes 1": graph("t = Sigmoid(x)  y = Clip(t, zero, one)"),
    "omitted bound removes infinity": graph("t = Relu(x)  y = Clip(t, zero)"),
    "omitted attribute removes infinity": graph("t = Relu(x)  y = Clip<min = 0.0>(t)", opset=9),
    "tight attribute": graph("t = Tanh(x)  y = Clip<min = -2.0, max = 0.5>(t)", opset=9),
    "bound is a default": graph("t = Sigmoid(x)  y = Clip(t, zero, six)", ", float six"),
    "bound is an input": graph("t = Sigmoid(x)  y = Clip(t, zero, top)", ", float top"),
    "bound is NaN": graph("top = Constant<value_float = nan>()  t = Sigmoid(x)  y = Clip(t, zero, top)"),
    "one short of int64": graph("y = Clip(x, a)", dtype="int64", constants="int64 a = {-9223372036854775807}"),
    "another domain": graph("t = Sigmoid(x)  y = other.Clip(t, zero, six)"),
}


@pytest.mark.parametrize("case", IDLE)
def test_fires(case):
    assert_pass_preserves(EliminateNopClip(), IDLE[case])


@pytest.mark.parametrize("case", ACTIVE)
def test_refuses(case):
    assert_pass_does_not_fire(EliminateNopClip(), ACTIVE[case])
