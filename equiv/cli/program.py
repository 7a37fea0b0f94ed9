"""The commands as one program."""

import gc
import logging
import os
import sys

import click

from equiv.advice import AS_FLAGS
from equiv.cli import checking, listing
from equiv.cli.interrupts import SIGNALS
from equiv.cli.streams import make_forgiving
from equiv.errors import EquivError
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


def run_program() -> None:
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
