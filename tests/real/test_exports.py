"""Models as their exporters give them, cut to two layers, with no flags."""

import subprocess
import sys

import onnx
import pytest
from support import compared

import equiv

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
TWO = {"num_hidden_layers": 2}
# A repository, its task, the file to check, and how to cut it.
EXPORTS = {
    "smollm2": (SMOLLM2, "text-generation-with-past", "model.onnx", TWO),
    "t5": (
        "google-t5/t5-small",
        "text2text-generation-with-past",
        "decoder_model_merged.onnx",
        {"num_layers": 2, "num_decoder_layers": 2},
    ),
    "dinov2": (
        "facebook/dinov2-small",
        "feature-extraction",
        "model.onnx",
        {**TWO, "out_features": ["stage2"], "out_indices": [2]},
    ),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "automatic-speech-recognition", "model.onnx", TWO),
}


def assert_cleared(path):
    report = equiv.check(path, "ort:extended,onnxslim:default", providers="cpu", out=None)
    assert report.ok, [result.message for result in report.results]
    assert all(10 * result.rejected < result.examples for result in report.results if result.verdict != "unchanged")
    return [result for result in report.results if result.examples]


@pytest.mark.optimum
@pytest.mark.parametrize(("repository", "task", "file", "cut"), EXPORTS.values(), ids=EXPORTS)
def test_optimums_exports_are_cleared(repository, task, file, cut, tmp_path):
    from optimum.exporters.onnx import onnx_export_from_model
    from optimum.exporters.tasks import TasksManager

    source = TasksManager.get_model_from_task(task, repository, **cut).float()
    onnx_export_from_model(source, tmp_path, task=task, do_validation=False)
    results = assert_cleared(tmp_path / file)
    for result in results if "past" in task else ():
        (past,) = (span for name, span in result.sizes.items() if name.startswith("past") and "+" not in name)
        assert past[0] == 0 and past[1] >= 300


@pytest.mark.genai
@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_genais_decoder_is_cleared_and_a_window_in_it_is_not(precision, tmp_path):
    options = "-m", SMOLLM2, "-o", tmp_path, "-p", precision, "-e", "cpu", "-c", tmp_path / "cache"
    extras = "--extra_options", "hf_token=false", "num_hidden_layers=2"
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options, *extras], check=True)
    assert_cleared(tmp_path / "model.onnx")
    twin = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    for entry in (entry for node in twin.graph.node for entry in node.attribute if entry.name == "local_window_size"):
        entry.i = 32
    onnx.save(twin, tmp_path / "twin.onnx")
    assert compared(tmp_path / "model.onnx", tmp_path / "twin.onnx").verdict == "different"
