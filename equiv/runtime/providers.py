"""What is known about each execution provider, and which ones this machine has."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from equiv.errors import brief
from equiv.runtime.openvino import with_full_precision
from equiv.runtime.traits import EXACTING, Traits


@dataclass(frozen=True)
class Guest:
    """A runtime that runs in a process of its own."""

    file: str  # in `guests`
    module: str  # that brings it
    python: str | None = None  # None for equiv's own
    setup: tuple[tuple[str, str], ...] = ()
    edition: str = ""  # of the user's file, since a warm worker outlives edits to it
    needs_fixed_shapes: bool = False
    may_need_fixed_shapes: bool = True
    takes_containers: bool = False  # and strings
    takes_exotic_types: bool = False  # those that NumPy lacks
    slowness: float = 1  # how many times as long as ONNX Runtime it takes for a multiply-add

    @property
    def path(self) -> Path:
        return Path(__file__).with_name("guests") / f"{self.file}.py"

    @property
    def is_onnxruntime(self) -> bool:
        return self.file == ORT_GUEST.file


ORT_GUEST = Guest("on_onnxruntime", "onnxruntime", takes_containers=True, may_need_fixed_shapes=False)


@dataclass(frozen=True)
class Provider:
    name: str
    full_name: str
    install: str = "install a build of ONNX Runtime that has it"
    # Defaults that turn reduced precision off, and run-to-run choices with it.
    options: Mapping[str, str] = field(default_factory=dict)
    session_entries: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)  # unless the user has set them
    # It takes the nodes that this one leaves, ahead of the CPU.
    fallback: "Provider | None" = None
    needs_nvidia_libraries: bool = False
    plugin: str | None = None  # the module that brings it
    guest: Guest | None = None
    optimizes: bool = False  # ONNX Runtime's own optimizer is on. Other runtimes have no switch for theirs
    traits: Traits = field(default_factory=Traits)
    version: str | None = None  # of a guest that has started
    device: str | None = None
    problem: str | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether the noise was fitted to its kernels, so that it needs no probe."""
        return self.name in ("cpu", "reference")

    @property
    def is_our_onnxruntime(self) -> bool:
        return self.name != "reference" and not self.guest

    @property
    def chain(self) -> list[tuple[str, dict[str, str]]]:
        """What the runtime is asked for, each with its options. The CPU takes what they leave."""
        return [(self.full_name, dict(self.options)), *(self.fallback.chain if self.fallback else ())]


