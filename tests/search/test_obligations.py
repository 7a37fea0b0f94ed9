"""What a change owes before it counts as tested. Each wrong rewrite has a right twin, which must be cleared."""

import numpy as np
import onnx
import pytest
from support import ROOT, compared, model, normal

ML = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3]> '


def verdicts(original, right, wrong, **options):
    return [compared(original, other, **options).verdict for other in (right, wrong)]


def rarely_active(weight, unit):
    """A bias under which that unit needs nearly all of its inputs, each within -1..1, to pull one way."""
    bias = np.zeros(weight.shape[1], np.float32)
    bias[unit] = -0.8 * abs(weight[:, unit]).sum()
    return bias


@pytest.mark.parametrize("options", [{}, {"proofs": False}], ids=["proofs", "no-proofs"])
def test_a_layer_is_not_tested_by_its_lookalike(options):
    layer = "s{0} = Softsign(x{0})  p{0} = Gemm(s{0}, u, b)  r{0} = Clip(p{0}, zero)  %s"
    scaled, folded = "m{0} = Gemm(r{0}, w{0})  o{0} = Div(m{0}, four)", "o{0} = Gemm(r{0}, w{0})"

    def built(end, *weights):
        body = "  ".join((layer % end).format(at) for at in range(2))
        text = f"g (float[N,20] x0, float[N,20] x1) => (float[N,5] y) <float zero = {{0}}, float four = {{4}}> {{ {body}  y = Add(o0, o1) }}"
        return model(text, u=normal(20, 12), b=rarely_active(normal(20, 12), 7), w0=weights[0], w1=weights[1])

    first, second = normal(12, 5, seed=1), normal(12, 5, seed=2)
    wrong = second / 4 + 30 * (np.arange(12) == 7)[:, None].astype(np.float32)
    found = verdicts(
        built(scaled, first, second), built(folded, first / 4, second / 4), built(folded, first / 4, wrong), **options
    )
    assert found == ["equivalent", "different"]


def test_a_weight_behind_an_idle_unit_of_its_own_region_has_to_act():
    header = '<ir_version: 9, opset_import: ["" : 19, "com.microsoft" : 1]> g (float[N,20] x) => (float[N,12] y) '
    weight = normal(20, 12)
    bias = rarely_active(weight, 3)
    original = model(header + "{ t = Tanh(x)  p = Gemm(t, w, b)  y = Relu(p) }", w=weight, b=bias)
    fused = header + '{ t = Tanh(x)  y = com.microsoft.FusedGemm<activation = "Relu">(t, w, b) }'
    wrong = weight * np.where(np.arange(12) == 3, 0.5, 1).astype(np.float32)
    right, broken = (compared(original, model(fused, w=w, b=bias), proofs=False) for w in (weight, wrong))
    assert (right.fails(), right.changes["tested"], broken.verdict) == (False, 1, "different")


@pytest.mark.parametrize("summed", ["a", "b"])
def test_dimensions_that_may_broadcast_are_tried_at_one_against_n_both_ways(summed):
    text = "g (float[N,2] a, float[M,2] b) => (float[1,1] y) { %s }"
    other = "ab".replace(summed, "")
    spread = f"z = Sub({other}, {other})  t = Add({summed}, z)  y = ReduceSum(t)"
    result = compared(text % spread, text % f"y = ReduceSum({summed})", examples=10)
    assert result.verdict == "different"
    assert result.input_shapes[summed][0] == 1 < result.input_shapes[other][0]
    assert compared(text % spread, text % f"y = ReduceSum({summed})", dims={"N": 4, "M": 4}).verdict != "different"


def test_a_tie_between_dimensions_is_among_the_limits():
    text = "g (float[N,2] a, float[M,2] b) => (float[N,2] y) { y = %s }"
    result = compared(text % "Add(a, b)", text % "Sum(b, a)")
    assert (result.verdict, result.limits) == ("equivalent", ("dimensions were tied: M = N or either 1",))


@pytest.mark.parametrize(
    ("original", "right", "wrong"),
    [
        (
            "f = Cast<to = 1>(n)  q = Div(f, k)  c = Ceil(q)  m = Cast<to = 7>(c)",
            "u = Add(n, less)  m = Div(u, whole)",
            "u = Add(n, whole)  m = Div(u, whole)",
        ),
        (
            "m = Mul(n, n)",
            "d = Cast<to = 11>(n)  q = Mul(d, d)  m = Cast<to = 7>(q)",
            "d = Cast<to = 1>(n)  q = Mul(d, d)  m = Cast<to = 7>(q)",
        ),
    ],
    ids=["a ceiling", "a square in float32"],
)
def test_arithmetic_on_sizes_is_swept(original, right, wrong):
    constants = "float k = {1543}, int64 whole = {1543}, int64 less = {1542}"
    text = f"g (float[N] x) => (int64 m) <{constants}> {{ n = Size(x)  %s }}"
    found = verdicts(*(text % body for body in (original, right, wrong)), dims={"N": (1, 100_000)}, examples=10)
    assert found == ["equivalent", "different"]


