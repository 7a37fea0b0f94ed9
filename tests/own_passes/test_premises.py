"""What the passes may not assume: an opset's spelling, NaN that no operand shows, and axes that hold elements."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from equiv.passes.eliminate_nop_clip import EliminateNopClip
from equiv.passes.eliminate_nop_relu import EliminateNopRelu
from equiv.passes.fold_pad_into_maxpool import FoldPadIntoMaxPool

from equiv.graph.interpreter import Interpreter
from equiv.ops.interval import Interval

CONSTANTS = """float zero = {0}, float half = {0.5}, float never = {-inf}, float low = {-1e9}, int64 trips = {2},
    float[4] scale = {1,1,1,1}, float[2] ones = {1,1}, float[2] zeros = {0,0}, float[2,2,1] w = {1,2,3,4},
    int64[6] pads = {0,0,1,0,0,1}, int64[1] first = {0}, int64[1] last = {-1}"""
POOLED = "r = Abs(t)  p = MaxPool<kernel_shape = [2]>(r)  y = Relu(p)"
PADDED = "r = Relu(t)  p = Pad(r, pads)  y = MaxPool<kernel_shape = [2]>(p)"


def model(nodes, shape="[N,2,4]", imports='"" : 21'):
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g (float{shape} x, bool[4] keep) => (y) <{CONSTANTS}> {{{nodes}}}"
    )


def fires(rewrite, proto):
    return rewrite()(ir.from_proto(proto)).modified


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
@pytest.mark.parametrize("imports", ['"ai.onnx" : 21', '"" : 9, "ai.onnx" : 21', '"ai.onnx" : 9, "" : 21'])
def test_the_standard_domain_has_two_names(imports, domain):
    active, idle = (model(f"t = {op}(x)  y = Clip(t, zero, half)", imports=imports) for op in ("Tanh", "Identity"))
    idle.graph.node[0].CopyFrom(onnx.helper.make_node("Clip", ["x", "zero", "half"], ["t"]))
    for node in (*active.graph.node, *idle.graph.node):
        node.domain = domain
    assert not fires(EliminateNopClip, active)
    assert fires(EliminateNopClip, idle)
    fact = Interpreter(active).trace({"N": 3}).facts["y"]
    assert (fact.shape, fact.interval) == ((3, 2, 4), Interval(0, 0.5))


def test_the_last_import_counts():
    proto = model("t = Tanh(x)  y = Clip<min = 0.0, max = 0.5>(t)", imports='"" : 21, "ai.onnx" : 9')
    assert not fires(EliminateNopClip, proto)
    assert Interpreter(proto).trace().facts["y"].interval == Interval(0, 0.5)


#: Each makes NaN of some finite x, and does not once the first text is replaced by the second.
SOURCES = {
    "masked Softmax": ("m = Where(keep, x, never)  t = Softmax(m)", "never", "low"),
    "mask added": ("m = Where(keep, zero, never)  a = Add(x, m)  t = Softmax(a)", "never", "low"),
    "mask cast": ("h = Cast<to = 10>(low)  m = Cast<to = 1>(h)  a = Add(x, m)  t = Softmax(a)", "low", "half"),
    "LayerNormalization": ("t = LayerNormalization<epsilon = 0.0>(x, scale)", "0.0", "1e-12"),
    "InstanceNormalization": ("t = InstanceNormalization<epsilon = 0.0>(x, ones, zeros)", "0.0", "1e-5"),
    "BatchNormalization": ("t = BatchNormalization<epsilon = 0.0>(x, ones, ones, ones, zeros)", "0.0", "1e-5"),
    "Inf - Inf": ("m = Where(keep, zero, never)  d = Sub(m, never)  t = Add(x, d)", "Sub", "Add"),
    "0 * Inf": ("t = Mul(x, never)", "never", "low"),
    "Sin": ("a = Add(x, never)  t = Sin(a)", "Sin", "Tanh"),
    "Conv": ("a = Where(keep, x, never)  t = Conv(a, w)", "never", "low"),
    "mean of nothing": ("m = ReduceMean(x, first)  t = Add(x, m)", "first", "last"),
    "no rule": ("t = MeanVarianceNormalization<axes = [2]>(x)", "MeanVarianceNormalization<axes = [2]>", "Neg"),
}


@pytest.mark.parametrize(("rewrite", "rest"), [(EliminateNopRelu, POOLED), (FoldPadIntoMaxPool, PADDED)])
@pytest.mark.parametrize("case", SOURCES)
def test_nan_is_followed(case, rewrite, rest):
    nodes, old, new = SOURCES[case]
    assert not fires(rewrite, model(f"{nodes}  {rest}"))
    assert fires(rewrite, model(f"{nodes.replace(old, new)}  {rest}"))


@pytest.mark.parametrize(
    ("use", "expected"), [("a = Add(x, big)  t = Softmax(a)", False), ("t = MatMul(x, big)", True)]
)
def test_an_unread_constant_may_be_a_mask(use, expected):
    proto = model(f"{use}  {POOLED}", "[N,100,100]")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((100, 100), np.float32), "big"))
    assert fires(EliminateNopRelu, proto) == expected


BODIES = {
    "Loop": 'z = Loop(trips, "", s) <body = b (int64 i, bool go, float[N,2,4] t) => (bool go, y) {{ {} }}>',
    "Scan": "z = Scan(s, s) <num_scan_inputs = 1, body = b (float[N,2,4] t, float[2,4] row) => (y) {{ {} }}>",
    "SequenceMap": "q = SequenceConstruct(s)  z = SequenceMap(q) <body = b (float[N,2,4] t) => (y) {{ {} }}>",
}


@pytest.mark.parametrize("case", BODIES)
def test_nan_enters_a_body(case):
    proto = model(f"s = Sqrt(x)  {BODIES[case].format(POOLED)}")
    proto.graph.output[0].name = "z"
    assert not fires(EliminateNopRelu, proto)
    assert Interpreter(proto).trace().facts["t"].interval.nan


@pytest.mark.parametrize(
    ("shape", "expected"), [("[N,2,L]", False), ("[1,2,0]", False), ("[]", False), ("[N,C,1]", True)]
)
def test_a_padded_axis_must_hold_elements(shape, expected):
    assert fires(FoldPadIntoMaxPool, model(f"t = Neg(x)  {PADDED}", shape)) == expected


def test_only_padded_axes_need_a_size():
    proto = model("r = Relu(x)  p = Pad(r, both, zero, last)  y = MaxPool<kernel_shape = [2, 2]>(p)", "[N,2,H,4]")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 1]), "both"))
    assert fires(FoldPadIntoMaxPool, proto)
