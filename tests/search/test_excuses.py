"""Which gaps pass, by the origin of their input."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import RELU, compared, model, normal, run, run_for_results, saved

import equiv


def unary(body, constants="", dtype="float"):
    return f"g ({dtype}[N,4] x) => ({dtype}[N,4] y) <{constants}> {{ {body} }}"


TANH = unary("y = Tanh(x)")
NAIVE_TANH = unary("p = Exp(x)  n = Neg(x)  q = Exp(n)  a = Sub(p, q)  b = Add(p, q)  y = Div(a, b)")
SHIFTED = unary("t = Add(x, k)  y = Sub(t, k)", "float k = {1000}")


def test_nan_for_a_finite_value_fails_unless_the_input_is_hostile():
    everyday, hostile = compared(TANH, NAIVE_TANH), compared(TANH, NAIVE_TANH, ranges={"x": (2e4, 1e5)})
    assert (everyday.label, everyday.origin) == ("different (values)", "everyday")
    assert (hostile.fails(), hostile.origin if hostile.kind else "hostile") == (False, "hostile")
    assert not compared(TANH, NAIVE_TANH, ranges={"x": (-20, 20)}).fails()
    assert not compared(NAIVE_TANH, TANH).fails()


def test_an_overflow_that_only_an_aimed_input_reaches():
    text = "g (float[N,8] x) => (float[N,1] y) <float k = {35}> { s = Tanh(x)  p = MatMul(s, w)  h = Mul(p, k)  %s }"
    weight = np.float32([[1, -1] * 4]).T * np.float32(0.33)
    pair = (
        model(text % body, w=weight)
        for body in ("y = Softplus(h)", "e = Exp(h)  c = Sign(e)  t = Add(e, c)  y = Log(t)")
    )
    assert compared(*pair, examples=10).verdict == "different"


def test_lost_precision_fails_on_a_sample_and_replays_so():
    np.save("x.npy", np.full((1, 4), 1e-3, np.float32))
    pair = saved("a.onnx", unary("y = Identity(x)")), saved("b.onnx", SHIFTED)
    assert compared(*pair).label == "drift (less-stable)"
    done, (result,) = run_for_results("compare", *pair, "--inputs", "x.npy", "--providers", "cpu")
    assert (done.returncode, result["verdict"], result["origin"]) == (1, "different", "sample")
    done, (again,) = run_for_results("replay", result["reproducer"])
    assert (done.returncode, again["verdict"]) == (1, "different")


@pytest.mark.parametrize("odd", [np.nan, np.inf, 3e38])
def test_a_sample_is_never_an_edge(odd):
    pair = (
        unary("y = Identity(x)"),
        unary(
            "t = Add(x, x)  u = Sub(t, x)  n = IsInf(u)  m = IsNaN(u)  o = Or(n, m)  y = Where(o, zero, u)",
            "float zero = {0}",
        ),
    )
    assert not compared(*pair).fails()
    result = compared(*pair, inputs={"x": np.float32([[1, 2, odd, 4]])}, samples_only=True)
    assert (result.verdict, result.origin) == ("different", "sample")


@pytest.mark.parametrize("options", [{}, {"lossy": True, "budget": {"cosine": 0.9}}])
def test_a_sample_without_elements_is_no_evidence(options):
    wrong = RELU.replace("Relu", "Abs")
    result = compared(RELU, wrong, inputs={"x": np.zeros((0, 4), np.float32)}, samples_only=True, **options)
    assert (result.verdict, "no elements" in result.message) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("dtype", "constant", "body"),
    [
        ("float", 2.0**23, "t = Sub(x, k)  y = Add(t, k)"),
        ("float", 1.5 * 2**15, "t = Add(k, x)  y = Sub(t, k)"),
        ("double", 1.5 * 2**52, "t = Add(x, k)  y = Sub(t, k)"),
    ],
)
def test_rounding_on_purpose_is_no_noise(dtype, constant, body):
    original = unary(body, f"{dtype} k = {{{constant}}}", dtype)
    assert compared(original, unary("y = Identity(x)", dtype=dtype)).verdict == "different"


def test_a_shift_that_only_happens_to_round_is_noise():
    assert not compared(SHIFTED, unary("y = Identity(x)")).fails()


ATTENTION = """g (float[B,S,4] x, int64[B,S] mask) => (float[B,S,4] y%s) <float one = {1}, float big = {-1e4}, int64[1] a1 = {1}, int64[1] a2 = {2}> {
  f = Cast<to = 1>(mask)  off = Sub(one, f)  p = Mul(off, big)  keys = Unsqueeze(p, a1)  rows = Unsqueeze(f, a2)
  t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  c = Tanh(s)  m = Add(c, keys)  w = Softmax(m)  h = MatMul(w, x)  %s }"""


@pytest.mark.parametrize(
    "options", [{}, {"inputs": {"x": normal(1, 3, 4), "mask": np.array([[1, 1, 0]])}, "samples_only": True}]
)
def test_a_difference_only_at_padding_is_a_warning_that_names_the_mask(options):
    result = compared(ATTENTION % ("", "y = Identity(h)"), ATTENTION % ("", "y = Mul(h, rows)"), **options)
    assert (result.label, "'mask' marks as padding" in result.message) == ("drift (edge)", True)


def test_padding_excuses_neither_a_pooled_output_nor_a_nan():
    pooled = ", float[B,1,4] z", "%s  z = ReduceMean(y, a1)"
    original, zeroed = (ATTENTION % (pooled[0], pooled[1] % body) for body in ("y = Identity(h)", "y = Mul(h, rows)"))
    assert compared(original, zeroed).verdict == "different"
    assert compared(ATTENTION % ("", "y = Identity(h)"), ATTENTION % ("", "y = Div(h, rows)")).verdict == "different"


def test_a_mask_that_no_attention_reads_marks_no_padding():
    text = "g (float[B,S,4] x, int64[B,S] mask) => (float[B,S,4] y) <int64[1] a = {2}> { f = Cast<to = 1>(mask)  r = Unsqueeze(f, a)  y = %s }"
    assert compared(text % "Mul(x, r)", text % "Identity(x)").verdict == "different"


def test_nan_in_one_row_leaves_the_others_their_noise():
    text = "g (float[N,32] x) => (float[N,32] y) <float zero = {0}> { %s  n = IsNaN(h)  y = Where(n, zero, h) }"
    spelled = "a = Constant<value_ints = [1]>()  q = Mul(x, x)  s = ReduceSum(q, a)  e = Constant<value_float = 1.0>()  p = Add(s, e)  r = Sqrt(p)  d = Div(x, r)  m = ReduceMean(d, a)  h = Sub(d, m)"
    other = spelled.replace(
        "r = Sqrt(p)  d = Div(x, r)", "o = Constant<value_float = -0.5>()  r = Pow(p, o)  d = Mul(x, r)"
    )
    assert not compared(text % other, text % spelled).fails()


def test_optimize_leaves_out_a_pass_that_is_less_stable():
    saved("shifted.onnx", SHIFTED)
    Path("my_pass.py").write_text("import onnx\ndef run(model):\n    return onnx.load('shifted.onnx')\n")
    done = run("optimize", saved("m.onnx", unary("y = Identity(x)")), "--passes", "my_pass.py:run", "-o", "out.onnx")
    assert "left out  my_pass.py:run: drift (less-stable)" in done.stdout
    assert [node.op_type for node in onnx.load("out.onnx").graph.node] == ["Identity"]


def test_origin_and_limits_are_in_the_report():
    (result,) = equiv.compare(TANH, NAIVE_TANH, providers="cpu", out=None).to_dict()["results"]
    assert (result["origin"], list(result["limits"])) == ("everyday", [])
