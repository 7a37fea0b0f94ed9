"""Exports five models and a merged decoder, each cut to two layers, for `benchmarks/proofs.py`.

python benchmarks/cut_exports.py FOLDER     needs torch and optimum-onnx, as in `tox -e optimum`
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from optimum.exporters.onnx import onnx_export_from_model
from optimum.exporters.tasks import TasksManager

TWO = {"num_hidden_layers": 2}
# A repository, its task, how to cut it, and the new name of each file to keep.
EXPORTS = [
    ("HuggingFaceTB/SmolLM2-135M", "text-generation-with-past", TWO, {"model": "smollm2"}),
    (
        "google-t5/t5-small",
        "text2text-generation-with-past",
        {"num_layers": 2, "num_decoder_layers": 2},
        {"encoder_model": "t5_encoder", "decoder_model_merged": "t5_merged_decoder"},
    ),
    (
        "facebook/dinov2-small",
        "feature-extraction",
        {**TWO, "out_features": ["stage2"], "out_indices": [2]},
        {"model": "dinov2"},
    ),
    ("facebook/wav2vec2-base-960h", "automatic-speech-recognition", TWO, {"model": "wav2vec2"}),
    ("sentence-transformers/all-mpnet-base-v2", "feature-extraction", TWO, {"model": "mpnet"}),
]


def main(target):
    target.mkdir(parents=True, exist_ok=True)
    for repository, task, cut, files in EXPORTS:
        source = TasksManager.get_model_from_task(task, repository, library_name="transformers", **cut).float()
        with tempfile.TemporaryDirectory() as folder:
            onnx_export_from_model(source, folder, task=task, do_validation=False)
            for file, name in files.items():
                shutil.move(Path(folder, f"{file}.onnx"), target / f"{name}.onnx")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if sys.argv[1:] else __doc__)
