"""Reads `equiv.toml`, or `[tool.equiv]` in `pyproject.toml`."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path
from typing import Any

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.options import OPTIONS, rereadable, with_options
from equiv.provider_names import with_its_path
from equiv.settings import Settings

CONFIG_VERSION = 1
_PATH_KEYS = ("inputs", "tokenizer", "out", "custom-ops", "custom_ops")
_WHOLE_RUN_KEYS = ("jobs", "seed", "strict", "scheduler")


@dataclass(frozen=True)
class Config:
    """The file's tables under the user's flags."""

    flags: Mapping[str, Any] = field(default_factory=dict)
    shared: Mapping[str, Any] = field(default_factory=dict)
    per_model: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    file: Path | None = None
    is_named: bool = False  # by the user, and not found nearby
    unread: tuple[str, ...] = ()  # says what in the files has no effect
    has_a_baseline: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "flags", rereadable(self.flags))

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent if self.file else Path()

    def patterns_for(self, model: Path | None) -> tuple[str, ...]:
        return tuple(pattern for pattern in self.per_model if model and _matches(model, pattern, self.folder))

    def unused(self, models: Sequence[Path | None]) -> list[str]:
        """Says what in the files has no effect on a run over these models."""
        used = {pattern for model in models for pattern in self.patterns_for(model)}
        idle = [pattern for pattern in self.per_model if pattern not in used]
        return [*self.unread, *(f"{self.file}: the table of {name!r} matches no model of this run" for name in idle)]

    def as_given(self, model: Path | None) -> Settings:
        settings = with_options(Settings(has_a_baseline=self.has_a_baseline), self.shared)
        for pattern in self.patterns_for(model):
            settings = with_options(settings, self.per_model[pattern])
        return with_options(settings, self.flags, are_flags=True)

    def settings(self, model: Path | None = None) -> Settings:
        settings = self.as_given(model)
        if settings.require_proof and not settings.proves:
            off, on = (Flag.NO_SHORTCUTS, Flag.SHORTCUTS) if settings.proofs else (Flag.NO_PROOFS, Flag.PROOFS)
            raise EquivError(
                f"{Flag.REQUIRE_PROOF} cannot be met with {off}, which may come from the configuration; add {on}"
            )
        left_to_models = model is None and any("inputs" in table for table in self.per_model.values())
        if settings.samples_only and not settings.inputs and not left_to_models:
            raise EquivError(
                f"{f'{model}: ' if model else ''}{Flag.SAMPLES_ONLY} needs samples; give them with {Flag.INPUTS}"
            )
        beside = model and model.absolute().parent / "tokenizer.json"
        if settings.inputs and not settings.tokenizer and beside and beside.is_file():
            return replace(settings, tokenizer=beside)
        return settings


def _matches(model: Path, pattern: str, folder: Path) -> bool:
    if any(name == pattern or fnmatchcase(name, pattern) for name in (model.name, model.stem)):
        return True
    relative = os.path.expanduser(pattern.replace("\\", "/"))  # noqa: PTH111 (Path's raises on an unknown user)
    if model.resolve() == (folder / relative).resolve():
        return True
    for whole in (os.path.abspath, os.path.realpath):
        wanted, path = Path(os.path.normpath(Path(glob.escape(whole(folder)), relative))), Path(whole(model))
        if any(_fits((*path.parent.parts, name), wanted.parts) for name in (path.name, path.stem)):
            return True
    return False


def _fits(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """`Path.full_match` needs Python 3.13, and takes a folder's own brackets for a wildcard."""
    if not (parts and patterns):
        return not (parts or patterns)
    if patterns[0] == "**":
        return any(_fits(parts[at:], patterns[1:]) for at in range(len(parts) + 1))
    return (parts[0] == patterns[0] or fnmatch(parts[0], patterns[0])) and _fits(parts[1:], patterns[1:])


