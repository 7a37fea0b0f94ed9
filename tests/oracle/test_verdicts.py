from pathlib import Path

import numpy as np
import pytest
from support import NO_RELU, RELU, compared, model, normal

from equiv.graph.model import Model
from equiv.oracle.side import Side
from equiv.oracle.taint import Taint
from equiv.runtime.providers import Runtime


def unary(body, constants=""):
    return f"g (float[N,4] x) => (float[N,4] y) <{constants}> {{ {body} }}"


def scaled(factor):
    return unary("y = Mul(x, k)", f"float k = {{{factor}}}")


def test_an_equivalent_result_gives_its_figures():
    result = compared(unary("y = Div(x, k)", "float k = {7}"), scaled(1 / 7))
    measured = result.measurement
    assert (result.verdict, result.examples, measured.noisiest_operator) == ("equivalent", 100, "Div")
    assert measured.ratio == pytest.approx(measured.gap / measured.noise)
    assert 0 < measured.ratio < 2
    assert 1e-8 < measured.smallest_fault < 1e-5


@pytest.mark.parametrize(
    ("original", "optimized", "label"),
    [
        (scaled(1), scaled(1.00003), "drift (small)"),
        (scaled(1), scaled(1.001), "different (values)"),
        (unary("y = Identity(x)"), unary("t = Add(x, k)  y = Sub(t, k)", "float k = {1000}"), "drift (less-stable)"),
        (unary("y = Add(x, k)", "float k = {0}"), unary("y = Identity(x)"), "drift (edge)"),
        (unary("t = Sub(x, x)  y = Add(t, x)"), unary("y = Identity(x)"), "drift (edge)"),
        (RELU, "g (float[N,4] x) => (double[N,4] y) { y = Cast<to = 11>(x) }", "different (dtype)"),
        (RELU, "g (float[N,4] x) => (float[4,N] y) { y = Transpose(x) }", "different (shape)"),
        (RELU, "g (float[N,4] z) => (float[N,4] y) { y = Neg(z) }", "different (interface)"),
        (RELU, "g (float[N,4] x) => (float[N,4] z) { z = Neg(x) }", "different (interface)"),
        (RELU, "g (float[N,4] x) => (float[N,4] y) { y = Neg(nowhere) }", "different (invalid)"),
        (RELU, "g (float[1,4] x) => (float[1,4] y) { r = Relu(x)  y = Neg(r) }", "different (interface)"),
        (
            RELU,
            "g (float[N,4] x) => (float[N,4] y) <int64[2] s = {1, 4}> { r = Relu(x)  n = Neg(r)  y = Reshape(n, s) }",
            "different (runtime-error)",
        ),
        (
            "g (float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }",
            "g (float[2] x) => (float[2] y) <float k = {2}> { y = Mul(x, k) }",
            "drift (interface)",
        ),
    ],
)
def test_each_kind(original, optimized, label):
    assert compared(original, optimized).label == label


def test_only_strict_fails_on_drift():
    result = compared(scaled(1), scaled(1.00003))
    assert (result.fails(strict=False), result.fails(strict=True)) == (False, True)


def test_with_a_tolerance_the_fixed_rule_alone_decides():
    assert compared(scaled(1), scaled(1.001), rtol=0.01).verdict != "different"
    assert compared(unary("y = Div(x, k)", "float k = {7}"), scaled(1 / 7), atol=0, rtol=0).verdict == "different"


def test_outputs_narrows_and_rename_aligns():
    original = "g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x)  z = Abs(x) }"
    optimized = "g (float[2] u) => (float[2] v, float[2] z) { v = Neg(u)  z = Relu(u) }"
    assert compared(original, optimized, rename={"x": "u", "y": "v"}).label == "different (values)"
    assert compared(original, optimized, rename={"x": "u", "y": "v"}, outputs="y").verdict == "equivalent"


LOOP = """g (float[4] x) => (float[4] y) <int64 n = {5}, bool go = {1}, float k = {%s}> {
  y = Loop(n, go, x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) { d = Identity(c)  w = %s(v, k) }>
}"""
FUNCTION = """<ir_version: 8, opset_import: ["" : 17, "my" : 1]>
g (float[4] x) => (float[4] y) { y = my.F(x) }
<domain: "my", opset_import: ["" : 17]>
F (a) => (b) { k = Constant<value_float = %s>()  b = %s(a, k) }"""


@pytest.mark.parametrize("template", [LOOP, FUNCTION], ids=["loop", "function"])
def test_noise_reaches_inside(template):
    rounding = compared(template % (7.0, "Div"), template % (1 / 7, "Mul"))
    assert (rounding.verdict, rounding.measurement.gap > 0) == ("equivalent", True)
    assert compared(template % (7.0, "Div"), template % (0.143, "Mul")).verdict == "different"


