"""What every checking command does around the engine: workers, progress and reports."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from equiv.advice import AS_FLAGS
from equiv.cli.clashes import MODEL_FLAG, Reads, require_unread, require_writable
from equiv.cli.flags import given
from equiv.cli.interrupts import SIGNALS, Interrupted
from equiv.config import find_config
from equiv.errors import EquivError
from equiv.files import STDOUT, is_stream, standard_stream
from equiv.isolation.pool import Pool

if TYPE_CHECKING:
    from equiv.engine.events import Collected
    from equiv.report.baseline import Baseline

_WRITERS = {
    "json": "machine:write_json",
    "junit": "machine:write_junit",
    "html": "html:write_html",
    "markdown": "markdown:write_markdown",
}


def run(
    command: str,
    *arguments: Any,
    flags: dict[str, Any],
    reads: Reads,
    model_out: Path | None = None,
    workers: int | None = None,
) -> "Collected":
    """Runs the engine's function of that name, which is imported only once a worker is starting.

    `workers` is how many it can keep busy, if there is a limit.
    """
    flags = given(flags)
    writes = {f"--{name}": flags.pop(name) for name in _WRITERS if name in flags}
    baseline_file, update = flags.pop("baseline", None), flags.pop("update_baseline", False)
    verbose = flags.pop("verbose", False)
    if update and not baseline_file:
        raise EquivError("--update-baseline needs --baseline FILE")
    if command == "fuzz" and baseline_file and not flags.setdefault("keep_going", True):
        raise EquivError("--baseline implies --keep-going, since a known fault would end the search and hide others")
    writes |= given({"--baseline": baseline_file if update else None, MODEL_FLAG: model_out})
    reads = replace(reads, baseline=None if update else baseline_file)
    config = replace(find_config(flags), has_a_baseline=bool(baseline_file))
    settings = config.settings()
    require_writable(writes, settings.out)
    SIGNALS.hold()  # reports need the imports whole
    with Pool(workers or settings.jobs) as pool:
        start(pool)
        from equiv.engine.events import Collector
        from equiv.report.baseline import Baseline
        from equiv.report.progress import with_progress

        engine = pkgutil.resolve_name(f"equiv.engine.{command}:{command}")
        require_unread(pool, writes, reads, config)
        collector, baseline = Collector(settings), None
        with suppress(Interrupted), SIGNALS.allowed():
            baseline = baseline_file and Baseline(baseline_file, may_be_absent=update)
            collector.take(with_progress(engine(pool, config, *arguments), pool.activity))
    collected = _delivered(collector.collected(), baseline, writes, verbose)
    if SIGNALS.exit_code:
        sys.exit(SIGNALS.exit_code)
    return collected


def start(pool: Pool) -> None:
    """Elsewhere a fork is not safe once NumPy is imported, so a worker imports while this process does."""
    if sys.platform == "linux":
        pool.fork()
    else:
        pool.warm_up(1)


def printing_beside(files: Iterable[Path]) -> AbstractContextManager[object]:
    """Where one of these is standard output, text for people goes to standard error."""
    return redirect_stdout(sys.stderr) if STDOUT in map(standard_stream, files) else nullcontext()


def _delivered(
    collected: "Collected", baseline: "Baseline | None", writes: Mapping[str, Path], verbose: bool
) -> "Collected":
    """Writes and prints. A file that cannot be written is one more error, and costs no other."""
    from equiv.report import terminal
    from equiv.report.discretion import discreet
    from equiv.report.wording import worded

    report, errors = collected.report, list[str]()

    def attempt(write: Callable[[], None]) -> None:
        try:
            write()
        except EquivError as error:
            errors.append(str(error))

    updates: list[str] = []
    jobs: list[tuple[Path, Callable[[], None]]] = []
    if baseline:
        if "--baseline" in writes and not report.partial:
            updates = baseline.update(report)
            jobs.append((writes["--baseline"], partial(baseline.save, report)))
        report = baseline.applied(report)
    report = worded(report, AS_FLAGS)
    show, extras = partial(terminal.print_report, report, verbose=verbose), {}
    if MODEL_FLAG in writes:
        from equiv.report.optimization import outcome_text, print_optimization

        show = partial(print_optimization, report, collected.written, verbose=verbose)
        extras["markdown"] = {"outcome": outcome_text(report, collected.written)}
    for name, writer in _WRITERS.items():
        if file := writes.get(f"--{name}"):
            write = pkgutil.resolve_name(f"equiv.report.{writer}")
            jobs.append((file, partial(write, discreet(report), file, **extras.get(name, {}))))
    # Regular files come first, since a stream can block; only there may another signal end the run.
    for job in (job for file, job in jobs if not is_stream(file)):
        attempt(job)
    SIGNALS.acknowledge()
    with SIGNALS.allowed():
        with printing_beside(writes.values()):
            for update in updates:
                terminal.say(update)
            show()
        for job in (job for file, job in jobs if is_stream(file)):
            attempt(job)
        terminal.print_problems(errors)
    return collected._replace(report=replace(report, errors=[*report.errors, *errors]))
