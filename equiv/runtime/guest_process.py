"""The process in which a guest runtime runs. Its death costs one answer, and it can spoil nothing of equiv's."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from equiv.errors import brief
from equiv.isolation.reaper import kill_tree
from equiv.runtime.backend import Died, RuntimeFailure, Unsupported
from equiv.runtime.guests import serve
from equiv.runtime.providers import Guest

_LAST_WORDS = 2**15  # bytes of what it printed, which may end in a long backtrace
_DECLINES = re.compile(r"\b(un|not )(implement|support)(ed)?\b", re.IGNORECASE)
_RUNNING: dict[tuple[int, Guest], "GuestProcess"] = {}


class Handle:
    """Of a graph that is loaded there, for as long as this lives."""

    def __init__(self, process: "GuestProcess", key: int) -> None:
        self.process, self.key, self._life = process, key, process.life

    @property
    def is_loaded(self) -> bool:
        return self.process.is_alive and self.process.life == self._life


class GuestProcess:
    def __init__(self, guest: Guest, variables: Mapping[str, str], setup: Mapping[str, Any]) -> None:
        environment = {"ORT_DISABLE_TELEMETRY": "1", **variables, **os.environ, "RUST_BACKTRACE": "0"}
        if guest.python:  # which must not see equiv's packages
            environment = {name: text for name, text in environment.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self._keys, self._unused = count(), list[int]()
        try:
            self._process = subprocess.Popen(
                [guest.python or sys.executable, serve.__file__, guest.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment,
            )
        except OSError as error:
            raise RuntimeFailure(f"cannot run {guest.python}: {error.strerror}") from None
        self.is_alive = True
        self.life = 0  # how often it has died or been started afresh
        try:
            self.version = str(self._exchange(None))
            self._ask("check", 0, dict(setup))
        except RuntimeFailure:
            self.end()
            raise

    def load(self, file: Path, setup: Mapping[str, Any]) -> Handle:
        handle = Handle(self, next(self._keys))
        try:
            self._ask("load", handle.key, (str(file), dict(setup)))
        except Died:
            raise
        except RuntimeFailure as failure:
            raise Unsupported(str(failure).replace(str(file), "the model")) from None
        weakref.finalize(handle, self._unused.append, handle.key)
        return handle

    def run(self, handle: Handle, feeds: Mapping[str, Any]) -> list[Any]:
        return list(self._ask("run", handle.key, dict(feeds)))

    def start_afresh(self) -> None:
        with contextlib.suppress(Died):
            self._ask("end", 0, None)

    def end(self) -> None:
        if self.is_alive:
            self.is_alive = False
            if self._process.poll() is None:
                kill_tree(self._process.pid)
            self._process.wait()
            for pipe in filter(None, (self._process.stdin, self._process.stdout, self._log)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _ask(self, action: str, key: int, content: object) -> Any:
        self._log.seek(0)
        self._log.truncate()
        return self._exchange(([self._unused.pop() for _ in range(len(self._unused))], action, key, content))

    def _exchange(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            if request:
                serve.send(self._process.stdin, request)
            raised, answer = serve.receive(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise self._breakdown(error) from None
        except BaseException:  # the two ends may be out of step
            self.end()
            raise
        if raised == serve.DIED:
            raise self._death(answer)
        if raised:
            kind = Unsupported if "NotImplementedError" in raised or _DECLINES.search(answer) else RuntimeFailure
            raise kind(f"{raised[0]}: {brief(answer, 2000)}".removesuffix(": "))
        return answer

    def _breakdown(self, error: Exception) -> RuntimeFailure:
        try:
            return self._death(self._process.wait(2))
        except subprocess.TimeoutExpired:
            return RuntimeFailure(f"its answer cannot be read: {error}")
        finally:
            self.end()

    def _death(self, status: int) -> Died:
        self.life += 1
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        # Rust says where it panicked, and on the next line why.
        panics = [at + 1 for at, line in enumerate(lines[:-1]) if "panicked at" in line]
        last_words = [lines[panics[0]]] if panics else lines[-1:]
        cause = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return Died(": ".join([f"the runtime {cause}", *last_words]))


def process_of(guest: Guest, variables: Mapping[str, str], setup: Mapping[str, Any]) -> GuestProcess:
    """It is started if need be. A fork of this process starts its own."""
    key = os.getpid(), guest
    if key not in _RUNNING or not _RUNNING[key].is_alive:
        _RUNNING[key] = GuestProcess(guest, variables, setup)
    return _RUNNING[key]


def start_afresh(guest: Guest | None) -> None:
    """So that the next graph meets a runtime that has seen nothing."""
    if guest and (process := _RUNNING.get((os.getpid(), guest))) and process.is_alive:
        process.start_afresh()
