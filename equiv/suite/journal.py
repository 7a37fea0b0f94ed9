"""What the processes of one run share, through a private folder. It outlasts a process that a test has killed."""

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from equiv.scratch import locked
from equiv.suite.reasons import Reason
from equiv.verdict import Result


@dataclass(frozen=True)
class Judgement:
    """Of one pair on one provider."""

    result: Result
    reason: Reason | None = None  # why it says nothing of the rewrite
    finding: str = ""  # for the test that fails


@dataclass(frozen=True)
class Entry:
    """A judgement, with the test and the call that it is of."""

    judgement: Judgement
    pair: str | None  # the same for the same two models
    has_a_test: bool = True  # which can fail for it; an import has none

    @property
    def result(self) -> Result:
        return self.judgement.result


@dataclass(frozen=True)
class Closing:
    """What a process that ran tests knows at its end."""

    problems: dict[str, str]  # of the functions that it could not watch
    called: frozenset[str]
    seconds: float


class Journal:
    """It unpickles only what this run has written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written = 0

    def once(self, pair: str, judge: Callable[[], list[Judgement]]) -> list[Judgement]:
        """A process that meets a pair while another judges it waits for that one's answer."""
        answer, lock = self.folder / f"{pair}.pair", self.folder / f"{pair}.lock"
        lock.touch()
        with locked(lock):
            if not answer.exists():
                _write(answer, judge())
        judgements: list[Judgement] = pickle.loads(answer.read_bytes())
        return judgements

    def enter(self, entries: Sequence[Entry]) -> None:
        if entries:
            self._add("entries", entries)

    def close(self, closing: Closing) -> None:
        self._add("closing", closing)

    def entries(self) -> list[Entry]:
        return [entry for entries in self._read("entries") for entry in entries]

    def closings(self) -> list[Closing]:
        return self._read("closing")

    def _add(self, kind: str, content: object) -> None:
        self._written += 1
        _write(self.folder / f"{os.getpid()}-{self._written:09}.{kind}", content)

    def _read(self, kind: str) -> list[Any]:
        return [pickle.loads(path.read_bytes()) for path in sorted(self.folder.glob(f"*.{kind}"))]


def _write(path: Path, content: object) -> None:
    """Whole or not at all. `atomic_file` would also list this crowded folder and wait for the disk, for every test."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(pickle.dumps(content))
    draft.replace(path)
