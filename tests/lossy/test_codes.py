"""What a converted graph declares about its codes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import model

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.lossy.codes import Encoding, constant, half_step, has_fewer_bits, misread, narrows, spread, widens
from equiv.ops.grid import Grid


def graph(body, **weights):
    text = f'<ir_version: 10, opset_import: ["" : 23]> g (float[2,3] x, float k) => (float[2,3] y) {{ {body} }}'
    return Graph(Model(model(text, **weights), Path()))


def round_trip(between="m = Identity(q)", attributes="", **weights):
    body = f"q = QuantizeLinear{attributes}(x, s, z)  {between}  y = DequantizeLinear(m, t, z)"
    return graph(body, **{"s": np.float32(0.5), "t": np.float32(0.5), "z": np.uint8(10), **weights})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_half_a_step_bounds_rounding_and_is_nearly_reached(dtype):
    values = np.geomspace(1e-9, 400, 20_000).astype(np.float32)
    shares = np.abs(values.astype(dtype).astype(np.float32) - values) / half_step(values, np.dtype(dtype))
    assert 0.99 < shares.max() <= 1


def test_scales_are_spread_over_a_tensor_a_channel_or_a_block():
    assert spread(np.array([7]), (2, 2), Grid(0)).tolist() == [[7, 7], [7, 7]]
    assert spread(np.array([1, 2]), (2, 2), Grid(0, axis=0)).tolist() == [[1, 1], [2, 2]]
    assert spread(np.array([1, 2]), (2, 2), Grid(0, axis=-1)).tolist() == [[1, 2], [1, 2]]
    assert spread(np.arange(4), (2, 3), Grid(0, block=2)).tolist() == [[0, 0, 1], [2, 2, 3]]


def test_codes_keep_their_grid_as_they_are_moved():
    source = round_trip()
    encoding = Encoding.of(source, "m")
    assert (encoding.operands, encoding.truncates) == (["s", "z"], False)
    assert encoding.decoded(source, np.uint8([10, 13])).tolist() == [0, 1.5]
    within, moved = encoding.rounding(source, np.float32([-100, 1, 1000]))
    assert (within.tolist(), float(moved)) == ([-5, 1, 122.5], 0.25)


def test_a_grid_is_unknown_if_an_input_sets_it_or_its_channels_moved():
    assert Encoding.of(graph("q = QuantizeLinear(x, k)  y = DequantizeLinear(q, k)"), "q") is None
    by_channel = round_trip("m = Transpose(q)", s=np.float32([1, 2, 3]), z=np.uint8([0, 0, 0]))
    assert Encoding.of(by_channel, "q") is not None
    assert Encoding.of(by_channel, "m") is None


@pytest.mark.parametrize("scale", [1 / 32767, 1 / 5003, 0.01])
def test_dividing_in_float16_is_bounded_closely(scale):
    scale = np.float32(scale)
    source = round_trip(attributes="<precision=10>", s=scale, z=np.int16(0))
    values = np.linspace(-30000, 30000, 100_001, dtype=np.float32) * scale
    codes = np.rint((values.astype(np.float16) / np.float16(scale)).astype(np.float32))
    _, moved = Encoding.of(source, "q").rounding(source, values)
    assert 0.75 < (np.abs(codes * scale - values) / moved).max() <= 1.001


def test_a_scale_that_float16_flushes_to_zero_excuses_nothing():
    source = round_trip(attributes="<precision=10>", s=np.float32(1e-9), z=np.int16(0))
    assert Encoding.of(source, "q").rounding(source, np.float32([1e-5]))[1] == pytest.approx(0.5e-9)


def test_a_reader_with_another_scale_misreads():
    for scale, expected in ((0.5, []), (0.6, ["m"])):
        source = round_trip(t=np.float32(scale))
        assert list(misread(source, source.makers["y"])) == expected


def test_casts_narrow_or_widen_and_constants_show_through_them():
    source = graph("h = Cast<to=10>(x)  f = Cast<to=1>(h)  c = Cast<to=1>(w)  y = Mul(f, c)", w=np.float16(3))
    assert [(narrows(source, source.makers[n]), widens(source, source.makers[n])) for n in "hf"] == [
        (True, False),
        (False, True),
    ]
    assert (constant(source, "c"), constant(source, "f")) == (3, None)


def test_fewer_bits_go_one_way():
    plain = graph("y = Identity(x)")
    assert has_fewer_bits(plain, round_trip())
    assert not has_fewer_bits(round_trip(), plain)
    assert not has_fewer_bits(round_trip(), round_trip())
