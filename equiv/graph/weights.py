"""A folder of weights, each named by its hash: a file that holds it, or a note of where the user's file does."""

import hashlib
import json
import secrets
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from equiv.ops.interval import numpy_type
from equiv.scratch import NoRoom
from equiv.tolerance import Array

_NOTE = ".place"
_REMEMBERED = 2**14  # weights; a model and its twin often share a data file


class Place(NamedTuple):
    file: Path
    offset: int
    length: int

    def mapped(self) -> Array:
        """Its bytes, read only as they are used."""
        if not self.length:
            return np.empty(0, np.uint8)
        return np.memmap(self.file, np.uint8, "r", self.offset, self.length).view(np.ndarray)


def place_of(name: str, folder: Path) -> Place:
    if (file := folder / name).exists():
        return Place(file, 0, file.stat().st_size)
    path, offset, length = json.loads((folder / f"{name}{_NOTE}").read_bytes())
    return Place(Path(path), offset, length)


def store(data: bytes | memoryview, folder: Path) -> str:
    return _entered(_hash(data), "", data, folder)


def refer(place: Place, folder: Path) -> str:
    """The file must stay as it is for as long as the folder is in use."""
    if place.file.anchor != folder.anchor:  # no one path leads to both drives
        return store(place.mapped().data, folder)
    note = json.dumps([str(place.file), *place[1:]]).encode()
    return _entered(_hash_of(place, place.file.stat().st_ctime_ns), _NOTE, note, folder)


def elements(tensor: TensorProto, place: Place) -> Array:
    dtype, shape = numpy_type(tensor.data_type), tuple(tensor.dims)
    if place.length == np.prod(shape) * dtype.itemsize:
        return place.mapped().view(dtype).reshape(shape)
    packed = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=place.mapped().tobytes())
    return numpy_helper.to_array(packed)


def _entered(name: str, suffix: str, content: bytes | memoryview, folder: Path) -> str:
    if not any((folder / f"{name}{ending}").exists() for ending in ("", _NOTE)):
        draft = folder / f"{secrets.token_hex(8)}.tmp"
        try:
            draft.write_bytes(content)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise NoRoom(folder, error.strerror) from None
        draft.replace(folder / f"{name}{suffix}")
    return name


def _hash(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@lru_cache(_REMEMBERED)
def _hash_of(place: Place, changed: int) -> str:
    return _hash(place.mapped().data)
