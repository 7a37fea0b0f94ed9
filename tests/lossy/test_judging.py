"""Sound conversions are approximate, and one damaged layer is named."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from conversions import HALF_FAULTS, INTEGER_FAULTS, converted, damaged, edit, quantized, tensors_near
from onnxruntime.quantization import QuantFormat, QuantType
from support import ROOT, compared, model, normal, run, run_script

from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.lossy import emulate


def lossy(original, optimized, **options):
    return compared(original, optimized, lossy=True, **options)


def perceptron():
    text = """g (float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, w0)  b = Add(a, bias)  r = Relu(b)  c = MatMul(r, w1)  t = Tanh(c)  y = MatMul(t, w2) }"""
    return model(text, bias=normal(64), **{f"w{at}": normal(64, 64, seed=at) / 8 for at in range(3)})


def convolutions():
    text = """g (float[N,8,12,12] x) => (float[N,8,6,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0, bias)  r = Relu(a)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv<pads=[1,1,1,1]>(p, w1)  s = Add(c, p)  y = Conv(s, w2) }"""
    sides = (3, 3, 1)
    return model(
        text, bias=normal(8), **{f"w{at}": normal(8, 8, k, k, seed=at) / (3 * k) for at, k in enumerate(sides)}
    )


def static(proto, **options):
    shape = [dim.dim_value or 8 for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    return quantized(proto, [{"x": normal(*shape, seed=seed)} for seed in range(4)], **options)


QOPERATOR = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
FORMS = {
    "float16": (perceptron, lambda proto: converted(proto, "fp16")),
    "dynamic": (perceptron, quantized),
    "dynamic by channel": (perceptron, lambda proto: quantized(proto, per_channel=True)),
    "dynamic convolutions": (convolutions, lambda proto: quantized(proto, weight_type=QuantType.QUInt8)),
    "int4": (perceptron, lambda proto: converted(proto, "int4")),
    "QDQ": (convolutions, static),
    "QDQ by channel": (convolutions, lambda proto: static(proto, per_channel=True)),
    "QOperator": (convolutions, lambda proto: static(proto, **QOPERATOR)),
    "QOperator products": (perceptron, lambda proto: static(proto, **QOPERATOR)),
}


def nameless(proto):
    inner = {name for node in proto.graph.node for name in node.output} - {"y"}
    return renamed(Model(proto, None), {name: f"n{at}" for at, name in enumerate(sorted(inner))}).proto


@pytest.mark.parametrize("folder", sorted(ROOT.glob("tests/pairs/lossy-*/*")), ids=lambda folder: folder.name)
def test_a_labelled_pair(folder):
    result = lossy(folder / "original.onnxtxt", folder / "optimized.onnxtxt")
    assert result.verdict == folder.parent.name.removeprefix("lossy-"), result.message


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_conversion_is_approximate_whatever_its_names(form):
    make, convert = FORMS[form]
    optimized = convert(make())
    for result in (lossy(make(), optimized), lossy(make(), nameless(optimized), seed=1)):
        assert result.verdict == "approximate", result.message
        assert len(result.layers) >= 3
        assert 0.1 < result.layers[0].ratio < 1
        assert (result.quality_from, result.quality["y"].cosine > 0.9) == ("generated", True)


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_layer_comes_first(form):
    make, convert = FORMS[form]
    optimized = convert(make())
    for name, fault in (HALF_FAULTS if form == "float16" else INTEGER_FAULTS).items():
        broken, node = damaged(optimized, fault, 1)
        result = lossy(make(), broken)
        assert result.label == "different (values)", name
        assert result.layers[0].tensor == result.first_tensor == "c", name
        assert "c" in tensors_near(broken, node)
        assert result.layers[1].ratio < 1


@pytest.mark.parametrize("form", ["float16", "dynamic", "QOperator"])
def test_a_damaged_layer_is_found_without_names(form):
    make, convert = FORMS[form]
    broken, _ = damaged(convert(make()), INTEGER_FAULTS["a scale a quarter too large"], 1)
    result = lossy(make(), nameless(broken))
    assert (result.verdict, result.layers[0].tensor) == ("different", "c")


def test_the_originals_own_rounding_is_no_loss():
    """Large terms cancel, which integers do exactly and float32 does not."""
    half, order = np.abs(normal(500, 32)), np.random.default_rng(0).permutation(1000)
    original = model("g (float[N,1000] x) => (float[N,32] y) { y = MatMul(x, w) }", w=np.vstack([half, -half])[order])
    samples = [{"x": np.tile(np.abs(normal(4, 500, seed=seed)) + 1, 2)[:, order]} for seed in range(3)]
    assert lossy(original, quantized(original), inputs=samples, samples_only=True).verdict == "approximate"


def test_one_channel_with_a_wrong_scale():
    broken = quantized(perceptron(), per_channel=True)
    edit(broken, "w1_scale", lambda scales: scales * np.where(np.arange(64) == 9, 1.25, 1))
    result = lossy(perceptron(), broken)
    assert (result.verdict, result.layers[0].tensor, result.mismatch.index[1]) == ("different", "c", 9)


def test_an_activation_read_back_with_another_zero_point():
    broken = static(convolutions())
    node = next(node for node in broken.graph.node if node.output[0] == "s_DequantizeLinear_Output")
    zero = next(onnx.numpy_helper.to_array(t) for t in broken.graph.initializer if t.name == node.input[2])
    broken.graph.initializer.append(onnx.numpy_helper.from_array(zero + np.int8(3), "other"))
    node.input[2] = "other"
    result = lossy(convolutions(), broken)
    assert (result.verdict, result.layers[0].tensor) == ("different", "y")


def test_one_wrong_row_of_a_table_is_aimed_at():
    original = model("g (int64[N] x) => (float[N,16] y) { e = Gather(table, x)  y = Tanh(e) }", table=normal(50000, 16))
    broken = quantized(original)
    assert lossy(original, broken).verdict == "approximate"
    edit(broken, "table_quantized", lambda codes: np.where(np.arange(50000)[:, None] == 31234, codes[7], codes))
    assert lossy(original, broken).label == "different (values)"
    result = lossy(original, broken, inputs=[{"x": np.arange(9)}], samples_only=True)
    assert result.verdict == "inconclusive"
    assert "31234" in result.message


def blocks(weight, size=16):
    scale = np.abs(weight.reshape(-1, size, weight.shape[1])).max(1) / 7
    return scale.astype(np.float32), np.repeat(scale, size, 0)


BLOCKED = """<ir_version: 10, opset_import: ["" : 21]> g (float[N,64] x) => (float[N,64] y) {
    w = DequantizeLinear<axis=0, block_size=16>(codes, scale)  y = MatMul(x, w) }"""
PRODUCT = '<ir_version: 10, opset_import: ["" : 21]> g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }'
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)


def test_weights_moved_to_make_up_for_each_other_are_judged_by_the_output():
    """Each row's error is spread over the later rows, by the inputs' covariance, as GPTQ does."""
    weight, x = normal(64, 64), normal(256, 12, seed=1) @ normal(12, 64, seed=2) / 3 + normal(256, 64, seed=3) / 4
    (scale, steps), moved, codes = blocks(weight), weight.astype(float), np.zeros((64, 64))
    upper = np.linalg.cholesky(np.linalg.inv(x.T @ x / 256 + 0.01 * np.eye(64))).T
    for row in range(64):
        codes[row] = np.clip(np.round(moved[row] / steps[row]), -8, 7)
        moved[row:] -= np.outer(upper[row, row:], (moved[row] - codes[row] * steps[row]) / upper[row, row])
    assert (np.abs(codes * steps - weight) > steps / 2).mean() > 0.1
    original = model(PRODUCT, w=weight)
    result = lossy(original, model(BLOCKED, codes=codes.astype(INT4), scale=scale), inputs=[{"x": x}])
    assert result.verdict == "approximate"
    assert "only the output was judged" in result.notes[-1]
    assert lossy(original, model(BLOCKED, codes=codes.astype(INT4), scale=scale * 0.75)).verdict == "different"


def gated(gain, inner):
    """Any `gain` and `inner` give the same function, as with AWQ's and SmoothQuant's scales."""
    text = """g (float[N,64] x) => (float[N,64] y) {
        n = LayerNormalization(x, gain)  a = MatMul(n, gate)  s = Sigmoid(a)  u = MatMul(n, up)  m = Mul(s, u)
        y = MatMul(m, down) }"""
    gate, up, down = (normal(64, 64, seed=seed) / 8 for seed in range(3))
    return model(
        text, gain=1 / gain, gate=gate * gain[:, None], up=up * gain[:, None] / inner, down=down * inner[:, None]
    )


@pytest.mark.parametrize("spread", [0.5, 0.06])
@pytest.mark.parametrize("convert", [quantized, static, lambda proto: converted(proto, "int4")])
def test_scales_that_move_between_layers(convert, spread):
    ones, scales = np.ones(64, np.float32), [np.exp(normal(64, seed=seed) * spread) for seed in (5, 6)]
    optimized = convert(gated(*scales))
    result = lossy(gated(ones, ones), optimized)
    assert result.verdict == "approximate", result.message
    assert (
        lossy(gated(ones, ones), damaged(optimized, INTEGER_FAULTS["a weight transposed"], 2)[0]).verdict == "different"
    )


def test_a_wrong_zero_point_between_normalizations_that_cancel_it():
    text = "g (float[N,64] x) => (float[N,64] y) { n = LayerNormalization(x, gain)  m = MatMul(n, w)  y = LayerNormalization(m, gain) }"
    original = model(text, gain=1 + normal(64) / 20, w=normal(64, 64))
    assert (
        lossy(original, damaged(quantized(original), INTEGER_FAULTS["a zero point off by three"], 0)[0]).verdict
        == "different"
    )


def test_faults_in_successive_layers_do_not_hide_each_other():
    broken = converted(perceptron(), "int4")
    for layer in range(3):
        broken, _ = damaged(broken, INTEGER_FAULTS["a scale a quarter too large"], layer)
    assert {layer.tensor for layer in lossy(perceptron(), broken).layers if layer.ratio > 1} == {"a", "c", "y"}


def test_a_rounding_in_the_midst_of_a_layer_may_clip():
    smoothed = """<ir_version: 10, opset_import: ["" : 21]> g (float[N,64] x) => (float[N,64] y) {
        m = Mul(x, s)  q = QuantizeLinear(m, step, zero)  d = DequantizeLinear(q, step, zero)  y = MatMul(d, w) }"""
    s, weight, grid = np.exp(normal(64)), normal(64, 64), {"step": np.float32(0.05), "zero": np.int8(0)}
    original = model(PRODUCT, w=weight)
    assert lossy(original, model(smoothed, s=s, w=weight / s[:, None], **grid)).verdict == "approximate"
    assert lossy(original, model(smoothed, s=s, w=weight * s[:, None], **grid)).verdict == "different"


def test_activations_quantized_inside_a_kernel():
    optimized = converted(perceptron(), "int4")
    for node in (node for node in optimized.graph.node if node.op_type == "MatMulNBits"):
        node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    assert lossy(perceptron(), optimized).verdict == "approximate"
    assert (
        lossy(perceptron(), damaged(optimized, HALF_FAULTS["a weight scaled by 1.02"], 1)[0]).verdict == "approximate"
    )
    assert lossy(perceptron(), damaged(optimized, INTEGER_FAULTS["a weight transposed"], 1)[0]).verdict == "different"


def test_bfloat16_is_emulated():
    narrow = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    text, weight = "g (TYPE[N,64] x) => (TYPE[N,64] y) { a = MatMul(x, w)  y = Tanh(a) }", normal(64, 64) / 8
    original = model(text.replace("TYPE", "float"), w=weight)
    sound, wrong = (
        lossy(original, model(text.replace("TYPE", "bfloat16"), w=(weight * k).astype(narrow))) for k in (1, 1.05)
    )
    assert (sound.verdict, wrong.verdict) == ("approximate", "different")
    assert 35 < sound.quality["y"].sqnr < 55


def test_clipping_is_reported_and_no_fault():
    result = lossy(convolutions(), static(convolutions()), inputs=[{"x": 4 * normal(2, 8, 12, 12)}])
    assert result.verdict == "approximate"
    assert max(layer.clipped for layer in result.layers) > 0.1


MASKED = """g (float[N,8] x, int64[N,8] mask) => (float[N,8] y) <float one = {1}, float penalty = {PENALTY}> {
    m = Cast<to=1>(mask)  off = Sub(one, m)  p = Mul(off, penalty)  s = Add(x, p)  y = Softmax(s) }"""


def test_a_capped_penalty_is_a_fault_only_if_it_no_longer_masks():
    original = model(MASKED.replace("PENALTY", "-3.4e38"))
    options = {"ranges": {"x": (-20, 20)}}
    assert lossy(original, converted(original, "fp16"), **options).verdict == "approximate"
    result = lossy(original, converted(model(MASKED.replace("PENALTY", "-5")), "fp16"), **options)
    assert (result.verdict, result.layers[0].tensor) == ("different", "p")


def test_coarse_codes_do_not_excuse_a_mask_that_is_switched_off():
    original = model(MASKED.replace("PENALTY", "-10000"))
    samples = [{"x": normal(4, 8, seed=seed), "mask": np.arange(32).reshape(4, 8) % 8 // 5 ^ 1} for seed in range(3)]
    broken = quantized(original, samples)
    # The penalty sets a step of 39, which leaves nothing of the scores. Yet each layer keeps to what it declares.
    coarse = lossy(original, broken, inputs=samples)
    assert (coarse.verdict, "is now constant" in coarse.message, coarse.changes["different"]) == ("different", True, 0)
    edit(broken, "penalty_quantized", lambda _: 127)
    result = lossy(original, broken, inputs=samples)
    assert (result.layers[0].tensor, result.changes["different"]) == ("p", 1)


def test_an_epsilon_that_was_flushed_to_zero():
    text = """g (float[N,8] x) => (float[N,8] y) <float eps = {1e-5}> {
        s = Mul(x, x)  m = ReduceMean(s)  v = Add(m, eps)  r = Sqrt(v)  y = Div(x, r) }"""
    broken = converted(model(text), "fp16")
    edit(broken, "eps", lambda _: 0)
    assert lossy(model(text), broken).verdict == "different"


def test_a_kernel_that_interpolates_between_codes_may_truncate():
    text = """g (float[N,8,12,12] x) => (float[N,8,24,24] y) <float[4] by = {1, 1, 2, 2}> {
        c = Conv(x, w)  y = Resize<mode="linear">(c, , by) }"""
    original = model(text, w=normal(8, 8, 1, 1))
    assert lossy(original, static(original, **QOPERATOR)).verdict == "approximate"


def test_swapped_weights_are_blamed_on_their_own_layers():
    text = "g (float[N,64] x) => (float[N,N] y) { q = MatMul(x, wq)  k = MatMul(x, wk)  t = Transpose(k)  y = MatMul(q, t) }"
    one, other = normal(64, 64), normal(64, 64, seed=1)
    result = lossy(model(text, wq=one, wk=other), quantized(model(text, wq=other, wk=one)))
    assert {layer.tensor for layer in result.layers if layer.ratio > 1} == {"q", "k"}


SQUARED = "g (float[N,8] x) => (float[N,8] y) { s = Mul(x, x)  y = Sqrt(s) }"


def test_an_overflow_is_a_fault_on_samples_and_a_warning_on_large_generated_inputs():
    original, optimized = model(SQUARED), converted(model(SQUARED), "fp16")
    result = lossy(original, optimized)
    assert result.label == "drift (edge)"
    assert "'s' overflows float16 once input values reach about 2.6e+02" in result.message
    result = lossy(original, optimized, inputs=[{"x": np.full((1, 8), 300)}])
    assert (result.label, result.layers[0].tensor) == ("different (values)", "s")
    assert lossy(original, optimized, inputs=[{"x": np.full((1, 8), 200)}], samples_only=True).verdict == "approximate"


def test_a_branch_that_no_sample_takes_is_open():
    text = """g (bool c, float[N,64] x) => (float[N,64] y) { y = If(c) <
        then_branch = a () => (float[N,64] p) { p = MatMul(x, w) }, else_branch = b () => (float[N,64] q) { q = Tanh(x) }> }"""
    original = model(text, w=normal(64, 64) / 100)
    optimized = converted(original, "fp16")
    assert lossy(original, optimized).verdict == "approximate"
    samples = [{"c": np.array(False), "x": normal(2, 64)}]
    assert lossy(original, optimized, inputs=samples, samples_only=True).verdict == "inconclusive"
    edit(optimized, "w", lambda weight: weight * 1.02)
    assert lossy(original, optimized).verdict == "different"


@pytest.mark.parametrize("form", ["dynamic", "QOperator", "QOperator products"])
def test_unsigned_weights_give_the_same_numbers(form, tmp_path):
    from equiv.graph.index import Graph

    make, convert = FORMS[form]
    signed = convert(make())
    unsigned = emulate.with_unsigned_weights(Graph(Model(signed, tmp_path))).proto
    assert len(unsigned.graph.node) > len(signed.graph.node)
    assert lossy(make(), unsigned).verdict == "approximate"


def test_without_lossy_there_is_a_hint():
    for optimized in (quantized(perceptron()), converted(perceptron(), "int4")):
        result = compared(perceptron(), optimized)
        assert (result.verdict, result.layers) == ("different", None)
        assert "lossy=True" in str(result.notes)
    folder = ROOT / "tests/pairs/lossy-approximate/float16-throughout"
    result = compared(folder / "original.onnxtxt", folder / "optimized.onnxtxt")
    assert (result.label, "lossy=True" in str(result.notes)) == ("different (interface)", True)


def test_a_graph_that_declares_no_loss_gets_none():
    nudged = perceptron()
    assert lossy(perceptron(), nudged).verdict == "equivalent"
    edit(nudged, "w1", lambda weight: weight.astype(np.float16))
    assert lossy(perceptron(), nudged).verdict == "different"


def test_the_reproducer_is_the_layer():
    onnx.save(perceptron(), "a.onnx")
    onnx.save(damaged(quantized(perceptron()), INTEGER_FAULTS["a scale a quarter too large"], 1)[0], "b.onnx")
    folder = lossy("a.onnx", "b.onnx", out="found").reproducer
    assert [node.op_type for node in onnx.load(f"{folder}/original.onnx").graph.node] == ["MatMul"]
    assert "DIFFERENT" in run_script(folder).stdout
    done = run("replay", folder)
    assert (done.returncode, "what its types and scales declare" in done.stdout) == (1, True)


def test_the_sample_that_shows_a_fault_is_named():
    Path("samples").mkdir()
    np.savez("samples/a_blank.npz", x=np.zeros((2, 64), np.float32))
    np.savez("samples/b_usual.npz", x=normal(8, 64))
    broken = damaged(quantized(perceptron()), INTEGER_FAULTS["a scale a quarter too large"], 0)[0]
    result = lossy(perceptron(), broken, inputs="samples", samples_only=True)
    assert "it shows on 1 sample" not in str(result.notes)
    assert (result.verdict, "b_usual" in str(result.notes), "a_blank" in str(result.notes)) == (
        "different",
        True,
        False,
    )


def rescaled(proto, op_type, factor, tensor="c"):
    """A copy in which one half of the tensor's round trip has a scale of its own."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    node = next(n for n in proto.graph.node if n.op_type == op_type and n.input[1] == f"{tensor}_scale")
    proto.graph.initializer.add().CopyFrom(next(t for t in proto.graph.initializer if t.name == node.input[1]))
    proto.graph.initializer[-1].name = node.input[1] = "own_scale"
    edit(proto, "own_scale", lambda scale: scale * factor)
    return proto


@pytest.mark.parametrize(("half", "factor"), [("QuantizeLinear", 1.25), ("DequantizeLinear", 1.03)])
def test_a_round_trip_whose_halves_disagree_is_named(half, factor):
    result = lossy(perceptron(), rescaled(static(perceptron()), half, factor))
    assert (result.verdict, [layer.tensor for layer in result.layers if layer.ratio > 1]) == ("different", ["t"])
    assert "reads 'c' with another scale or zero point" in str(result.notes)


@pytest.mark.parametrize("factor", [0.125, 0.9])
def test_a_factor_may_be_folded_into_a_round_trip(factor):
    text = "g (float[N,64] x) => (float[N,64] y) { c = MatMul(x, w0)  %s  y = Tanh(%s) }"
    w0 = normal(64, 64) / 8
    original = model(text % ("m = Mul(c, k)", "m"), w0=w0, k=np.float32(factor))
    folded = rescaled(static(model(text % ("", "c"), w0=w0)), "DequantizeLinear", factor)
    assert lossy(original, folded).verdict == "approximate"
