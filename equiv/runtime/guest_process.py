"""The process in which a guest runtime runs. Its death costs one answer, and it can spoil nothing of equiv's."""

import contextlib
import os
import pickle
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

_LAST_WORDS = 2000  # bytes of what it printed
_RUNNING: dict[tuple[int, Guest], "GuestProcess"] = {}


class Handle:
    """Of a graph that is loaded there, for as long as this lives."""

    def __init__(self, process: "GuestProcess", key: int) -> None:
        self.process, self.key = process, key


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
        try:
            self.version = str(self._ask("start", 0, dict(setup)))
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
        assert self._process.stdin and self._process.stdout
        unused = [self._unused.pop() for _ in range(len(self._unused))]
        self._log.seek(0)
        self._log.truncate()
        try:
            serve.send(self._process.stdin, (unused, action, key, content))
            raised, answer = serve.receive(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise self._death(error) from None
        except BaseException:  # the two ends may be out of step
            self.end()
            raise
        if raised:
            kind = Unsupported if "NotImplementedError" in raised else RuntimeFailure
            raise kind(f"{raised[0]}: {brief(answer, 2000)}".removesuffix(": "))
        return answer

    def _death(self, error: Exception) -> RuntimeFailure:
        try:
            status = self._process.wait(2)
        except subprocess.TimeoutExpired:
            self.end()
            return RuntimeFailure(f"its answer cannot be read: {error}")
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.end()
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


def end_process_of(guest: Guest | None) -> None:
    """So that the next graph meets a runtime that has seen nothing."""
    if guest and (process := _RUNNING.pop((os.getpid(), guest), None)):
        process.end()
