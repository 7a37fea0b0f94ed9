import pytest
from equiv.passes.eliminate_nop_relu import EliminateNopRelu

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves


def relu_after(nodes, constants="", inputs="", opset=21):
    return f"""
    <ir_version: 10, opset_import: ["" : {opset}, "other" : 1]>
    g (float[N,2,4] x {inputs}) => (float[?,?,?] y) <{constants}> {{
        {nodes}
        y = Relu(t)
    }}"""


QUANTIZED = "q = QuantizeLinear(x, scale, zero)  t = DequantizeLinear(q, scale, zero)"
THROUGH_INT8 = "i = Cast<to = 3>(x)  a = {}  t = Cast<to = 1>(a)"

NEVER_NEGATIVE = {
    "relu": relu_after("t = Relu(x)"),
    "sigmoid": relu_after("t = Sigmoid(x)"),
    "abs": relu_after("t = Abs(x)"),
    "softmax": relu_after("t = Softmax(x)"),
    "square": relu_after("t = Mul(x, x)"),
    "clip from zero": relu_after("t = Clip(x, zero)", "float zero = {0}"),
    "clip by attribute": relu_after("t = Clip<min = 0.0>(x)", opset=9),
    "clip by Constant node": relu_after("zero = Constant<value_float = 0.0>()  t = Clip(x, zero)"),
    "max pool": relu_after("r = Relu(x)  t = MaxPool<kernel_shape = [2], pads = [1, 1]>(r)"),
    "average pool": relu_after("r = Relu(x)  t = AveragePool<kernel_shape = [2]>(r)"),
    "reshape": relu_after("e = Exp(x)  p = Transpose(e)  t = Reshape(p, to)", "int64[3] to = {-1, 2, 2}"),
    "arithmetic": relu_after("s = Tanh(x)  a = Add(s, two)  t = Div(a, two)", "float two = {2}"),
    "int8 from -128": relu_after(QUANTIZED, "float scale = {0.3}, int8 zero = {-128}"),
    "uint8 without zero point": relu_after("q = QuantizeLinear(x, s)  t = DequantizeLinear(q, s)", "float s = {0.3}"),
    "per axis": relu_after(QUANTIZED, "float[2] scale = {0.3, 2}, int8[2] zero = {-128, -128}"),
}

MAYBE_NEGATIVE = {
    "input": relu_after("t = Identity(x)"),
    "tanh": relu_after("t = Tanh(x)"),
    "tanh plus one, as the kernel passes -1": relu_after("s = Tanh(x)  t = Add(s, one)", "float one = {1}"),
    "one minus sigmoid, as the kernel passes 1": relu_after("s = Sigmoid(x)  t = Sub(one, s)", "float one = {1}"),
    "clip from just below zero": relu_after("t = Clip(x, low)", "float low = {-1e-30}"),
    "clip with crossed bounds": relu_after("t = Clip(x, low, high)", "float low = {0}, float high = {-1}"),
    "clip from a default": relu_after("t = Clip(x, low)", "float low = {0}", inputs=", float low"),
    "one negative operand": relu_after("r = Relu(x)  t = Concat<axis = 0>(r, x)"),
    "negative fill": relu_after("r = Relu(x)  t = Pad(r, p, fill)", "int64[6] p = {0,0,1,0,0,1}, float fill = {-1}"),
    "reduction of nothing": relu_after("r = Relu(x)  t = ReduceMax(r)"),
    "window of padding": relu_after("r = Relu(x)  t = MaxPool<kernel_shape = [2], dilations = [5], pads = [1, 1]>(r)"),
    "max pool of NaN": relu_after("r = Sqrt(x)  t = MaxPool<kernel_shape = [2]>(r)"),
    "abs of the lowest integer": relu_after(THROUGH_INT8.format("Abs(i)")),
    "square that wraps": relu_after(THROUGH_INT8.format("Mul(i, i)")),
    "int8 from -127": relu_after(QUANTIZED, "float scale = {0.3}, int8 zero = {-127}"),
    "one axis from -127": relu_after(QUANTIZED, "float[2] scale = {0.3, 2}, int8[2] zero = {-128, -127}"),
    "negative scale": relu_after(QUANTIZED, "float scale = {-0.3}, int8 zero = {-128}"),
    "scale from the caller": relu_after(QUANTIZED, "int8 zero = {-128}", inputs=", float scale"),
    "Sigmoid of another domain": relu_after("t = other.Sigmoid(x)"),
    "Relu of another domain": relu_after("t = Sigmoid(x)").replace("Relu", "other.Relu"),
}


@pytest.mark.parametrize("case", NEVER_NEGATIVE)
def test_fires(case):
    assert_pass_preserves(EliminateNopRelu(), NEVER_NEGATIVE[case])


@pytest.mark.parametrize("case", MAYBE_NEGATIVE)
def test_refuses(case):
    assert_pass_does_not_fire(EliminateNopRelu(), MAYBE_NEGATIVE[case])


def test_refuses_a_loop_carried_value_that_only_starts_non_negative():
    assert_pass_does_not_fire(
        EliminateNopRelu(),
        """
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[N] x) => (float[N] y) <int64 trips = {2}> {
            start = Abs(x)
            y = Loop(trips, "", start) <body = body (int64 i, bool go, float[N] v) => (bool again, float[N] w) {
                again = Identity(go)
                r = Relu(v)
                w = Neg(r)
            }>
        }""",
    )
