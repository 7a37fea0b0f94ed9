"""The parent's side of one worker process.

A stock pool times whole tasks and, when spawning, imports the user's script again. Here each step has its own
deadline, a death names the step and the input that caused it, and scripts need no `__main__` guard.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import psutil

from equiv.advice import Flag
from equiv.deadline import Deadline, TimeEnded
from equiv.errors import EquivError
from equiv.isolation.fork import Forked
from equiv.isolation.memory import MALLOC_TUNING
from equiv.isolation.reaper import Reaper, kill_tree
from equiv.isolation.serve import serve
from equiv.scratch import require_room

T = TypeVar("T")
_Process = subprocess.Popen[bytes] | Forked
PRELOAD = "equiv.search.search"


@dataclass
class WorkerFailed(Exception):
    """The call killed its worker, hung, or raised something unforeseen."""

    cause: str
    step: str | None = None
    announced: dict[str, Any] = field(default_factory=dict)
    timed_out: bool = False

    def __str__(self) -> str:
        return self.cause


class Stopped(BaseException):
    """The run is over; unwinds the thread that was waiting on a worker."""


class Caller(Protocol):
    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T: ...


class InProcess:
    """For what cannot travel to a worker: closures and PyTorch modules."""

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        return function(*arguments)


class Worker:
    def __init__(self, scratch: Path, reaper: Reaper) -> None:
        self._scratch, self._reaper = scratch, reaper
        self._process: _Process | None = None
        self._forked: Forked | None = None
        self._log = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (lives as long as the worker)
        self._lock = threading.Lock()
        self._stopped = False
        self._deadline: float | None = None
        self._quiet_deadline: float | None = None  # outside a step it holds only for a suspended process
        self._timed_out = self._was_suspended = self._was_cut_short = False
        self.time = Deadline()  # of the whole check; the other two are of one step
        self._used = False
        self.announced: dict[str, Any] = {}  # by the call in progress
        # Set after a first death: crashes come in runs, and a restart takes as long as importing ONNX.
        self._respawns = False

    def start(self) -> _Process:
        with self._lock:
            if self._stopped:
                raise Stopped
            if self._process is None:
                self._process, self._forked, self._used = self._forked or self._spawn(), None, False
                threading.Thread(target=self._watch, args=(self._process,), daemon=True).start()
            return self._process

    def fork(self) -> None:
        """In place of the first `start`, which must still follow."""
        self._forked = Forked(partial(serve, False, PRELOAD), self._environment(), self._log)
        self._reaper.watch(self._forked.pid)

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """`function(*arguments)` in the worker, with `timeout` seconds for each of its steps."""
        if self.time.is_overdue:
            raise TimeEnded
        request = pickle.dumps((self._working_folder(), function, arguments), pickle.HIGHEST_PROTOCOL)
        inherited = self._used and self._process is not None
        result: T
        try:
            result = self._exchange(request, timeout)
        except WorkerFailed as failure:
            if not inherited or failure.timed_out or self._used:
                raise
            # An earlier call may have corrupted the heap, so only a death in a fresh process counts.
            result = self._exchange(request, timeout)
        return result

    def retire(self) -> None:
        """Ends the process; the next call starts another."""
        with self._lock:
            process, self._process, self._forked = self._process or self._forked, None, None
        if process:
            kill_tree(process.pid)
            self._reaper.forget(process.pid)
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def stop(self) -> None:
        self._stopped = True
        self.retire()
        self._log.close()

    def _working_folder(self) -> Path:
        try:
            return Path.cwd()
        except FileNotFoundError:  # a test has removed it
            return self._scratch

    def _environment(self) -> dict[str, str]:
        return {
            "ORT_DISABLE_TELEMETRY": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "GLIBC_TUNABLES": MALLOC_TUNING,
            **os.environ,
            "HYPOTHESIS_STORAGE_DIRECTORY": str(self._scratch),  # or it would leave a cache in the working folder
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "TMPDIR": str(self._scratch),
        }

    def _spawn(self) -> _Process:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "equiv.isolation.serve", str(self._respawns), PRELOAD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._environment(),
            start_new_session=True,
        )
        self._reaper.watch(process.pid)
        return process

    def _exchange(self, request: bytes, timeout: float) -> Any:
        process = self.start()
        assert process.stdin and process.stdout
        announced: dict[str, Any] = {}
        self.announced = announced
        self._used, self._timed_out, self._was_suspended, self._was_cut_short = True, False, False, False
        self._quiet_deadline = time.monotonic() + timeout
        try:
            self._log.seek(0)
            self._log.truncate()
            process.stdin.write(request)
            process.stdin.flush()
            while True:
                topic, content = pickle.load(process.stdout)
                if topic in ("result", "refused", "raised", "died"):
                    break
                announced[topic] = content
                if topic == "step":
                    limit = time.monotonic() + timeout
                    self._deadline, self._quiet_deadline = (limit, None) if content else (None, limit)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(2)
            self.retire()
            topic, content = "died", process.returncode
        except (KeyboardInterrupt, SystemExit):
            self.retire()
            raise
        finally:
            self._deadline, self._quiet_deadline, self.announced = None, None, {}
        if topic == "died":
            raise self._death(content, announced, timeout)
        if topic == "refused":
            raise EquivError(content)
        if topic == "raised":
            if os.environ.get("EQUIV_DEBUG"):
                sys.stderr.write(content)
            require_room(self._scratch, last_line := content.strip().splitlines()[-1])
            raise WorkerFailed(f"raised {last_line}", None, announced)
        return content

    def _death(self, status: int, announced: dict[str, Any], timeout: float) -> BaseException:
        self._used, self._respawns = False, sys.platform == "linux"
        if self._stopped:
            return Stopped()
        if self._was_cut_short:
            return TimeEnded()
        if self._timed_out:
            cause = f"ran out of time after {timeout:g} s ({Flag.TIMEOUT})"
        elif self._was_suspended:
            cause = f"was stopped by a signal, and gave no answer in {timeout:g} s ({Flag.TIMEOUT})"
        elif status < 0:
            cause = f"died of {signal.Signals(-status).name}"
        else:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = ": ".join([f"exited with status {status}", *last_words])
        return WorkerFailed(cause, announced.get("step"), announced, self._timed_out)

    def _watch(self, process: _Process) -> None:
        while self._process is process:
            if _is_past(self._deadline):
                self._timed_out = True
                return kill_tree(process.pid)
            if _is_past(self._quiet_deadline) and self._is_suspended(process):
                self._was_suspended = True
                return kill_tree(process.pid)
            is_busy = self._deadline or self._quiet_deadline
            if is_busy and self.time.is_long_overdue and "found" not in self.announced:  # what follows is diagnosis
                self._was_cut_short = True
                return kill_tree(process.pid)
            time.sleep(0.1)

    def _is_suspended(self, process: _Process) -> bool:
        try:
            root = psutil.Process(process.pid)
            serving = [root, *(root.children() if self._respawns else ())]
            return any(entry.status() == psutil.STATUS_STOPPED for entry in serving)
        except psutil.Error:
            return False


def _is_past(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() > deadline
