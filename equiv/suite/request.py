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
# Fixtures are far smaller, and a real model's layer is far larger. To copy and check one takes up to a minute a call.
_MAX_MB = 100
# Most of a check's time goes into its largest inputs: one convolution takes 15 s with batches up to 1,100, and 2 s
# within this. A limit in the graph that lies beyond it makes the pair inconclusive.
_INPUT_MB = 2


@dataclass(frozen=True)
class Request:
    settings: Settings
    watched: tuple[Watched, ...]
    json: Path | None
    baseline: Path | None
    updates_the_baseline: bool
    max_mb: float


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
    max_mb = _MAX_MB if options.equiv_max_mb is None else options.equiv_max_mb
    if not max_mb > 0:
        raise EquivError("--equiv-max-mb must be above zero")
    settings = _settings(flags, folder)
    writes = {"--equiv-json": json, "--equiv-baseline": baseline if options.equiv_update_baseline else None}
    require_writable({flag: file for flag, file in writes.items() if file}, settings.out)
    watched = tuple(dict.fromkeys(map(named_by_the_user, options.equiv_watch or ())))
    return Request(settings, watched, json, baseline, options.equiv_update_baseline, max_mb)


def _settings(flags: Mapping[str, Any], folder: Path) -> Settings:
    defaults = Settings(diagnose_time=_DIAGNOSE_SECONDS, max_input_mb=_INPUT_MB)
    shared = find_config({}).shared
    kept = {key: value for key, value in shared.items() if key.replace("-", "_") in _FOR_ANY_MODEL}
    settings = with_options(with_options(defaults, kept), flags)
    return replace(settings, out=settings.out and folder / settings.out)
