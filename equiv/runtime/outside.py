"""The runtimes that run in a process of their own, and how a user names them."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from equiv.errors import EquivError
from equiv.graph.hashes import digest
from equiv.provider_names import with_its_python
from equiv.runtime.providers import ORT_GUEST, Guest, Provider

_TVM = Provider(
    "tvm",
    "Apache TVM",
    "run `pip install apache-tvm onnx`",
    guest=Guest("on_tvm", "tvm", needs_fixed_shapes=True, slowness=100),  # it does not schedule its loops unless tuned
)
_TRACT = Provider("tract", "tract", "run `pip install tract`", guest=Guest("on_tract", "tract"))
_OPENVINO = Provider(
    "openvino-runtime",
    "OpenVINO",
    "run `pip install --no-deps openvino`, which leaves its telemetry out",
    {"INFERENCE_PRECISION_HINT": "f32"},
    guest=Guest("on_openvino", "openvino"),
)


def packaged() -> list[Provider]:
    """Those that a package brings, each with its problem if that is missing. None is imported."""
    return [
        replace(provider, device="CPU")
        if provider.guest and find_spec(provider.guest.module)
        else replace(provider, problem=f"not installed: {provider.install}")
        for provider in (_TVM, _TRACT, _OPENVINO)
    ]


def from_its_name(name: str, known: Callable[[str], Provider]) -> Provider:
    """For `PROVIDER@PYTHON`, `file.py:NAME` and `package.module:NAME`."""
    if elsewhere := with_its_python(name):
        return _elsewhere(name, known(elsewhere[0]), _interpreter(elsewhere[1]))
    source, _, member = name.rpartition(":")
    path = Path(source).expanduser().absolute() if source.endswith(".py") else None
    if path and not path.is_file():
        raise EquivError(f"provider {name!r}: {source}: no such file")
    setup = {"source": str(path or source), "name": member, "folder": str(path.parent if path else Path.cwd())}
    guest = Guest(
        "on_backend",
        "onnx",
        setup=tuple(setup.items()),
        takes_containers=True,
        takes_exotic_types=True,
        edition=digest(path.read_bytes()) if path else "",
    )
    return Provider(name, member, "see docs/providers.md, which has a backend to copy", guest=guest)


def _elsewhere(name: str, provider: Provider, python: str) -> Provider:
    if provider.name == "reference":
        raise EquivError(f"provider {name!r}: the reference runs only in equiv's own environment")
    install = f"{provider.install} there" if provider.guest else "install onnxruntime there, in a build that has it"
    guest = provider.guest or ORT_GUEST
    plugin = "onnxruntime_ep_webgpu" if provider.name == "webgpu" else provider.plugin
    plain = Provider(name, provider.full_name, install, plugin=plugin, guest=replace(guest, python=python))
    kept = {key: getattr(provider, key) for key in ("options", "session_entries", "environment", "fallback")}
    return replace(plain, **kept)


def _interpreter(given: str) -> str:
    """A link is not followed, since an environment's interpreter is known by where its link lies."""
    path = Path(given).expanduser()
    inside = (path / "bin" / "python", path / "Scripts" / "python.exe")
    found = next((str(each) for each in (*inside, path) if each.is_file()), None) or shutil.which(given)
    if not given or not found:
        raise EquivError(f"no Python at {given!r}; after the @, name another environment's interpreter or its folder")
    return os.path.abspath(found)  # noqa: PTH100
