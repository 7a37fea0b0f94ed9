"""Loads a graph on any provider and runs it, in steps that are timed and that fail in one way."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from equiv.graph.model import Model
from equiv.isolation.steps import step
from equiv.runtime.backend import Backend, RuntimeFailure
from equiv.runtime.hosted import Hosted
from equiv.runtime.own_ort import OwnOrt, complaint, load_complaint
from equiv.runtime.providers import REFERENCE, Runtime
from equiv.runtime.reference import Reference
from equiv.tolerance import Feeds

_HISTORY_BYTES = 64e6  # a hundred inputs of a vision model; it travels with each finding


class Session:
    def __init__(self, model: Model, runtime: Runtime, role: str, *, lean: bool = False) -> None:
        """`role` names the graph in a crash. A `lean` session runs slower, for less memory and a quick start."""
        self._model, self._runtime, self._role = model, runtime, role
        # What it has run, where a runtime may keep something from one run to the next.
        self.history: deque[Feeds] = deque()
        with self._loading():
            self.backend = _backend(model, runtime, lean)

    def get_ready_for(self, feeds: Feeds) -> None:
        if not self.backend.is_ready_for(own := self._own(feeds)):
            with self._loading():
                self.backend.get_ready_for(own)

    def run(self, feeds: Feeds) -> dict[str, Any]:
        self.get_ready_for(feeds)
        self._remember(feeds)
        try:
            with step(f"run {self._role}"):
                return dict(zip(self.backend.outputs, self.backend.run(self._own(feeds)), strict=True))
        except Exception as error:
            raise _failure(error, complaint(error)) from None

    def _own(self, feeds: Feeds) -> Feeds:
        return {name: value for name, value in feeds.items() if name in self.backend.inputs}

    def _remember(self, feeds: Feeds) -> None:
        if self._runtime.provider.is_baseline or (self.history and self.history[-1] is feeds):
            return
        self.history.append(feeds)
        while sum(getattr(value, "nbytes", 0) for each in self.history for value in each.values()) > _HISTORY_BYTES:
            self.history.popleft()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            with step(f"load {self._role}"):
                yield
        except Exception as error:
            is_ours = not self._runtime.provider.guest
            raise _failure(error, load_complaint(self._model, error) if is_ours else complaint(error)) from None


def _backend(model: Model, runtime: Runtime, lean: bool) -> Backend:
    if runtime.provider.guest:
        return Hosted(model, runtime)
    return Reference(model) if runtime.provider.name == REFERENCE.name else OwnOrt(model, runtime, lean)


def _failure(error: Exception, message: str) -> RuntimeFailure:
    return type(error)(message) if isinstance(error, RuntimeFailure) else RuntimeFailure(message)
