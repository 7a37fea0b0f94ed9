"""The jobs as a Polygraphy user does them, and the least that they could cost."""

import subprocess
import sys
import time

from measure import BIN

INPUTS = {"input_ids": 30521, "attention_mask": 1, "token_type_ids": 1}
NOT_PRESERVING = {
    "rename_input_output",
    "rewrite_input_dtype",
    "split_init",
    "split_predict",
    "lift_lexical_references",
}


TOKENS = (
    *("--input-shapes", *(f"{name}:[2,32]" for name in INPUTS)),
    *("--val-range", *(f"{name}:[0,{high}]" for name, high in INPUTS.items())),
)
IMAGE = "--input-shapes", "pixel_values:[1,3,224,224]"


def record(model, inputs=TOKENS):
    saving = "--save-inputs", "inputs.json", "--save-outputs", "outputs.json"
    return [BIN / "polygraphy", "run", model, "--onnxrt", "--iterations", "100", *inputs, *saving]


def replay(model):
    loading = "--load-inputs", "inputs.json", "--load-outputs", "outputs.json"
    return [BIN / "polygraphy", "run", model, "--onnxrt", *loading, "--atol", "1e-4", "--rtol", "1e-4"]


def each_pass(path):
    """Each pass alone and the default, comparing only those that change the model."""
    import onnx
    import onnxoptimizer

    model = onnx.load(path)
    subprocess.run(record(path), check=True)
    round_trip = onnxoptimizer.optimize(model, ["nop"]).SerializeToString()
    alone = [[name] for name in onnxoptimizer.get_available_passes() if name not in NOT_PRESERVING | {"nop"}]
    for passes in [*alone, None]:
        optimized = onnxoptimizer.optimize(model, passes)
        if optimized.SerializeToString() != round_trip:
            onnx.save(optimized, "pass.onnx")
            subprocess.run(replay("pass.onnx"), check=True)


def floor(path):
    """Seconds for 100 bare runs on one thread, and for one call to onnxoptimizer."""
    import numpy as np
    import onnx
    import onnxoptimizer
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    session, model = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]), onnx.load(path)
    start = time.perf_counter()
    for _ in range(100):
        session.run(None, dict.fromkeys(INPUTS, np.ones((2, 32), np.int64)))
    middle = time.perf_counter()
    onnxoptimizer.optimize(model, ["nop"])
    return middle - start, time.perf_counter() - middle


if __name__ == "__main__":
    each_pass(sys.argv[1])
