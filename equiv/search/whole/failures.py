"""Failing inputs, which the next run tries first."""

import contextlib
import json
from dataclasses import asdict, replace

import numpy as np
from hypothesis.database import DirectoryBasedExampleDatabase

from equiv.graph.holdings import is_plain
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, fits_in_memory
from equiv.inputs.fill import VALUE_KINDS
from equiv.inputs.recipe import Recipe
from equiv.search.task import Task

_ENTRY_VERSION = 1
_MAX_AIMED_VALUES = 2**12  # so that an entry stays small


class Failures:
    """Hypothesis's example database, in `OUT/examples`, keyed by the original model."""

    def __init__(self, task: Task) -> None:
        self._folder = task.settings.out and task.settings.out / "examples"
        provider = task.runtime.provider.name if task.original_runtime else ""  # whose own fault it was
        self._key = (task.original.digest() + provider).encode()
        self._keeps_data = task.settings.keep_data

    def _database(self) -> DirectoryBasedExampleDatabase:
        assert self._folder
        return DirectoryBasedExampleDatabase(self._folder)

    def fetch(self, domain: Domain) -> list[Example]:
        if not self._folder or not self._folder.is_dir():
            return []
        found = []
        for entry in sorted(self._database().fetch(self._key)):
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a damaged entry is only a lost shortcut
                fields = json.loads(entry)
                version = fields.pop("version")
                example = Example(**fields | {"recipe": Recipe(**fields["recipe"])})
                if version == _ENTRY_VERSION and _still_legal(example, domain):
                    found.append(example)
        return found

    def save(self, example: Example) -> None:
        is_a_recipe = example.sample is None and not example.given
        if not self._keeps_data:  # an input may be aimed at a weight's value, or start from a sample's
            is_a_recipe &= all(is_plain(np.unique(np.asarray(values))) for values in example.aims.values())
        if self._folder and is_a_recipe and sum(map(len, example.aims.values())) <= _MAX_AIMED_VALUES:
            aims = {name: np.asarray(values).tolist() for name, values in example.aims.items()}
            entry = {"version": _ENTRY_VERSION, **asdict(replace(example, aims=aims))}
            del entry["given"]
            with contextlib.suppress(OSError):
                self._database().save(self._key, json.dumps(entry, sort_keys=True).encode())


def _still_legal(example: Example, domain: Domain) -> bool:
    pins = ((example.point[name], size) for name, size in domain.sizes.items() if size.pinned)
    return (
        example.recipe.values in VALUE_KINDS
        and example.aim_kind in VALUE_KINDS
        and all(size.nearest(value) == value for value, size in pins)
        and fits_in_memory(domain, example.point)
    )
