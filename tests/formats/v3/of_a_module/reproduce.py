"""The original and its export give other results. It exits with a failure while they do.

It runs optimized.onnx, the part of the export that stands for these operators. With --export it exports them afresh.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch

HERE = Path(__file__).parent
ALLOWED = 0.0128580741584301  # a quarter of the gap that was seen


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


feeds = load("inputs.npz", {'tanh': {'array': 'tanh', 'dtype': 'float32'}})
stored = load("original.npz", {})


class Original(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for name, value in stored.items():
            self.register_buffer(name, torch.from_numpy(value))

    def forward(self, t1):
        t2 = torch.ops.aten.avg_pool2d.default(t1, [2, 2], stride=[], padding=[0, 0], ceil_mode=False, count_include_pad=True, divisor_override=3)
        return t2.reshape([1, 1, 2, 2])


original_module = Original().eval()
original_args = (torch.from_numpy(feeds['tanh']).reshape([1, 1, 4, 4]), )
original = [original_module(*(arg.clone() for arg in original_args)).numpy()]
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
model, names = HERE / "optimized.onnx", ['avg_pool2d']
if "--export" in sys.argv:
    proto = torch.onnx.export(original_module, original_args, dynamo=True, opset_version=20).model_proto
    model, names = proto.SerializeToString(), None
    feeds = {port.name: arg.numpy() for port, arg in zip(proto.graph.input, original_args)}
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