def test_a_sweep_follows_a_size_through_a_stride():
    text = """g (float[1,1,L] x) => (int64 m) <float[1,1,2] w = {1, 1}, float k = {%r}> {
      c = Conv<strides = [3]>(x, w)  n = Size(c)  f = Cast<to = 1>(n)  q = %s(f, k)  m = Cast<to = 7>(q) }"""
    assert compared(text % (47.0, "Div"), text % (1 / 47, "Mul"), examples=10).verdict == "different"


@pytest.mark.parametrize(
    "step",
    [
        "g = Greater(h, edge)  y = Cast<to = 1>(g)",
        "q = Div(h, edge)  c = Clip(q, zero, nine)  i = Cast<to = 7>(c)  y = Gather(table, i)",
        "e = Expand(edge, two)  u = Concat<axis = 1>(h, h)  d = Sub(u, e)  v = Mul(d, signs)  i = ArgMax<axis = 1>(v)  y = Cast<to = 1>(i)",
    ],
    ids=["a threshold", "a lookup", "an ArgMax"],
)
@pytest.mark.parametrize("move", [1.001, 1.00005])
def test_a_small_move_is_aimed_at_the_step_behind_it(step, move):
    constants = (
        "float edge = {731}, float zero = {0}, float nine = {9}, int64[2] two = {1, 2}, float[2] signs = {1, -1}"
    )
    text = f"g (float[N,3] x) => (float[N,1] y) <{constants}> {{ h = MatMul(x, w)  {step} }}"
    original, moved = (model(text, w=normal(3, 1) * np.float32(factor), table=normal(10)) for factor in (1, move))
    assert compared(original, moved).verdict == "different"


