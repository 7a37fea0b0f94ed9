"""A model whose weights are named by their hashes, and found through a folder.

The graph that is left is small, so it is cheap to copy, hash and send to a worker, and every variant of a model
shares one copy of each weight, which the runtime maps instead of reading.
"""

import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto

from equiv.errors import EquivError
from equiv.graph.walk import all_tensors
from equiv.graph.weights import Place, place_of, store

WEIGHT_BYTES = 16 * 1024  # shape arithmetic needs smaller tensors at hand
PROTOBUF_LIMIT = 2**31 - 2**24
HASHING_THREADS = 4  # more would wait for the disk
_WORTH_A_THREAD = 2**16  # elements, which take longer to hash than a thread takes to start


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

    def weights(self) -> dict[str, Place]:
        names = dict.fromkeys(location(tensor) for tensor in all_tensors(self.proto) if is_external(tensor))
        return {name: place_of(name, self.folder) for name in names}

    def addressed(self) -> tuple[ModelProto, Path]:
        """A proto with ordinary external data, for other tools, and the folder in which its paths start."""
        weights = self.weights()
        if all(place.file.parent == self.folder for place in weights.values()):
            return self.proto, self.folder
        # Tools refuse a path that leaves the folder, and a link that does.
        proto, root = self.copy().proto, Path(self.folder.anchor)
        for tensor in filter(is_external, all_tensors(proto)):
            file, offset, length = weights[location(tensor)]
            make_external(tensor, file.resolve().relative_to(root).as_posix(), offset, length)
        return proto, root

    def reclaim(self, proto: ModelProto, base: Path) -> list[TensorProto]:
        """Names again the weights that a tool kept of `addressed`. Returns the external tensors that it added."""
        names = {place._replace(file=place.file.resolve()): name for name, place in self.weights().items()}
        added = []
        for tensor in filter(is_external, all_tensors(proto)):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
            if name := names.get(Place((base / location(tensor)).resolve(), offset, length)):
                make_external(tensor, name, 0, length)
            else:
                added.append(tensor)
        return added

    def size(self) -> int:
        """Bytes, as one file."""
        return self.proto.ByteSize() + self.weight_bytes

    @cached_property
    def weight_bytes(self) -> int:
        entries = (entry for tensor in all_tensors(self.proto) for entry in tensor.external_data)
        return sum(int(entry.value) for entry in entries if entry.key == "length")

    def digest(self) -> str:
        return hashlib.sha256(self.proto.SerializeToString(deterministic=True)).hexdigest()

    def whole(self) -> ModelProto:
        """An ordinary ModelProto with its weights inside, which the caller owns."""
        if self.size() > PROTOBUF_LIMIT:
            raise TooLarge(f"the model takes {self.size() / 1e9:.1f} GB, and one ModelProto holds 2 GB")
        proto = self.copy().proto
        for tensor in filter(is_external, all_tensors(proto)):
            make_inline(tensor, place_of(location(tensor), self.folder).mapped().tobytes())
        return proto


def externalized(proto: ModelProto, folder: Path) -> Model:
    """Moves the weights of `proto`, which it consumes, into `folder`."""

    def enter(tensor: TensorProto) -> None:
        data = tensor.raw_data
        if not data and tensor.ByteSize() >= WEIGHT_BYTES:
            data = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
        if len(data) >= WEIGHT_BYTES:
            make_external(tensor, store(data, folder), 0, len(data))

    large: list[TensorProto] = []
    for tensor in all_tensors(proto):
        if is_external(tensor) or tensor.data_type == TensorProto.STRING:
            continue
        if math.prod(tensor.dims) >= _WORTH_A_THREAD:
            large.append(tensor)
        else:
            enter(tensor)
    with ThreadPoolExecutor(HASHING_THREADS) as threads:
        list(threads.map(enter, large))
    # Protobuf frees memory only with the whole message.
    return Model(ModelProto.FromString(proto.SerializeToString()), folder)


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
