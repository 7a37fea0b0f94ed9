"""The original's outputs, kept for the workers that check its other passes."""

import contextlib
import hashlib
import pickle
from pathlib import Path
from typing import cast

import numpy as np

from equiv.graph.hashes import digest
from equiv.oracle.gaps import Leaves
from equiv.oracle.side import Side
from equiv.tolerance import Feeds

_LEAST_FILE_BYTES = 2**16  # so that tiny outputs do not make millions of files
_LOCK_POLL_SECONDS = 0.002  # a small model runs in about that time


class OriginalRuns:
    """Most inputs are the same for every pass of a model, so the workers run the original on each only once."""

    def __init__(self, side: Side, room: float) -> None:
        self._side = side
        self._folder = side.model.folder / f"runs-{digest(side.model.digest(), side.runtime.provider, side.outputs)}"
        self._folder.mkdir(exist_ok=True)
        self._room = room - sum(file.stat().st_size for file in self._folder.iterdir())

    def has(self, feeds: Feeds) -> bool:
        path = self._path(feeds)
        return path is not None and path.exists() and path.stat().st_size > 0

    def run(self, feeds: Feeds) -> Leaves:
        path = self._path(feeds)
        if path is None or (self._room <= 0 and not path.exists()):
            return self._side.run(feeds)
        from filelock import FileLock  # slow to import, and a single search needs none

        # This waits for a worker that is running the very same input.
        with FileLock(f"{path}.lock").acquire(poll_interval=_LOCK_POLL_SECONDS), path.open("a+b") as file:
            file.seek(0)
            with contextlib.suppress(EOFError, pickle.UnpicklingError):  # not written yet, or its writer died
                return cast(Leaves, pickle.load(file))  # our own file, in our own temporary folder
            outputs = self._side.run(feeds)
            file.truncate(0)
            pickle.dump(outputs, file, pickle.HIGHEST_PROTOCOL)
            self._room -= max(file.tell(), _LEAST_FILE_BYTES)
            return outputs

    def _path(self, feeds: Feeds) -> Path | None:
        if not all(isinstance(value, np.ndarray) and value.dtype.kind != "O" for value in feeds.values()):
            return None
        return self._folder / digest([(n, v.shape, hashlib.sha256(v.tobytes()).digest()) for n, v in feeds.items()])
