"""Apache TVM, through Relax. It is given models with fixed shapes."""

from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERSION = f"apache-tvm {tvm.__version__}"


def load(file: str, target: str = "llvm", pipeline: str = "") -> Any:
    model = onnx.load(file)
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    module = (relax.get_pipeline(pipeline) if pipeline else relax.transform.LegalizeOps())(module)
    main = relax.VirtualMachine(tvm.compile(module, target=target), tvm.cpu())["main"]

    def run(feeds: dict[str, Any]) -> list[Any]:
        results = main(*(tvm.runtime.tensor(feeds[name]) for name in names))
        return [as_array(value) for value in (results if len(model.graph.output) > 1 else [results])]

    return run


def as_array(value: Any) -> Any:
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, int) or all(isinstance(item, int) for item in value):  # a size, or a shape
        return np.array(value, np.int64)
    return [as_array(item) for item in value]
