"""The script in report.md runs with nothing beside it, fails while the fault is there, and passes once it is gone."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import NO_RELU, RELU, compared, model, normal, pasted_script, run_alone, run_script

import equiv

slow = pytest.mark.slow
EXPAND = """g (float[3] x) => (float[A,3] y) <int64[2] s = {1, 3}, float c = {2}> { e = Expand(x, s)  y = Div(e, c) }"""
SOFTMAX = """<ir_version: 8, opset_import: ["" : 13]> g (float[2,2] x) => (float[2,2] y) { y = Softmax<axis = 0>(x) }"""
PAD = """<ir_version: 8, opset_import: ["" : 10]>
    g (float[2] x) => (float[4] y) { y = Pad<pads = [1, 1], mode = "edge", value = 1.0>(x) }"""
BIAS_GELU = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
    g (float[1,2] x) => (float[1,2] b, float[1,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] c = {1, 2}> {
    p = MatMul(x, w)  b = Add(p, c)  y = com.microsoft.Gelu(b) }"""
TWINS = """g (float[1,1] x, float[1] v) => (float[A,B] y, float[C,D] z) <int64[2] s = {2, 3}> {
    e = Expand(v, s)  y = Div(e, x)  z = Expand(v, s) }"""
EMPTY_SHAPE = """g (float[1,5] x) => (float[A,3] y, int64[0] z) <int64 at = {1}, int64[1] c = {2}, int64[2] k = {2, 3}> {
    s = SplitToSequence<axis = 1>(x, k)  y = SequenceAt(s, at)  z = Shape<start = 2>(c) }"""
RESHAPES = """g (float[1,1,1] x) => (float[1,1,1,1] y) {
    a = Constant<value_ints = [1, 1, 1, 1]>()  r = Reshape<allowzero = 1>(x, a)
    b = Constant<value_ints = [0, 0, 0, 0]>()  y = Reshape(r, b) }"""


def report_of(result):
    return Path(result.reproducer, "report.md").read_text()


def printed_in(report):
    return re.search(r"prints:\n\n```\n(.*?)\n```", report, re.DOTALL)[1]


def checked(source, spec, **options):
    (result,) = equiv.check(source, spec, providers="cpu", jobs=1, **options).results
    return result


def without_the_pass(code, call):
    (line,) = (line for line in code.splitlines() if call in line)
    if "ORT_ENABLE_ALL" in line:
        return code.replace("ORT_ENABLE_ALL", "ORT_DISABLE_ALL")
    if "optimize_model(" in line:
        return code.replace(
            line, "from onnxruntime.transformers.onnx_model import OnnxModel\nwrapped = OnnxModel(model)"
        )
    return code.replace(line, line.replace(line.lstrip(), "pass"))


def assert_fails_as_it_says(result):
    code, report = pasted_script(result.reproducer), report_of(result)
    done = run_alone(code)
    assert done.returncode not in (0, 2), done.stderr
    said = printed_in(report)
    if done.returncode < 0:
        assert "the process dies of SIG" in said
    else:
        assert said.split()[:8] == done.stdout.split()[:8] or said[:40] in done.stderr, done.stderr
    assert not re.search(r"equiv|\._[A-Za-z]|\]\[\d|rules\[\d", code)
    return code


@pytest.mark.parametrize(
    ("source", "spec", "label", "call"),
    [
        ("corpus:pad_maxpool_zero", "fuse_pad_into_pool", "different (values)", "onnxoptimizer.optimize(model)"),
        ("corpus:div_mul_integer", "ort:DivMulFusion", "different (values)", "ORT_ENABLE_ALL)"),
        pytest.param(SOFTMAX, "opset:11", "different (values)", "convert_version(model, 12)", marks=slow),
        pytest.param(PAD, "opset:13", "crashed", "convert_version(model, 11)", marks=slow),
        pytest.param(EXPAND, "onnxscript:ExpandFirst_Div", "different (invalid)", "rewrite(model, rules)", marks=slow),
        pytest.param(
            BIAS_GELU, "ort-transformers:FusionBiasGelu", "different (invalid)", "optimize_model(", marks=slow
        ),
        pytest.param(RESHAPES, "onnxslim:EliminationReshape", "different (invalid)", "skip_optimizations=", marks=slow),
        pytest.param(
            "corpus:clip_clip_disjoint", "onnxscript:default", "different (values)", ".optimize(model)", marks=slow
        ),
        pytest.param("corpus:gemm_mul_shared", "onnxslim:default", "different (values)", "slim(model)", marks=slow),
        pytest.param("corpus:shape_cast_bool", "onnxsim:default", "different (values)", "simplify(model)", marks=slow),
        pytest.param(
            TWINS, "onnxir:CommonSubexpressionEliminationPass", "different (invalid)", "Pass()(graph)", marks=slow
        ),
        pytest.param("corpus:pad_conv_axes", "fuse_pad_into_conv", "different (shape)", ".optimize(model)", marks=slow),
        pytest.param("corpus:qkv_outputs", "fuse_qkv", "crashed", ".optimize(model", marks=slow),
        pytest.param(EMPTY_SHAPE, "eliminate_shape_op", "crashed", ".optimize(model)", marks=slow),
    ],
)
def test_a_tools_fault_is_shown_through_its_public_api(source, spec, label, call):
    result = checked(source, spec)
    assert result.label == label
    code = assert_fails_as_it_says(result)
    assert call in code and len(code.splitlines()) <= 40
    # A tool that leaves this model alone has no such fault.
    assert run_alone(without_the_pass(code, call)).returncode == 0


