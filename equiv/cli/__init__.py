"""The command line. Nothing here imports NumPy or ONNX until a command runs."""

import gc
import logging
import os
import sys
from pathlib import Path

import click

from equiv.advice import AS_FLAGS
from equiv.cli import checking, listing
from equiv.cli.interrupts import SIGNALS
from equiv.cli.streams import make_forgiving
from equiv.errors import EquivError
from equiv.isolation.worker import MALLOC_TUNING
from equiv.text import printable

_OBJECTS_PER_COLLECTION = 100_000


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[*checking.COMMANDS, *listing.COMMANDS],
    epilog="Exit codes: 0 no failure, 1 different or crashed, 2 usage error or unreadable input, 3 could not tell.",
)
@click.version_option(package_name="equiv", prog_name="equiv")
def cli() -> None:
    """Tells whether an optimization changed what an ONNX model computes."""


def main() -> None:
    _restart_with_malloc_tuned()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # This process mostly imports and waits; frequent collections would only rescan the modules.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    logging.disable()  # Dask logs, with tracebacks, the faults that are reported here in one line
    make_forgiving()
    SIGNALS.catch()
    try:
        cli(prog_name="equiv")
    except EquivError as error:
        click.echo(f"error: {printable(AS_FLAGS(str(error)))}", err=True)
        sys.exit(2)
    finally:
        gc.freeze()  # or the interpreter would scan every module once more as it ends


def _restart_with_malloc_tuned() -> None:
    """Workers are forks of this process, and the C library reads its settings only as a process starts."""
    is_command = Path(sys.argv[0]).name in ("equiv", "__main__.py") and any(
        command.name in sys.argv[1:2] for command in checking.COMMANDS
    )
    if is_command and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "GLIBC_TUNABLES": MALLOC_TUNING})
