"""What the engine yields."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from equiv.settings import Settings
from equiv.text import versions
from equiv.verdict import Report, Result


@dataclass(frozen=True)
class Progress:
    text: str
    done: float = 0
    total: float = 0


@dataclass(frozen=True)
class Unreadable:
    """A model that could not be checked; the others go on."""

    message: str


@dataclass(frozen=True)
class DriftFails:
    """A drift is what this run looks for, as when it replays one."""


@dataclass(frozen=True)
class Written:
    """What `optimize` wrote."""

    path: str
    nodes: tuple[int, int]  # before and after
    size: tuple[int, int]


Event: TypeAlias = Progress | Unreadable | DriftFails | Written | Result


def collect(events: Iterable[Event], settings: Settings) -> Report:
    results, errors, strict = [], [], settings.strict
    for event in events:
        if isinstance(event, Result):
            results.append(event)
        elif isinstance(event, Unreadable):
            errors.append(event.message)
        strict |= isinstance(event, DriftFails)
    return Report(results, settings.seed, strict, errors, versions())
