"""Layers are judged alike on an x86 processor without VNNI, whose products of uint8 and int8 saturate."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conversions import edit, quantized
from support import ROOT, model, normal

from equiv.graph.index import Graph
from equiv.graph.load import load
from equiv.lossy import emulate
from equiv.lossy.weights import converted_weights
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
MS = "com.microsoft"
ROWS, IMAGE, STEPS = (6, 32), (1, 32, 3, 3), (2, 3, 32)
# The body, the type and shape of its input, and the type of its result.
PRODUCTS = {
    "MatMulInteger": ("y = MatMulInteger(x, w)", "uint8", ROWS, "int32"),
    "with zero points": ("y = MatMulInteger(x, w, a, zs)", "uint8", ROWS, "int32"),
    "a mapped weight": ("y = MatMulInteger(x, wide)", "uint8", ROWS, "int32"),
    "a computed weight": ("v = Transpose(w)  u = Transpose(v)  y = MatMulInteger(x, u, a, z)", "uint8", ROWS, "int32"),
    "a shared weight": (
        "p = MatMulInteger(x, w)  c = Cast<to=6>(w)  m = ReduceMax(c)  y = Add(p, m)",
        "uint8",
        ROWS,
        "int32",
    ),
    "ConvInteger": ("y = ConvInteger<pads=[1,1,1,1]>(x, unsigned, z, a)", "int8", IMAGE, "int32"),
    "QLinearMatMul": ("y = QLinearMatMul(x, s, a, w, ss, zs, t, a)", "uint8", ROWS, "uint8"),
    "QLinearConv": ("y = QLinearConv(x, s, a, k, ss, zs, t, a)", "uint8", IMAGE, "uint8"),
    "QGemm": (f"y = {MS}.QGemm(x, s, a, w, ss, zs)", "uint8", ROWS, "float"),
    "MatMulIntegerToFloat": (f"y = {MS}.MatMulIntegerToFloat(x, w, s, ss)", "uint8", ROWS, "float"),
    "DynamicQuantizeMatMul": (f"y = {MS}.DynamicQuantizeMatMul(x, w, ss)", "float", ROWS, "float"),
    "QAttention": (f"y = {MS}.QAttention<num_heads=2>(x, w, bias, s, ss)", "uint8", STEPS, "float"),
    "DynamicQuantizeLSTM": (
        f"y = {MS}.DynamicQuantizeLSTM<hidden_size=6>(x, lw, lr, , , , , , ls, lz, ls, lz)",
        "float",
        STEPS,
        "float",
    ),
    "in a branch": (
        """c = Constant<value = bool {1}>()  y = If(c) <then_branch = one () => (int32[] p) { p = MatMulInteger(x, w) },
        else_branch = other () => (int32[] q) { q = MatMulInteger(x, w, a, z) }>""",
        "uint8",
        ROWS,
        "int32",
    ),
}
OTHERS = {
    "signed activations": ("y = MatMulInteger(x, w)", "int8", ROWS, "int32"),
    "a signed filter": ("y = ConvInteger(x, k)", "uint8", IMAGE, "int32"),
    "QLinearConcat": (f"y = {MS}.QLinearConcat<axis=1>(s, z, x, s, z, x, t, z)", "int8", ROWS, "int8"),
    "QLinearWhere": (f"c = Equal(x, x)  y = {MS}.QLinearWhere(c, x, s, z, x, t, z, s, z)", "int8", ROWS, "int8"),
}


def codes(shape, dtype="int8", most=None):
    ends = np.iinfo(dtype)
    return np.random.default_rng(0).integers(max(ends.min, -(most or 128)), (most or ends.max) + 1, shape).astype(dtype)


def built(case, folder, most=None):
    """With codes of at most 63, no pair of products passes 16 bits."""
    body, dtype, shape, result = case
    weights = {"w": (32, 24), "wide": (32, 600), "k": (24, 32, 1, 1), "lw": (1, 32, 24), "lr": (1, 6, 24)}
    proto = model(
        f"{HEADER} g ({dtype}{list(shape)} x) => ({result}[] y) {{ {body} }}",
        **{name: codes(size, most=most) for name, size in weights.items()},
        unsigned=codes((24, 32, 2, 2), "uint8"),
        a=np.uint8(120),
        z=np.int8(-3),
        zs=np.zeros(24, np.int8),
        lz=np.zeros((1, 24), np.int8),
        s=np.float32(0.01),
        t=np.float32(0.05),
        ss=np.abs(normal(24)) / 100,
        ls=np.abs(normal(1, 24)) / 100,
        bias=normal(24),
    )
    x = normal(*shape) if dtype == "float" else codes(shape, dtype, most if dtype == "int8" else None)
    return load(proto, folder), {"x": x}


def result_of(loaded, feeds):
    return Session(loaded, Runtime(), "model").run(feeds)["y"]


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_shifted_product_gives_the_same_numbers(name, tmp_path):
    signed, feeds = built(PRODUCTS[name], tmp_path, most=63 if emulate.saturates() else None)
    shifted = emulate.with_unsigned_weights(Graph(signed))
    assert shifted.proto != signed.proto
    assert emulate.with_unsigned_weights(Graph(shifted)).proto == shifted.proto
    np.testing.assert_allclose(result_of(shifted, feeds), result_of(signed, feeds), atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_what_cannot_saturate_is_left_alone(name, tmp_path):
    loaded, _ = built(OTHERS[name], tmp_path)
    assert emulate.with_unsigned_weights(Graph(loaded)).proto == loaded.proto


def test_a_shifted_weight_is_still_a_plain_rounding(tmp_path):
    original = model("g (float[N,200] x) => (float[N,100] y) { y = MatMul(x, w) }", w=normal(200, 100))
    shifted = emulate.with_unsigned_weights(Graph(load(quantized(original, per_channel=True), tmp_path)))
    layer = Graph(Graph(shifted).extract(["y"]))
    assert [weight.is_rounded for weight in converted_weights(Graph(load(original, tmp_path)), layer)] == [True]


RECURRENT = (
    """g (float[T,1,20] x) => (float[T,2,1,16] y) { y = LSTM<hidden_size=16, direction="bidirectional">(x, w, r) }"""
)
# The command's workers are forks of it, so they get the patch.
AS_IF_SATURATING = """
import sys
from equiv.cli import main
from equiv.lossy import emulate
emulate.saturates = lambda: True
sys.exit(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")
@pytest.mark.parametrize(("factor", "verdict"), [(1, "approximate"), (1.25, "different")])
def test_the_verdict_on_a_recurrent_layer_where_the_kernels_saturate(factor, verdict):
    original = model(RECURRENT, w=normal(2, 64, 20) / 4, r=normal(2, 64, 16, seed=1) / 4)
    optimized = quantized(original, per_channel=True)
    edit(optimized, "w_scale", lambda scale: scale * factor)
    onnx.save(original, "a.onnx")
    onnx.save(optimized, "b.onnx")
    arguments = ["compare", "a.onnx", "b.onnx", "--lossy", "--providers", "cpu", "--diagnose-time", "0"]
    subprocess.run([sys.executable, "-c", AS_IF_SATURATING, *arguments, "--json", "report.json"], timeout=600)
    (result,) = json.loads(Path("report.json").read_text())["results"]
    assert (result["verdict"], "saturate" in str(result["notes"])) == (verdict, True)


def shifted_results(folder):
    cases = {name: built(case, folder) for name, case in PRODUCTS.items()}
    return {name: result_of(emulate.with_unsigned_weights(Graph(m)), feeds) for name, (m, feeds) in cases.items()}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind") or platform.machine() != "x86_64", reason="valgrind hides VNNI")
def test_no_shifted_product_saturates_without_vnni(tmp_path):
    code = f"""
import pathlib, runpy, sys, numpy
sys.path.insert(0, {str(ROOT / "tests")!r})
module = runpy.run_path({__file__!r})
assert module["emulate"].saturates()
numpy.savez("without.npz", **module["shifted_results"](pathlib.Path.cwd()))
"""
    subprocess.run(["valgrind", "-q", "--tool=none", sys.executable, "-c", code], check=True, timeout=600)
    with np.load("without.npz") as without:
        for name, result in shifted_results(tmp_path).items():
            np.testing.assert_allclose(without[name], result, atol=1e-4, err_msg=name)
