"""Reads the user's samples, and fits them to the model's inputs."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from equiv.advice import Flag
from equiv.errors import EquivError, brief, unknown_name
from equiv.graph.model import is_external
from equiv.graph.signature import Port
from equiv.inputs.domain import Domain
from equiv.inputs.file_names import inputs_of
from equiv.inputs.numpy_files import is_numpys, read_npy, read_npz, require_within
from equiv.inputs.polygraphy import read_polygraphy
from equiv.inputs.prompts import read_prompts
from equiv.inputs.sample_files import Found, SampleFinder, Source, is_a
from equiv.ops.interval import numpy_type
from equiv.settings import Settings
from equiv.text import counted
from equiv.tolerance import Array, Feeds, is_float

__all__ = ["DAMAGE", "by_cause", "read_npz", "some_of", "with_samples"]

# What reading a damaged file of arrays may raise.
DAMAGE = (OSError, EOFError, ValueError, TypeError, MemoryError, zipfile.BadZipFile, zlib.error, DecodeError)
_KINDS = ".npz, .npy, Polygraphy's .json, a .txt of prompts, a test_data_set_* folder, or a folder of samples"
_MOST_NAMED = 20  # for one cause; more would bury the rest of a result


def with_samples(domain: Domain, settings: Settings, outputs: Sequence[Port]) -> Domain:
    if settings.samples_only and not settings.inputs:
        raise EquivError(f"{Flag.SAMPLES_ONLY} needs samples; give them with {Flag.INPUTS}")
    paths = [entry for entry in settings.inputs if isinstance(entry, Path)]
    samples: list[tuple[str, Feeds]] = []
    notes: list[str] = []
    left_out: list[tuple[str, str]] = []
    barren = {at for at, entry in enumerate(settings.inputs) if isinstance(entry, Path) and entry.is_dir()}
    with _blamed_on(f"{Flag.INPUTS}"):
        everything = list(SampleFinder(domain.ports, outputs).among(settings.inputs))
    root = _common_folder(paths)
    for found in everything:
        name = _name_of(found, root)
        if found.left_out:
            left_out.append((name, found.left_out))
            continue
        blamed = name if isinstance(found.source, Mapping) else f"{Flag.INPUTS} {_name_of(found, '')}"
        try:
            with _blamed_on(blamed):
                samples += [(name + place, feeds) for place, feeds in _feeds(found.source, domain, settings, notes)]
            barren.discard(found.given)
        except EquivError as error:
            if found.is_sure:
                raise
            left_out.append((name, str(error).removeprefix(f"{blamed}: ")))
    if barren:
        causes = f"; left out: {by_cause(left_out)}" * bool(left_out)
        folder = settings.inputs[min(barren)]
        raise EquivError(
            f"{Flag.INPUTS} {folder}: the folder holds no .npz, .npy, .json or test_data_set_* sample{causes}"
        )
    if left_out:
        notes.append(f"{counted(len(left_out), 'file')} among the samples did not run: {by_cause(left_out)}")
    return replace(
        domain,
        samples=tuple(feeds for _, feeds in samples),
        sample_names=tuple(name for name, _ in samples),
        sample_notes=tuple(dict.fromkeys(notes)),
    )


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest:,} more" * (rest > 0)


def by_cause(entries: Iterable[tuple[str, str]]) -> str:
    """Of names, each with a cause. Causes that differ only in their numbers count as one."""
    groups: dict[str, tuple[str, list[str]]] = {}
    for name, cause in entries:
        groups.setdefault(re.sub(r"-?\d+", "", cause), (cause, []))[1].append(name)
    return "; ".join(f"{some_of(names)} ({cause})" for cause, names in groups.values())


def _common_folder(paths: Sequence[Path]) -> str:
    try:
        return os.path.commonpath([path.parent for path in paths])
    except ValueError:  # there is none, or they lie on several drives
        return ""


def _name_of(found: Found, root: str) -> str:
    if isinstance(found.source, Mapping):
        return f"inputs[{found.given}]"
    files = found.source if isinstance(found.source, list) else [found.source]
    if len(files) > 1 and len({file.parent for file in files}) == 1 and files[0].parent != Path(root):
        files = [files[0].parent]
    return " + ".join(str(file.relative_to(root) if root else file) for file in files)


def _feeds(source: Source, domain: Domain, settings: Settings, notes: list[str]) -> Iterator[tuple[str, Feeds]]:
    """Each with its place in a file that holds several."""
    if isinstance(source, Path) and is_a(source, ".txt"):
        for line, feeds in read_prompts(source, settings.tokenizer, domain, notes.append):
            yield f" line {line}", feeds
        return
    for at, arrays in enumerate(_read(source, domain.ports, domain.room.inputs)):
        feeds = _fitted(arrays, domain.ports)
        require_within(_bytes_of(feeds), domain.room.inputs)
        yield f"[{at}]" * is_a(source, ".json"), feeds


def _bytes_of(value: Any) -> int:
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_bytes_of, value.values() if isinstance(value, Mapping) else value))
    return int(getattr(value, "nbytes", 0))


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
        return
    except EquivError as error:
        cause = str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    except (*DAMAGE, RecursionError, OverflowError) as error:
        pickled = "pickle" in str(error).lower()
        detail = "it is not plain NumPy arrays, and pickles are never loaded; use numpy.savez" if pickled else error
        cause = f"cannot read it: {brief(detail)}"
    raise EquivError(f"{name}: {cause}")


def _read(source: Source, ports: Sequence[Port], max_bytes: float) -> Iterator[Mapping[str, Any]]:
    if isinstance(source, Mapping):
        require_within(_bytes_of(source), max_bytes)  # before it is converted, which copies it
        yield source
    elif isinstance(source, list):
        yield _read_parts(source, ports, max_bytes)
    elif is_a(source, ".json"):
        yield from read_polygraphy(source, max_bytes)
    else:
        yield _read_file(source, ports, max_bytes)


def _read_parts(files: Sequence[Path], ports: Sequence[Port], max_bytes: float) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, file in inputs_of(files, ports).items():
        try:
            arrays[name] = read_npy(file, max_bytes)
        except DAMAGE as error:
            raise ValueError(f"{file.name}: {error}") from None
        require_within(sum(array.nbytes for array in arrays.values()), max_bytes)
    return arrays


def _read_file(source: Path, ports: Sequence[Port], max_bytes: float) -> Mapping[str, Any]:
    required = [port for port in ports if not port.has_default]
    if source.is_dir():
        files = sorted(source.glob("input_*.pb"), key=lambda file: int(re.sub(r"\D", "", file.stem) or 0))
        if len(files) > len(ports):
            raise EquivError(f"it holds {len(files)} inputs, and the model takes {len(ports)}")
        ordered = required + [port for port in ports if port.has_default]
        return dict(_read_protobuf(file, port, ports) for file, port in zip(files, ordered, strict=False))
    if source.suffix.lower() == ".pb" and len(required) == 1:
        return dict([_read_protobuf(source, required[0], ports)])
    if not (is_a(source, ".npz", ".npy", ".pb") or is_numpys(source)):
        raise EquivError(f"equiv does not read this kind of file; give {_KINDS}")
    if source.suffix.lower() == ".npz" or zipfile.is_zipfile(source):
        arrays = read_npz(source, max_bytes)
        if list(arrays) == [f"arr_{index}" for index in range(len(required))]:  # saved without names
            return {port.name: array for port, array in zip(required, arrays.values(), strict=True)}
        return arrays
    if len(required) != 1:
        raise EquivError(
            f"the model takes {len(required)} inputs; give a .npz with names, a .npy named after each input, "
            "Polygraphy's .json, or a .txt of prompts"
        )
    return {required[0].name: read_npy(source, max_bytes)}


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


def _saved_as_bytes(size: int, port: Port) -> np.dtype[Any]:
    """NumPy saves a type that it lacks without its name. Of those, only bfloat16 takes two bytes."""
    if size == 2:
        return numpy_type(onnx.TensorProto.BFLOAT16)
    if port.dtype.itemsize != size or port.dtype.type.__module__ == "numpy":
        raise EquivError(f"{port.name!r} was saved as bytes of no known type; convert it to {port.dtype} before saving")
    return port.dtype


def _converted(array: Array, port: Port) -> Array:
    declared = array.shape if port.shape is None else port.shape
    fits = (isinstance(dim, str) or dim == size for dim, size in zip(declared, array.shape, strict=False))
    if len(declared) != array.ndim or not all(fits):
        raise EquivError(f"{port.name!r} has shape {list(array.shape)}, and the model takes {port}")
    if port.dtype.kind == "O":
        return array.astype(str).astype(object)
    if array.dtype.name.startswith("void"):
        array = array.view(_saved_as_bytes(array.dtype.itemsize, port))
    if array.dtype.kind == "c" and port.dtype.kind != "c":
        if array.imag.any():
            raise EquivError(f"{port.name!r} holds complex values, whose imaginary part {port.type_name} cannot hold")
        array = array.real
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype, order="C")
    if not is_float(port.dtype) and not np.array_equal(converted, array):
        raise EquivError(f"{port.name!r} holds {array.dtype} values that {port.type_name} cannot hold")
    return converted
