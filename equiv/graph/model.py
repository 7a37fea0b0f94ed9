"""A model whose weights lie in a folder, each in a file named by its hash.

The graph that is left is small, so it is cheap to copy, hash and send to a worker, and every variant of a model
shares one copy of each weight, which the runtime maps instead of reading.
"""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto

from equiv.errors import EquivError
from equiv.graph.walk import all_tensors

WEIGHT_BYTES = 16 * 1024  # shape arithmetic needs smaller tensors at hand
PROTOBUF_LIMIT = 2**31 - 2**24


class TooLarge(EquivError):
    """The model does not fit in one protobuf message."""


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    folder: Path
    data_files: tuple[Path, ...] = ()  # the user's external data, on a model fresh from `load`

    def copy(self) -> "Model":
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return Model(proto, self.folder)

    def weight_files(self) -> list[Path]:
        return [self.folder / location(tensor) for tensor in all_tensors(self.proto) if is_external(tensor)]

    def size(self) -> int:
        """Bytes, as one file."""
        return self.proto.ByteSize() + self.weight_bytes

    @cached_property
    def weight_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.weight_files())

    def digest(self) -> str:
        return hashlib.sha256(self.proto.SerializeToString(deterministic=True)).hexdigest()

    def whole(self) -> ModelProto:
        """An ordinary ModelProto with its weights inside, which the caller owns."""
        if self.size() > PROTOBUF_LIMIT:
            raise TooLarge(f"the model takes {self.size() / 1e9:.1f} GB, and one ModelProto holds 2 GB")
        proto = self.copy().proto
        for tensor in filter(is_external, all_tensors(proto)):
            make_inline(tensor, (self.folder / location(tensor)).read_bytes())
        return proto


def externalized(proto: ModelProto, folder: Path) -> Model:
    """Moves the weights of `proto`, which it consumes, into `folder`."""
    for tensor in all_tensors(proto):
        if is_external(tensor) or tensor.data_type == TensorProto.STRING:
            continue
        data = tensor.raw_data
        if not data and tensor.ByteSize() >= WEIGHT_BYTES:
            data = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
        if len(data) >= WEIGHT_BYTES:
            name = hashlib.sha256(data).hexdigest()[:32]
            make_external(tensor, name if (folder / name).exists() else store([data], folder), 0, len(data))
    # Protobuf frees memory only with the whole message.
    return Model(ModelProto.FromString(proto.SerializeToString()), folder)


def store(chunks: Iterable[bytes], folder: Path) -> str:
    """Writes a weight, and returns its file's name."""
    digest, draft = hashlib.sha256(), folder / f"{secrets.token_hex(8)}.tmp"
    with draft.open("wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
    name = digest.hexdigest()[:32]
    if (folder / name).exists():
        draft.unlink()
    else:
        draft.replace(folder / name)
    return name


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def location(tensor: TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def make_external(tensor: TensorProto, file: str, offset: int, length: int) -> None:
    for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data", "external_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", file), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def make_inline(tensor: TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data
