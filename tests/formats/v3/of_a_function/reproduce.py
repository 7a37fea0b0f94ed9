"""The original and its export give other results. It exits with a failure while they do.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).parent
ALLOWED = 0.25  # a quarter of the gap that was seen


def load(file, layout):
    def restore(entry):
        if isinstance(entry, list):
            return [restore(item) for item in entry]
        if "map" in entry:
            return dict(entry["map"])
        array = arrays[entry["array"]]
        return array.astype(object) if entry["dtype"] == "object" else array.view(entry["dtype"])

    arrays = np.load(HERE / file)
    return {name: restore(entry) for name, entry in layout.items()}


feeds = load("inputs.npz", {'x': {'array': 'x', 'dtype': 'float32'}})
stored = load("original.npz", {'y': {'array': 'y', 'dtype': 'float32'}})
original = [stored[name] for name in ['y']]
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
model, names = HERE / "optimized.onnx", ['y']
optimized = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(names, feeds)
for expected, found in zip(original, optimized):
    if isinstance(expected, list):  # of maps
        expected, found = ([[row[key] for key in sorted(row)] for row in rows] for rows in (expected, found))
    expected, found = np.asarray(expected), np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), (found.shape, found.dtype)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=ALLOWED)
    else:
        np.testing.assert_array_equal(found, expected)
print("The results agree.")
