"""Every session computes what a user's default session does, however it saves memory."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import model, normal, run

from equiv.engine.budget import Budget
from equiv.graph.index import Graph
from equiv.graph.load import load
from equiv.oracle.instrument import instrumented
from equiv.runtime import packing
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.runtime.traits import EXACTING
from equiv.settings import Settings

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
SIDE = 96
W, X = normal(SIDE, SIDE), {"x": normal(5, SIDE, seed=1)}
READERS = {
    "MatMul": "y = MatMul(x, w)",
    "Gemm": "y = Gemm<transB=1, alpha=0.5>(x, w, x)",
    "com.microsoft.FusedMatMul": "y = com.microsoft.FusedMatMul<transB=1, alpha=2.0>(x, w)",
    "com.microsoft.FusedGemm": 'y = com.microsoft.FusedGemm<activation="Relu">(x, w)',
    "Gather": "i = ArgMax<axis=1, keepdims=0>(x)  y = Gather(w, i)",
    "Transpose": "t = Transpose(w)  y = MatMul(x, t)",
    "Abs": "a = Abs(w)  y = MatMul(x, a)",
}
BRANCHES = """c = Constant<value = bool {1}>()  y = If(c) <
    then_branch = a () => (float[N,K] p) { p = MatMul(x, w) }, else_branch = b () => (float[N,K] q) { q = Gemm(x, w) }>"""


def graph(body, **weights):
    return model(f"{HEADER} g (float[N,K] x) => (float[N,M] y) {{ {body} }}", **weights)


def four_bits(level, width=256, columns=256):
    body = (
        f"y = com.microsoft.MatMulNBits<K={width}, N={columns}, bits=4, block_size=32, accuracy_level={level}>(x, b, s)"
    )
    codes = np.random.default_rng(0).integers(0, 256, (columns, width // 32, 16), np.uint8)
    return graph(body, b=codes, s=np.abs(normal(columns, width // 32)) / 50)


def by_default(proto, feeds):
    return ort.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feeds)[0]


def assert_lean_is_default(proto, folder, spared):
    loaded = load(proto, folder)
    assert set(packing.spared_weights(loaded)) == spared
    lean = Session(loaded, Runtime(), "model", lean=True)
    np.testing.assert_allclose(lean.run(X)["y"], by_default(proto, X), atol=1e-4)
    return lean


@pytest.mark.parametrize("operator", sorted(packing.INDIFFERENT))
def test_an_exempt_operator_computes_the_same_unpacked(operator, tmp_path):
    assert_lean_is_default(graph(READERS[operator], w=W), tmp_path, {"w"})


@pytest.mark.parametrize("why", ["lean", "large"])
def test_four_bit_products_keep_their_kernel(why, tmp_path, monkeypatch):
    if why == "large":
        monkeypatch.setattr(packing, "LARGE_BYTES", 0)
    feeds = {"x": normal(5, 256)}
    session = Session(load(four_bits(4), tmp_path), Runtime(), "model", lean=why == "lean")
    np.testing.assert_array_equal(session.run(feeds)["y"], by_default(four_bits(4), feeds))


def test_a_noisy_copy_packs_no_weight_of_a_product(tmp_path):
    source = Graph(load(graph(READERS["MatMul"], w=W), tmp_path))
    noisy, operators = instrumented(source, lambda _: False, EXACTING, reloaded=False)
    assert (operators, set(packing.spared_weights(noisy))) == (["MatMul"], {"w"})


def test_a_weight_with_any_other_reader_stays_a_constant(tmp_path):
    assert_lean_is_default(graph("n = Neg(w)  a = MatMul(x, n)  y = MatMul(a, w)", w=W / 10), tmp_path, set())


def test_a_feed_overrides_only_what_the_model_lets_it(tmp_path):
    proto, feeds = graph(READERS["MatMul"], w=W), X | {"w": np.zeros_like(W)}
    assert assert_lean_is_default(proto, tmp_path, {"w"}).run(feeds)["y"].any()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))
    assert not assert_lean_is_default(proto, tmp_path, set()).run(feeds)["y"].any()


def test_the_other_initializers_of_ir_3_stay_constants(tmp_path):
    text = """<ir_version: 3, opset_import: ["" : 8]> g (float[N,96] x, float[96,96] w, float[96] b) => (float[N,96] y) {
        a = MatMul(x, w)  y = Add(a, b) }"""
    proto = model(text, w=W, b=normal(SIDE))
    assert_lean_is_default(proto, tmp_path, {"w"})
    loaded = load(proto, tmp_path)
    listed = packing.with_defaults(loaded, packing.spared_weights(loaded)).proto.graph.input
    assert [value.name for value in listed] == ["x", "w"]


def test_weights_read_or_defined_in_subgraphs(tmp_path):
    assert_lean_is_default(graph(BRANCHES, w=W), tmp_path, {"w"})
    proto = graph(BRANCHES)
    first, second = (entry.g for entry in proto.graph.node[1].attribute)
    first.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    second.initializer.append(onnx.numpy_helper.from_array(-W, "w"))
    assert_lean_is_default(proto, tmp_path, set())
    second.initializer[0].name = second.node[0].input[1] = "v"
    assert_lean_is_default(proto, tmp_path, {"v", "w"})


def test_a_weight_in_a_constant_node(tmp_path):
    proto = graph(READERS["MatMul"])
    proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(W)))
    assert_lean_is_default(proto, tmp_path, {"w"})


def test_the_budget_counts_what_is_packed(tmp_path, monkeypatch):
    def packed(proto):
        return Budget.of(load(proto, tmp_path), Settings()).packed

    assert packed(graph(READERS["MatMul"], w=W)) == W.nbytes
    assert packed(graph(READERS["Gather"], w=W)) == 0
    monkeypatch.setattr(packing, "LARGE_BYTES", 0)
    assert packed(graph(READERS["MatMul"], w=W)) == 0
    assert packed(four_bits(4)) >= 256 * 256 / 2


@pytest.mark.slow
def test_a_large_pair_that_differs_only_in_accuracy_level():
    for level in (0, 4):
        proto = four_bits(level, width=4096, columns=84_000)
        proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4096
        assert proto.ByteSize() > packing.LARGE_BYTES
        onnx.save(proto, f"level{level}.onnx")
    done = run("compare", "level0.onnx", "level4.onnx", "--providers", "cpu", "--diagnose-time", 0)
    assert (done.returncode, "different (values)" in done.stdout) == (1, True), done.stdout
