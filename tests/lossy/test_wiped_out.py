"""A conversion fails if it wipes out a result, whatever loss it declares."""

import numpy as np
import pytest
from conversions import converted
from support import compared, model, normal, run, run_for_results, run_script, saved

from equiv.graph.signature import Port
from equiv.lossy.flattening import Flattening
from equiv.search.conversion.positions import merged

LAYER = "g (float[N,16] x) => (float[N,8] logits) { %s logits = MatMul(x, w) }"
WEIGHT = normal(16, 8)


def lossy(original, optimized, **options):
    return compared(original, optimized, lossy=True, **options)


def with_step(step):
    return {"q": np.round(WEIGHT / step).astype(np.int8), "s": np.float32(step)}


def rounded(step):
    return model(LAYER % "w = DequantizeLinear(q, s)", **with_step(step))


def test_the_coarser_the_step_the_worse_the_verdict():
    fine, coarse, wiped = (lossy(model(LAYER % "", w=WEIGHT), rounded(step)) for step in (0.02, 1.2, 5))
    assert (fine.verdict, fine.notes) == ("approximate", ())
    assert (
        coarse.verdict,
        "add --budget top1=0.9" in coarse.notes[-1].replace('`budget="top1=0.9"`', "--budget top1=0.9"),
    ) == ("approximate", True)
    assert (wiped.label, "wiped out" in wiped.message) == ("different (values)", True)


def test_a_wiped_out_output_has_a_reproducer():
    pair = (
        saved("a.onnx", LAYER % "", w=WEIGHT),
        saved("b.onnx", LAYER % "w = DequantizeLinear(q, s)", **with_step(100)),
    )
    _, (result,) = run_for_results("compare", *pair, "--lossy", "--providers", "cpu")
    assert (run("replay", result["reproducer"]).returncode, run_script(result["reproducer"]).returncode) == (1, 1)


@pytest.mark.parametrize(("largest", "verdict"), [(2, "approximate"), (3000, "different")])
def test_a_column_that_shares_a_scale_with_far_larger_ones(largest, verdict):
    text = "g (float[N,4] x) => (float[N,4] y) { p = Sigmoid(x)  %s }"
    sizes = np.float32([largest, largest, largest, 1])
    original = model(text % "y = Mul(p, k)", k=sizes)
    quantized = model(
        text % "h = Mul(p, k)  q = QuantizeLinear(h, s)  y = DequantizeLinear(q, s)",
        k=sizes,
        s=np.float32(largest / 255),
    )
    result = lossy(original, quantized)
    assert (result.verdict, "index 3 of axis 1" in result.message) == (verdict, verdict == "different")


@pytest.mark.parametrize(
    ("column", "becomes", "is_flattened"),
    [
        (np.linspace(0, 1, 40), 0, True),
        (np.linspace(0.9999, 1, 40), 1, False),
        (np.linspace(0, 1e-3, 40), 0, False),
        (np.r_[np.zeros(38), 0.5, 0.7], 0, False),
        (np.linspace(0, 1, 4), 0, False),
    ],
    ids=["scores", "saturated", "an unlikely class", "a unit that is seldom active", "too few values"],
)
def test_which_constant_columns_count(column, becomes, is_flattened):
    a = np.stack([np.linspace(0, 1, len(column)), column], 1)
    flattening = Flattening([Port("y", 1, ("N", 2))])
    flattening.add({"y": a}, {"y": np.where([True, False], a, becomes)})
    assert bool(list(flattening.flattened())) == is_flattened


def test_numbers_merge_only_if_two_become_one():
    exact = np.float32([2047, 2048, 2049, 2049])
    assert merged(exact, exact.astype(np.float16)) == (2048, 2049)
    assert merged(exact[:2], exact[:2].astype(np.float16)) is None


POSITIONS = {
    "a range": ("float[1,L] x", "n = Size(x)  i = Range(zero, n, one)"),
    "a mask's sum": ("float[1,L] x, int64[1,L] attention_mask", "i = CumSum(attention_mask, one)"),
    "an input": ("float[1,L] x, int64[1,L] position_ids", "i = Identity(position_ids)"),
}


