"""Faults injected into a real transformer. Small graphs do not show where an oracle goes blind."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import compared, operators, run, run_for_results, run_script

import equiv

pytestmark = pytest.mark.real


def download(file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


@pytest.fixture(scope="module")
def minilm():
    return download("model.onnx")


def edited(path, edit):
    proto = onnx.load_from_string(Path(path).read_bytes())
    edit(proto.graph)
    return proto


def change(graph, name, function):
    tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
    array = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(function(array), array.dtype), name))


def nodes(graph, operator):
    return [node for node in graph.node if node.op_type == operator]


def one_matrix_off(graph):
    change(graph, nodes(graph, "MatMul")[22].input[1], lambda weight: weight * 1.002)


def activation_swapped(graph):
    nodes(graph, "Erf")[3].op_type = "Tanh"


def input_ignored(graph):
    change(graph, "embeddings.token_type_embeddings.weight", lambda table: table[[0, 0]])


def only_under_a_padded_mask(graph):
    penalty = next(
        node for node in nodes(graph, "Constant") if onnx.numpy_helper.to_array(node.attribute[0].t).min() < -1e30
    )
    penalty.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.array(-10, np.float32)))


def only_near_the_longest_length(graph):
    change(graph, "embeddings.position_embeddings.weight", lambda table: table[np.minimum(np.arange(512), 509)])


@pytest.mark.parametrize(
    "fault",
    [
        one_matrix_off,
        activation_swapped,
        input_ignored,
        only_under_a_padded_mask,
        pytest.param(only_near_the_longest_length, marks=pytest.mark.long),
    ],
)
def test_a_fault_is_caught(minilm, fault):
    assert compared(minilm, edited(minilm, fault)).verdict == "different"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 20))])
def test_one_element_of_any_matrix_is_caught(minilm, seed):
    rng = np.random.default_rng(seed)

    def nudged(matrix):
        matrix = matrix.copy()
        matrix.flat[rng.integers(matrix.size)] += matrix.std()
        return matrix

    def fault(graph):
        matrices = [tensor.name for tensor in graph.initializer if len(tensor.dims) == 2 and min(tensor.dims) > 1]
        tables = [name for name in matrices if "embeddings" in name]
        change(graph, rng.choice(matrices if seed % 3 else tables), nudged)

    assert compared(minilm, edited(minilm, fault)).verdict == "different"


@pytest.mark.parametrize(
    ("suffix", "function"), [("_scale", lambda scale: scale * 1.01), ("_zero_point", lambda zero: zero + 1)]
)
def test_a_fault_in_the_int8_model_is_caught(suffix, function):
    path = download("model_quantized.onnx")

    def fault(graph):
        change(graph, nodes(graph, "MatMulInteger")[15].input[1].removesuffix("_quantized") + suffix, function)

    assert compared(path, edited(path, fault), examples=12).verdict == "different"


@pytest.mark.parametrize("file", ["model.onnx", pytest.param("model_quantized.onnx", marks=pytest.mark.long)])
def test_sound_optimizers_are_cleared(file):
    report = equiv.check(download(file), "onnxoptimizer:default,ort:extended", providers="cpu", examples=24)
    assert report.ok, report.results
    assert all(result.rejected <= 4 and result.examples >= 24 for result in report.results)


def test_a_wrong_pass_behind_a_sound_one_is_named_and_reduced(minilm):
    Path("mine.py").write_text(
        "def erf_to_tanh(m):\n    for n in m.graph.node:\n        n.op_type = n.op_type.replace('Erf', 'Tanh')"
    )
    _, (result,) = run_for_results(
        "check", minilm, "--passes", "eliminate_common_subexpression+mine.py:erf_to_tanh", "--providers", "cpu"
    )
    assert (result["culprit"], operators(f"{result['reproducer']}/original.onnx")) == ("mine.py:erf_to_tanh", ["Erf"])
    assert run("replay", result["reproducer"]).returncode == 1
    assert run_script(result["reproducer"]).stdout.endswith("DIFFERENT\n")


@pytest.mark.long
@pytest.mark.parametrize(("raw_mask", "label"), [(True, "drift (edge)"), (False, "different (values)")])
def test_the_bert_fusions_are_accounted_for(minilm, raw_mask, label):
    """Without the raw mask, attention takes it as a length. With it, only a negative token id is refused."""
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.use_raw_attention_mask(raw_mask)
    optimize_model(edited(minilm, lambda graph: None), "bert", 12, 384, options, 0).save_model_to_file("fused.onnx")
    result = compared(minilm, "fused.onnx")
    assert (result.label, result.changes["open"], result.changes["proved"]) == (label, 0, 17), result.message
