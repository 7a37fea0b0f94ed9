"""What is known about each execution provider, and which ones this machine has."""

import importlib
import json
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from equiv.errors import EquivError, brief, unknown_name
from equiv.settings import Settings


@dataclass(frozen=True)
class Provider:
    name: str
    full_name: str
    install: str = "install a build of ONNX Runtime that has it"
    # Defaults that turn reduced precision off, and run-to-run choices with it.
    options: Mapping[str, str] = field(default_factory=dict)
    # Whether NaN, Inf and the sign of zero survive its kernels as IEEE 754 says.
    ieee: bool = False
    # Whether one node on the same operands gives the same bits, whatever surrounds it.
    repeatable: bool = False
    device: str | None = None
    problem: str | None = None


_GPU_BUILD = "run `pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
_KNOWN = (
    Provider("cpu", "CPUExecutionProvider", ieee=True, repeatable=True),
    Provider("reference", "onnx.reference", ieee=True, repeatable=True),
    Provider("cuda", "CUDAExecutionProvider", _GPU_BUILD, {"use_tf32": "0"}),
    Provider(
        "tensorrt", "TensorrtExecutionProvider", f"{_GPU_BUILD}, and install TensorRT", {"trt_fp16_enable": "False"}
    ),
    Provider(
        "openvino",
        "OpenVINOExecutionProvider",
        "install onnxruntime-openvino in place of onnxruntime",
        {"device_type": "CPU", "load_config": json.dumps({"CPU": {"INFERENCE_PRECISION_HINT": "f32"}})},
    ),
    Provider(
        "webgpu",
        "WebGpuExecutionProvider",
        "run `pip install onnxruntime-ep-webgpu`, and on Linux install libvulkan1 and a Vulkan driver",
    ),
    Provider(
        "coreml",
        "CoreMLExecutionProvider",
        "use onnxruntime on macOS",
        {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU", "AllowLowPrecisionAccumulationOnGPU": "0"},
    ),
    Provider("directml", "DmlExecutionProvider", "install onnxruntime-directml in place of onnxruntime, on Windows"),
)
CPU, REFERENCE = _KNOWN[:2]
_REMOTE = "AzureExecutionProvider"


@dataclass(frozen=True)
class Runtime:
    """Where and how a graph runs."""

    provider: Provider = CPU
    custom_ops: tuple[Path, ...] = ()
    threads: int = 1
    # The two graphs run at once, each on half of the threads, which scales better than threads within one.
    overlap: bool = False

    @property
    def on_cpu(self) -> "Runtime":
        return replace(self, provider=CPU)


def listed() -> list[Provider]:
    """Every provider that is known or installed, each with its device or its problem."""
    import onnxruntime as ort

    problems = register_plugins()
    devices = {entry.ep_name: _describe(entry.device) for entry in reversed(ort.get_ep_devices())}
    present = dict.fromkeys([*ort.get_available_providers(), *devices, "onnx.reference"])
    known = {provider.full_name for provider in _KNOWN}
    others = [
        Provider(name.removesuffix("ExecutionProvider").lower(), name)
        for name in present
        if name not in known and name != _REMOTE and "." not in name
    ]
    return [
        replace(provider, device=devices.get(provider.full_name, "CPU" if provider.ieee else "default device"))
        if provider.full_name in present
        else replace(provider, problem=problems.get(provider.name, f"not installed: {provider.install}"))
        for provider in (*_KNOWN, *others)
    ]


def wanted(providers: Sequence[Provider], settings: Settings) -> list[Provider]:
    """Those that the settings name, with the user's options. `all` is every installed one but `reference`."""
    by_name = {name.lower(): provider for provider in providers for name in (provider.name, provider.full_name)}

    def named(name: str) -> Provider:
        if name.lower() in ("azure", _REMOTE.lower()):
            raise EquivError("the Azure provider calls remote endpoints, so equiv does not use it")
        if name.lower() not in by_name:
            raise unknown_name("provider", name.lower(), [provider.name for provider in providers])
        return by_name[name.lower()]

    chosen: dict[str, Provider] = {}
    for name in settings.providers:
        if name.lower() == "all":
            chosen |= {entry.name: entry for entry in providers if not entry.problem and entry.name != "reference"}
        else:
            chosen[named(name).name] = named(name)
    for option, value in settings.provider_options.items():
        name, _, key = option.partition(".")
        if provider := chosen.get(named(name).name):
            chosen[provider.name] = replace(provider, options={**provider.options, key: value})
    return list(chosen.values())


@cache
def register_plugins() -> dict[str, str]:
    """Registers each installed `onnxruntime-ep-*` package, once, and returns the problems of those that fail."""
    import onnxruntime as ort

    problems = {}
    for module in (entry.name for entry in pkgutil.iter_modules() if entry.name.startswith("onnxruntime_ep_")):
        name = module.removeprefix("onnxruntime_ep_")
        before = len(ort.get_ep_devices())
        try:
            ort.register_execution_provider_library(name, importlib.import_module(module).get_library_path())
        except Exception as error:
            problems[name] = f"its plugin does not load: {brief(error)}"
        else:
            if len(ort.get_ep_devices()) == before:
                problems[name] = "its plugin finds no device; see docs/providers.md for the driver that it needs"
    return problems


def _describe(device: Any) -> str:
    return " ".join(filter(None, [device.vendor, device.type.name]))
