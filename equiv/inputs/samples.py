"""Reads the user's sample inputs: `.npz`, `.npy`, and ONNX `test_data_set_*` folders."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from equiv.errors import EquivError, brief, unknown_name
from equiv.graph.model import is_external
from equiv.graph.signature import Port
from equiv.tolerance import Array, Feeds, is_float

# What reading a damaged file of arrays may raise.
DAMAGE = (OSError, EOFError, ValueError, TypeError, MemoryError, zipfile.BadZipFile, zlib.error, DecodeError)


def read_samples(given: Path | Mapping[str, Any], ports: Sequence[Port], max_bytes: float) -> list[Feeds]:
    if isinstance(given, Path):
        return list(_read_files(given, ports, max_bytes))
    try:
        return [_fitted(given, ports)]
    except (EquivError, ValueError, TypeError) as error:
        raise EquivError(f"a sample in `inputs`: {brief(error)}") from None


def _read_files(path: Path, ports: Sequence[Port], max_bytes: float) -> Iterator[Feeds]:
    sources = _sources(path)
    if not sources:
        raise EquivError(f"--inputs {path}: the folder holds no .npz, .npy or test_data_set_* sample")
    for source in sources:
        try:
            yield _fitted(_read(source, ports, max_bytes), ports)
        except EquivError as error:
            raise EquivError(f"--inputs {source}: {error}") from None
        except DAMAGE as error:
            pickled = "pickle" in str(error).lower()
            cause = "it is not plain NumPy arrays, and pickles are never loaded; use numpy.savez" if pickled else error
            raise EquivError(f"--inputs {source}: cannot read it: {brief(cause)}") from None


def read_npz(path: Path, max_bytes: float) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > max_bytes + 1e6:
            raise EquivError(f"it unpacks to more than the limit of {max_bytes / 1e6:g} MB (--max-input-mb)")
    with np.load(path, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays.files}


def _sources(path: Path) -> list[Path]:
    if not path.is_dir() or any(path.glob("input_*.pb")):
        return [path]
    entries = (entry for entry in sorted(path.iterdir()) if not entry.name.startswith("."))
    return [entry for entry in entries if entry.suffix.lower() in (".npz", ".npy") or any(entry.glob("input_*.pb"))]


def _read(source: Path, ports: Sequence[Port], max_bytes: float) -> Mapping[str, Any]:
    required = [port for port in ports if not port.has_default]
    if source.is_dir():
        files = sorted(source.glob("input_*.pb"), key=lambda file: int(re.sub(r"\D", "", file.stem) or 0))
        if len(files) > len(ports):
            raise EquivError(f"it holds {len(files)} inputs, and the model takes {len(ports)}")
        ordered = required + [port for port in ports if port.has_default]
        return dict(_read_protobuf(file, port, ports) for file, port in zip(files, ordered, strict=False))
    if source.suffix.lower() == ".pb" and len(required) == 1:
        return dict([_read_protobuf(source, required[0], ports)])
    if source.suffix.lower() == ".npz" or zipfile.is_zipfile(source):
        arrays = read_npz(source, max_bytes)
        if list(arrays) == [f"arr_{index}" for index in range(len(required))]:  # saved without names
            return {port.name: array for port, array in zip(required, arrays.values(), strict=True)}
        return arrays
    if len(required) != 1:
        raise EquivError(f"a .npy file holds one input, and the model takes {len(required)}; use a .npz with names")
    if source.stat().st_size > max_bytes + 1e6:
        raise EquivError(f"it is over the limit of {max_bytes / 1e6:g} MB (--max-input-mb)")
    return {required[0].name: np.load(source, allow_pickle=False)}


def _read_protobuf(file: Path, port: Port, ports: Sequence[Port]) -> tuple[str, Any]:
    if port.wrappers[:1] == ("sequence",):
        return port.name, onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(file.read_bytes()))
    if port.wrappers:
        return port.name, onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
    tensor = onnx.TensorProto.FromString(file.read_bytes())
    if is_external(tensor):
        raise EquivError(f"{file.name} keeps its data in another file, which is not followed")
    named = tensor.name in [entry.name for entry in ports]
    return tensor.name if named else port.name, onnx.numpy_helper.to_array(tensor)


def _fitted(arrays: Mapping[str, Any], ports: Sequence[Port]) -> Feeds:
    by_name = {port.name: port for port in ports}
    for name in arrays:
        if name not in by_name:
            raise unknown_name("input", name, by_name)
    if missing := [port.name for port in ports if port.name not in arrays and not port.has_default]:
        raise EquivError(f"it lacks the input {missing[0]!r}")
    return {
        name: value if by_name[name].wrappers else _converted(np.asarray(value), by_name[name])
        for name, value in arrays.items()
    }


def _converted(array: Array, port: Port) -> Array:
    declared = array.shape if port.shape is None else port.shape
    fits = (isinstance(dim, str) or dim == size for dim, size in zip(declared, array.shape, strict=False))
    if len(declared) != array.ndim or not all(fits):
        raise EquivError(f"{port.name!r} has shape {list(array.shape)}, and the model takes {port}")
    if port.dtype.kind == "O":
        return array.astype(str).astype(object)
    if array.dtype.kind == "V" and array.dtype.itemsize == port.dtype.itemsize:  # how NumPy saves bfloat16
        return array.view(port.dtype)
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype, order="C")
    if not is_float(port.dtype) and not np.array_equal(converted, array):
        raise EquivError(f"{port.name!r} holds {array.dtype} values that {port.type_name} cannot hold")
    return converted
