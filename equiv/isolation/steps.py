"""Lets code in a worker announce each risky step, which the parent times and, on a crash, blames."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

listeners: list[Callable[[str, Any], None]] = []


def announce(topic: str, content: Any) -> None:
    for listener in listeners if threading.current_thread() is threading.main_thread() else ():
        listener(topic, content)


@contextmanager
def step(label: str) -> Iterator[None]:
    """One pass call, load or run. `--timeout` applies to each."""
    announce("step", label)
    try:
        yield
    finally:
        announce("step", None)
