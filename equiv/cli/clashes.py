"""Refuses, before a run, to write where nothing can be written, or over what the run reads or writes."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from equiv.config import Config
from equiv.errors import EquivError
from equiv.files import is_discarded, is_stream, real, standard_stream
from equiv.isolation.pool import Pool
from equiv.isolation.worker import WorkerFailed
from equiv.settings import Settings

MODEL_FLAG = "-o"
_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".data", ".onnx_data")
_ARRAY_SUFFIXES = (".npz", ".npy", ".pb")
_SAMPLE_SUFFIXES = (*_ARRAY_SUFFIXES, ".json", ".txt")
# How each report starts, and a baseline.
_OUR_OWN = re.compile(rb'\{\s+"(schema|version)": \d|<\?xml.*\s<testsuites|(?i:<!doctype html)|### equiv')
_Read = tuple[Path, str]  # a file, and what it is to the run


@dataclass(frozen=True)
class Reads:
    """What the command line names, beside the settings."""

    models: Sequence[str] = ()
    passes: str | None = None
    reproducer: Path | None = None
    baseline: Path | None = None


def require_writable(writes: Mapping[str, Path], out: Path | None = None) -> None:
    """`writes` has each file under its flag. `out` is the folder for reproducers."""
    for (flag, file), (other_flag, other) in combinations(writes.items(), 2):
        if _identity(file) == _identity(other) and not is_discarded(file):
            what = "the model and a report" if MODEL_FLAG in (flag, other_flag) else "two reports"
            raise EquivError(f"{other} is named for {what} ({flag} and {other_flag}); give each a file of its own")
    folders = {folder for file in writes.values() for folder in real(file).parents}
    folders |= {real(out), *real(out).parents} if out else set()
    for flag, file in writes.items():
        if flag != MODEL_FLAG and {file.suffix.lower(), real(file).suffix.lower()} & set(_MODEL_SUFFIXES):
            raise EquivError(f"{file} is a model's name, and a report would overwrite it")
        if real(file) in folders:
            raise EquivError(f"{flag} {file} is also a folder that this run writes in; choose another name")
        _require_a_place(file)
    # One that merely cannot be written costs only the reproducers.
    if out and (in_the_way := next((path for path in (out, *out.parents) if os.path.isfile(path)), None)):  # noqa: PTH113
        raise EquivError(f"cannot write in --out {out}: {in_the_way} is not a writable folder")


def require_unread(pool: Pool, writes: Mapping[str, Path], reads: Reads, config: Config) -> None:
    from equiv.engine.request import sources_of
    from equiv.graph.load import path_of

    files = {flag: file for flag, file in writes.items() if file != Path("-") and not is_discarded(file)}
    if not files:
        return
    models = [path for path in map(path_of, sources_of(reads.models)) if path]
    settings = [config.settings(model) for model in (None, *models)]
    samples = list(dict.fromkeys(path for entry in settings for path in entry.inputs if isinstance(path, Path)))
    found = [*_named(reads, config, settings), *((path, "a model") for path in models)]
    found += [(path, "a sample") for path in samples]
    for folder in filter(Path.is_dir, samples):
        inside = [path for path in _files_under(folder) if path.suffix.lower() in _SAMPLE_SUFFIXES]
        found += [(path, "a sample") for path in inside]
        kinds = {path.suffix.lower() for path in inside}
        kinds = kinds & set(_ARRAY_SUFFIXES) or kinds  # beside arrays, other files are no samples
        joining = (file for file in files.values() if real(file).is_relative_to(real(folder)))
        found += [(file, f"among the samples in {folder}") for file in joining if file.suffix.lower() in kinds]
    if any(map(_holds_other_data, files.values())):  # only then is it worth parsing the models
        found += [(path, "a model's external data") for path in _data_files(pool, models, settings[0].timeout)]
    found += [(file, "Python code") for file in files.values() if file.exists() and real(file).suffix == ".py"]
    roles = {_identity(path): role for path, role in reversed(found)}
    for flag, file in files.items():
        if role := roles.get(_identity(file)):
            what = "the optimized model" if flag == MODEL_FLAG else "a report"
            raise EquivError(f"{flag} {file} is {role}, and {what} would overwrite it; choose another name")


def _named(reads: Reads, config: Config, settings: Iterable[Settings]) -> Iterator[_Read]:
    if reads.baseline:
        yield reads.baseline, "the baseline"
    if config.file:
        yield config.file, "the configuration"
    yield from ((Path(name.rpartition(":")[0]), "the file of a module") for name in reads.models if ".py:" in name)
    for stage in re.split("[,+]", reads.passes or ""):
        if (source := stage.strip().removeprefix("-").rpartition(":")[0]).endswith(".py"):
            yield Path(source).expanduser(), "the file of a pass"
    if reads.reproducer:
        yield from ((path, "part of the reproducer") for path in _files_under(reads.reproducer))
    for entry in settings:
        yield from ((path, "a library of custom operators") for path in entry.custom_ops)
        backends = (name.rpartition(":")[0] for name in entry.providers if ".py:" in name)
        yield from ((Path(source).expanduser(), "the file of a backend") for source in backends)
        yield from ((path, "the tokenizer") for path in filter(None, [entry.tokenizer]))


def _data_files(pool: Pool, models: Sequence[Path], timeout: float) -> Iterator[Path]:
    from equiv.graph.load import data_files_of

    for model in models:
        with suppress(EquivError, WorkerFailed), pool.worker() as worker:  # the run will say what is wrong with it
            yield from worker.call(data_files_of, model, timeout=timeout)


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden ones and earlier reports aside."""
    seen = set()
    for parent, inner, names in os.walk(folder, followlinks=True):
        seen.add(real(Path(parent)))
        inner[:] = [name for name in inner if name[0] != "." and real(Path(parent, name)) not in seen]
        paths = (Path(parent, name) for name in names if name[0] != ".")
        yield from (path for path in paths if path.suffix in _ARRAY_SUFFIXES or _holds_other_data(path))


def _holds_other_data(file: Path) -> bool:
    """Whether there is anything to lose but an earlier report."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return bool(start := opened.read(100)) and not _OUR_OWN.match(start)
    return False


def _identity(file: Path) -> object:
    """The same for all names of a file, whether or not it exists yet."""
    try:
        status = os.fstat(descriptor) if (descriptor := standard_stream(file)) else file.stat()
    except OSError:
        return os.path.normcase(real(file))
    return status.st_dev, status.st_ino


def _require_a_place(file: Path) -> None:
    try:
        if standard_stream(file):
            return
        with suppress(FileNotFoundError, NotADirectoryError):
            file.stat()  # which fails at a loop of links, or at too long a name
        if file.is_dir():
            raise EquivError(f"{file} is a folder; name the file to write")
        if is_stream(file):
            if not os.access(file, os.W_OK):
                raise EquivError(f"cannot write {file}: it is not writable")
            return
        folder = next(parent for parent in real(file).parents if parent.exists())
    except OSError as error:
        raise EquivError(f"cannot write {file}: {error.strerror}") from None
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise EquivError(f"cannot write {file}: {folder} is not a writable folder")
