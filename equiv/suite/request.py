"""What the user asked of `pytest --equiv`, validated."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from equiv.cli.clashes import require_writable
from equiv.config import find_config
from equiv.errors import EquivError
from equiv.files import real
from equiv.options import with_options
from equiv.settings import Settings
from equiv.suite.watched import Watched, named_by_the_user

# Of a project's configuration, the keys that hold for any model. The others name the inputs and sizes of its own.
_FOR_ANY_MODEL = (
    "providers", "provider_options", "custom_ops", "examples", "seed", "strict", "atol", "rtol", "timeout",
    "diagnose_time", "max_input_mb", "max_memory", "out", "keep_data",
)  # fmt: skip
# A test's graph is small already, and is reduced in under a second. A suite should not wait 45 s for one that is not.
_DIAGNOSE_SECONDS = 5


@dataclass(frozen=True)
class Request:
    settings: Settings
    watched: tuple[Watched, ...]
    json: Path | None
    baseline: Path | None
    updates_the_baseline: bool


def request_of(options: Namespace, flags: Mapping[str, Any], folder: Path) -> Request:
    """Paths start at `folder`, since a test may leave the working folder."""
    json, baseline = (folder / name if name else None for name in (options.equiv_json, options.equiv_baseline))
    if options.equiv_update_baseline and not baseline:
        raise EquivError("--equiv-update-baseline needs --equiv-baseline FILE")
    if baseline and not baseline.exists() and not options.equiv_update_baseline:
        raise EquivError(f"{options.equiv_baseline}: no such baseline; create it with --equiv-update-baseline")
    if options.equiv_json == "-":
        raise EquivError("--equiv-json needs a file, since pytest writes to standard output")
    if json and baseline and real(json) == real(baseline):
        raise EquivError(f"--equiv-json {options.equiv_json} is the baseline, and the report would overwrite it")
    if json and json.suffix == ".py":
        raise EquivError(f"--equiv-json {options.equiv_json} is Python code, and the report would overwrite it")
    settings = _settings(flags, folder)
    writes = {"--equiv-json": json, "--equiv-baseline": baseline if options.equiv_update_baseline else None}
    require_writable({flag: file for flag, file in writes.items() if file}, settings.out)
    watched = tuple(dict.fromkeys(map(named_by_the_user, options.equiv_watch or ())))
    return Request(settings, watched, json, baseline, options.equiv_update_baseline)


def _settings(flags: Mapping[str, Any], folder: Path) -> Settings:
    shared = find_config({}).shared
    kept = {key: value for key, value in shared.items() if key.replace("-", "_") in _FOR_ANY_MODEL}
    settings = with_options(with_options(Settings(diagnose_time=_DIAGNOSE_SECONDS), kept), flags)
    return replace(settings, out=settings.out and folder / settings.out)
