"""Reads a model from a file, a ModelProto or ONNX text, and says what is wrong with one that it cannot read."""

import math
import mmap
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from equiv.errors import EquivError, brief
from equiv.files import real
from equiv.graph.corpus import CorpusModel
from equiv.graph.model import (
    HASHING_THREADS,
    WEIGHT_BYTES,
    Model,
    externalized,
    is_external,
    location,
    make_external,
    make_inline,
)
from equiv.graph.walk import all_graphs, all_tensors
from equiv.graph.weights import Place, refer, store

ModelSource: TypeAlias = str | os.PathLike[str] | ModelProto

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")
MAX_FILE_BYTES = 2**31  # protobuf's limit
MAX_NODES = 500_000  # far above real exports; it bounds the time that a damaged file can take
MAX_TEXT_NESTING = 64  # ONNX's parser recurses, so deep nesting could overflow its stack
DATA_FOLDERS = "EQUIV_DATA_FOLDERS"  # no setting, so that a downloaded project cannot widen what its models may read
_TEXT_HEADER = re.compile(r"\s*(#.*\n\s*)*<\s*(ir_version|opset_import|producer_name|domain)")
_IMPOSTORS = (
    (rb"version https://git-lfs", "it is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)", "it is a saved web page; download the raw file"),
    (rb"PK\x03\x04|\x80[\x02-\x05]", "it is a zip archive or a pickle, such as a PyTorch checkpoint; export to ONNX"),
    (rb"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (rb"(?s)....ORTM", "it is in ONNX Runtime's own format; use the ONNX model that it came from"),
    (rb"\xff\xfe|\xfe\xff", "it is UTF-16 text; save it as UTF-8"),
)


def is_text(source: ModelSource) -> bool:
    return isinstance(source, str) and "=>" in source and "{" in source


def path_of(source: ModelSource) -> Path | None:
    if isinstance(source, ModelProto) or is_text(source):
        return None
    if not isinstance(source, str | os.PathLike):
        hint = "; a pass or a reference function goes first" if callable(source) else ""
        raise EquivError(f"expected a path, a ModelProto or ONNX text, not {type(source).__name__}{hint}")
    return Path(source)


def name_of(source: ModelSource) -> str:
    if isinstance(source, ModelProto):
        return source.graph.name or "<model>"
    return str(source) if isinstance(source, CorpusModel) else str(path_of(source) or "<text>")


def models_in(path: Path) -> list[Path]:
    """The file itself, or every model under a folder and the folders that it links to, hidden ones aside."""
    if not path.is_dir():
        return [path]
    found, seen = [], set[Path]()
    for folder, inner, files in os.walk(path, followlinks=True):
        seen.add(here := real(Path(folder)))
        visible = sorted(
            (name for name in inner if name[0] != "."), key=lambda name: ((here / name).is_symlink(), name)
        )
        # A link may lead to a folder that is walked anyway, or back up the tree.
        inner[:] = [name for name in visible if not (here / name).is_symlink() or _is_new(here / name, path, seen)]
        found += [Path(folder, name) for name in files if name.lower().endswith(MODEL_SUFFIXES) and name[0] != "."]
    if not found:
        raise EquivError(f"{path}: the folder holds no {' or '.join(MODEL_SUFFIXES[:2])} file")
    return sorted(found)


def _is_new(link: Path, root: Path, seen: set[Path]) -> bool:
    target = real(link)
    is_inside = target.is_relative_to(real(root)) and not re.search(
        r"(^|/)\.", target.as_posix()[len(str(real(root))) :]
    )
    is_new = not (is_inside or target in seen or real(root).is_relative_to(target))
    seen.add(target)
    return is_new


def load(source: ModelSource, folder: Path, *, may_be_hollow: bool = False) -> Model:
    """The model, with its weights entered in `folder`. The source is never altered.

    A model without outputs or an opset is refused, unless a pass may have left it so.
    """
    path = path_of(source)
    try:
        if isinstance(source, ModelProto):
            proto = Model(source, folder).copy().proto
        else:
            proto = read(path) if path else parse_text(str(source))
        if not may_be_hollow:
            _require_a_graph(proto, may_be_cut=path is not None and format_of(path) == "protobuf")
        data_files = _data_files(proto, path) if path else ()
        fetch_external_data(all_tensors(proto), path, folder)
        return replace(externalized(proto, folder), data_files=data_files)
    except OSError as error:
        raise EquivError(f"{name_of(source)}: {error.strerror}") from None
    except (EquivError, ValueError, TypeError) as error:
        raise EquivError(f"{name_of(source)}: {brief(error)}") from None


def data_files_of(path: Path) -> tuple[Path, ...]:
    return _data_files(read(path), path)


def _data_files(proto: ModelProto, path: Path) -> tuple[Path, ...]:
    return tuple(path.parent / name for name in dict.fromkeys(map(location, filter(is_external, all_tensors(proto)))))


def format_of(path: Path) -> str:
    """What the name says, as `onnx.serialization` calls it."""
    suffix = path.suffix.lower()
    named = onnx.serialization.registry.get_format_from_file_extension(suffix)
    return "onnxtxt" if suffix == ".txt" else named or "protobuf"


def parse_text(text: str) -> ModelProto:
    """ONNX text. Without a header it gets opset 21."""
    depth = 0
    for brace in re.findall(r"[{}()]", text):
        depth += 1 if brace in "{(" else -1
        if depth > MAX_TEXT_NESTING:
            raise EquivError(f"the text nests more than {MAX_TEXT_NESTING} deep")
    has_header = re.match(r"\s*(#.*\n\s*)*<", text)
    try:
        return onnx.parser.parse_model(text if has_header else f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    except (onnx.parser.ParseError, DecodeError, RuntimeError, IndexError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise EquivError(f"it is not valid ONNX text: {brief(detail)}") from None


def read(path: Path) -> ModelProto:
    if not path.exists() and ".py:" in path.name:
        raise EquivError("only `equiv compare` takes a module, and as its first model")
    if not path.exists():
        raise EquivError("it is a link whose target is gone" if path.is_symlink() else "no such file")
    if not path.is_file():
        raise EquivError("it is a folder, not a model file" if path.is_dir() else "it is not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EquivError("the file is over protobuf's limit of 2 GB; save its weights as external data")
    if path.suffix == ".py":
        raise EquivError(f"it is Python code; to check a module in it, run `equiv compare {path}:NAME model.onnx`")
    if not path.stat().st_size:
        raise EquivError("the file is empty")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # spares a copy
        return _parsed(path, data)


def _parsed(path: Path, data: mmap.mmap) -> ModelProto:
    for signature, cause in _IMPOSTORS:
        if re.match(signature, data[:512]):
            raise EquivError(cause)
    form = format_of(path)
    try:
        if form == "onnxtxt" or _TEXT_HEADER.match(data[:4096].decode("utf-8-sig", "replace")):
            return parse_text(path.read_text(encoding="utf-8-sig"))
        if form != "protobuf":
            return onnx.load_model_from_string(data[:], form)
        with memoryview(data) as view:
            return ModelProto.FromString(view)  # type: ignore[arg-type]
    except UnicodeDecodeError:
        raise EquivError("it is not UTF-8 text; save it as UTF-8") from None
    except (DecodeError, text_format.ParseError, json_format.ParseError):
        raise EquivError("it is truncated, damaged or not an ONNX model (protobuf cannot parse it)") from None


def lack_of_a_graph(proto: ModelProto) -> str | None:
    if not proto.graph.output:
        return "holds no graph with outputs"
    if not proto.opset_import and proto.ir_version >= 3:
        return "names no opset"
    return None


def _require_a_graph(proto: ModelProto, *, may_be_cut: bool) -> None:
    """A binary file that is cut between two fields still parses. Text does not, and what is in memory is whole."""
    if lack := lack_of_a_graph(proto):
        hint = ": it was built so, is truncated, or is not an ONNX model" if may_be_cut else ""
        raise EquivError(f"it {lack}{hint}")
    if sum(len(graph.node) for graph in all_graphs(proto.graph)) > MAX_NODES:
        raise EquivError(f"it has more than the limit of {MAX_NODES:,} nodes")


def fetch_external_data(
    tensors: Iterable[TensorProto], model_file: Path | None, folder: Path, *, copy: bool = False
) -> None:
    """Enters each external tensor in `folder`, or inlines it if it is small. Without `copy`, its file must last."""
    external = list(filter(is_external, tensors))
    if model_file is None and external:
        raise EquivError("its external data is not loaded; pass the model's path instead")
    places = [_locate(tensor, model_file) for tensor in external if model_file]
    weights = [place for place in places if place.length >= WEIGHT_BYTES]
    with ThreadPoolExecutor(HASHING_THREADS) as threads:
        entered = threads.map(lambda p: store(p.mapped().data, folder) if copy else refer(p, folder), weights)
        names = dict(zip(weights, entered, strict=True))
    for tensor, place in zip(external, places, strict=True):
        if place in names:
            make_external(tensor, names[place], 0, place.length)
        else:
            make_inline(tensor, place.mapped().tobytes())


def _locate(tensor: TensorProto, model_file: Path) -> Place:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    name = entries.get("location", "")
    file = real(model_file.parent / name)
    if Path(name).is_absolute():
        raise EquivError(f"its external data {name!r} lies outside the model's folder: an absolute path is refused")
    # As in ONNX Runtime, a model that is a link has two folders: that of the link, and that of its target.
    listed = [Path(entry).expanduser() for entry in os.environ.get(DATA_FOLDERS, "").split(os.pathsep) if entry]
    if not any(file.is_relative_to(real(folder)) for folder in (model_file.parent, real(model_file).parent, *listed)):
        raise EquivError(
            f"its external data {name!r} lies outside the model's folder; "
            f"if you trust the model, set {DATA_FOLDERS} to {file.parent} or a folder above it"
        )
    if not file.is_file():
        beside = "this link, or name the link's target" if model_file.is_symlink() else "the model"
        raise EquivError(f"its external data file {name!r} is missing; put it beside {beside}")
    offset, size = int(entries.get("offset") or 0), file.stat().st_size
    length = int(entries.get("length") or 0) or _stored_bytes(tensor)  # as ONNX Runtime reads it
    if min(offset, length) < 0 or offset + length > size:
        raise EquivError(f"its external data file {name!r} is truncated, or a Git LFS pointer: it has {size:,} bytes")
    return Place(file, offset, length)


def _stored_bytes(tensor: TensorProto) -> int:
    if tensor.data_type == TensorProto.STRING or tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise EquivError(f"its external tensor {tensor.name!r} has no length, and no type that tells it")
    # Types that are narrower than a byte are packed. Eight elements take as many bytes as one takes bits.
    eight = np.zeros(8, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
    bits = len(onnx.numpy_helper.from_array(eight).raw_data)
    return (math.prod(tensor.dims) * bits + 7) // 8
