"""Runs the same jobs on Dask. Files travel inside each job, so no file system need be shared."""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from onnx import ModelProto

from equiv.diagnose.reproducer import MANIFEST
from equiv.engine.check import check_subject
from equiv.engine.events import Event, Progress, Unreadable
from equiv.engine.request import ProviderCache
from equiv.engine.subject import Subject
from equiv.errors import EquivError, brief
from equiv.files import atomic_file
from equiv.graph.model import Model
from equiv.isolation.pool import Pool, warm_pool
from equiv.optimizers.family import Pipeline, Stage
from equiv.settings import Settings
from equiv.verdict import Result

_CONNECT_SECONDS = 20
_IN_FLIGHT_PER_THREAD = 2


@dataclass(frozen=True)
class _Parcel:
    """What comes back: events, and the files of their reproducers."""

    events: Sequence[Event]
    files: dict[tuple[str, str], bytes]


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise EquivError("--scheduler needs Dask: run `pip install 'equiv[dask]'`") from None
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise EquivError(f"--scheduler {address}: no scheduler with a worker answers: {brief(error)}") from None
        self._threads = sum(self._client.nthreads().values())
        self._pending: deque[tuple[Any, str, Settings]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def check(self, subject: Subject, pipelines: Sequence[Pipeline]) -> Iterator[Event]:
        """Sends one model off, and yields the results of earlier ones, in order, once enough are in flight."""
        weights = {file.name: file.read_bytes() for file in subject.model.weight_files()}
        self._submit(subject.name, subject.settings, _remote_check, subject, weights, _portable(pipelines))
        yield from self.results(keep=_IN_FLIGHT_PER_THREAD * self._threads)

    def fuzz(
        self, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto], settings: Settings
    ) -> Generator[Event, None, list[Result]]:
        for index in range(self._threads):
            share = pipelines[index :: self._threads] or [pipelines[index % len(pipelines)]]
            self._submit("fuzz", replace(settings, seed=settings.seed + index), _remote_fuzz, _portable(share), seeds)
        results = []
        for event in self.results():
            if isinstance(event, Result):
                results.append(event)
            else:
                yield event
        return results

    def results(self, keep: int = 0) -> Iterator[Event]:
        while len(self._pending) > keep:
            future, name, settings = self._pending.popleft()
            yield Progress(f"{name}: on the cluster")
            try:
                parcel: _Parcel = future.result()
            except Exception as error:
                yield Unreadable(f"{name}: the cluster could not run it: {type(error).__name__}: {brief(error)}")
                continue
            yield from _unpacked(parcel, settings.out)

    def _submit(self, name: str, settings: Settings, job: Callable[..., Iterator[Event]], *arguments: Any) -> None:
        libraries = {path.name: path.read_bytes() for path in settings.custom_ops}
        # One opaque object, since Dask searches lists and dicts for its own keys.
        future = self._client.submit(_Job(job, settings, libraries, arguments), pure=False, key=f"equiv-{uuid.uuid4()}")
        self._pending.append((future, name, settings))


def _portable(pipelines: Sequence[Pipeline]) -> list[Pipeline]:
    def with_its_file(stage: Stage) -> Stage:
        source = stage.name.rpartition(":")[0]
        return replace(stage, code=Path(source).expanduser().read_bytes()) if source.endswith(".py") else stage

    return [replace(pipeline, stages=tuple(map(with_its_file, pipeline.stages))) for pipeline in pipelines]


def _unpacked(parcel: _Parcel, out: Path | None) -> Iterator[Event]:
    if out:
        # The manifest goes last, so a folder that has one is whole.
        for folder, name in sorted(parcel.files, key=lambda key: key[1] == MANIFEST):
            with atomic_file(out / Path(folder).name / Path(name).name) as file:
                file.write(parcel.files[folder, name])
    for event in parcel.events:
        if isinstance(event, Result) and event.reproducer and out:
            event = replace(event, reproducer=str(out / Path(event.reproducer).name))
        yield event


@dataclass(frozen=True)
class _Job:
    run: Callable[..., Iterator[Event]]
    settings: Settings
    libraries: dict[str, bytes]
    arguments: tuple[Any, ...]

    def __call__(self) -> _Parcel:
        pool = warm_pool(threading.get_ident())
        with pool.folder() as folder:
            for name, data in self.libraries.items():
                (folder / name).write_bytes(data)
            out = self.settings.out and folder / "out"
            settings = replace(self.settings, out=out, custom_ops=tuple(folder / name for name in self.libraries))
            events = [
                event for event in self.run(pool, folder, settings, *self.arguments) if not isinstance(event, Progress)
            ]
            written = (path for manifest in folder.glob(f"out/*/{MANIFEST}") for path in manifest.parent.iterdir())
            return _Parcel(events, {(path.parent.name, path.name): path.read_bytes() for path in written})


def _remote_check(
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


def _remote_fuzz(
    pool: Pool, folder: Path, settings: Settings, pipelines: Sequence[Pipeline], seeds: Sequence[ModelProto]
) -> Iterator[Event]:
    from equiv.engine.campaign import campaign  # the generator is slow to import

    yield from (yield from campaign(pool, pipelines, ProviderCache(pool).of(settings), seeds, settings))
