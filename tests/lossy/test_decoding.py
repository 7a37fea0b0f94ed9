"""Scales that come after a lookup or by groups are read, and so is the precision in which a quantizer divides."""

import numpy as np
import pytest
from support import compared, model, normal

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
ROWS, WIDTH, BLOCK, STRAY = 3000, 32, 8, 1777
TABLE = normal(ROWS, WIDTH) * np.exp(normal(ROWS, 1, seed=1) / 2)


def verdict(original, optimized):
    return compared(original, optimized, lossy=True).verdict


def numbers(*values):
    return np.array(values, np.int64)


def lookup(body, **weights):
    return model(f"{HEADER} g (int64[B,T] ids) => (float[B,T,{WIDTH}] y) {{ {body}  y = Tanh(e) }}", **weights)


def coded(blocks, *, with_zero=False, scale_type=np.float32):
    """The table's codes, with a scale and perhaps a zero point for each of so many blocks in a row."""
    parts = TABLE.reshape(ROWS, blocks, -1)
    if not with_zero:
        scale = (np.abs(parts).max(2) / 127).astype(scale_type)
        return {"q": np.round(parts / scale[..., None]).clip(-127, 127).astype(np.int8).reshape(ROWS, -1), "s": scale}
    low, high = np.minimum(parts.min(2), 0), np.maximum(parts.max(2), 0)
    scale = ((high - low) / 250).astype(scale_type)
    zero = np.round(-low / scale) + 1
    codes = np.round(parts / scale[..., None]) + zero[..., None]
    return {"q": codes.astype(np.uint8).reshape(ROWS, -1), "s": scale, "z": zero.astype(np.uint8)}


def flat(weights):
    return {name: value if name == "q" else value.reshape(-1) for name, value in weights.items()}


def with_offsets():
    low = TABLE.min(1, keepdims=True)
    scale = (TABLE.max(1, keepdims=True) - low) / 255
    return {"q": np.round((TABLE - low) / scale).astype(np.uint8), "s": scale, "z": low}


