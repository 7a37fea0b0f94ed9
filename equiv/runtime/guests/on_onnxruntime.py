"""The ONNX Runtime of another environment."""

import importlib
from typing import Any

import onnxruntime as ort

VERSION = f"onnxruntime {ort.__version__}"
ort.disable_telemetry_events()


def load(file: str, providers: Any, optimize: bool, entries: Any = (), libraries: Any = (), plugin: str = "") -> Any:
    name, options = providers[0][0], ort.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for key, value in entries:
        options.add_session_config_entry(key, value)
    for library in libraries:
        options.register_custom_ops_library(library)
    if "CUDAExecutionProvider" in dict(providers) and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    if plugin and name not in ort.get_available_providers():
        ort.register_execution_provider_library(plugin, importlib.import_module(plugin).get_library_path())
    if (
        plugin
        and hasattr(ort, "get_ep_devices")
        and (devices := [d for d in ort.get_ep_devices() if d.ep_name == name])
    ):
        options.add_provider_for_devices(devices[:1], providers[0][1])
        providers = None
    is_recorded = name != "CPUExecutionProvider" and hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
    if is_recorded:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(file, options, providers=providers, enable_fallback=0)
    session.disable_fallback()
    if name not in session.get_providers():
        raise ImportError(f"{VERSION} has no working {name}")
    if is_recorded and all(part.ep_name != name for part in session.get_provider_graph_assignment_info()):
        raise NotImplementedError("this provider left every node to the CPU")
    return lambda feeds: session.run(None, feeds)