def stump(missing_goes_left, threshold=0.5):
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["h"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * 3,
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[2, 0, 0],
        nodes_values=[threshold, 0.0, 0.0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[missing_goes_left, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.0, 2.0],
    )
    return node


def pipeline(offset, tree):
    scaler = f"h = ai.onnx.ml.Scaler<offset = [0.0, 1.0, {offset}], scale = [1.0, 1.0, 0.01]>(x)"
    proto = model(ML + f"g (float[N,3] x) => (float[N,1] y) {{ {scaler} }}")
    proto.graph.node.append(tree)
    return proto


def test_a_moved_scaler_before_a_tree():
    assert compared(pipeline(2500.0, stump(0)), pipeline(2501.0, stump(0))).verdict == "different"
    assert not compared(pipeline(2500.0, stump(0)), pipeline(2550.0, stump(0, threshold=0.0))).fails()


def test_nan_is_an_everyday_value_for_a_tree_that_routes_it():
    result = compared(pipeline(0.0, stump(1)), pipeline(0.0, stump(0)))
    assert (result.verdict, result.origin) == ("different", "everyday")


def test_nan_that_the_original_tests_for_is_generated():
    text = "g (float[N,4] x) => (float[N,4] y) <float fill = {%s}> { t = Neg(x)  n = IsNaN(t)  y = Where(n, fill, t) }"
    result = compared(text % 0, text % 1, examples=3)
    assert (result.verdict, result.origin) == ("different", "everyday")


def test_a_mask_of_minus_infinity_is_generated_where_one_is_added():
    text = "g (float[N,6] q, float[N,6] mask) => (float[N,6] y) <float k = {0.5}> { s = Mul(q, k)  %s  y = Softmax(t) }"
    original, swapped, round_trip = (
        text % body
        for body in ("t = Add(s, mask)", "t = Add(mask, s)", "d = Add(mask, mask)  m = Sub(d, mask)  t = Add(s, m)")
    )
    assert verdicts(original, swapped, round_trip) == ["equivalent", "different"]


@pytest.mark.parametrize("filler", ["c = ConstantOfShape<value = float[1] {3}>(s)", "c = Expand(k, s)"])
def test_a_fill_need_not_vary(filler):
    text = "g (int64[2] s) => (double[A,B] y) <float k = {3}, double wide = {%s}> { %s }"
    original = text % (0, f"{filler}  y = Cast<to = 11>(c)")
    right, wrong = (text % (value, "y = Expand(wide, s)") for value in (3, 4))
    assert verdicts(original, right, wrong, proofs=False) == ["equivalent", "different"]


TOKENS = "g (int64[N,L] ids) => (float[?,?,?] y) <float three = {3}, int64[1] along = {1}> { %s  %s }"


@pytest.mark.parametrize(
    ("end", "factor"), [("y = Identity(e)", 1), ("y = ReduceMax(e, along)", 0)], ids=["left-as-it-was", "pooled"]
)
def test_each_row_of_a_folded_table_is_looked_up_where_it_shows(end, factor):
    table = normal(20000, 4)
    wrong = table * np.where(np.arange(20000) == 17001, factor, 3).astype(np.float32)[:, None]
    original = model(TOKENS % ("g = Gather(t, ids)  e = Mul(g, three)", end), t=table)
    right, broken = (model(TOKENS % ("e = Gather(t, ids)", end), t=folded) for folded in (table * 3, wrong))
    assert verdicts(original, right, broken) == ["equivalent", "different"]


def test_a_class_that_seldom_wins_is_made_to_win():
    header, weight = "g (float[N,40] x) => (int64[N,1] y) { t = Tanh(x)  %s  y = ArgMax<axis = 1>(p) }", normal(40, 10)
    bias = rarely_active(weight, 4) * 0.6
    original = model(header % "h = MatMul(t, w)  s = Add(h, b)  p = LogSoftmax(s)", w=weight, b=bias)
    right, wrong = (compared(original, model(header % "p = Gemm(t, w, b)", w=weight, b=b)) for b in (bias, bias * 3))
    assert (right.fails(), right.changes["open"], wrong.verdict) == (False, 0, "different")


TWO_SIZES = "g (float[H,W] x) => (int64[1] y) { h = Shape<end = 1>(x)  w = Shape<start = 1>(x)  %s }"


def test_two_sizes_are_tried_large_and_unequal():
    tiles = "k = Constant<value_ints = [32]>()  p = Div(h, k)  q = Div(w, k)  "
    versions = ("y = Mul(p, q)", "m = Min(p, q)  n = Max(p, q)  y = Mul(m, n)", "m = Min(p, q)  y = Mul(m, m)")
    assert verdicts(*(TWO_SIZES % (tiles + text) for text in versions)) == ["equivalent", "different"]


@pytest.mark.parametrize(
    ("rewritten", "verdict"), [("Div(a, b)  r = Mul(m, k)", False), ("Div(k, b)  r = Mul(a, m)", True)]
)
def test_a_float_size_that_is_proved_equal_is_still_swept(rewritten, verdict):
    # Scaling by a power of two is exact wherever it comes, and a reciprocal is not.
    text = (
        TWO_SIZES
        % "k = Constant<value_float = 256.0>()  a = Cast<to = 1>(h)  b = Cast<to = 1>(w)  m = %s  y = Cast<to = 7>(r)"
    )
    result = compared(text % "Mul(a, k)  r = Div(m, b)", text % rewritten)
    assert (result.verdict == "different", result.changes["open"]) == (verdict, 0)


@pytest.mark.parametrize(
    "clamped", ["m = Max(mask, lowest)  s = Add(x, m)", "m = Add(x, mask)  s = Max(m, lowest)"], ids=["before", "after"]
)
def test_a_clamp_on_a_mask_may_not_go(clamped):
    text = "g (float[N,6] x, float[N,6] mask) => (float[N,6] y) <float lowest = {-3e38}> { %s  y = Softmax(s) }"
    result = compared(text % clamped, text % "s = Add(x, mask)")
    assert (result.verdict, result.origin) == ("different", "everyday")


def test_a_softmax_that_is_written_out_gets_masks_too():
    text = """g (float[N,6] x, float[N,6] mask) => (float[N,6] y) <int64[1] last = {-1}> {
        %s  top = ReduceMax(s, last)  d = Sub(s, top)  e = Exp(d)  t = ReduceSum(e, last)  y = Div(e, t) }"""
    versions = ("s = Add(x, mask)", "s = Add(mask, x)", "a = Add(x, mask)  z = Sub(mask, mask)  s = Add(a, z)")
    assert verdicts(*(text % version for version in versions)) == ["equivalent", "different"]


def test_a_split_behind_another_split_is_straddled():
    text = (
        ML
        + """g (float[N,5] x) => (float[N,1] y) { d = Sub(x, mean)  h = Mul(d, scale)
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0,0,0,0,0], nodes_nodeids = [0,1,2,3,4],
            nodes_featureids = [3,0,2,0,0], nodes_modes = ["BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"],
            nodes_values = [6.0,0.0,0.7,0.0,0.0], nodes_truenodeids = [1,0,3,0,0], nodes_falsenodeids = [2,0,4,0,0],
            target_treeids = [0,0,0], target_nodeids = [1,3,4], target_ids = [0,0,0], target_weights = [1.0,2.0,5.0]>(h) }"""
    )
    scale = np.float32([1, 1, 1e-4, 1, 1])
    pair = (model(text, mean=np.float32([0, 0, mean, 0, 0]), scale=scale) for mean in (60000, 60002))
    assert compared(*pair).verdict == "different"


def test_the_rounding_of_an_operand_that_only_one_version_reads_is_no_fault():
    # On this seed the region gets a probability that is subnormal, with five bits left, and only Log reads it.
    original, right = sorted((ROOT / "tests/pairs/equivalent/logsoftmax-more-accurate").iterdir(), reverse=True)
    wrong = right.read_text().replace(
        "y = LogSoftmax <axis: int = 1> (x)", "h = Tanh(x)  y = LogSoftmax <axis: int = 1> (h)"
    )
    assert not compared(original, right, seed=57).fails()
    assert compared(original, onnx.parser.parse_model(wrong), seed=57).verdict == "different"
