"""Puts any input into a `.npz` file that needs no pickle, and gets it back."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from equiv.diagnose.reduce import is_plain
from equiv.tolerance import Array, Feeds

NUMPY_TYPES = frozenset(np.dtype(code).name for code in np.typecodes["All"])


def write_inputs(path: Path, feeds: Feeds) -> dict[str, Any]:
    """Returns the layout, which says how the arrays make up each input."""
    arrays: dict[str, Array] = {}

    def describe(key: str, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, list):
            return [describe(f"{key}-{at}", item) for at, item in enumerate(value)]
        if isinstance(value, dict):
            return {"map": list(value.items())}
        plain = value.dtype.name in NUMPY_TYPES
        arrays[key] = (
            value.astype(str) if value.dtype.kind == "O" else value if plain else value.view(f"u{value.itemsize}")
        )
        return {"array": key, "dtype": value.dtype.name}

    layout = {name: describe(name if is_plain(name) else f"input-{at}", feeds[name]) for at, name in enumerate(feeds)}
    # numpy.savez takes names as keywords, so it cannot store an input called "file".
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return layout


def write_earlier_inputs(path: Path, inputs: Sequence[Feeds]) -> list[dict[str, Any]]:
    """Returns a layout for each."""
    entries = write_inputs(path, {"run": [list(feeds.values()) for feeds in inputs]})["run"]
    return [dict(zip(feeds, own, strict=True)) for feeds, own in zip(inputs, entries, strict=True)]


def restore_inputs(layout: Mapping[str, Any], arrays: Mapping[str, Array]) -> Feeds:
    def restore(entry: Any) -> Any:
        if entry is None:
            return None
        if isinstance(entry, list):
            return list(map(restore, entry))
        if "map" in entry:
            return dict(entry["map"])
        array = arrays[entry["array"]]
        return array.astype(object) if entry["dtype"] == "object" else array.view(np.dtype(entry["dtype"]))

    return {name: restore(entry) for name, entry in layout.items()}
