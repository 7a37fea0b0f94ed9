import numpy as np
import onnx
import pytest
from support import compared, model, normal

import equiv
from equiv.engine.sketch import _PIECE_NODES
from equiv.engine.subject import prepared
from equiv.graph.load import load
from equiv.isolation.worker import InProcess
from equiv.oracle.closeness import share_of_rtol
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import Runtime
from equiv.search.pair import Pair
from equiv.search.regions.crop import cropped
from equiv.search.regions.regions import Regions
from equiv.settings import Settings

# Large enough for the shortcuts. Only reading the weights shows that `ones` does nothing and that two are alike.
TEXT = """g (float[N,768] x) => (float[N,1,M] y) <int64[1] axis = {1}, int64[6] pads = {0, 0, 1, 0, 0, 1}> {
  a = MatMul(x, w)  b = Mul(a, ones)  c = MatMul(b, twin)  i = Identity(c)  u = Unsqueeze(i, axis)
  p = Pad(u, pads)  y = MaxPool<kernel_shape = [2]>(p) }"""


@pytest.mark.slow
def test_the_shortcuts_give_the_verdicts_of_the_plain_path():
    weight = normal(768, 768)
    proto = model(
        TEXT.replace("N,768", "8,768").replace("N,1", "8,1"), w=weight, twin=weight, ones=np.ones((8, 768), np.float32)
    )

    proto = onnx.shape_inference.infer_shapes(proto)

    def verdicts(shortcuts):
        options = {"providers": "cpu", "examples": 12, "out": None, "diagnose_time": 0, "jobs": 2}
        report = equiv.check(proto, "onnxoptimizer:all", shortcuts=shortcuts, **options)
        return {result.pass_.partition(":")[2]: result.label for result in report.results}

    quick = verdicts(True)
    assert quick == verdicts(False)
    assert quick["fuse_pad_into_pool"] == "different (values)"
    assert quick["eliminate_duplicate_initializer"] == quick["eliminate_nop_with_unit"] == "equivalent"
    assert quick["fuse_qkv"] == "unchanged"