@pytest.mark.parametrize("source", POSITIONS)
def test_positions_that_float16_merges(source):
    ports, counting = POSITIONS[source]
    text = f"g ({ports}) => (float[1,L] y) <int64 zero = {{0}}, int64 one = {{1}}> {{ {counting}  p = Cast<to = 1>(i)  s = Sin(p)  y = Mul(x, s) }}"
    half = converted(model(text), "fp16")
    result = lossy(model(text), half)
    assert (result.verdict, "merges whole numbers" in result.message) == ("different", True)
    short = {"ranges": {"position_ids": (0, 2000)}} if source == "an input" else {"dims": {"L": (1, 2000)}}
    assert lossy(model(text), half, **short).verdict == "approximate"


def test_whole_numbers_that_are_a_signal_may_be_rounded():
    text = "g (int32[N,64] audio) => (float[N,64] y) <float k = {0.001}> { f = Cast<to = 1>(audio)  y = Mul(f, k) }"
    samples = {"audio": np.arange(3000, 3064, dtype=np.int32)[None]}
    assert (
        lossy(model(text), converted(model(text), "fp16"), inputs=samples, samples_only=True).verdict == "approximate"
    )


@pytest.mark.parametrize(("floor", "verdict"), [(1e-3, "approximate"), (1e-10, "different")])
def test_a_floor_that_float16_loses_shows_on_a_row_of_padding(floor, verdict):
    text = """g (%(t)s[B,L] x, int64[B,L] mask) => (%(t)s[B,1] y) <int64[1] axis = {1}> { m = Cast<to = %(to)d>(mask)
      k = Mul(x, m)  s = ReduceSum(k, axis)  n = ReduceSum(m, axis)  d = Max(n, floor)  y = Div(s, d) }"""
    original = model(text % {"t": "float", "to": 1}, floor=np.float32(floor))
    result = lossy(original, model(text % {"t": "float16", "to": 10}, floor=np.float16(floor)))
    assert result.verdict == verdict


@pytest.mark.parametrize(
    "sample", [np.zeros((0, 16), np.float32), np.full((4, 16), np.nan, np.float32)], ids=["empty", "nan"]
)
def test_a_sample_that_shows_nothing_leaves_the_quality_to_generated_inputs(sample):
    pair, inputs = (model(LAYER % "", w=WEIGHT), rounded(100)), [{"x": sample}]
    result = lossy(*pair, inputs=inputs)
    assert (result.verdict, result.quality_from) == ("different", "generated")
    assert lossy(*pair, inputs=inputs, samples_only=True).verdict == "inconclusive"


@pytest.mark.parametrize(("step", "verdict"), [(8.0, "different"), (0.05, "approximate")])
def test_an_output_that_keeps_only_its_offset(step, verdict):
    text = "g (float[N,4] x) => (float[N,4] y) <float k = {800}> { t = Tanh(x)  %s  y = Add(u, k) }"
    quantized = model(
        text % "q = QuantizeLinear(t, s, z)  u = DequantizeLinear(q, s, z)", s=np.float32(step), z=np.int8(0)
    )
    assert lossy(text % "u = Identity(t)", quantized).verdict == verdict


def test_columns_are_found_where_only_a_batch_of_one_is_declared():
    flattening, old = Flattening([Port("y", 1, (1, "N", "C"))]), normal(1, 20, 3)
    flattening.add({"y": old}, {"y": old * np.float32([1, 0, 1])})
    assert [(flat.axis, flat.at) for flat in flattening.flattened()] == [(2, 1)]


def test_a_budget_for_one_output_leaves_the_warning_about_another():
    text = "g (float[N,16] x) => (float[N,8] logits, float[N,16] copy) { %s logits = MatMul(x, w)  copy = Neg(x) }"
    coarse = model(text % "w = DequantizeLinear(q, s)", **with_step(1.2))
    result = lossy(model(text % "", w=WEIGHT), coarse, budget="copy:sqnr=20")
    assert (result.verdict, "logits:top1=0.9" in result.notes[-1]) == ("approximate", True)
