"""Several workers, each driven by a thread, and the scratch folder that they share."""

import atexit
import os
import queue
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from equiv.deadline import Deadline
from equiv.isolation.reaper import Reaper
from equiv.isolation.serve import import_for_good
from equiv.isolation.worker import PRELOAD, Worker
from equiv.scratch import NoRoom, scratch_folder

T = TypeVar("T")
U = TypeVar("U")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self, size: int | None = None) -> None:
        self.size = size or min(usable_cores(), 8)
        self._held = ExitStack()
        self.scratch = self._held.enter_context(scratch_folder())
        self._reaper = Reaper(self.scratch)
        self._workers = [Worker(self.scratch, self._reaper) for _ in range(self.size)]
        # Last in, first out: a warm worker is used again before a cold one starts.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.size)
        self._bulky_threads = ThreadPoolExecutor(max(1, self.size // 2))
        self.closed = False

    def warm_up(self, count: int) -> None:
        """Starts workers now, so that their imports overlap the caller's."""
        for worker in self._workers[:count]:
            worker.start()

    def fork(self) -> None:
        """Imports what workers need, once, and starts them all as forks. For a process that has done nothing else."""
        import_for_good(PRELOAD)
        for worker in self._workers:
            worker.fork()

    def activity(self) -> list[str]:
        """What each busy worker last said of its work."""
        said = ((worker.announced.get("status"), worker.announced.get("step")) for worker in self._workers)
        return list(filter(None, (", ".join(filter(None, parts)) for parts in said)))

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    @contextmanager
    def held_to(self, deadline: Deadline) -> Iterator[None]:
        """Past it, a call raises TimeEnded."""
        outer = self._workers[0].time
        for worker in self._workers:
            worker.time = deadline
        try:
            yield
        finally:
            for worker in self._workers:
                worker.time = outer

    @contextmanager
    def narrowed(self, size: int) -> Iterator[None]:
        """Holds all but `size` workers back, for a model so large that memory allows no more."""
        idle = [self._idle.get() for _ in range(self.size if size < self.size else 0)]
        for worker in idle[size:]:
            worker.retire()
        for worker in reversed(idle[:size]):
            self._idle.put(worker)
        try:
            yield
        finally:
            for worker in idle[size:]:
                self._idle.put(worker)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An interrupt leaves it to `close`: jobs still run then, and would take its loss for a finding."""
        try:
            folder, is_interrupted = Path(tempfile.mkdtemp(dir=self.scratch)), False
        except OSError as error:
            raise NoRoom(self.scratch, error.strerror) from None
        try:
            yield folder
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            is_interrupted = True
            raise
        finally:
            if not is_interrupted:
                shutil.rmtree(folder, ignore_errors=True)

    def submit(self, job: Callable[[Worker], T], *, is_bulky: bool = False) -> Future[T]:
        """Jobs that take much memory and little else get only half of the workers, and so reuse each other's pages."""

        def with_a_worker() -> T:
            with self.worker() as worker:
                return job(worker)

        return (self._bulky_threads if is_bulky else self._threads).submit(with_a_worker)

    def map(self, job: Callable[[Worker, U], T], items: Iterable[U]) -> list[T]:
        def submit(item: U) -> Future[T]:
            return self.submit(lambda worker: job(worker, item))

        futures = list(map(submit, items))
        wait(futures)  # so that no job outlives an error in another
        return [future.result() for future in futures]

    def close(self) -> None:
        self.closed = True
        for worker in self._workers:
            worker.stop()
        for threads in (self._threads, self._bulky_threads):
            threads.shutdown(cancel_futures=True)
        self._held.close()
        self._reaper.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_warm: dict[tuple[int, int], Pool] = {}


def warm_pool(owner: int = 0) -> Pool:
    """One worker that lives as long as this process, or until it is closed, for the many small checks of a suite."""
    process = os.getpid()
    pool = _warm.get((process, owner))
    if pool is None or pool.closed:
        pool = _warm[process, owner] = Pool(1)
        atexit.register(lambda: pool.close() if os.getpid() == process else None)  # not in a forked child
    return pool
