"""Names, scopes and clean-up, seen through the passes that rely on them."""

import onnx_ir as ir
import pytest
from equiv.passes.eliminate_nop_clip import EliminateNopClip
from equiv.passes.eliminate_nop_relu import EliminateNopRelu
from equiv.passes.eliminate_redundant_requantize import EliminateRedundantRequantize
from equiv.passes.fold_pad_into_maxpool import FoldPadIntoMaxPool
from equiv.passes.merge_transposes import MergeTransposes

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves


def graph(nodes, outputs="float[N] y", constants=""):
    return f"""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N] x, bool k) => ({outputs}) <{constants}> {{ {nodes} }}"""


def branches(then, output="y"):
    return f"""{output} = If(k) <
        then_branch = a () => (float[N] o) {{ {then} }},
        else_branch = b () => (float[N] p) {{ p = Neg(x) }}>"""


def loop_that_hides_t(nodes, dtype="float[N]"):
    return f"""y = Loop(trips, "", x) <body = body (int64 i, bool go, {dtype} t) => (bool again, {dtype} w) {{
        again = Identity(go)
        {nodes}
    }}>"""


TRIPS = "int64 trips = {2}"

SURGERY = {
    "inner value": (graph("t = Abs(x)  r = Relu(t)  y = Add(r, r)"), "Abs Add"),
    "output": (graph("t = Abs(x)  y = Relu(t)"), "Abs"),
    "output that is read again": (graph("t = Abs(x)  y = Relu(t)  z = Add(t, y)", "float[N] y, float[N] z"), "Abs Add"),
    "both are outputs": (graph("t = Abs(x)  y = Relu(t)", "float[N] y, float[N] t"), "Abs Identity"),
    "two outputs": (graph("t = Abs(x)  y = Relu(t)  z = Relu(t)", "float[N] y, float[N] z"), "Abs Identity"),
    "initializer to output": (graph("y = Relu(c)", "float[2] y", "float[2] c = {1, 2}"), "Identity"),
    "inside a branch": (graph(branches("t = Abs(x)  o = Relu(t)")), "If Abs Neg"),
    "outer value to branch output": (graph("t = Abs(x)  " + branches("o = Relu(t)")), "Abs If Identity Neg"),
    "read in a branch": (graph("t = Abs(x)  r = Relu(t)  " + branches("o = Sin(r)")), "Abs If Sin Neg"),
    "source is hidden in a loop": (
        graph("t = Abs(x)  r = Relu(t)  " + loop_that_hides_t("w = Sub(r, t)"), constants=TRIPS),
        "Abs Identity Loop Identity Sub",
    ),
    "dead before": (graph("t = Abs(x)  dead = Sin(t)  y = Relu(t)"), "Abs Sin"),
}


@pytest.mark.parametrize("case", SURGERY)
def test_bypass(case):
    text, expected = SURGERY[case]
    assert_pass_preserves(EliminateNopRelu(), text)
    model = EliminateNopRelu()(ir.from_onnx_text(text)).model
    assert " ".join(node.op_type for node in model.graph.all_nodes()) == expected


def test_an_output_name_does_not_move_above_a_subgraph_that_defines_it():
    nodes = "t = Abs(x)  " + branches("y = Sin(x)  o = Cos(y)", output="z") + "  y = Relu(t)"
    model = EliminateNopRelu()(ir.from_onnx_text(graph(nodes, "float[N] y, float[N] z"))).model
    assert [(node.op_type, node.outputs[0].name) for node in model.graph] == [
        ("Abs", "t"),
        ("If", "z"),
        ("Identity", "y"),
    ]


@pytest.mark.parametrize(
    ("the_pass", "dtype", "outer", "inner"),
    [
        (MergeTransposes(), "float", "t = Neg(x)  u = Transpose(t)", "w = Transpose(u)"),
        (FoldPadIntoMaxPool(), "float", "t = Abs(x)  u = Pad(t, p)", "w = MaxPool<kernel_shape = [2]>(u)"),
        (
            EliminateRedundantRequantize(),
            "uint8",
            "t = Add(x, x)  u = DequantizeLinear(t, s)",
            "w = QuantizeLinear(u, s)",
        ),
    ],
)
def test_a_node_is_not_pointed_at_a_name_that_its_subgraph_hides(the_pass, dtype, outer, inner):
    text = f"""
    <ir_version: 10, opset_import: ["" : 21]>
    g ({dtype}[1,1,4] x) => ({dtype}[1,1,4] y) <{TRIPS}, int64[6] p = {{0,0,1,0,0,0}}, float s = {{2}}> {{
        {outer}
        {loop_that_hides_t(inner, f"{dtype}[1,1,4]")}
    }}"""
    assert_pass_does_not_fire(the_pass, text)
    assert_pass_preserves(the_pass, text.replace("[1,1,4] t)", "[1,1,4] carried)"))


def test_only_what_the_rewrite_orphaned_is_removed():
    text = graph(
        "zero = Constant<value_float = 0.0>()  top = Identity(six)  t = Sigmoid(x)  c = Clip(t, zero, top)"
        "  u = Clip(c, low, two)  y = Mul(u, two)",
        constants="float six = {6}, float low = {-1}, float two = {2}, float never_used = {1}",
    )
    result = EliminateNopClip()(ir.from_onnx_text(text)).model.graph
    assert [node.op_type for node in result] == ["Sigmoid", "Mul"]
    assert list(result.initializers) == ["two", "never_used"]


def test_an_orphaned_default_stays_in_the_interface_and_an_orphaned_subgraph_frees_what_it_read():
    text = """
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N] x, bool k) => (float[N] y) <bool k = {1}, float c = {3}, float top = {2}> {
        n = Neg(c)
        picked = If(k) <then_branch = a () => (float o) { o = Sin(n) }, else_branch = b () => (float p) { p = Cos(n) }>
        count = Size(picked)
        r = Cast<to = 1>(count)
        low = Neg(r)
        t = Sigmoid(x)
        y = Clip(t, low, top)
    }"""
    result = EliminateNopClip()(ir.from_onnx_text(text)).model.graph
    assert [node.op_type for node in result] == ["Sigmoid"]
    assert list(result.initializers) == ["k"]
    assert [value.name for value in result.inputs] == ["x", "k"]
