"""Writes a model for the user."""

import hashlib
from pathlib import Path

import onnx

from equiv.files import atomic_file
from equiv.graph.model import PROTOBUF_LIMIT, Model, is_external, location, make_external
from equiv.graph.walk import all_tensors
from equiv.graph.weights import place_of

_ALIGNMENT = 2**16  # lets the runtime map each weight on any platform


def save(model: Model, path: Path, *, external_data: bool = False) -> None:
    """Writes `path` last and atomically.

    The data file is named by its content, so an older model at `path` keeps its own data until the moment that it
    is replaced.
    """
    if model.size() > PROTOBUF_LIMIT or (external_data and model.weight_bytes):
        names = "".join(model.weights())
        data = path.with_name(f"{path.name}.{hashlib.sha256(names.encode()).hexdigest()[:8]}.data")
        proto = _write_weights(model, data)
    else:
        proto = model.whole()
    as_text = path.suffix in (".onnxtxt", ".onnxtext")
    with atomic_file(path) as file:
        file.write(onnx.printer.to_text(proto).encode() if as_text else proto.SerializeToString())


def _write_weights(model: Model, path: Path) -> onnx.ModelProto:
    proto = model.copy().proto
    with atomic_file(path) as file:
        for tensor in filter(is_external, all_tensors(proto)):
            offset = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
            file.write(place_of(location(tensor), model.folder).mapped().data)
            make_external(tensor, path.name, offset, file.tell() - offset)
    return proto