LAYERS = """g (float[%d,1024] x) => (float[%d,1024] y) <float k = {0.3}> {
  a = MatMul(x, w)  t = Tanh(a)  b = MatMul(t, w)  s = Softsign(b)  %s }"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "cost"), [(16, "usual"), (600, "costly"), pytest.param(5000, "heavy", marks=pytest.mark.long)]
)
def test_the_shortcuts_change_no_verdict_on_a_model_that_takes_them(rows, cost, tmp_path):
    weight = normal(1024, 1024) / 32
    original = model(LAYERS % (rows, rows, "m = MatMul(s, v)  y = Mul(m, k)"), w=weight, v=weight)
    quick, plain = (
        prepared(InProcess(), "m", load(original, tmp_path), Settings(shortcuts=on)).effort for on in (True, False)
    )
    assert quick.noise.record_factor > plain.noise.record_factor
    assert (quick.noise.precedents < plain.noise.precedents) == (cost != "usual")
    assert (quick.noise.straggler_row < plain.noise.straggler_row) == (cost == "heavy")
    one_element = np.ones_like(weight)
    one_element[700, 300] = 1.5
    for factor, verdict in ((1, "equivalent"), (1.002, "different"), (one_element, "different")):
        folded = model(
            LAYERS % (rows, rows, "y = MatMul(s, v)"), w=weight, v=weight * np.float32(0.3) * np.float32(factor)
        )
        verdicts = [compared(original, folded, shortcuts=on, examples=10).verdict for on in (True, False)]
        assert verdicts == [verdict, verdict]


@pytest.mark.parametrize("error", [1e-2, 3e-4])
def test_the_noise_shortcuts_let_no_rare_small_fault_through(error):
    """Every input has a gap, so noise is measured only on some. The fault shows on few, and may keep the fixed rule."""
    text = """g (float[24,768] x) => (float[24,768] y) <float k = {%s}, float off = {%s}, float tiny = {1e-9}> {
      m = MatMul(x, w)  s = Mul(m, k)  a = Abs(x)  top = ReduceMax(a)  rare = Greater(top, large)
      wrong = Mul(s, off)  z = Where(rare, wrong, s)  y = Mul(z, tiny) }"""
    weight, large = normal(768, 768), np.float32(50)
    original = model(text % (0.3, 1), w=weight, large=large)
    for off, fails in ((1, False), (1 + error, True)):
        optimized = model(text % (1, off), w=weight * np.float32(0.3), large=large)
        assert compared(original, optimized, shortcuts=True).fails() == fails


def test_a_mask_does_not_make_a_gap_look_small():
    scores = normal(64, 64)
    masked = np.where(np.arange(64) < 60, np.float32(-3e38), scores)
    assert share_of_rtol({"y": masked}, {"y": masked + np.float32(1e-2)}) > 1
    assert share_of_rtol({"y": scores}, {"y": np.nextafter(scores, np.float32(9))}) < 0.01
    assert 0 < share_of_rtol({"y": np.zeros(2, np.float32)}, {"y": -np.zeros(2, np.float32)}) < 0.01
    for odd in (np.nan, np.inf):
        spoilt = np.where(np.arange(64) == 3, np.float32(odd), scores)
        assert share_of_rtol({"y": scores}, {"y": spoilt}) == share_of_rtol({"y": spoilt}, {"y": scores}) == np.inf
        assert share_of_rtol({"y": spoilt}, {"y": spoilt * np.float32(1 + 1e-6)}) < 0.1


@pytest.mark.parametrize("shape", [(4096, 5), (5, 4096), (16, 5, 256), (20480,)], ids=str)
def test_large_channels_hide_no_gap_in_a_small_one(shape):
    boxes = normal(*shape) * 300
    is_a_score = np.indices(shape)[shape.index(5) if 5 in shape else 0] % 5 == 4
    exact = np.where(is_a_score, np.float32(5e-4), boxes)
    assert share_of_rtol({"y": exact}, {"y": exact + np.float32(3e-5)}) > 1


@pytest.mark.slow
def test_a_proof_spares_a_costly_model_its_noise_and_still_shows_lost_precision():
    weight = normal(1024, 1024) / 32
    original = model(LAYERS % (600, 600, "m = MatMul(s, v)  y = Mul(m, k)"), w=weight, v=weight)
    result = compared(original, model(LAYERS % (600, 600, "y = MatMul(s, v)"), w=weight, v=weight * np.float32(0.3)))
    assert (result.verdict, result.proof) == ("equivalent", "real")
    assert any("well within rtol" in limit for limit in result.limits)
    expanded = "p = Mul(d, d)  q = Mul(d, c)  r = Mul(c, c)  u = Sub(p, q)  z = Sub(r, q)  y = Add(u, z)"
    ends = "e = Sub(d, c)  y = Mul(e, e)", expanded  # d and c nearly cancel
    texts = (LAYERS.replace("s = Softsign(b)", "d = Mul(b, small)  c = Sin(d)") % (600, 600, end) for end in ends)
    result = compared(*(model(text, w=weight, small=np.float32(0.01)) for text in texts))
    assert (result.label, result.proof) == ("drift (less-stable)", "real")


def test_a_proved_region_loses_precision_in_its_last_channels_and_is_seen():
    text = "g (float[64,1280] x, float[64,1280] z) => (float[64,1280] y) { t = Tanh(x)  b = Mul(t, k)  u = Tanh(z)  %s  y = Add(c, one) }"
    weights = {"k": np.where(np.arange(1280) < 1024, 1, 1e-6).astype(np.float32), "one": np.float32(1)}
    ends = "c = Identity(b)", "s = Add(b, u)  c = Sub(s, u)"
    pair = [model(text % end, **weights) for end in ends]
    assert (
        compared(*pair, strict=True).fails(strict=True)
        == compared(*pair, strict=True, shortcuts=False).fails(strict=True)
        is True
    )


@pytest.mark.parametrize(
    "columns", [pytest.param(768, marks=pytest.mark.slow), pytest.param(12000, marks=pytest.mark.long)]
)
def test_on_a_long_graph_a_pass_that_fires_only_across_two_pieces_is_not_taken_for_idle(columns):
    """With many columns, the weights are worth a sketch."""

    def verdicts(place):
        operators = ["Sin"] * 2000
        operators[place : place + 2] = ["Transpose<perm = [1, 0]>"] * 2
        body = "  ".join(f"t{at + 1} = {name}(t{at})" for at, name in enumerate(operators))
        proto = model(
            f"g (float[2,768] t0) => (float[2,M] y) {{ {body}  y = MatMul(t2000, w) }}", w=normal(768, columns)
        )
        results = equiv.check(proto, "onnxoptimizer:each", providers="cpu", out=None).results
        return {result.pass_: result.verdict for result in results if result.verdict != "unchanged"}

    across = verdicts(_PIECE_NODES - 1)
    assert (across, across["onnxoptimizer:fuse_consecutive_transposes"]) == (verdicts(100), "equivalent")


@pytest.mark.parametrize(
    ("compute", "shape"),
    [
        (lambda x: x @ np.ones((256, 8), np.float32), (2, 64, 256)),
        (lambda x: x - x.mean(axis=1, keepdims=True), (2, 1024, 16)),
        (lambda x: x.sum(axis=(1, 2)), None),
    ],
)
def test_a_region_is_cropped_only_along_an_axis_that_it_does_not_sum_over(compute, shape):
    def run(feeds):
        try:
            return {"y": compute(feeds["x"])}
        except ValueError as error:
            raise RuntimeFailure(str(error)) from None

    part = cropped(run, {"x": normal(2, 1024, 256)}, ["x"], 2**15)
    assert (part and part["x"].shape) == shape


@pytest.mark.parametrize(("dtype", "kinds"), [(np.float32, 1), (np.float16, 2)])
def test_proved_regions_of_other_widths_are_alike_unless_in_half_precision(dtype, kinds, tmp_path):
    name = "float16" if dtype is np.float16 else "float"
    text = f"g ({name}[4,32] x, {name}[4,64] z) => ({name}[4,32] y, {name}[4,32] u) {{ %s }}"
    weights, two = {"v": normal(32, 32, dtype=dtype), "w": normal(64, 32, dtype=dtype)}, dtype(2)
    original = model(text % "a = MatMul(x, v)  y = Mul(a, k)  b = MatMul(z, w)  u = Mul(b, k)", k=two, **weights)
    folded = model(text % "y = MatMul(x, v)  u = MatMul(z, w)", **{key: w * two for key, w in weights.items()})
    subject = prepared(InProcess(), "m", load(original, tmp_path), Settings(out=None))
    regions = Regions(pair := Pair(subject.task(load(folded, tmp_path), Runtime())))
    assert pair.proof.claim == "real"
    assert len({regions._likeness(change) for change in regions.changes}) == kinds


@pytest.mark.parametrize(("operator", "scale"), [("Mul", 1e36), ("Div", 1e-37)])
def test_a_proved_region_with_extreme_weights_is_not_like_one_with_ordinary_ones(operator, scale):
    """No input gives the second layer the operands on which its new version overflows."""
    text = """g (float[4,64] x, float[4,64] z) => (float[4,64] y, float[4,64] u) <float k = {1e-4}> {
      p = Mul(x, k)  r = Sinh(p)  q = Mul(z, k)  s = Sinh(q)  a = Sinh(r)  b = Sinh(s)  %s }"""
    weights = {"v": 1 + abs(normal(64)), "w": (1 + abs(normal(64))) * np.float32(scale)}
    factored = "d = Sub(r, s)  y = Mul(d, v)  e = Sub(a, b)  u = Mul(e, w)"
    expanded = "f = Mul(r, v)  g = Mul(s, v)  y = Sub(f, g)  h = Mul(a, w)  i = Mul(b, w)  u = Sub(h, i)"
    pair = (model(text % body.replace("Mul", operator), **weights) for body in (factored, expanded))
    assert compared(*pair).label == "drift (edge)"