_OPENVINO = "OpenVINOExecutionProvider"
_GPU_BUILD = "run `pip uninstall -y onnxruntime && pip install 'onnxruntime-gpu[cuda,cudnn]'`"
_CUDA = Provider(
    "cuda",
    "CUDAExecutionProvider",
    _GPU_BUILD,
    # By default each session times cuDNN's algorithms, so two sessions may choose differently.
    {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    needs_nvidia_libraries=True,
)
_KNOWN = (
    Provider("cpu", "CPUExecutionProvider", traits=EXACTING),
    Provider("reference", "onnx.reference", traits=EXACTING),
    _CUDA,
    Provider(
        "tensorrt",
        "TensorrtExecutionProvider",
        f"{_GPU_BUILD}, and install TensorRT",
        {"trt_fp16_enable": "False"},
        environment={"NVIDIA_TF32_OVERRIDE": "0"},  # it has no option for TF32
        fallback=_CUDA,
        needs_nvidia_libraries=True,
    ),
    Provider(
        "openvino",
        _OPENVINO,
        "install onnxruntime-openvino in place of onnxruntime; `openvino-runtime` is OpenVINO by itself",
        {"device_type": "CPU"},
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
    Provider(
        "directml",
        "DmlExecutionProvider",
        "install onnxruntime-directml in place of onnxruntime, on Windows",
        session_entries={"ep.dml.disable_graph_fusion": "1"},  # it fuses at every level of optimization
    ),
)
CPU, REFERENCE = _KNOWN[:2]
REMOTE = "AzureExecutionProvider"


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

    @property
    def for_probes(self) -> "Runtime":
        """For the graphs that equiv makes to look inside a model, which a guest may refuse or be slow to compile."""
        return self.on_cpu if self.provider.guest else self


def listed() -> list[Provider]:
    """Every provider of ONNX Runtime that is known or installed, each with its device or its problem."""
    import onnxruntime as ort

    problems, modules = register_plugins()
    devices = {entry.ep_name: _describe(entry.device) for entry in reversed(ort.get_ep_devices())}
    present = dict.fromkeys([*ort.get_available_providers(), *devices, "onnx.reference"])
    known = {provider.full_name for provider in _KNOWN}
    others = [
        Provider(name.removesuffix("ExecutionProvider").lower(), name)
        for name in present
        if name not in known and name != REMOTE and "." not in name
    ]
    return [
        replace(
            provider,
            device=devices.get(provider.full_name, "CPU" if provider.is_baseline else "default device"),
            plugin=modules.get(provider.full_name),
        )
        if provider.full_name in present
        else replace(provider, problem=problems.get(provider.name, f"not installed: {provider.install}"))
        for provider in (*_KNOWN, *others)
    ]


def configured(provider: Provider, given: Mapping[str, Mapping[str, str]]) -> Provider:
    """With the user's options, which are `given` for each provider by name, over the defaults."""
    own = given.get(provider.name, {})
    entries = {key: own.get(key, value) for key, value in provider.session_entries.items()}
    options = {**provider.options, **{key: value for key, value in own.items() if key not in entries}}
    options = with_full_precision(options) if provider.full_name == _OPENVINO else options
    provider = replace(provider, options=options, session_entries=entries)
    if not provider.fallback:
        return provider
    fallback = configured(provider.fallback, given)
    same_device = {key: value for key, value in own.items() if key == "device_id"}
    # The variable holds for the whole process, where it would overrule a user who asks CUDA for TF32.
    environment = provider.environment if fallback.options.get("use_tf32") == "0" else {}
    fallback = replace(fallback, options={**fallback.options, **same_device})
    return replace(provider, fallback=fallback, environment=environment)


def lacks_option(provider: Provider, key: str) -> bool:
    """False where that cannot be known. CUDA, TensorRT and OpenVINO themselves refuse what they do not know."""
    if (
        provider.plugin and not provider.guest
    ):  # which lists none, but cannot read an option whose name its library does not hold
        library = Path(importlib.import_module(provider.plugin).get_library_path()).read_bytes()
        return not any(f"{before}{key}\0".encode() in library for before in (".", "\0"))
    return provider.is_baseline


class Plugins(NamedTuple):
    problems: dict[str, str]  # by short name
    modules: dict[str, str]  # by full name


@cache
def register_plugins() -> Plugins:
    """Registers each installed `onnxruntime-ep-*` package, once."""
    import onnxruntime as ort

    problems: dict[str, str] = {}
    modules: dict[str, str] = {}
    for module in (entry.name for entry in pkgutil.iter_modules() if entry.name.startswith("onnxruntime_ep_")):
        name = module.removeprefix("onnxruntime_ep_")
        before = Counter(entry.ep_name for entry in ort.get_ep_devices())
        try:
            ort.register_execution_provider_library(name, importlib.import_module(module).get_library_path())
        except Exception as error:
            problems[name] = f"its plugin does not load: {brief(error)}"
        else:
            added = Counter(entry.ep_name for entry in ort.get_ep_devices()) - before
            modules |= dict.fromkeys(added, module)
            if not added:
                problems[name] = "its plugin finds no device; see docs/providers.md for the driver that it needs"
    return Plugins(problems, modules)


def _describe(device: Any) -> str:
    return " ".join(filter(None, [device.vendor, device.type.name]))
