"""What a search remembers: failing inputs, across runs, and the original's outputs, across passes."""

import contextlib
import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from equiv.graph.hashes import digest
from equiv.inputs.dimensions import SIZE_KINDS
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, fits_in_memory
from equiv.inputs.fill import VALUE_KINDS
from equiv.inputs.recipe import Recipe
from equiv.oracle.gaps import Leaves
from equiv.oracle.side import Side
from equiv.search.task import Task
from equiv.tolerance import Feeds

if TYPE_CHECKING:
    from hypothesis.database import ExampleDatabase

_ENTRY_VERSION = 1
_MAX_REPLAYED = 8
_CACHE_BYTES = 32e6


class Failures:
    """Hypothesis's example database, in `OUT/examples`, keyed by the original model."""

    def __init__(self, task: Task) -> None:
        self._folder = task.settings.out and task.settings.out / "examples"
        self._key = task.original.digest().encode()

    def _database(self) -> "ExampleDatabase":
        from hypothesis.database import DirectoryBasedExampleDatabase

        assert self._folder
        return DirectoryBasedExampleDatabase(self._folder)

    def fetch(self, domain: Domain) -> list[Example]:
        if not self._folder or not self._folder.is_dir():
            return []
        found = []
        for entry in sorted(self._database().fetch(self._key)):
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a damaged entry is only a lost shortcut
                fields = json.loads(entry)
                example = Example(Recipe(**fields["recipe"]), fields["point"], fields["tame"])
                if fields["version"] == _ENTRY_VERSION and _still_legal(example, domain):
                    found.append(example)
        return found[:_MAX_REPLAYED]

    def save(self, example: Example) -> None:
        if self._folder and example.sample is None:
            entry = {
                "version": _ENTRY_VERSION,
                "recipe": asdict(example.recipe),
                "point": example.point,
                "tame": example.tame,
            }
            with contextlib.suppress(OSError):
                self._database().save(self._key, json.dumps(entry, sort_keys=True).encode())


def _still_legal(example: Example, domain: Domain) -> bool:
    pins = ((example.point[name], size) for name, size in domain.sizes.items() if size.pinned)
    return (
        example.recipe.values in VALUE_KINDS
        and example.recipe.sizes in SIZE_KINDS
        and all(size.nearest(value) == value for value, size in pins)
        and fits_in_memory(domain, example.point)
    )


class OriginalRuns:
    """Most inputs are the same for every pass of a model, so a worker runs the original on each only once."""

    def __init__(self) -> None:
        self._owner = ""
        self._outputs: dict[str, Leaves] = {}
        self._bytes = 0

    def adopt(self, side: Side) -> None:
        owner = digest(side.model.digest(), side.runtime.provider, side.outputs)
        if owner != self._owner:
            self._owner, self._bytes = owner, 0
            self._outputs.clear()

    def run(self, side: Side, feeds: Feeds) -> Leaves:
        if not all(isinstance(value, np.ndarray) and value.dtype.kind != "O" for value in feeds.values()):
            return side.run(feeds)
        key = digest([(name, v.shape, hashlib.sha256(v.tobytes()).digest()) for name, v in feeds.items()])
        if key in self._outputs:
            return self._outputs[key]
        outputs = side.run(feeds)
        size = sum(value.nbytes + 500 for value in outputs.values())
        if self._bytes + size <= _CACHE_BYTES:
            self._outputs[key], self._bytes = outputs, self._bytes + size
        return outputs