@slow
def test_the_default_entry_point_is_not_used_where_it_shows_another_fault_too():
    text = """g (float[1,1,2,2] x) => (float[1,1,2,2] y, float[1,1,2,2] z)
        <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        t = Pad(x, pads)  y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)
        s = Shape<start = 1>(x)  k = Constant<value = int64[1] {0}>()  n = Constant<value = int64[1] {2}>()
        first = Slice(s, k, n)  f = Cast<to = 1>(first)  z = Mul(x, f) }"""
    result = checked(text, "fuse_pad_into_pool", diagnose_time=0)
    assert "passes=['fuse_pad_into_pool']" in assert_fails_as_it_says(result)


@pytest.mark.parametrize(
    ("original", "optimized", "label"),
    [
        pytest.param(RELU, NO_RELU, "different (values)", marks=slow),
        (
            "g (float[1,4] x) => (float[A,B] y) { y = Neg(x) }",
            "g (float[1,4] x) => (float[A,B] y) { n = Neg(x)  y = Transpose(n) }",
            "different (shape)",
        ),
        pytest.param(
            "g (float[N] x) => (float[A] y) { y = Neg(x) }",
            "g (float[N] x) => (float[A] y) { s = Shape(x)  y = Gather(x, s) }",
            "different (runtime-error)",
            marks=slow,
        ),
        pytest.param(RELU, RELU.replace(" y", " z"), "different (interface)", marks=slow),
        pytest.param(
            "g (bfloat16[2] x) => (bfloat16[2] y) { f = Cast<to = 1>(x)  r = Relu(f)  y = Cast<to = 16>(r) }",
            "g (bfloat16[2] x) => (bfloat16[2] y) { f = Cast<to = 1>(x)  r = Abs(f)  y = Cast<to = 16>(r) }",
            "different (values)",
            marks=slow,
        ),
        pytest.param(
            "g (string[2] x, string[2] k) => (string[2] y) { y = StringConcat(x, k) }",
            "g (string[2] x, string[2] k) => (string[2] y) { y = StringConcat(k, x) }",
            "different (values)",
            marks=slow,
        ),
        pytest.param(
            "g (float[2] x) => (seq(float[2]) y) { r = Relu(x)  y = SequenceConstruct(x, r) }",
            "g (float[2] x) => (seq(float[2]) y) { r = Relu(x)  y = SequenceConstruct(r, x) }",
            "different (values)",
            marks=slow,
        ),
    ],
)
def test_a_pair_is_shown_with_both_models_inline(original, optimized, label):
    result = compared(original, optimized, out="out")
    assert result.label == label
    code = assert_fails_as_it_says(result)
    first, second = re.findall(r'parse_model\("""(.*?)"""', code, re.DOTALL)
    assert run_alone(code.replace(second, first)).returncode == 0
    assert run_script(result.reproducer).returncode == 1


@slow
def test_a_providers_fault_is_shown_on_one_model():
    text = """<ir_version: 8, opset_import: ["" : 11]> g (float[2,1,2] x) => (float[2,1,2] y) { y = Softmax<axis = 0>(x) }"""
    (result,) = equiv.check(text, providers="reference", cross_provider=True, jobs=1).results
    assert assert_fails_as_it_says(result).count("parse_model") == 1


@slow
def test_only_what_is_too_large_needs_a_file_and_the_report_says_so():
    text = "g (float[1,96] x) => (float[1,96] y) { h = MatMul(x, w)  y = %s(h) }"
    pair = (model(text % name, w=normal(96, 96)) for name in ("Relu", "Abs"))
    result = compared(*pair, out="out", keep_data=True, inputs=[{"x": np.ones((1, 96), np.float32)}])
    report, code = report_of(result), pasted_script(result.reproducer)
    assert "needs `original.onnx` and `optimized.onnx`" in report and "inputs.npz" not in report
    Path(result.reproducer, "reproduce.py").write_text(code)
    assert run_script(result.reproducer).stdout.endswith("DIFFERENT\n")


@slow
@pytest.mark.parametrize(
    "definition",
    [
        "def run(model): raise KeyError('no')",
        "import onnx_ir\nclass run(onnx_ir.passes.InPlacePass):\n    def call(self, model): raise KeyError('no')",
        "from onnxscript.rewriter import RewriteRule\n"
        "def replace(op, x): raise KeyError('no')\nrun = RewriteRule(lambda op, x: op.Relu(x), replace)",
    ],
)
def test_a_users_pass_is_run_to_show_its_crash(definition):
    Path("mine.py").write_text(definition)
    result = checked(RELU, "mine.py:run")
    assert "while the fault is there, and prints" in report_of(result)
    assert "KeyError: 'no'" in run_script(result.reproducer).stderr
