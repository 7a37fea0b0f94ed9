"""Lets code in a worker announce each risky step, which the parent times and, on a crash, blames."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from equiv.deadline import Deadline, TimeEnded

listeners: list[Callable[[str, Any], None]] = []
_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def announce(topic: str, content: Any) -> None:
    for listener in listeners if threading.current_thread() is threading.main_thread() else ():
        listener(topic, content)


@contextmanager
def step(label: str) -> Iterator[None]:
    """One pass call, load or run. `--timeout` applies to each."""
    if (deadline := _deadline.get()) and deadline.is_overdue:
        raise TimeEnded
    announce("step", label)
    try:
        yield
    finally:
        announce("step", None)


@contextmanager
def until(deadline: Deadline) -> Iterator[None]:
    """Once it is overdue, the next step in the block raises TimeEnded."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)
