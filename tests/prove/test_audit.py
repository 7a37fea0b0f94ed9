"""With a fault planted in the prover, the audit alone must withdraw the false proof."""

from dataclasses import replace

import pytest
from adversary import audited, proof_of
from support import model

from equiv.ops import RECORDS
from equiv.ops.cover import ANY_SETTING, ANY_VALUE, covering, optional
from equiv.ops.step import Step
from equiv.prover import coefficients, evaluate
from equiv.terms import needs, value


def rule(name, meaning=None, **fields):
    fields |= {"meaning": lambda step: (meaning(step), step.unread.clear())[0]} if meaning else {}
    return lambda patch: patch.setitem(RECORDS, name, replace(RECORDS[name], **fields))


def patched(owner, name, wrong):
    return lambda patch: patch.setattr(owner, name, wrong)


def pair(header, before, after):
    return model(f"{header} {{ {before} }}"), model(f"{header} {{ {after} }}")


BRANCH = "y = If(c) <then_branch = t () => (float[N] p) { p = Neg(x) }, else_branch = e () => (float[N] q) { %s }>"
FAULTS = {
    "Relu changes nothing": (
        rule("Relu", lambda step: step.x),
        pair("g (float[N] x) => (float[N] y)", "r = Relu(x)  y = Sin(r)", "y = Sin(x)"),
    ),
    "adding zero keeps the sign of a zero": (
        rule("Add", lambda step: step.x),
        pair("g (float[N] x) => (float[N] y) <float z = {0}>", "a = Add(x, z)  y = Sin(a)", "y = Sin(x)"),
    ),
    "a square matrix is its own transpose": (
        rule("Transpose", lambda step: step.x),
        pair("g (float[N,N] x) => (float[N,N] y)", "t = Transpose(x)  y = Sin(t)", "y = Sin(x)"),
    ),
    "a cast changes nothing": (
        rule("Cast", lambda step: step.x),
        pair("g (float[N] x) => (float[N] y)", "i = Cast<to = 6>(x)  y = Cast<to = 1>(i)", "y = Identity(x)"),
    ),
    "a slice keeps all, which is true up to its end": (
        rule("Slice", lambda step: step.x),
        pair(
            "g (float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {24}>",
            "y = Slice(x, a, b)",
            "y = Identity(x)",
        ),
    ),
    "sizes that broadcast are equal": (
        patched(value, "broadcast", lambda *sizes: min(sizes, key=str)),
        pair(
            "g (float[M] x, float[N] z) => (float[?] s, int64[1] y)",
            "s = Add(x, z)  y = Shape(s)",
            "s = Add(x, z)  y = Shape(x)",
        ),
    ),
    "a squeeze without axes keeps a dynamic axis": (
        rule("Squeeze", lambda step: step.x),
        pair("g (float[N,3] x) => (int64[?] y)", "s = Squeeze(x)  y = Shape(s)", "y = Shape(x)"),
    ),
    "a new node never fails": (
        patched(needs.Facts, "imply", lambda *_: True),
        pair(
            "g (float[N,3] x) => (float[N,3] y) <int64 i = {0}>",
            "y = Neg(x)",
            "f = Gather(x, i)  s = Shape(f)  n = Shape<end = 1>(x)  t = Concat<axis = 0>(n, s)  m = Neg(x)  y = Expand(m, t)",
        ),
    ),
    "a kernel takes an axis shorter than its window": (
        patched(needs.Facts, "imply", lambda *_: True),
        pair(
            "g (float[1,1,L] x) => (float[1,1,L] y)",
            "y = Neg(x)",
            "y = Neg(x)  w = Constant<value = float[1,1,2] {1, 2}>()  unread = Conv(x, w)",
        ),
    ),
    "any constant is a rounding of any other": (
        patched(coefficients.Arithmetic, "deviation", lambda *_, **__: 0),
        pair("g (float[N] x) => (float[N] y) <float a = {3}, float b = {0.333}>", "y = Div(x, a)", "y = Mul(x, b)"),
    ),
    "a scalar may stand for a list of axes": (
        rule("ReduceSum", covers=covering(ANY_VALUE, optional(ANY_VALUE), keepdims=ANY_SETTING)),
        pair(
            "g (float[N,3] x) => (float[N,1] y) <int64[1] a = {1}, int64 b = {1}>",
            "y = ReduceSum(x, a)",
            "y = ReduceSum(x, b)",
        ),
    ),
    "attributes do not matter": (
        patched(evaluate, "attribute_digests", lambda call: {}),
        pair("g (float[N,M] x) => (float[N,M] y)", "y = Hardmax<axis = 0>(x)", "y = Hardmax<axis = 1>(x)"),
    ),
    "Abs changes nothing, in one branch": (
        rule("Abs", lambda step: step.x),
        pair("g (bool c, float[N] x) => (float[N] y)", BRANCH % "a = Abs(x)  q = Sin(a)", BRANCH % "q = Sin(x)"),
    ),
    "no axis is empty": (
        patched(Step, "need_filled", lambda *_, **__: None),
        pair(
            "g (float[1,1,L] x) => (float[1,1,?] y) <float[1,1,2] w = {0.5, 0.5}>",
            "y = Conv<pads = [1, 1]>(x, w)",
            "y = AveragePool<kernel_shape = [2], pads = [1, 1], count_include_pad = 1>(x)",
        ),
    ),
}


@pytest.mark.parametrize(("plant", "graphs"), FAULTS.values(), ids=FAULTS)
def test_the_audit_refutes_a_planted_fault(monkeypatch, plant, graphs):
    honest = proof_of(*graphs).claim
    plant(monkeypatch)
    assert proof_of(*graphs).claim not in (None, honest)
    proof = audited(*graphs)
    assert (proof.claim, "which is a bug in equiv" in proof.obstacle) == (None, True)
    assert not any(found.claim for found in proof.changes.values())


def test_a_false_change_is_refuted_where_the_outputs_hide_it(monkeypatch):
    rule("Abs", lambda step: step.x)(monkeypatch)
    graphs = pair(
        "g (float[N] x) => (int64[1] y)",
        "a = Abs(x)  s = Sin(a)  n = NonZero(s)  y = Shape<start = 1>(n)",
        "s = Sin(x)  n = NonZero(s)  y = Shape<start = 1>(n)",
    )
    assert "a run refuted the proof of Abs" in audited(*graphs).obstacle


def test_nothing_is_proved_of_a_model_that_never_runs():
    header = "g (float[2] x) => (float y) <int64[1] i = {5}>"
    graphs = pair(
        header,
        "j = Identity(i)  g = Gather(x, j)  y = ReduceSum<keepdims = 0>(g)",
        "g = Gather(x, i)  y = ReduceSum<keepdims = 0>(g)",
    )
    assert "no input was found" in audited(*graphs).obstacle
