"""What runs on a Dask worker."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from equiv.diagnose.reproducer import MANIFEST
from equiv.engine.events import Event, Progress
from equiv.engine.model_check import check_subject
from equiv.engine.request import ProviderCache
from equiv.engine.subject import Subject
from equiv.graph.model import Model
from equiv.isolation.pool import Pool, warm_pool
from equiv.isolation.worker import Stopped
from equiv.optimizers.family import Pipeline
from equiv.settings import Settings

_WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Parcel:
    """What comes back: events, and the files of their reproducers."""

    events: Sequence[Event]
    files: dict[tuple[str, str], bytes]


@dataclass(frozen=True)
class Job:
    key: str
    run: Callable[..., Iterator[Event]]
    settings: Settings
    libraries: dict[str, bytes]
    arguments: tuple[Any, ...]

    def __call__(self) -> Parcel:
        pool = warm_pool(threading.get_ident())
        with _closed_if_cancelled(pool, self.key), pool.folder() as folder:
            for name, data in self.libraries.items():
                (folder / name).write_bytes(data)
            out = self.settings.out and folder / "out"
            settings = replace(self.settings, out=out, custom_ops=tuple(folder / name for name in self.libraries))
            events = [
                event for event in self.run(pool, folder, settings, *self.arguments) if not isinstance(event, Progress)
            ]
            written = (path for manifest in folder.glob(f"out/*/{MANIFEST}") for path in manifest.parent.iterdir())
            return Parcel(events, {(path.parent.name, path.name): path.read_bytes() for path in written})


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
    pool: Pool,
    folder: Path,
    settings: Settings,
    subject: Subject,
    weights: dict[str, bytes],
    pipelines: Sequence[Pipeline],
) -> Iterator[Event]:
    for name, data in weights.items():
        (folder / name).write_bytes(data)
    subject = replace(subject, model=Model(subject.model.proto, folder), settings=settings)
    yield from check_subject(pool, subject, pipelines, ProviderCache(pool).of(settings))


def remote_fuzz(
    pool: Pool, folder: Path, settings: Settings, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto]
) -> Iterator[Event]:
    from equiv.engine.campaign import campaign  # the generator is slow to import

    yield from (yield from campaign(pool, pipelines, ProviderCache(pool).of(settings), seeds, settings))
