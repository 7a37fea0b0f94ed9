"""Fusions into attention and embeddings, and the changes inside subgraphs."""

import json
from pathlib import Path

import numpy as np
import pytest
from adversary import audited, proof_of
from support import model, normal, run, saved

from equiv.advice import Flag

MICROSOFT = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> '
WEIGHTS = {name: normal(4, 4, seed=at) for at, name in enumerate(("wq", "wk", "wv"))}
WEIGHTS |= {name: normal(4, seed=9 + at) for at, name in enumerate(("bq", "bk", "bv", "gain", "shift"))}
WEIGHTS |= {packed: np.concatenate([WEIGHTS[packed + own] for own in "qkv"], -1) for packed in "wb"}
WEIGHTS |= {"words": normal(9, 4), "places": normal(6, 4, seed=1), "order": np.arange(6)[None]}
WEIGHTS |= {
    "root": np.float32(2**0.5),
    "unit": np.float32(1),
    "low": np.float32(-1e4),
    "zero": np.int64(0),
    "one": np.int64(1),
}
WEIGHTS |= {"split": [2, 2], "width": [4], "middle": [1, 2], "first": [0], "second": [1]}
SIZES = "n = Shape<end = 2>(x)  apart = Concat<axis = 0>(n, split)  whole = Concat<axis = 0>(n, width)  "
PRODUCTS = "".join(f"{own}0 = MatMul(x, w{own})  " for own in "qkv")
PROJECTED = PRODUCTS + "".join(f"{own}1 = Add({own}0, b{own})  " for own in "qkv")
HEADS = "".join(
    f"{own}2 = Reshape<allowzero = 1>({own}1, apart)  {own} = Transpose<perm = {order}>({own}2)  "
    for own, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
)
MASKED = "f = Cast<to = 1>(mask)  u = Unsqueeze(f, middle)  h = Sub(unit, u)  p = Mul(h, low)  scores = Add(d, p)  "
ATTENTION = (
    f"{SIZES}{PROJECTED}{HEADS}s = MatMul(q, k)  d = Div(s, root)  %s  e = Softmax(scores)  o = MatMul(e, v)  "
    "t = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape<allowzero = 1>(t, whole)"
)
FUSED = "m = Cast<to = 6>(mask)  y = com.microsoft.Attention<num_heads = 2%s>(x, w, b, m)"
MULTI_HEAD = PRODUCTS + "m = Cast<to = 6>(mask)  y = com.microsoft.MultiHeadAttention<num_heads = 2%s>(%s, b, m)"


def attention(body):
    return model(f"{MICROSOFT} g (float[B,S,4] x, int64[B,S] mask) => (float[B,S,4] y) {{ {body} }}", **WEIGHTS)


@pytest.mark.parametrize("fused", [FUSED % "", MULTI_HEAD % ("", "q0, k0, v0")])
def test_a_fused_attention_is_proved_for_a_mask_of_zeros_and_ones(fused):
    pair = attention(ATTENTION % MASKED), attention(fused)
    proof = audited(*pair, ranges={"mask": (0, 1)})
    assert (proof.claim, proof.assumptions[-1]) == ("real", "mask lies in 0..1")
    assert proof_of(*pair).claim is proof_of(*pair, ranges={"mask": (0, 2)}).claim is None


@pytest.mark.parametrize(
    "wrong",
    [
        FUSED % ", scale = 0.7",
        FUSED % ", unidirectional = 1",
        FUSED % ", mask_filter_value = -1000.0",
        FUSED.replace("2%s", "4"),
        FUSED.replace(", m)", ")") % "",
        MULTI_HEAD % ("", "k0, q0, v0"),
    ],
)
def test_a_wrong_fusion_is_not_proved(wrong):
    assert proof_of(attention(ATTENTION % MASKED), attention(wrong), ranges={"mask": (0, 1)}).claim is None


def test_a_mask_of_ones_may_be_dropped():
    pair = attention(ATTENTION % MASKED), attention(FUSED.replace(", m)", ")") % "")
    assert audited(*pair, ranges={"mask": (1, 1)}).claim == "real"


