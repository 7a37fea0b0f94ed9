"""A runtime in another process as a backend, and the form in which it is given a model."""

import contextlib
import tempfile
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from equiv.graph.model import Model
from equiv.graph.save import save
from equiv.graph.signature import Port, inputs, outputs
from equiv.graph.walk import all_graphs
from equiv.runtime.backend import Backend, NeedsAConstant, RuntimeFailure, Unsupported
from equiv.runtime.guest_process import GuestProcess, Handle, process_of
from equiv.runtime.packing import drop_constants
from equiv.runtime.providers import Guest, Runtime
from equiv.tolerance import Feeds

_MOST_LOADED_BYTES = 500e6  # of one model's weights, over the shapes that it is kept loaded for


class Hosted(Backend):
    """A model is loaded as it is declared if the runtime takes that, and otherwise once for each shape."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model)
        guest = runtime.provider.guest
        assert guest
        self._model, self._runtime, self._ports = model, runtime, inputs(model.proto)
        self._handles: dict[Hashable, Handle] = {}
        for port in (*self._ports, *outputs(model.proto)):
            _require_passable(port, guest)
        shapes = [port.shape for port in self._ports if not port.wrappers]
        is_open = any(shape is None or any(isinstance(dim, str) for dim in shape) for shape in shapes)
        self.loads_each_shape = None in shapes or (is_open and guest.needs_fixed_shapes)
        try:
            if not self.loads_each_shape:
                self.get_ready_for({})
        except Unsupported:
            if not is_open or not guest.may_need_fixed_shapes:
                raise
            self.loads_each_shape = True

    def is_ready_for(self, feeds: Feeds) -> bool:
        handle = self._handles.get(self._key(feeds))
        return handle is not None and handle.is_loaded

    def get_ready_for(self, feeds: Feeds) -> None:
        if len(self._handles) > 1 and len(self._handles) * self._model.size() > _MOST_LOADED_BYTES:
            del self._handles[next(reversed(self._handles))]  # the first shapes are the ones that recur
        with tempfile.TemporaryDirectory() as folder:
            save(self.given_model(feeds), file := Path(folder, "model.onnx"))
            try:
                self._handles[self._key(feeds)] = started(self._runtime).load(file, setup_of(self._runtime))
            except Unsupported as failure:
                feeds_a_default = any(port.has_default and port.name in feeds for port in self._ports)
                raise NeedsAConstant(str(failure)) if feeds_a_default else failure from None

    def run(self, feeds: Feeds) -> list[Any]:
        handle = self._handles[self._key(feeds)]
        values = handle.process.run(handle, feeds)
        if len(values) != len(self.outputs):
            raise RuntimeFailure(f"it gave {len(values)} outputs, and the model has {len(self.outputs)}")
        return values

    def given_model(self, feeds: Feeds) -> Model:
        """As the runtime gets it for these inputs. Few runtimes can feed an input that has a default."""
        model = self._model.copy()
        drop_constants(model.proto.graph, [port.name for port in self._ports if port.name in feeds])
        return _with_shapes_of(feeds, model) if self.loads_each_shape else model

    def _key(self, feeds: Feeds) -> Hashable:
        if self.loads_each_shape:
            return tuple((name, getattr(value, "shape", None)) for name, value in sorted(feeds.items()))
        return tuple(port.name for port in self._ports if port.has_default and port.name in feeds)


def started(runtime: Runtime) -> GuestProcess:
    provider = runtime.provider
    assert provider.guest
    return process_of(provider.guest, provider.environment, setup_of(runtime))


def setup_of(runtime: Runtime) -> dict[str, Any]:
    """The keywords of the guest's `load`."""
    provider = runtime.provider
    assert provider.guest
    if not provider.guest.is_onnxruntime:
        return {**provider.options, **dict(provider.guest.setup)}
    extras = {
        "entries": list(provider.session_entries.items()),
        "libraries": [str(path.absolute()) for path in runtime.custom_ops],
        "plugin": provider.plugin,
    }
    given = {name: value for name, value in extras.items() if value}
    return {"providers": provider.chain, "optimize": provider.optimizes, **given}


def _require_passable(port: Port, guest: Guest) -> None:
    is_a_number = port.dtype.kind in "biuf" and port.dtype.isbuiltin == 1
    if port.wrappers or port.dtype.kind == "O":
        is_passable = guest.takes_containers
    else:
        is_passable = is_a_number or guest.takes_exotic_types
    if not is_passable:
        raise Unsupported(f"{port.name!r} is a {port.type_name}, which equiv cannot pass to this runtime")


def _with_shapes_of(feeds: Feeds, model: Model) -> Model:
    """Consumes `model`. A dimension's name that is left anywhere would contradict the fixed sizes."""
    graph = model.proto.graph
    for inner in all_graphs(graph):
        del inner.value_info[:]
    for value in (value for value in graph.input if isinstance(feeds.get(value.name), np.ndarray)):
        kind = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, feeds[value.name].shape))
    for dim in (dim for value in graph.output for dim in value.type.tensor_type.shape.dim if dim.dim_param):
        dim.Clear()
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = onnx.shape_inference.infer_shapes(model.proto).graph.output
        for value, known in zip(graph.output, inferred, strict=True):
            if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
                value.CopyFrom(known)  # ONNX's checker asks for a rank
                for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param):
                    dim.Clear()
    return model
