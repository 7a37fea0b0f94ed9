"""Temporary files and folders. Each is locked while in use, so that a later run can clear what a killed one left."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from equiv.errors import EquivError

_OURS = re.compile(r"\.?equiv-[0-9a-f]{12}\.tmp")
_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)))
_SPARE_BYTES = 2**16  # beyond what a tool writes; with less, even its logs may not fit


class NoRoom(EquivError):
    def __init__(self, folder: Path, cause: object) -> None:
        shown = next((own.parent for own in (folder, *folder.parents) if _OURS.fullmatch(own.name)), folder)
        super().__init__(f"no room in the temporary folder {shown} ({cause}); free some, or set TMPDIR to another")


def require_room(folder: Path, complaint: str, needed: int = 0) -> None:
    """After a failure. Native code words it in its own way, so `needed` bytes must also be free."""
    if cause := next((text for text in _NO_ROOM if text in complaint), None):
        raise NoRoom(folder, cause)
    if needed and (free := _free_bytes(folder)) < needed + _SPARE_BYTES:
        raise NoRoom(folder, f"a file there can take only {free:,} bytes")


@contextmanager
def folder_for_a_tool(parent: Path) -> Iterator[str]:
    """A tool that fails while its files fill the disk is not to blame."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        try:
            yield folder
        except Exception as error:
            written = (file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
            require_room(parent, str(error), max(written, default=0))
            raise


def _free_bytes(folder: Path) -> int:
    free = shutil.disk_usage(folder).free
    if sys.platform == "win32":
        return free
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return free if limit == resource.RLIM_INFINITY else min(free, limit)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Whether this process now holds the file or folder. Windows and some network drives have no such locks."""
    descriptor, is_held = None, False
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
    try:
        yield is_held
    finally:
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def draft_in(parent: Path, *, is_folder: bool = False, prefix: str = ".") -> Iterator[Path]:
    """An empty file or folder, which is removed afterwards unless it was renamed."""
    _clear_abandoned(parent)
    while True:
        path = parent / f"{prefix}equiv-{os.urandom(6).hex()}.tmp"
        path.mkdir(0o777 if prefix else 0o700) if is_folder else path.touch(exist_ok=False)
        try:
            with locked(path):
                if path.exists():  # or another run took it for abandoned, just before the lock
                    yield path
                    return
        finally:
            _remove(path)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(draft_in(Path(tempfile.gettempdir()), is_folder=True, prefix=""))
        except OSError as error:
            raise EquivError(f"cannot make a temporary folder: {error}; set TMPDIR to another place") from None
        yield folder


def _clear_abandoned(parent: Path) -> None:
    with suppress(OSError):
        for path in (path for path in parent.glob("*equiv-*.tmp") if _OURS.fullmatch(path.name)):
            with locked(path, wait=False) as is_abandoned:
                if is_abandoned:
                    _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