def find_config(options: Mapping[str, Any]) -> Config:
    """The file that the option `config` names, or else the nearest one in the working folder or above it."""
    flags = rereadable(options)
    file = flags.pop("config", None)
    with_options(Settings(), flags, are_flags=True)
    folders = (Path.cwd(), *Path.cwd().parents)
    nearby = (folder / name for folder in folders for name in ("equiv.toml", "pyproject.toml"))
    for path in [Path(file)] if file else filter(Path.is_file, nearby):
        try:
            document = _read(path)
            if (table := _own_table(document, path)) is not None or file:
                config = _validated({} if table is None else table, flags, path.absolute().parent)
                unread = [*_unread(document, path), *([] if file else _shadowed(path))]
                if file and not (config.shared or config.per_model):
                    unread.append(f"{path}: it holds no setting for equiv, so {Flag.CONFIG} has no effect")
                return replace(config, file=path, is_named=bool(file), unread=tuple(unread))
        except EquivError as error:
            raise EquivError(f"{path}: {error}") from None
    return Config(flags)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise EquivError("it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise EquivError(f"cannot read it as TOML: {error}") from None


def _own_table(document: dict[str, Any], path: Path) -> Any:
    tools = document.get("tool")
    if isinstance(tools, dict) and "equiv" in tools:
        return tools["equiv"]
    return None if path.name == "pyproject.toml" else document


def _unread(document: dict[str, Any], path: Path) -> Iterator[str]:
    """A file of another name may serve other tools too, so there only keys like ours count."""
    if _own_table(document, path) is document:
        return
    keys = [key for key in document if key != "tool"]
    if path.name == "equiv.toml":
        keys += [f"tool.{key}" for key in document["tool"] if key != "equiv"]
    else:
        keys = [key for key in keys if key.replace("-", "_") in (*OPTIONS, "models", "equiv")]
    yield from (f"{path}: {key!r} lies outside [tool.equiv], and is not read" for key in keys)


def _shadowed(path: Path) -> Iterator[str]:
    other = path.with_name("pyproject.toml")
    with suppress(EquivError):  # it is absent, or another tool's trouble
        if other != path and _own_table(_read(other), other):
            yield f"{other}: [tool.equiv] is not read, since {path.name} lies beside it"


def _validated(table: Any, flags: Mapping[str, Any], folder: Path) -> Config:
    shared = _anchored(table, folder)
    if str(shared.pop("version", CONFIG_VERSION)) != str(CONFIG_VERSION):
        raise EquivError(f"this equiv reads configuration version {CONFIG_VERSION}; upgrade it")
    models = shared.pop("models", {})
    if not isinstance(models, dict):
        raise EquivError('expected tables named like [models."model.onnx"]')
    per_model = {pattern: _anchored(entry, folder) for pattern, entry in models.items()}
    with_options(Settings(), shared)
    for pattern, entry in per_model.items():
        if list(entry) == ["onnx"]:
            raise EquivError(f'quote a file name that has a dot: [models."{pattern}.onnx"]')
        if misplaced := [key for key in entry if key in _WHOLE_RUN_KEYS]:
            raise EquivError(f"{misplaced[0]!r} holds for a whole run; move it out of the table of {pattern!r}")
        with_options(Settings(), entry)
    return Config(flags, shared, per_model)


def _anchored(table: Any, folder: Path) -> dict[str, Any]:
    """A copy whose paths start at the file's folder, not at the working one."""
    if not isinstance(table, dict):
        raise EquivError(f"expected a table, found {table!r}")

    def anchor(value: Any) -> Any:
        return list(map(anchor, value)) if isinstance(value, list) else str(folder / Path(str(value)).expanduser())

    def from_here(path: str) -> str:
        is_a_command = Path(path).name == path and not path.endswith(".py") and not (folder / path).exists()
        return path if is_a_command else anchor(path)

    def providers(value: Any) -> Any:
        if isinstance(value, dict):  # their options
            return {providers(name): options for name, options in value.items()}
        if isinstance(value, str):
            return ",".join(with_its_path(name.strip(), from_here) for name in value.split(","))
        return list(map(providers, value)) if isinstance(value, list) else value

    table = {key: providers(value) if key.startswith("provider") else value for key, value in table.items()}
    return {key: anchor(value) if key in _PATH_KEYS else value for key, value in table.items()}
