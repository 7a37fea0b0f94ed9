import onnx_ir as ir
import pytest
from equiv.passes.fold_pad_into_maxpool import FoldPadIntoMaxPool

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves


def graph(before="r = Relu(x)", pad="Pad(r, p)", pool="", pads="0,0,1,0, 0,0,2,1", inputs="", outputs="", opset=21):
    return f"""
    <ir_version: 10, opset_import: ["" : {opset}, "other" : 1]>
    g (float[N,2,5,6] x {inputs}) => (float[?,?,?,?] y {outputs})
    <int64[{pads.count(",") + 1}] p = {{{pads}}}, float one = {{1}}, float low = {{-2}}, int64[2] axes = {{-1, 2}}> {{
        {before}
        t = {pad}
        y = MaxPool<kernel_shape = [3, 3] {pool}>(t)
    }}"""


OLD_PADS = "pads = [0, 0, 1, 0, 0, 0, 2, 1]"

FOLDS = {
    "zero fill": graph(),
    "strides": graph(pool=", strides = [2, 3]"),
    "pool has pads": graph(pool=", pads = [1, 1, 0, 1]"),
    "axes": graph(pad='Pad(r, p, "", axes)', pads="1,0, 2,1"),
    "fill below the range": graph("r = Tanh(x)", "Pad(r, p, low)"),
    "fill of minus infinity": graph("r = Neg(x)  fill = Constant<value_float = -inf>()", "Pad(r, p, fill)"),
    "Constant pads": graph("r = Abs(x)  c = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>()", "Pad(r, c)"),
    "attributes": graph(pad=f"Pad<{OLD_PADS}>(r)", opset=10),
    "Pad has another reader": graph(outputs=", float[?,?,?,?] t"),
    "Indices named nothing": graph().replace("y = MaxPool", 'y, "" = MaxPool'),
}

REFUSALS = {
    "negative input": graph("r = Tanh(x)"),
    "input may be NaN": graph("r = Sqrt(x)"),
    "positive fill": graph(pad="Pad(r, p, one)"),
    "positive fill by attribute": graph(pad=f"Pad<{OLD_PADS}, value = 2.0>(r)", opset=10),
    "fill is NaN": graph("r = Relu(x)  fill = Constant<value_float = nan>()", "Pad(r, p, fill)"),
    "fill is a default": graph(pad="Pad(r, p, low)", inputs=", float low"),
    "pads are a default": graph(inputs=", int64[8] p"),
    "axes are a default": graph(pad='Pad(r, p, "", axes)', pads="1,0, 2,1", inputs=", int64[2] axes"),
    "reflect": graph(pad='Pad<mode = "reflect">(r, p)'),
    "crop": graph(pads="0,0,-1,0, 0,0,0,1"),
    "channel axis": graph(pads="0,1,0,0, 0,0,0,0"),
    "batch axis": graph(pads="0,0,0,0, 1,0,0,0"),
    "as large as the kernel": graph(pads="0,0,3,0, 0,0,0,0"),
    "as large together": graph(pool=", pads = [0, 0, 1, 0]"),
    "dilations": graph(pool=", dilations = [1, 2]"),
    "ceil_mode": graph(pool=", ceil_mode = 1, strides = [2, 2]"),
    "auto_pad": graph(pool=', auto_pad = "SAME_UPPER"'),
    "Indices": graph(outputs=", int64[?,?,?,?] i").replace("y = MaxPool", "y, i = MaxPool"),
    "AveragePool": graph().replace("MaxPool", "AveragePool"),
    "Pad of another domain": graph(pad="other.Pad(r, p)"),
    "MaxPool of another domain": graph().replace("MaxPool", "other.MaxPool"),
}

MALFORMED = {
    "too few pads": graph(pads="1,1"),
    "too few pool pads": graph(pool=", pads = [0, 0]"),
    "axis twice": graph(pad='Pad(r, p, "", axes)', pads="1,0, 2,1").replace("{-1, 2}", "{-1, 3}"),
    "axis out of range": graph(pad='Pad(r, p, "", axes)', pads="1,0, 2,1").replace("{-1, 2}", "{-1, 6}"),
}


@pytest.mark.parametrize("case", FOLDS)
def test_fires(case):
    assert_pass_preserves(FoldPadIntoMaxPool(), FOLDS[case])


@pytest.mark.parametrize("case", REFUSALS)
def test_refuses(case):
    assert_pass_does_not_fire(FoldPadIntoMaxPool(), REFUSALS[case])


@pytest.mark.parametrize("case", MALFORMED)
def test_refuses_malformed_operands(case):
    assert not FoldPadIntoMaxPool()(ir.from_onnx_text(MALFORMED[case])).modified