def test_an_operator_that_onnx_does_not_know_gets_the_safe_default():
    header = '<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>'
    fused = header + unary("t = com.microsoft.FusedMatMul<alpha = 0.3>(x, w)  y = Tanh(t)")
    plain = unary("t = MatMul(x, w)  y = Tanh(t)")
    weight = normal(4, 4)
    assert not compared(model(fused, w=weight), model(plain, w=weight * np.float32(0.3))).fails()
    assert compared(model(fused, w=weight), model(plain, w=weight * np.float32(0.301))).fails()


def test_a_mask_penalty_does_not_blind_the_check():
    text = """g (float[N,8] x, %s[N,8] m) => (float[N,8] y) <float one = {1}, float big = {-3.4e38}, float k = {%s}> {
      f = Cast<to = 1>(m)  inverse = Sub(one, f)  penalty = Mul(inverse, big)
      s = Mul(x, k)  masked = Add(s, penalty)  y = Softmax(masked) }"""
    for kind in ("int64", "float"):
        assert compared(text % (kind, 1), text % (kind, 1.001)).verdict == "different"


@pytest.mark.parametrize("opset", [9, 13, 21, 22, 24])
def test_noise_works_in_every_opset(opset):
    text = f'<ir_version: 10, opset_import: ["" : {opset}]>' + unary(
        "h = MatMul(x, w)  s = Mul(h, k)  y = Softmax(s)", "float k = {%s}"
    )
    weight = normal(4, 4)
    rounding = compared(model(text % 0.3, w=weight), model(text % 0.7, w=weight * np.float32(3 / 7)))
    assert (rounding.fails(), rounding.measurement.smallest_fault < 1e-4) == (False, True)
    assert not any("noise cannot be measured" in note for note in rounding.notes)
    assert compared(model(text % 0.3, w=weight), model(text % 0.3003, w=weight)).fails()


@pytest.mark.parametrize(
    ("signature", "constants", "right", "wrong"),
    [
        (
            "(float[N] x) => (bool[N] y)",
            "float two = {2}, float k = {6}",
            "t = Add(x, x)  y = Greater(t, k)",
            "t = Mul(x, two)  y = GreaterOrEqual(t, k)",
        ),
        (
            "(float[N] x) => (uint8[N] y)",
            "float s = {0.5}, uint8 z = {0}, float lo = {0}, float hi = {255}",
            "y = QuantizeLinear(x, s, z)",
            "a = Div(x, s)  b = Add(a, s)  f = Floor(b)  c = Clip(f, lo, hi)  y = Cast<to = 2>(c)",
        ),
        ("(int32[N] x) => (int32[N] y)", "", "y = Identity(x)", "t = Cast<to = 5>(x)  y = Cast<to = 6>(t)"),
        (
            "(int32[N] x) => (int32[N] y)",
            "int32 l = {0}, int32 h = {1000000000}",
            "y = Clip(x, l, h)",
            "c = Clip(x, l, h)  t = Cast<to = 1>(c)  y = Cast<to = 6>(t)",
        ),
        (
            "(float[2] x, int64 n) => (float[2] y)",
            "int64 cap = {100}, bool go = {1}",
            *(
                f"m = {trips}  y = Loop(m, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {{ d = Identity(c)  w = Neg(v) }}>"
                for trips in ("Identity(n)", "Min(n, cap)")
            ),
        ),
    ],
    ids=["an exact doubling", "an exact tie", "a narrowing cast", "a cast that rounds", "a cap on a loop"],
)
def test_a_fault_that_only_exact_values_show(signature, constants, right, wrong):
    assert compared(*(f"g {signature} <{constants}> {{ {body} }}" for body in (right, wrong))).verdict == "different"


@pytest.mark.parametrize("last", ["y = Identity(s)", "y = Max(s, low)"])
def test_a_node_that_a_fusion_keeps_and_also_redoes_still_gets_noise(last):
    text = "g (float[N,64] x) => (float[N,64] h, float[N,64] y) <float k = {0.3}, float far = {-1e3}> { h = MatMul(x, w)  low = Add(h, far)  s = %s  %s }"
    weight = normal(64, 64)
    result = compared(
        model(text % ("Mul(h, k)", last), w=weight),
        model(text % ("MatMul(x, v)", last), w=weight, v=weight * np.float32(0.3)),
    )
    assert result.verdict == "equivalent" or result.kind == "edge"


def test_a_gap_that_comes_from_an_infinity_inside_the_original_is_no_failure():
    text = "g (float[3,3] x) => (int64[1,3] y) { s = Softmax(x)  %s  y = ArgMax(l) }"
    np.save("x.npy", [[0, -300, 0], [0, -200, 0], [0, -250, 0]])
    assert not compared(text % "l = Log(s)", text % "l = LogSoftmax(x)", inputs="x.npy").fails()
    text = "g () => (float[1,1,1] y) <float[1,1,1] k = {-inf}> { y = %s(k) }"
    assert not compared(text % "MaxPool<kernel_shape = [1]>", text % "Identity").fails()


