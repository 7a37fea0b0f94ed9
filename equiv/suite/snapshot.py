"""Copies a model as it is now, in whichever form a call takes or gives it, and leaves no trace on it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard

import onnx
from google.protobuf.message import DecodeError

from equiv.errors import EquivError
from equiv.graph.load import MODEL_SUFFIXES, data_files_of, fetch_external_data, read
from equiv.graph.model import Model, externalized, is_external, location
from equiv.graph.walk import all_tensors

_ANY_FILE = "model.onnx"  # external data is found from the path of a model, which need not exist


def model_among(values: list[object]) -> object | None:
    """A ModelProto, an onnx-ir model or a model's file. Failing those, the `model` of a holder, such as PassResult."""
    held = [getattr(value, "__dict__", {}).get("model") for value in values]
    for value in (*values, *held):
        if isinstance(value, onnx.ModelProto) or _is_an_ir_model(value):
            return value
        if (path := model_path(value)) and path.is_file():
            return path
    return None


def is_a_proto(value: object) -> TypeGuard[onnx.ModelProto]:
    return isinstance(value, onnx.ModelProto)


def unpacked(returned: object) -> list[object]:
    """What a call returned, or the members of that. Bytes are read as a model, if they are one."""
    values = list(returned.values()) if isinstance(returned, dict) else [returned]
    values = list(returned) if isinstance(returned, tuple | list) else values
    return [_parsed(value) if isinstance(value, bytes) else value for value in values]


def _parsed(data: bytes) -> onnx.ModelProto | None:
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        return None
    return proto if proto.HasField("graph") else None


def model_path(value: object) -> Path | None:
    if isinstance(value, str | Path) and str(value).lower().endswith(MODEL_SUFFIXES):
        return Path(value).absolute()
    return None


def bytes_of(model: Any) -> int:
    """Roughly, and without reading the weights."""
    if isinstance(model, Path):
        return sum(file.stat().st_size for file in {model, *data_files_of(model)})
    if isinstance(model, onnx.ModelProto):
        return model.ByteSize()
    return sum(tensor.nbytes for tensor in _tensors_of(model) if tensor.dtype.name != "STRING")


def snapshot(model: Any, folder: Path) -> Model:
    """Weights in files are copied too, since the call or the test may overwrite them."""
    if isinstance(model, Path):
        proto = read(model)
        fetch_external_data(all_tensors(proto), model, folder, copy=True)
    elif isinstance(model, onnx.ModelProto):
        proto = Model(model, folder).copy().proto
        fetch_external_data(all_tensors(proto), None, folder)
    else:
        proto = _serialized(model, folder)
    return externalized(proto, folder)


def _is_an_ir_model(value: object) -> bool:
    ir = sys.modules.get("onnx_ir")  # no value can be one unless it has been imported
    return ir is not None and isinstance(value, ir.Model)


def _serialized(model: Any, folder: Path) -> onnx.ModelProto:
    import onnx_ir as ir

    tensors = list(_tensors_of(model))
    if any(isinstance(tensor, ir.LazyTensor) for tensor in tensors):
        raise EquivError("it holds a lazy tensor, which a copy would compute before the test does")
    with _names_kept(tensors), _silenced(logging.getLogger(ir.serde.__name__)):
        proto: onnx.ModelProto = ir.serde.serialize_model(model)
    bases = {str(tensor.location): tensor.base_dir for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    for tensor in filter(is_external, all_tensors(proto)):
        base = Path(bases.get(location(tensor), ""))
        fetch_external_data([tensor], base.absolute() / _ANY_FILE, folder, copy=True)
    return proto


def _tensors_of(model: Any) -> Iterator[Any]:
    import onnx_ir as ir

    for top in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (top, *top.subgraphs()):
            yield from (value.const_value for value in graph.initializers.values() if value.const_value is not None)
            for node in graph:
                for attribute in node.attributes.values():
                    if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
                        yield attribute.value


@contextmanager
def _names_kept(tensors: list[Any]) -> Iterator[None]:
    """Serializing gives each tensor the name of its initializer."""
    names = [tensor.name for tensor in tensors]
    try:
        yield
    finally:
        for tensor, name in zip(tensors, names, strict=True):
            if tensor.name != name:
                tensor.name = name


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    """A test may assert what is logged."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
