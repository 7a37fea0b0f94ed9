"""What a report writes inline comes back bit for bit."""

import base64
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import model, normal

from equiv.diagnose.inline_model import AS_TEXT, spellings
from equiv.diagnose.literals import TooLong, array_literal, feeds_literal
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import all_tensors

TYPES = [np.float16, np.float32, np.float64, np.int8, np.int64, np.uint64, np.complex64, np.complex128]
TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
ODD = [np.nan, -np.nan, -0.0, 0.0, np.inf, -np.inf, 1 / 3, 1e-40]


def evaluated(expression):
    return eval(expression, {"np": np})


def built(statements):
    names = {"np": np, "onnx": onnx, "base64": base64}
    exec(statements, names)
    return names["model"]


def tensors(proto):
    return sorted((t.name, t.data_type, onnx.numpy_helper.to_array(t).tobytes()) for t in all_tensors(proto))


@settings(max_examples=150)
@given(st.sampled_from(TYPES), hnp.array_shapes(min_dims=0, min_side=0, max_dims=3, max_side=4), st.data())
def test_any_bits_survive(dtype, shape, data):
    size = np.dtype(dtype).itemsize
    bits = data.draw(hnp.arrays(np.uint8, (*shape, size), elements=st.sampled_from([0, 1, 127, 128, 192, 255])))
    array = bits.reshape(-1).view(dtype).reshape(shape)
    back = evaluated(array_literal(array))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_special_values_can_be_read():
    assert array_literal(np.array([np.nan, -0.0, 0.1], np.float16)) == "np.array([np.nan, -0.0, 0.1], np.float16)"
    assert array_literal(np.array(-(2**63))) == "np.array(-9223372036854775808, np.int64)"


def test_strings_sequences_and_maps_survive():
    words = np.array(["", 'a"b', "it's", "\\", "é\n\x00", "np.nan", "nan", "```", " , ] "] * 20, object)
    feeds = {"'\"": words, "s": [np.array([True, False])], "none": None, "m": {"nan": float("inf"), "b": -0.0}}
    literal = feeds_literal(feeds)
    assert literal.isascii() and repr(evaluated(literal)) == repr(feeds)


def test_a_large_input_is_inline_only_if_it_repeats():
    array = np.zeros((100, 1000), np.float32)
    array[3, 7] = -0.0
    literal = array_literal(array)
    assert len(literal) < 120 and evaluated(literal).tobytes() == array.tobytes()
    with pytest.raises(TooLong):
        array_literal(normal(100, 1000))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_weights_survive_in_every_spelling_and_the_first_is_text(dtype):
    text = """g (bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Constant<value = float[2] {0.123456789, -0.0}>() },
        else_branch = b () => (float[2] q) <float[2] k = {1.00000012, nan}> { q = Neg(k) }> }"""
    proto = model(text, odd=np.array(ODD).astype(dtype), many=normal(40).astype(dtype), n=np.array([2**63 - 1]))
    found = list(spellings(Model(proto, Path())))
    assert found[0].startswith(AS_TEXT) and max(map(len, found[0].splitlines())) < 200
    assert [tensors(built(statements)) for statements in found] == [tensors(proto)] * len(found)


@pytest.mark.parametrize("name", ['"""', '""""\\', "a\nb", "é, \x1b", "\x00", "<\nx\n>", "a =  {"])
def test_a_name_survives(name):
    proto = renamed(Model(model("g (float[2] x) => (float[2] y) { y = Neg(x) }"), Path()), {"x": name})
    first = next(spellings(proto))
    assert first.isascii() and built(first).graph.input[0].name == name