def test_the_standard_attention_refuses_empty_inputs():
    fused = PROJECTED + "y = Attention<q_num_heads = 2, kv_num_heads = 2>(q1, k1, v1)"
    pair = attention(ATTENTION % "scores = Identity(d)"), attention(fused)
    assert "may fail" in proof_of(*pair).obstacle
    assert audited(*pair, dims={"B": (1, 8), "S": (1, 8)}).claim == "real"


def embedding(body):
    return model(f"{MICROSOFT} g (int64[B,S] ids) => (float[B,S,4] y) {{ {body} }}", **WEIGHTS)


@pytest.mark.parametrize(
    "positions",
    [
        "n = Shape<start = 1>(ids)  at = Slice(order, first, n, second)",
        "s = Shape(ids)  n = Gather(s, one)  at = Range(zero, n, one)",
    ],
)
def test_a_fused_embedding_is_proved_for_ids_that_are_not_negative(positions):
    plain = f"{positions}  p = Gather(places, at)  e = Gather(words, ids)  t = Add(e, p)  y = LayerNormalization(t, gain, shift)"
    fused = "i = Cast<to = 6>(ids)  y, m = com.microsoft.EmbedLayerNormalization<epsilon = 1e-5>(i, , words, places, , gain, shift)"
    pair, natural = (embedding(plain), embedding(fused)), {"ids": (0, 2**40)}
    assert audited(*pair, ranges=natural).claim == "real"
    assert f"on a negative index, unless {Flag.RANGE}" in proof_of(*pair).obstacle
    # The fused graph takes an id of 2 ** 32 for 0.
    assert proof_of(*pair[::-1], ranges=natural).claim is None


def test_a_length_that_fits_a_table_with_its_cache_is_known_to():
    text = (
        "g (float[P] past, float[S] x) => (float[?] y, float[?] z) <int64[1] zero = {0}> { c = Concat<axis = 0>(past, x)"
        "  p = Shape(past)  n = Shape(c)  a = Slice(table, zero, n)  z = Add(a, c)  %s }"
    )
    bodies = "t = Slice(table, p, n)  s = Shape(t)  y = ConstantOfShape(s)", "s = Shape(x)  y = ConstantOfShape(s)"
    assert audited(*(model(text % body, table=normal(7)) for body in bodies)).claim == "exact"
    # One row broadcasts with any number.
    assert proof_of(*(model(text % body, table=normal(1)) for body in bodies)).claim is None


def diffed(before, after):
    run("diff", saved("a.onnx", before), saved("b.onnx", after), "--json", "diff.json")
    return json.loads(Path("diff.json").read_text())


def test_the_changes_in_a_branch_are_listed_and_proved_one_by_one():
    text = (
        "g (bool c, float[N] x) => (float[N] y) { y = If(c) <then_branch = t () => (float[N] p) { %s  p = Sin(r) },"
        " else_branch = e () => (float[N] q) { %s  q = Cos(s) }> }"
    )
    found = diffed(text % ("a = Abs(x)  r = Relu(a)", "s = Relu(x)"), text % ("r = Abs(x)", "s = Abs(x)"))
    assert (found["proof"], found["changes"]["proved"], found["changes"]["open"]) == (None, 2, 1)


def test_a_node_that_left_its_loop_is_a_change():
    text = (
        "g (int64 n, float[N] x) => (float[N] y) <int64 k = {2}> { %s  y = Loop(n, , x) <body = b (int64 i, bool c, float[N] v) =>"
        " (bool d, float[N] w) { d = Identity(c)  %s  w = Add(v, s) }> }"
    )
    for node, state in (("s = Gather(x, k)", "open"), ("s = Sin(x)", "proved")):
        (group,) = diffed(text % ("", node), text % (node, ""))["groups"]
        assert (group["state"], group["pattern"].endswith("moved out of a subgraph")) == (state, True)


def test_the_changes_in_a_loop_are_proved_one_by_one():
    text = (
        "g (int64 n, float[N] x) => (float[N] y) { y = Loop(n, , x) <body = b (int64 i, bool c, float[N] v) =>"
        " (bool d, float[N] w) { d = Identity(c)  %s  s = Sin(r)  %s }> }"
    )
    found = diffed(
        text % ("a = Abs(v)  r = Relu(a)", "m = Neg(s)  k = Neg(m)  w = Cos(k)"), text % ("r = Abs(v)", "w = Cos(s)")
    )
    assert (bool(found["proof"]), found["changes"]["proved"]) == (True, 2)