def test_a_kernel_whose_error_is_absolute_in_float64_too_is_not_blamed():
    np.save("x.npy", [[-40, 0, 0, 0]])
    spelled_out = unary("n = Neg(x)  e = Exp(n)  s = Add(e, one)  y = Div(one, s)", "float one = {1}")
    assert compared(spelled_out, unary("y = Sigmoid(x)"), ranges={"x": (-40, 0)}).label == "drift (less-stable)"
    on_a_sample = compared(spelled_out, unary("y = Sigmoid(x)"), inputs="x.npy", examples=10)
    assert (on_a_sample.label, "loses more to rounding" in on_a_sample.message) == ("different (values)", True)


def test_the_same_seed_gives_the_same_result():
    assert compared(RELU, NO_RELU) == compared(RELU, NO_RELU)


class TestRandomOperators:
    DRAW = (
        "g (float[N,4] x) => (float[N,4] y) <float k = {%s}> { %s = RandomNormalLike(x)  s = %s(%s, k)  y = Add(x, s) }"
    )

    def test_both_graphs_get_the_same_draws_even_after_a_rename(self):
        assert not compared(self.DRAW % (4, "r", "Div", "r"), self.DRAW % (0.25, "q", "Mul", "q")).fails()

    def test_a_fault_behind_them_is_caught(self):
        assert compared(self.DRAW % (4, "r", "Div", "r"), self.DRAW % (0.251, "r", "Mul", "r")).verdict == "different"

    @pytest.mark.parametrize("seed", ["", "<seed = 1.0>"])
    def test_a_draw_may_leave_a_branch(self, seed):
        original = f"""g (float[4] x) => (float[4] y) <bool k = {{1}}> {{ y = If(k) <
            then_branch = a () => (float[4] p) {{ r = RandomNormalLike{seed}(x)  p = Add(x, r) }},
            else_branch = b () => (float[4] q) {{ q = Neg(x) }}> }}"""
        inlined = f"g (float[4] x) => (float[4] y) {{ r = RandomNormalLike{seed}(x)  y = %s(x, r) }}"
        assert compared(original, inlined % "Add").verdict == "equivalent"
        assert compared(original, inlined % "Sub").verdict == "different"

    def test_an_unrolled_loop_cannot_share_its_draws(self):
        original = """g (float[4] x) => (float[4] y) <int64 n = {2}> { y = Loop(n, "", x) <body = b (int64 i, bool k,
            float[4] v) => (bool on, float[4] w) { on = Identity(k)  r = RandomNormalLike(v)  w = Add(v, r) }> }"""
        unrolled = """g (float[4] x) => (float[4] y)
            { r = RandomNormalLike(x)  v = Add(x, r)  s = RandomNormalLike(v)  y = Add(v, s) }"""
        result = compared(original, unrolled)
        assert (result.verdict, "same random numbers" in result.message) == ("inconclusive", True)

    def test_draws_that_cannot_be_shared_are_no_evidence(self):
        original = unary("p = Sigmoid(x)  y = Bernoulli(p)")
        result = compared(
            original, unary("p = Sigmoid(x)  u = RandomUniformLike(x)  b = Less(u, p)  y = Cast<to = 1>(b)")
        )
        assert result.verdict == "inconclusive"
        assert "same random numbers" in result.message


def test_a_nan_that_arises_in_a_scan_is_not_held_on_purpose():
    text = """g (float[3,4] x, float[2,3,4] steps) => (float[3,4] y) { y = Scan<num_scan_inputs = 1, body =
        b (float[3,4] state, float[3,4] step) => (float[3,4] next) <int64[1] last = {-1}> { m = Max(state, step)  %s }>(x, steps) }"""
    before, after = "n = ReduceL2(m, last)  next = Div(m, n)", "next = LpNormalization(m)"
    assert compared(text % before, text % after).label == "drift (edge)"


def test_where_a_nan_is_sorted_is_an_edge_that_excuses_no_other_row():
    text = """g (float[2,3] x) => (int64[2,1] y) <int64[1] one = {1}, int64 two = {2}, int64[3] back = {2, 1, 0}>
        { s = Sqrt(x)  %s }"""
    last = text % "y = ArgMax<axis = 1, select_last_index = 1>(s)"
    mirrored = text % "r = Gather<axis = 1>(s, back)  i = ArgMax<axis = 1>(r)  y = Sub(two, i)"
    assert compared(last, mirrored).label == "drift (edge)"
    sample = {"x": np.array([[-1, 2, 3], [4, 4, 1]], np.float32)}
    result = compared(last, text % "y = ArgMax<axis = 1>(s)", inputs=[sample], samples_only=True)
    assert (result.label, result.mismatch.index) == ("different (values)", (1, 0))


def test_what_a_concat_leaves_unwritten_is_no_evidence():
    text = "g (double[3,3,N] x) => (double[4,3,1] y) <double[1,3,1] c = {1, 1, 1}> { %s  y = Concat<axis = 0>(c, t) }"
    side = Side(Model(model(text % "t = Neg(x)"), Path()), Runtime(), "original", ["y"])
    assert Taint(side).of_undefined({"x": np.ones((3, 3, 0))})["y"].all()
    assert Taint(side).of_undefined({"x": np.ones((3, 3, 1))}) == {}
