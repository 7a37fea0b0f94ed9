"""Algebra on integers: sums, products and clamps, and nothing that truncates."""

import pytest
from adversary import proof_of
from support import model

CONSTANTS = (
    "int64 two = {2}, int64 three = {3}, int64 five = {5}, int64 six = {6}, "
    "int64 huge = {9007199254740992}, int64 next = {9007199254740993}, int64 one = {1}"
)
CASES = {
    "a negation subtracted": ("t = Neg(b)  y = Sub(a, t)", "y = Add(a, b)", "real"),
    "factors folded": ("t = Mul(a, two)  y = Mul(t, three)", "y = Mul(a, six)", "real"),
    "factors folded wrongly": ("t = Mul(a, two)  y = Mul(t, three)", "y = Mul(a, five)", None),
    "a product multiplied out": ("t = Add(a, b)  y = Mul(t, b)", "p = Mul(a, b) q = Mul(b, b) y = Add(p, q)", "real"),
    "bounds merged": ("t = Min(a, five)  y = Min(t, three)", "y = Min(a, three)", "real"),
    "a division multiplied out": ("t = Add(a, b) y = Div(t, two)", "p = Div(a, two) q = Div(b, two) y = Add(p, q)", None),
    "a division undone": ("t = Div(a, two)  y = Mul(t, two)", "y = Identity(a)", None),
    "a product undone, which may wrap": ("t = Mul(a, two)  y = Div(t, two)", "y = Identity(a)", None),
    "a factor moved into a clamp": ("t = Min(a, three)  y = Mul(t, two)", "t = Mul(a, two)  y = Min(t, six)", None),
    "numbers that float64 takes for one": ("t = Add(a, huge)  y = Add(t, b)", "t = Add(b, next)  y = Add(t, a)", None),
    "a sum that float64 would round": ("t = Add(a, huge)  y = Add(t, one)", "y = Add(a, huge)", None),
}  # fmt: skip


def graph(body):
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    return model(f"{header} g (int64[N] a, int64[N] b) => (int64[N] y) <{CONSTANTS}> {{ {body} }}")


@pytest.mark.parametrize("name", CASES)
def test_the_claim(name):
    before, after, claim = CASES[name]
    assert proof_of(graph(before), graph(after)).claim == claim
