"""Runs the same jobs on Dask. Files travel inside each job, so no file system need be shared."""

import socket
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from onnx import ModelProto

from equiv.advice import Flag
from equiv.diagnose.reproducer import MANIFEST
from equiv.engine.cluster_job import Job, JobOutput, outputs_so_far, remote_check
from equiv.engine.events import Event, Progress, SoFar, Unreadable
from equiv.engine.subject import Subject
from equiv.errors import EquivError, brief
from equiv.files import atomic_file
from equiv.optimizers.family import Pipeline, Stage
from equiv.settings import Settings
from equiv.verdict import Result

_CONNECT_SECONDS = 20  # a busy scheduler is slow to answer, and its workers slow to start
_REFUSED_SECONDS = 2  # for one that is about to listen
_SALVAGE_SECONDS = 5  # someone has pressed Ctrl-C, and waits
_IN_FLIGHT_PER_THREAD = 2


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise EquivError(f"{Flag.SCHEDULER} needs Dask: run `pip install distributed`") from None
        try:
            _require_a_listener(address)
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise EquivError(
                f"{Flag.SCHEDULER} {address}: no scheduler with a worker answers: {brief(error)}"
            ) from None
        self._threads = sum(self._client.nthreads().values())
        self._pending: deque[tuple[Any, str, Settings]] = deque()
        self._results: list[Result] = []

    def close(self) -> None:
        if self._pending and self._client.status == "running":
            with suppress(Exception):  # whatever the cluster does now, the results that are here must be reported
                self._salvage()
        self._client.close()

    def check(self, subject: Subject, pipelines: Sequence[Pipeline]) -> Iterator[Event]:
        """Sends one model off, and yields the results of earlier ones, in order, once enough are in flight."""
        weights = {name: place.mapped().tobytes() for name, place in subject.model.weights().items()}
        self._submit(subject.name, subject.settings, remote_check, subject, weights, _portable(pipelines))
        yield from self.results(keep=_IN_FLIGHT_PER_THREAD * self._threads)

    def fuzz(self, settings: Settings, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto]) -> Iterator[Event]:
        from equiv.engine.campaign import campaign  # the generator is slow to import

        for index in range(self._threads):
            share = pipelines[index :: self._threads] or pipelines[index % max(len(pipelines), 1) :][:1]
            self._submit("fuzz", replace(settings, seed=settings.seed + index), campaign, _portable(share), seeds)
        yield from self.results()

    def results(self, keep: int = 0) -> Iterator[Event]:
        yield SoFar(lambda: self._results)
        while len(self._pending) > keep:
            future, name, settings = self._pending[0]
            yield Progress(f"{name}: on the cluster")
            try:
                events = list(_unpacked(future.result(), settings.out))
            except EquivError as error:
                events = [Unreadable(f"{name}: {error}")]
            except Exception as error:
                events = [Unreadable(f"{name}: the cluster could not run it: {type(error).__name__}: {brief(error)}")]
            self._keep(events)
            self._pending.popleft()
            yield from events

    def _keep(self, events: Iterable[Event]) -> None:
        self._results += (event for event in events if isinstance(event, Result))

    def _salvage(self) -> None:
        """Fetches what the pending jobs have found, since leaving cancels them."""
        running = {}
        for future, _, settings in self._pending:
            if future.status == "finished":
                self._keep(_unpacked(future.result(_SALVAGE_SECONDS), settings.out))
            else:
                running[future.key] = settings.out
        ask = partial(self._client.sync, callback_timeout=_SALVAGE_SECONDS)
        # Any other worker might have to import equiv first.
        busy = [worker for worker, keys in ask(self._client.processing).items() if running.keys() & set(keys)]
        answers = ask(self._client.run, outputs_so_far, list(running), workers=busy, on_error="ignore") if busy else {}
        for key, output in (item for answer in answers.values() for item in answer.items()):
            self._keep(_unpacked(output, running[key]))

    def _submit(self, name: str, settings: Settings, job: Callable[..., Iterator[Event]], *arguments: Any) -> None:
        if self._client.status != "running":
            raise EquivError(f"{name}: the cluster could not run it: the scheduler is gone")
        libraries = {path.name: path.read_bytes() for path in settings.custom_ops}
        # One opaque object, since Dask searches lists and dicts for its own keys.
        key = f"equiv-{uuid.uuid4()}"
        future = self._client.submit(Job(key, job, settings, libraries, arguments), pure=False, key=key)
        self._pending.append((future, name, settings))


def _require_a_listener(address: str) -> None:
    """Dask would try a port that refuses it for as long as it waits for a slow one."""
    parts, deadline = urlsplit(address if "://" in address else f"tcp://{address}"), time.monotonic() + _REFUSED_SECONDS
    while parts.scheme in ("tcp", "tls", "ws", "wss") and parts.hostname and parts.port:
        try:
            return socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _portable(pipelines: Sequence[Pipeline]) -> list[Pipeline]:
    def with_its_file(stage: Stage) -> Stage:
        source = stage.name.rpartition(":")[0]
        return replace(stage, code=Path(source).expanduser().read_bytes()) if source.endswith(".py") else stage

    return [replace(pipeline, stages=tuple(map(with_its_file, pipeline.stages))) for pipeline in pipelines]


def _unpacked(output: JobOutput, out: Path | None) -> Iterator[Event]:
    if out:
        # The manifest goes last, so a folder that has one is whole.
        for folder, name in sorted(output.files, key=lambda key: key[1] == MANIFEST):
            with atomic_file(out / Path(folder).name / Path(name).name) as file:
                file.write(output.files[folder, name])
    for event in output.events:
        if isinstance(event, Result) and event.reproducer and out:
            event = replace(event, reproducer=str(out / Path(event.reproducer).name))
        yield event