BOTH = "g = Gather(q, ids)  r = Gather(s, ids)"
ALL = f"{BOTH}  o = Gather(z, ids)"
LAST, INTO_BLOCKS, BACK = numbers(-1), numbers(0, 0, -1, BLOCK), numbers(0, 0, WIDTH)
TABLES = {
    "dequantized by row": (
        """f = Reshape(ids, last)  g = Gather(q, f)  r = Gather(s, f)  o = Gather(z, f)  d = DequantizeLinear<axis=0>(g, r, o)
        n = Shape(ids)  m = Concat<axis=0>(n, last)  e = Reshape(d, m)""",
        flat(coded(1, with_zero=True)) | {"last": LAST},
    ),
    "dequantized in blocks": (
        f"{ALL}  e = DequantizeLinear<axis=2, block_size={BLOCK}>(g, r, o)",
        coded(WIDTH // BLOCK, with_zero=True),
    ),
    "multiplied by row": (
        f"{BOTH}  c = Cast<to=1>(g)  u = Unsqueeze(r, last)  e = Mul(u, c)",
        flat(coded(1)) | {"last": LAST},
    ),
    "half-precision scales": (
        f"{ALL}  c = Cast<to=1>(g)  k = Cast<to=1>(o)  w = Cast<to=1>(r)  d = Sub(c, k)  e = Mul(d, w)",
        coded(1, with_zero=True, scale_type=np.float16),
    ),
    "multiplied in half precision": (
        f"{BOTH}  c = Cast<to=10>(g)  h = Mul(c, r)  e = Cast<to=1>(h)",
        coded(1, scale_type=np.float16),
    ),
    "multiplied in blocks": (
        f"{BOTH}  c = Cast<to=1>(g)  b = Reshape(c, into)  u = Unsqueeze(r, last)  m = Mul(b, u)  e = Reshape(m, back)",
        coded(WIDTH // BLOCK) | {"last": LAST, "into": INTO_BLOCKS, "back": BACK},
    ),
    "stored in blocks": (
        f"{BOTH}  c = Cast<to=1>(g)  u = Unsqueeze(r, last)  m = Mul(c, u)  e = Reshape(m, back)",
        coded(WIDTH // BLOCK) | {"q": coded(WIDTH // BLOCK)["q"].reshape(ROWS, -1, BLOCK), "last": LAST, "back": BACK},
    ),
    "with offsets": (f"{ALL}  c = Cast<to=1>(g)  m = Mul(c, r)  e = Add(m, o)", with_offsets()),
}


def with_a_stray_row(weights, name, change):
    array = weights[name].copy()
    array[STRAY] = change(array[STRAY])
    return weights | {name: array}


@pytest.mark.parametrize("form", TABLES)
def test_one_wrong_row_is_found_where_scales_come_after_the_lookup(form):
    body, weights = TABLES[form]
    original = lookup("e = Gather(t, ids)", t=TABLE)
    assert verdict(original, lookup(body, **weights)) == "approximate"
    assert verdict(original, lookup(body, **with_a_stray_row(weights, "s", lambda row: row * 1.25))) == "different"
    if "z" in weights:
        assert verdict(original, lookup(body, **with_a_stray_row(weights, "z", lambda row: row + 1))) == "different"


def test_a_factor_of_the_originals_own_is_no_scale():
    original = lookup("l = Gather(t, ids)  e = Mul(l, k)", t=TABLE, k=np.float32(0.3))
    body, weights = f"{BOTH}  c = Cast<to=1>(g)  m = Mul(c, r)  e = Mul(m, k)", coded(1) | {"k": np.float32(0.3)}
    assert verdict(original, lookup(body, **weights)) == "approximate"
    assert verdict(original, lookup(body, **with_a_stray_row(weights, "s", lambda row: row / 2))) == "different"


def layer(body, **weights):
    return model(f"{HEADER} g (float[N,96] x) => (float[N,M] y) {{ {body} }}", **weights)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_blocks_that_are_named_for_each_row(has_zero_points):
    groups = np.random.default_rng(0).permutation(96).astype(np.int32) // 32
    weight = (
        normal(96, 24)
        * np.float32([0.1, 1, 4])[groups, None]
        * np.where(np.arange(24) == 5, 0.02, 1).astype(np.float32)
    )
    scale = np.stack([np.abs(weight[groups == group]).max(0) / 5 for group in range(3)], 1)
    zero = np.tile(np.uint8([7, 8, 9] if has_zero_points else [8, 8, 8]), (24, 1))
    codes = (np.round(weight.T / scale[:, groups]) + zero[:, groups]).astype(np.uint8)

    def converted(codes):
        body = f"y = com.microsoft.MatMulNBits<K=96, N=24, bits=4, block_size=32>(x, b, s, {'z' if has_zero_points else ''}, g)"
        packed = codes[:, ::2] | codes[:, 1::2] << 4
        return layer(body, b=packed.reshape(24, 3, 16), s=scale, z=zero.astype(np.float32), g=groups)

    original = layer("y = MatMul(x, w)", w=weight)
    result = compared(original, converted(codes), lossy=True)
    assert (result.verdict, "half a step" in str(result.notes)) == ("approximate", False)
    codes[5] -= 1
    assert verdict(original, converted(codes)) == "different"


ROUND_TRIPS = {
    "declared": ("q = QuantizeLinear<precision=10>(IN, s, z)  OUT = DequantizeLinear(q, t, z)", np.float32),
    "implied by the scale": ("q = QuantizeLinear(IN, s, z)  OUT = DequantizeLinear(q, t, z)", np.float16),
    "all in float16": (
        "n = Cast<to=10>(IN)  q = QuantizeLinear(n, s, z)  u = Cast<to=10>(t)  v = DequantizeLinear(q, u, z)  OUT = Cast<to=1>(v)",
        np.float16,
    ),
}
PLACES = {
    "operand": ("{}  m = MatMul(d, w)  y = Tanh(m)", "x", "d"),
    "between": ("m = MatMul(x, w)  {}  y = Tanh(d)", "m", "d"),
    "result": ("m = MatMul(x, w)  h = Tanh(m)  {}", "h", "y"),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("form", ROUND_TRIPS)
def test_a_quantizer_may_divide_in_half_precision(form, place):
    (trip, scale_type), (body, source, target) = ROUND_TRIPS[form], PLACES[place]
    body, weight = body.format(trip.replace("IN", source).replace("OUT", target)), normal(96, 8) / 10
    original, scale = layer("m = MatMul(x, w)  y = Tanh(m)", w=weight), scale_type(1 / 5003)

    def converted(factor):
        return layer(body, w=weight, s=scale, t=np.float32(scale) * np.float32(factor), z=np.int16(0))

    samples = {"inputs": [{"x": normal(16, 96).clip(-4, 4)}]}
    result = compared(original, converted(1), lossy=True, **samples)
    assert result.verdict == "approximate", result.message
    assert not any(entry.clipped for entry in result.layers)
    assert verdict(original, converted(1.02)) == "different"
