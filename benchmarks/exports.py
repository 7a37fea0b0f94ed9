"""The time to check a two-layer BERT, beside the time to export it. Needs torch, transformers and onnxscript.

python benchmarks/exports.py
"""

import logging
import os
import statistics
import sys
import time
import warnings
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import torch
from architectures import built, for_dynamo

import equiv

ROUNDS = 3  # after one that pays for the imports


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    module, args, kwargs, options = for_dynamo(built("bert"))
    program = torch.onnx.export(module, args, kwargs=kwargs, verbose=False, **options)
    jobs = {
        "torch.onnx.export": lambda: torch.onnx.export(module, args, kwargs=kwargs, verbose=False, **options),
        "equiv.compare": lambda: equiv.compare(module, program, providers="cpu", out=None),
        "equiv.check_export": lambda: equiv.check_export(module, args, kwargs, providers="cpu", out=None, **options),
    }
    seconds = {name: [] for name in jobs}
    for _ in range(1 + ROUNDS):
        for name, job in jobs.items():
            start = time.perf_counter()
            assert getattr(job(), "ok", True)
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:20}{median:5.1f} s  {median / medians['torch.onnx.export']:.1f} times the export")


if __name__ == "__main__":
    main()
