"""Which rewrites get which claim, and why."""

import numpy as np
import pytest
from adversary import proof_of
from support import ROOT, model, normal

import equiv
from equiv.config import Config
from equiv.engine.diff import diff
from equiv.isolation.pool import warm_pool
from equiv.prover import fuel

X = "float[N,4] x"
LOOP = "y = Loop(n, , x) <body = b (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] w) { d = Identity(c)  %s }>"
BRANCHES = "y = If(c) <then_branch = t () => (float[N,4] a) { %s }, else_branch = e () => (float[N,4] b) { %s }>"


def graph(body, inputs=X, constants="", output="float[?,?] y", opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    return model(f"{header} g ({inputs}) => ({output}) {f'<{constants}>' * bool(constants)} {{ {body} }}")


def claim(before, after, inputs=X, constants="", **settings):
    return proof_of(graph(before, inputs, constants), graph(after, inputs, constants), **settings).claim


BOTH_TESTS = "p = Less(x, zero)  q = Greater(x, three)  "
NEITHER = BOTH_TESTS + "a = Not(p)  b = Not(q)  m = And(a, b)  y = Where(m, x, three)"
CASES = {
    "a Relu of what is never negative": ("a = Abs(x)  y = Relu(a)", "y = Abs(x)", "exact"),
    "a Relu of what NaN could make negative": (
        "a = Abs(x)  m = Max(a, a)  y = Relu(m)",
        "a = Abs(x)  y = Max(a, a)",
        "real",
    ),
    "a Relu that acts": ("y = Relu(x)", "y = Identity(x)", None),
    "transposes around a function": ("a = Transpose(x)  b = Sin(a)  y = Transpose(b)", "y = Sin(x)", "exact"),
    "halves put together again": (
        "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Concat<axis = 1>(a, b)",
        "y = Identity(x)",
        "exact",
    ),
    "a function moved past a join": (
        "a = Relu(x)  n = Neg(x)  b = Relu(n)  y = Concat<axis = 1>(a, b)",
        "n = Neg(x)  j = Concat<axis = 1>(x, n)  y = Relu(j)",
        "real",
    ),
    "a function moved past a join, from one piece only": (
        "a = Relu(x)  n = Neg(x)  y = Concat<axis = 1>(a, n)",
        "n = Neg(x)  j = Concat<axis = 1>(x, n)  y = Relu(j)",
        None,
    ),
    "De Morgan's law": (NEITHER, BOTH_TESTS + "o = Or(p, q)  m = Not(o)  y = Where(m, x, three)", "exact"),
    "De Morgan's law misquoted": (NEITHER, BOTH_TESTS + "o = And(p, q)  m = Not(o)  y = Where(m, x, three)", None),
    "halves exchanged": (
        "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Concat<axis = 1>(b, a)",
        "y = Identity(x)",
        None,
    ),
    "its own shape": ("s = Shape(x)  y = Reshape(x, s)", "y = Identity(x)", "exact"),
    "x - 0": ("y = Sub(x, zero)", "y = Identity(x)", "exact"),
    "x + 0, which loses -0.0": ("y = Add(x, zero)", "y = Identity(x)", "real"),
    "a division made a product": ("y = Div(x, three)", "y = Mul(x, third)", "real"),
    "a reciprocal that is two ULPs off": ("y = Div(x, three)", "y = Mul(x, near_third)", None),
    "a constant that merely moved": ("y = Mul(x, third)", "y = Mul(x, next_third)", None),
    "the same, before another": (
        "a = Mul(x, third)  y = Mul(a, three)",
        "a = Mul(x, next_third)  y = Mul(a, three)",
        None,
    ),
    "a tolerance magnified by cancellation": (
        "a = Mul(x, near_one)  b = Sub(a, x)  y = Mul(b, huge)",
        "y = Sub(x, x)",
        None,
    ),
    "a rounding that is meant": ("a = Add(x, magic)  y = Sub(a, magic)", "y = Identity(x)", None),
    "a new division": ("y = Identity(x)", "a = Mul(x, x)  y = Div(a, x)", None),
    "a new logarithm": ("y = Identity(x)", "a = Log(x)  b = Sub(a, a)  y = Add(x, b)", None),
    "two draws made one": (
        "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)",
        "a = RandomNormalLike(x)  y = Sub(a, a)",
        None,
    ),
    "the sign of a zero in an attribute": ("y = LeakyRelu<alpha = 0.0>(x)", "y = LeakyRelu<alpha = -0.0>(x)", "real"),
    "a rewrite between unknown functions": (
        "a = Hardmax(x)  b = Abs(a)  c = Relu(b)  y = LpNormalization(c)",
        "a = Hardmax(x)  b = Abs(a)  y = LpNormalization(b)",
        "exact",
    ),
    "a scale moved past a product": (
        "a = Mul(x, three)  t = Transpose(x)  y = MatMul(a, t)",
        "t = Transpose(x)  a = MatMul(x, t)  y = Mul(a, three)",
        "real",
    ),
}
CONSTANTS = (
    "float zero = {0}, float three = {3}, float third = {0.33333334}, float next_third = {0.33333337}, "
    "float near_third = {0.3333334}, float near_one = {1.0000005}, float huge = {1e7}, float magic = {12582912}"
)


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_each_rewrite_gets_its_claim(before, after, expected):
    assert claim(before, after, constants=CONSTANTS) == expected


def test_size_0_counts_unless_the_user_rules_it_out():
    before, after = "y = Flatten<axis = 1>(x)", "y = Reshape(x, shape)"
    assert claim(before, after, constants="int64[2] shape = {0, -1}") is None
    assert claim(before, after, constants="int64[2] shape = {0, -1}", dims={"N": (1, 8)}) == "exact"


def test_the_users_range_is_a_premise_and_is_listed():
    proof = proof_of(graph("y = Relu(x)"), graph("y = Identity(x)"), ranges={"x": (0, 5)})
    assert (proof.claim, proof.assumptions) == ("exact", ("x lies in 0..5",))


def test_two_unknown_sizes_may_broadcast():
    inputs = "float[N,4] x, float[M,4] z"
    assert claim("s = Shape(z)  e = Expand(x, s)  y = Neg(e)", "y = Neg(x)", inputs) is None
    assert claim("s = Shape(z)  e = Expand(x, s)  y = Neg(e)", "y = Neg(x)", inputs.replace("M", "N")) == "exact"


def test_a_default_can_be_overridden():
    assert claim("y = Mul(x, one)", "y = Identity(x)", f"{X}, float one", "float one = {1}") is None
    assert claim("y = Mul(x, one)", "y = Identity(x)", X, "float one = {1}") == "exact"


def test_a_proof_reaches_into_loops_branches_and_functions():
    idle, plain = "p = Abs(v)  w = Relu(p)", "w = Abs(v)"
    assert claim(LOOP % idle, LOOP % plain, f"{X}, int64 n") == "exact"
    assert claim(LOOP % "w = Relu(v)", LOOP % "w = Identity(v)", f"{X}, int64 n") is None
    halved = BRANCHES % ("a = Div(x, three)", "b = Neg(x)"), BRANCHES % ("a = Mul(x, third)", "b = Neg(x)")
    assert claim(*halved, f"{X}, bool c", CONSTANTS) == "real"
    assert (
        claim(BRANCHES % ("a = Abs(x)", "b = Neg(x)"), BRANCHES % ("a = Neg(x)", "b = Abs(x)"), f"{X}, bool c") is None
    )
    called = model(
        '<ir_version: 10, opset_import: ["" : 21, "my" : 1]> g (float[N,4] x) => (float[N,4] y) { y = my.F(x) } '
        '<domain: "my", opset_import: ["" : 21]> F (v) => (w) { p = Abs(v)  w = Relu(p) }'
    )
    assert proof_of(called, graph("y = Abs(x)")).claim == "exact"


def test_a_node_may_not_leave_the_branch_that_guards_it():
    inputs, guarded = f"{X}, bool c, int64[2] s", BRANCHES % ("a = Reshape(x, s)", "b = Neg(x)")
    assert claim(guarded, "r = Reshape(x, s)  " + BRANCHES % ("a = Identity(r)", "b = Neg(x)"), inputs) is None


def test_a_false_annotation_blocks_the_proof():
    before, after = graph("a = Neg(x)  y = Abs(a)"), graph("a = Neg(x)  y = Abs(a)", constants="float[3,4] a")
    proof = proof_of(before, after)
    assert (proof.claim, proof.obstacle) == (None, "it declares 'a' as [3, 4], which cannot be confirmed")
    assert proof_of(before, graph("a = Neg(x)  y = Abs(a)", constants="float[N,4] a")).claim == "exact"


def folded_batch_normalization(error=0.0):
    w, scale, bias, mean = normal(8, 3, 3, 3), normal(8, seed=1), normal(8, seed=2), normal(8, seed=3)
    variance = abs(normal(8, seed=4))
    head = "g (float[N,3,H,W] x) => (float[N,8,?,?] y)"
    text = f"{head} {{ c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = BatchNormalization(c, scale, bias, mean, variance) }}"
    factor = scale / np.sqrt(variance + np.float32(1e-5))
    weight = w * factor[:, None, None, None]
    weight[5, 1, 1, 1] *= np.float32(1 + error)
    after = model(f"{head} {{ y = Conv<pads = [1, 1, 1, 1]>(x, w, b) }}", w=weight, b=bias - mean * factor)
    return model(text, w=w, scale=scale, bias=bias, mean=mean, variance=variance), after


def test_a_fold_is_right_to_its_own_rounding_in_each_element():
    (finding,) = proof_of(*folded_batch_normalization()).changes.values()
    assert (finding.claim, finding.reason[:44]) == ("real", "BatchNormalization folded, weights right to ")
    assert proof_of(*folded_batch_normalization(error=2e-6)).claim is None


def test_one_change_is_proved_while_another_is_not():
    proof = proof_of(
        graph("a = Abs(x)  r = Relu(a)  s = Sin(r)  y = Relu(s)"), graph("a = Abs(x)  s = Sin(a)  y = Neg(s)")
    )
    assert (proof.claim, [finding.claim for finding in proof.changes.values()]) == (None, ["exact", None])


def chain(count, idle):
    body = "".join(f"a{at} = Abs(x{at})  r{at} = {idle}(a{at})  x{at + 1} = Sin(r{at})  " for at in range(count))
    return graph(body, "float[N,4] x0", output=f"float[N,4] x{count}")


def test_the_work_grows_linearly():
    small, large = (proof_of(chain(count, "Relu"), chain(count, "Identity")) for count in (100, 1000))
    assert (small.claim, large.claim, large.steps <= 10 * small.steps) == ("exact", "exact", True)


def test_past_its_limit_of_effort_it_gives_up(monkeypatch):
    monkeypatch.setattr(fuel, "BASE_STEPS", 10)
    monkeypatch.setattr(fuel, "STEPS_PER_NODE", 0)
    proof = proof_of(chain(9, "Relu"), chain(9, "Identity"))
    assert (proof.claim, proof.obstacle) == (None, "the prover reached its limit of effort")


def claims(label):
    folders = sorted((ROOT / "tests/pairs" / label).iterdir())
    pairs = {folder.name: sorted(folder.iterdir(), reverse=True) for folder in folders}
    return {name: diff(warm_pool(), *files, Config().settings()).proof for name, files in pairs.items()}


def test_no_faulty_pair_is_proved():
    assert {name for name, found in claims("different").items() if found} == set()
    assert {name for name, found in claims("different-if-strict").items() if found == "exact"} == set()


@pytest.mark.slow
def test_every_firing_of_our_own_passes_is_proved():
    results = equiv.check("corpus:all", "equiv:all", providers="cpu", out=None, examples=1).results
    fired = [result for result in results if result.verdict not in ("unchanged", "skipped")]
    assert [(result.model, result.pass_) for result in fired if not result.proof] == []
    assert len({result.pass_ for result in fired}) == 7


def test_integers_that_differ_do_not_stop_the_other_proofs():
    ports = {"inputs": "int64[N] x", "output": "int64[N] y"}
    before, after = "a = Abs(x)  s = Sign(a)  m = Mul(s, x)  y = Neg(m)", "s = Sign(x)  m = Mul(x, s)  y = Neg(m)"
    proof = proof_of(graph(before, **ports), graph(after, **ports))
    assert (proof.claim, "cannot follow" in proof.obstacle) == (None, False)
