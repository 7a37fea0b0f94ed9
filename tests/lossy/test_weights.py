"""Converted weights are decoded, and set against the original's."""

from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.lossy.decoding import Stored
from equiv.lossy.weights import converted_weights, fed

WEIGHT = normal(32, 16)
SCALE = np.abs(WEIGHT).max(0) / 100
CODES = np.round(WEIGHT / SCALE).astype(np.int8)
PRODUCT, LOOKUP = "y = MatMul(x, w)", "y = Gather(w, ids)"
DEQUANTIZED = f"w = DequantizeLinear(q, s, z)  {PRODUCT}"


def graph(body, **weights):
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    return Graph(
        Model(model(f"{header} g (float[N,32] x, int64[N] ids) => (float[N,16] y) {{ {body} }}", **weights), Path())
    )


def only_weight(body, original=PRODUCT, **weights):
    (weight,) = converted_weights(graph(original, w=WEIGHT), graph(body, **weights))
    return weight


def stray_rows(weight):
    return np.flatnonzero(weight.match.strays).tolist()


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        (DEQUANTIZED, {"q": CODES, "s": SCALE, "z": np.zeros(16, np.int8)}),
        ("w = DequantizeLinear<axis=0>(q, s)  y = Gemm<transB=1>(x, w)", {"q": CODES.T, "s": SCALE}),
        (f"c = Cast<to=1>(q)  w = Mul(c, s)  {PRODUCT}", {"q": CODES, "s": SCALE}),
        (
            f"c = Cast<to=1>(q)  d = Sub(c, z)  w = Div(d, s)  {PRODUCT}",
            {"q": CODES + 3, "s": 1 / SCALE, "z": np.float32(3)},
        ),
        (f"w = Cast<to=1>(q)  {PRODUCT}", {"q": WEIGHT.astype(np.float16)}),
    ],
)
def test_a_plain_rounding_is_recognised(body, weights):
    weight = only_weight(body, **weights)
    assert (weight.stored.name, weight.match.name, weight.is_rounded) == ("q", "w", True)
    assert 0.3 < weight.match.loss < 0.7
    assert (np.abs(weight.match.values - WEIGHT) <= SCALE / 1.99).all()


def test_a_code_that_is_off_marks_its_row():
    codes = CODES.copy()
    codes[7, 3] += 2
    weight = only_weight(DEQUANTIZED, q=codes, s=SCALE, z=np.zeros(16, np.int8))
    assert (weight.is_rounded, stray_rows(weight)) == (False, [7])


def test_a_wrong_zero_point_is_read_as_the_right_one_and_still_strays():
    weight = only_weight(DEQUANTIZED, q=CODES, s=SCALE, z=np.eye(16, dtype=np.int8)[4] * 2)
    assert weight.is_rounded
    assert weight.match.strays.all()
    np.testing.assert_array_equal(weight.match.values, CODES * SCALE)


@pytest.mark.parametrize(
    ("body", "turned"),
    [
        ("g = Gather(q, ids)  y = DequantizeLinear<axis=1>(g, s)", False),
        ("g = Gather(q, ids)  c = Cast<to=1>(g)  y = Mul(s, c)", False),
        ("g = Gather<axis=1>(q, ids)  t = Transpose(g)  y = DequantizeLinear<axis=1>(t, s)", True),
    ],
)
def test_scales_by_column_after_a_lookup(body, turned):
    codes = CODES.copy()
    codes[20] = codes[21]
    assert stray_rows(only_weight(body, LOOKUP, q=codes.T if turned else codes, s=SCALE)) == [20]


@pytest.mark.parametrize("blocks", [np.arange(16) // 6, np.arange(16) % 3], ids=["short last block", "interleaved"])
def test_scales_by_block_after_a_lookup(blocks):
    scale = np.stack([np.abs(WEIGHT[:, blocks == block]).max(1) / 100 for block in range(3)], 1)
    codes = np.round(WEIGHT / scale[:, blocks]).astype(np.int8)
    scale[9, 2] *= 2
    body = "g = Gather(q, ids)  r = Gather(s, ids)  y = DequantizeLinear<axis=1, block_size=6>(g, r)"
    assert stray_rows(only_weight(body, LOOKUP, q=codes, s=scale)) == [9]


def test_packed_zero_points_follow_the_groups():
    groups = np.arange(32, dtype=np.int32) % 2
    scale, zero = np.abs(WEIGHT).max(0)[:, None] / np.float32([6, 3]), np.uint8([7, 9])
    codes = (np.round(WEIGHT.T / scale[:, groups]) + zero[groups]).astype(np.uint8)
    weight = only_weight(
        "y = com.microsoft.MatMulNBits<K=32, N=16, bits=4, block_size=16>(x, q, s, z, g)",
        q=(codes[:, ::2] | codes[:, 1::2] << 4).reshape(16, 2, 8),
        s=scale,
        z=np.full(16, 0x97, np.uint8),
        g=groups,
    )
    assert stray_rows(weight) == []


def test_a_weight_that_both_have_is_not_converted():
    both = graph(DEQUANTIZED, q=CODES, s=SCALE, z=np.zeros(16, np.int8))
    assert converted_weights(both, both) == []


@pytest.mark.parametrize("bits", [0, 2, 4])
def test_nudging_moves_about_a_quarter_of_the_codes_by_one_step(bits):
    stored = Stored("q", np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8), bits)
    steps = stored.unpacked(stored.nudged(np.random.default_rng(1))).astype(int) - stored.unpacked()
    assert set(np.unique(steps)) == {-1, 0, 1}
    assert 0.17 < np.abs(steps).mean() < 0.28


def test_a_fed_constant_becomes_an_input():
    source = graph("c = Constant<value_float=2.0>()  m = MatMul(x, w)  y = Mul(m, c)", w=WEIGHT).model
    changed = fed(source, {"w": WEIGHT, "c": np.float32(2)}).proto.graph
    assert [value.name for value in changed.input] == ["x", "ids", "w", "c"]
    assert (len(changed.initializer), len(changed.node), len(source.proto.graph.initializer)) == (0, 2, 1)
