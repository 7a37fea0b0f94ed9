"""What runs on a Dask worker."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from equiv.deadline import Deadline
from equiv.diagnose.reproducer import MANIFEST
from equiv.engine.events import Event, Ignored, SoFar, Unreadable
from equiv.engine.model_check import check_subject
from equiv.engine.request import providers_of
from equiv.engine.subject import Subject
from equiv.engine.timing import in_time
from equiv.graph.model import Model
from equiv.isolation.pool import Pool, warm_pool
from equiv.isolation.worker import Stopped
from equiv.optimizers.family import Pipeline
from equiv.settings import Settings
from equiv.verdict import Result

_WATCH_SECONDS = 0.5
_SENT_BACK = (Result, Unreadable, Ignored)


@dataclass(frozen=True)
class JobOutput:
    """What comes back: events, and the files of their reproducers."""

    events: Sequence[Event]
    files: dict[tuple[str, str], bytes]


_running: dict[str, tuple[SoFar, Path]] = {}


@dataclass(frozen=True)
class Job:
    key: str
    run: Callable[..., Iterator[Event]]
    settings: Settings
    libraries: dict[str, bytes]
    arguments: tuple[Any, ...]

    def __call__(self) -> JobOutput:
        pool = warm_pool(threading.get_ident())
        with _closed_if_cancelled(pool, self.key), pool.folder() as folder:
            for name, data in self.libraries.items():
                (folder / name).write_bytes(data)
            out = self.settings.out and folder / "out"
            settings = replace(self.settings, out=out, custom_ops=tuple(folder / name for name in self.libraries))
            events: list[Event] = []
            try:
                for event in self.run(pool, settings, *self.arguments):
                    if isinstance(event, SoFar):
                        _running[self.key] = event, folder
                    elif isinstance(event, _SENT_BACK):
                        events.append(event)
            finally:
                _running.pop(self.key, None)
            return _output(events, folder)


def outputs_so_far(keys: Sequence[str]) -> dict[str, JobOutput]:
    """Of those among these jobs that are running here."""
    return {key: _output(list(job[0].results()), job[1]) for key in keys if (job := _running.get(key))}


def _output(events: Sequence[Event], folder: Path) -> JobOutput:
    written = (path for manifest in folder.glob(f"out/[!.]*/{MANIFEST}") for path in manifest.parent.iterdir())
    return JobOutput(events, {(path.parent.name, path.name): path.read_bytes() for path in written})


@contextmanager
def _closed_if_cancelled(pool: Pool, key: str) -> Iterator[None]:
    """Dask never stops a running task, so one whose client has left would hold its thread to the end."""
    import distributed

    worker, done = distributed.get_worker(), threading.Event()

    def watch() -> None:
        while not done.wait(_WATCH_SECONDS):
            task = worker.state.tasks.get(key)
            if task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed"):
                return pool.close()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except Stopped:
        raise CancelledError from None
    finally:
        done.set()
        watcher.join()


def remote_check(
    pool: Pool, settings: Settings, subject: Subject, weights: dict[str, bytes], pipelines: Sequence[Pipeline]
) -> Iterator[Event]:
    with pool.folder() as folder:
        for name, data in weights.items():
            (folder / name).write_bytes(data)
        providers, settings = providers_of(pool, settings), replace(settings, deadline=Deadline())  # on this clock
        subject = replace(subject, model=Model(subject.model.proto, folder), settings=settings)
        yield from in_time(pool, settings, check_subject(pool, subject, pipelines, providers), subject.name)
