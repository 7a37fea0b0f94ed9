"""What `Ranges` makes of whole graphs. tests/ranges holds each rule against ONNX Runtime."""

import math

import onnx_ir as ir
import pytest
from equiv.passes._ranges import Ranges

from equiv.ops.interval import Interval

CONSTANTS = "float two = {2}, int8 zero = {-3}"


def analysed(nodes, constants=CONSTANTS, inputs="float[1,1,N] x, float[1,1,N] z"):
    model = ir.from_onnx_text(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({inputs}) => (y) <{constants}> {{{nodes}}}'
    )
    return model, Ranges(model)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Neg(x)", Interval()),
        ("y = Relu(x)", Interval(0, math.inf)),
        ("r = Relu(x)  y = Min(r, two)", Interval(0, 2)),
        ("y = Sqrt(x)", Interval(0, math.inf, nan=True)),
        ("r = Abs(x)  y = Sqrt(r)", Interval(0, math.inf)),
        ("r = Log(x)  m = MatMul(r, z)  y = HardSigmoid(m)", Interval(0, 1, nan=True)),
        ("y = Less(x, z)", Interval(0, 1)),
        ("y = QuantizeLinear(x, two)", Interval(0, 255)),
        ("y = Shape(x)", Interval(0, 2**63 - 1)),
        ("y = Add(zero, zero)", Interval(-6, -6)),
        ("k = Constant<value_ints = [3, -4]>()  y = Identity(k)", Interval(-4, 3)),
        ("k = Constant<value_int = 200>()  y = Cast<to = 3>(k)", Interval(-128, 127)),
        ('y = Constant<value_strings = ["a"]>()', Interval()),
        ("y = Constant<value = float[0] {}>()", Interval()),
    ],
)
def test_exact_intervals(nodes, expected):
    model, ranges = analysed(nodes)
    assert ranges.of(model.graph.outputs[0]) == expected


def test_half_precision_overflows_early():
    model, ranges = analysed("c = Clip(x, two, big)  y = Cast<to = 10>(c)", "float two = {2}, float big = {70000}")
    assert ranges.of(model.graph.outputs[0]).hi == math.inf
