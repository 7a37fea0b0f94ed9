"""Writes regular files whole or not at all, and writes through links, pipes and devices."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from equiv.errors import EquivError
from equiv.scratch import draft_in

STDOUT, STDERR = 1, 2


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise at a loop of links."""
    return Path(os.path.realpath(path))


def standard_stream(path: Path) -> int | None:
    """The descriptor, if this is `-` or any name for what standard output or error leads to."""
    if path == Path("-"):
        return STDOUT
    for descriptor in () if is_discarded(path) else (STDOUT, STDERR):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_discarded(path: Path) -> bool:
    return real(path) == real(Path(os.devnull))


def is_stream(path: Path) -> bool:
    """Whether it is written as it is, and never replaced."""
    is_descriptor = real(path.parent) == real(Path("/dev/fd"))
    return bool(standard_stream(path)) or is_descriptor or (path.exists() and not path.is_file())


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with _stream(path) if is_stream(path) else _replaced(real(path)) as file:
            yield file
    except BrokenPipeError:
        pass  # its reader has had enough
    except OSError as error:
        raise EquivError(f"cannot write {path}: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _stream(path: Path) -> AbstractContextManager[BinaryIO]:
    descriptor = standard_stream(path)
    return os.fdopen(os.dup(descriptor), "wb") if descriptor else path.open("ab")


@contextmanager
def _replaced(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_in(path.parent) as draft:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
