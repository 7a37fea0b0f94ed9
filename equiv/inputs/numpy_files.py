"""Reads NumPy's files within a size limit, and never a pickle."""

import io
import zipfile
from pathlib import Path

import numpy as np

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.tolerance import Array

_HEADER_BYTES = 1e6  # what files take beyond their arrays, however many those are


def require_within(size: float, max_bytes: float, verb: str = "is over", *, in_files: bool = False) -> None:
    if size > max_bytes + _HEADER_BYTES * in_files:
        raise EquivError(f"it {verb} the limit of {max_bytes / 1e6:g} MB ({Flag.MAX_INPUT_MB})")


def is_numpys(path: Path) -> bool:
    """By its contents. PyTorch's files are archives too."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    with path.open("rb") as file:
        return file.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX)


def read_npy(path: Path, max_bytes: float) -> Array:
    require_within(path.stat().st_size, max_bytes, in_files=True)
    if zipfile.is_zipfile(path):
        raise EquivError(f"{path.name} is a .npz archive; name it so")
    return np.asarray(np.load(path, allow_pickle=False))


def read_npz(file: Path | io.BytesIO, max_bytes: float) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        require_within(
            sum(entry.file_size for entry in archive.infolist()), max_bytes, "unpacks to more than", in_files=True
        )
    if not isinstance(file, Path):
        file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        return {name: np.asarray(arrays[name]) for name in arrays.files}
