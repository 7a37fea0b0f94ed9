"""OpenVINO's own runtime, with no ONNX Runtime around it."""

import sys
from typing import Any

sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # its converter sends telemetry on import
import openvino

VERSION = f"openvino {openvino.__version__.partition('-')[0]}"


def load(file: str, device: str = "CPU", **properties: str) -> Any:
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(file), device, properties)
    request = compiled.create_infer_request()
    names = {name for port in compiled.inputs for name in port.get_names()}

    def run(feeds: dict[str, Any]) -> list[Any]:
        results = request.infer({name: value for name, value in feeds.items() if name in names})
        return [results[port] for port in compiled.outputs]

    return run
