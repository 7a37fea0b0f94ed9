"""The ONNX Runtime that is installed with equiv, as a backend."""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import onnxruntime as ort

from equiv.advice import Flag
from equiv.errors import brief
from equiv.graph.model import Model
from equiv.graph.walk import opset
from equiv.runtime import packing
from equiv.runtime.backend import Backend, RuntimeFailure
from equiv.runtime.providers import CPU, Runtime, register_plugins
from equiv.runtime.values import is_exotic, run_with_exotic_types
from equiv.tolerance import Feeds

_SMALL_BYTES = 1e6  # below this, starting threads and an arena takes longer than the runs that they speed up
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ (.*?\) (const )?)?(\[with .*?\] )?(::<lambda\(\)> )?"
    r"|\s*Please fix either the inputs/outputs or the model\."
    r"|Exception from src/\S+:\d+:\s"  # OpenVINO's
)
_COPIES = ("MemcpyFromHost", "MemcpyToHost")


class OwnOrt(Backend):
    def __init__(self, model: Model, runtime: Runtime, lean: bool) -> None:
        super().__init__(model)
        self._run: Callable[[Feeds], list[Any]]
        options = session_options(model, runtime)
        if runtime.overlap and not lean:
            options.intra_op_num_threads = max(1, options.intra_op_num_threads // 2)
        elsewhere = runtime.provider.name != CPU.name
        if elsewhere:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        elif lean or model.size() > packing.LARGE_BYTES:  # another provider may place a node by what is constant
            spared = packing.spared_weights(model)
            model = packing.with_defaults(model, spared)
            self.inputs -= spared.keys()
        each_run = ort.RunOptions()
        if not elsewhere and model.size() > _SMALL_BYTES:
            # Within a run an arena spares large tensors their page faults. It is emptied after each.
            options.enable_cpu_mem_arena = True
            each_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        session = open_session(model, runtime, options)
        self.output_types = {value.name: value.type for value in session.get_outputs()}
        ports = (*session.get_inputs(), *session.get_overridable_initializers(), *session.get_outputs())
        if any(is_exotic(value.type) for value in ports):
            self._run = partial(run_with_exotic_types, session, self.outputs, run_options=each_run)
        else:
            self._run = partial(session.run, self.outputs, run_options=each_run)
        if elsewhere:
            homes = [
                part.ep_name
                for part in session.get_provider_graph_assignment_info()
                for node in part.get_nodes()
                if node.op_type not in _COPIES
            ]
            self.placed, self.nodes = homes.count(runtime.provider.full_name), len(homes)

    def run(self, feeds: Feeds) -> list[Any]:
        return self._run(feeds)


def session_options(model: Model, runtime: Runtime) -> Any:
    options = ort.SessionOptions()
    if not runtime.provider.optimizes:  # or the runtime's own optimizer would mask the pass being tested
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = runtime.threads if model.size() > _SMALL_BYTES else 1
    # Shapes change on every run, and an arena that is not emptied keeps the largest run's memory in each session.
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    # A thread that spins between nodes gains little, and halves the speed of a worker that needs its core.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for key, value in runtime.provider.session_entries.items():
        options.add_session_config_entry(key, value)
    for library in runtime.custom_ops:
        options.register_custom_ops_library(str(library))
    return options


def open_session(model: Model, runtime: Runtime, options: Any, **keywords: Any) -> Any:
    provider = runtime.provider
    for name, value in provider.environment.items():
        os.environ.setdefault(name, value)
    if provider.needs_nvidia_libraries:
        _load_nvidia_libraries()
    if provider.plugin:
        options.add_provider_for_devices(_plugin_devices(provider.full_name)[:1], dict(provider.options))
    else:
        keywords["providers"] = provider.chain
    proto, base = model.addressed()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(base))
    session = ort.InferenceSession(proto.SerializeToString(), options, enable_fallback=0, **keywords)
    for name, _ in provider.chain:
        if name not in session.get_providers():
            raise RuntimeFailure(f"ONNX Runtime fell back from {name}; are its libraries missing?")
    return session


@cache
def _load_nvidia_libraries() -> None:
    """Finds the CUDA and cuDNN libraries that pip installs, which are on no search path."""
    ort.preload_dlls()


def _plugin_devices(full_name: str) -> list[Any]:
    register_plugins()
    return [
        entry for entry in ort.get_ep_devices() if entry.ep_name == full_name and "library_path" in entry.ep_metadata
    ]


def complaint(error: BaseException) -> str:
    """The runtime's message, less its source locations."""
    return brief(_BOILERPLATE.sub("", str(error)).replace("Non-zero status code returned while running", "in"))


def load_complaint(model: Model, error: BaseException) -> str:
    if newest := re.search(r"support for domain ai\.onnx is till opset (\d+)", str(error)):
        return (
            f"the model uses opset {opset(model.proto)}, and ONNX Runtime {ort.__version__} loads up to opset "
            f"{newest[1]}; export at that opset, or upgrade the runtime"
        )
    if "is not a registered function/op" in str(error):
        return f"{complaint(error)}; if it is a custom operator, give {Flag.CUSTOM_OPS}"
    return complaint(error)
