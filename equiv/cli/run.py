"""What every checking command does around the engine: workers, progress and reports."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from equiv.cli.flags import given
from equiv.config import Config, find_config
from equiv.errors import EquivError
from equiv.isolation.pool import Pool
from equiv.verdict import Report

if TYPE_CHECKING:
    from equiv.engine.events import Event

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".data", ".onnx_data")


def run(
    flags: dict[str, Any],
    job: Callable[[Pool, Config], Iterable["Event"]],
    *,
    reads: Sequence[str | Path],
    workers: int | None = None,
    show: Callable[[Report], None] | None = None,
) -> Report:
    """`workers` is how many the job can keep busy, if there is a limit."""
    flags = given(flags)
    files = {name: flags.pop(name) for name in ("json", "junit", "html") if name in flags}
    baseline_file, update = flags.pop("baseline", None), flags.pop("update_baseline", False)
    if update and not baseline_file:
        raise EquivError("--update-baseline needs --baseline FILE")
    require_writable([*files.values(), *([baseline_file] if update else [])], reads)
    config = find_config({name: value for name, value in flags.items() if name != "config"}, flags.get("config"))
    settings = config.settings()
    require_writable([settings.out / "reproducer"] if settings.out else [], ())
    with Pool(workers or settings.jobs) as pool:
        pool.warm_up(1)
        from equiv.engine.events import collect
        from equiv.report import machine, terminal
        from equiv.report.baseline import Baseline

        baseline = baseline_file and Baseline(baseline_file, may_be_absent=update)
        events = job(pool, config)
        pool.warm_up(1 if settings.scheduler else 2)  # only now, or it would slow this process's imports
        report = collect(terminal.with_progress(events), settings)
    if baseline:
        if update:
            baseline.update(report)
        report = baseline.applied(report)
    (show or terminal.print_report)(report)
    if "json" in files:
        machine.write_json(report, files["json"])
    if "junit" in files:
        machine.write_junit(report, files["junit"])
    if "html" in files:
        from equiv.report.html import write_html

        write_html(report, files["html"])
    return report


def require_writable(files: Sequence[Path], reads: Sequence[str | Path]) -> None:
    """Checked first, so that a long run does not end with nowhere to put its report."""
    for file in files:
        is_input = file.exists() and any(Path(path).exists() and file.samefile(path) for path in reads)
        if is_input or file.suffix.lower() in _MODEL_SUFFIXES:
            raise EquivError(f"{file} is a model's name, and a report would overwrite it")
        folder = next(parent for parent in file.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise EquivError(f"cannot write {file}: {folder} is not a writable folder")
