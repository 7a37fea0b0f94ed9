import onnx_ir as ir
import pytest
from equiv.passes.fold_batchnorm_into_conv import FoldBatchNormIntoConv

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves

CONSTANTS = {
    "w": "float[2,2,2] w = {1, -2, 0.5, 3, -1, 0.25, 2, 1.5}",
    "b": "float[2] b = {0.5, -1}",
    "scale": "float[2] scale = {1.5, -0.5}",
    "bias": "float[2] bias = {0.1, 2}",
    "mean": "float[2] mean = {-0.3, 0.7}",
    "var": "float[2] var = {0.01, 4}",
}
CONV = "t = Conv(x, w, b)"
NORM = "y = BatchNormalization(t, scale, bias, mean, var)"


def graph(conv=CONV, norm=NORM, inputs="", outputs="", opset=21, ir_version=10, **constants):
    return f"""
    <ir_version: {ir_version}, opset_import: ["" : {opset}, "other" : 1]>
    g (float[N,2,5] x {inputs}) => (float[N,2,4] y {outputs})
    <{", ".join(filter(None, (CONSTANTS | constants).values()))}> {{
        {conv}
        {norm}
    }}"""


def norm_with(attributes):
    return NORM.replace("(", f"<{attributes}>(")


def in_branch(nodes):
    return f"""y = If(k) <
        then_branch = a () => (float[N,2,4] o) {{ {nodes.replace("y =", "o =")} }},
        else_branch = e () => (float[N,2,4] p) {{ p = Conv(x, w) }}>"""


AS_INPUTS = "".join(", " + declaration.split(" =")[0] for declaration in CONSTANTS.values())

FOLDS = {
    "with bias": graph(),
    "without bias": graph("t = Conv(x, w)"),
    "bias named nothing": graph('t = Conv(x, w, "")'),
    "epsilon": graph(norm=norm_with("epsilon = 0.1")),
    "groups": graph("t = Conv<group = 2>(x, w)", w="float[2,1,2] w = {1, -2, 0.5, 3}"),
    "Constant tensor": graph(f"scale = Constant<value = float[2] {{2, 3}}>()  {CONV}", scale=None),
    "Constant list, after the Conv": graph(f"{CONV}  scale = Constant<value_floats = [2.0, 3.0]>()", scale=None),
    "through Identity": graph(f"copy = Identity(var)  scale = Identity(copy)  {CONV}", scale=None),
    "shared weight": graph(f"{CONV}  z = Conv(x, w, b)", outputs=", float[N,2,4] z"),
    "name already taken": graph(f"{CONV}  y_weight = Neg(x)", outputs=", float[N,2,5] y_weight"),
    "twice": graph("u = Conv(x, w)  t = BatchNormalization(u, scale, bias, mean, var)"),
    "in a subgraph": graph("", in_branch(f"{CONV}  {NORM}"), inputs=", bool k"),
    "IR 3, where inputs with initializers are constants": graph(inputs=AS_INPUTS, opset=8, ir_version=3),
}

REFUSALS = {
    "ConvTranspose": graph("t = ConvTranspose<pads = [1, 1]>(x, w)"),
    "Conv of another domain": graph("t = other.Conv(x, w)"),
    "norm of another domain": graph(norm=NORM.replace("Batch", "other.Batch")),
    "second reader": graph(f"{CONV}  z = Neg(t)", outputs=", float[N,2,4] z"),
    "Conv is an output": graph(outputs=", float[N,2,4] t"),
    "Conv is outside the subgraph": graph(norm=in_branch(NORM), inputs=", bool k"),
    "weight is an input": graph(inputs=", float[2,2,2] w", w=None),
    "weight is a default": graph(inputs=", float[2,2,2] w"),
    "Conv bias is a default": graph(inputs=", float[2] b"),
    "mean is a default": graph(inputs=", float[2] mean"),
    "default through Identity": graph(
        f"scale = Identity(k)  {CONV}", inputs=", float[2] k", scale="float[2] k = {1, 2}"
    ),
    "training_mode": graph(norm=norm_with("training_mode = 1").replace("y =", "y, m, v =")),
    "training by outputs": graph(norm=NORM.replace("y =", "y, m, v, saved_m, saved_v ="), opset=9),
    "training by is_test": graph(opset=6),
    "not spatial": graph(norm=norm_with("spatial = 0"), opset=7),
    "parameter of another length": graph(opset=9, scale="float[1] scale = {2}"),
    "negative variance": graph(var="float[2] var = {-1, 1}"),
    "overflow": graph(scale="float[2] scale = {1e38, 1}"),
    "half precision": """
        <ir_version: 10, opset_import: ["" : 21]>
        g (float16[N,1,5] x) => (float16[N,1,5] y) <float16[1,1,1] w = {15360}, float16[1] p = {15360}> {
            t = Conv(x, w)
            y = BatchNormalization(t, p, p, p, p)
        }""",
}


@pytest.mark.parametrize("case", FOLDS)
def test_fires(case):
    assert_pass_preserves(FoldBatchNormIntoConv(), FOLDS[case])


@pytest.mark.parametrize("case", REFUSALS)
def test_refuses(case):
    assert_pass_does_not_fire(FoldBatchNormIntoConv(), REFUSALS[case])


@pytest.mark.parametrize("case", ["with bias", "Constant tensor", "through Identity"])
def test_leaves_one_conv_and_its_two_constants(case):
    result = FoldBatchNormIntoConv()(ir.from_onnx_text(FOLDS[case])).model.graph
    assert [node.op_type for node in result] == ["Conv"]
    assert list(result.initializers) == ["y_weight", "y_bias"]


def test_ir_3_loses_the_inputs_of_the_folded_constants():
    model = ir.from_onnx_text(graph(inputs=AS_INPUTS, opset=8, ir_version=3))
    assert [value.name for value in FoldBatchNormIntoConv()(model).model.graph.inputs] == ["x"]
