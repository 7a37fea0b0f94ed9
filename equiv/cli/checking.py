"""The commands that reach verdicts. Each imports its engine only once the workers are starting."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from equiv.cli.flags import passes_option, rename_option, scheduler_option, shared_options
from equiv.cli.run import run
from equiv.config import Config
from equiv.isolation.pool import Pool
from equiv.verdict import Report

if TYPE_CHECKING:
    from equiv.engine.events import Event, Written


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@passes_option(default="all")
@click.option(
    "--cross-provider", is_flag=True, default=None, help="Apply no pass: check each provider against the CPU."
)
@shared_options
@scheduler_option
def check(models: tuple[str, ...], passes: str, **flags: Any) -> None:
    """Apply each pass, and compare with the original.

    MODEL is a file, a folder, or corpus:NAME, corpus:TAG or corpus:all for the models that ship with equiv.
    """

    def job(pool: Pool, config: Config) -> Iterator["Event"]:
        from equiv.engine.check import check

        return check(pool, models, passes, config)

    sys.exit(run(flags, job, reads=models).exit_code)


@click.command()
@click.argument("original")
@click.argument("optimized")
@rename_option
@shared_options
def compare(original: str, optimized: str, **flags: Any) -> None:
    """Compare two models, whatever produced them."""

    def job(pool: Pool, config: Config) -> Iterator["Event"]:
        from equiv.engine.compare import compare

        return compare(pool, original, optimized, config)

    sys.exit(run(flags, job, reads=[original, optimized], workers=1).exit_code)


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), metavar="OUT", help="The model to write."
)
@passes_option(default="all")
@shared_options
def optimize(model: str, output: Path, passes: str, **flags: Any) -> None:
    """Write the model with only the passes that check out.

    Exit 0 means that OUT was checked against MODEL and written, even if some pass was left out.
    """
    written: list[Written] = []

    def job(pool: Pool, config: Config) -> Iterator["Event"]:
        from equiv.engine.events import Written
        from equiv.engine.optimize import optimize

        for event in optimize(pool, model, output, passes, config):
            written.extend([event] if isinstance(event, Written) else [])
            yield event

    def show(report: Report) -> None:
        from equiv.report.optimization import print_optimization

        print_optimization(report, written[0] if written else None)

    report = run(flags, job, reads=[model], show=show)
    final = [result for result in report.results if result.pass_ is None]
    sys.exit(0 if written else 1 if any(result.fails(report.strict) for result in final) else 3)


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@passes_option(required=True)
@click.option("--no-corpus", is_flag=True, help="Do not start from the models that ship with equiv.")
@shared_options
@scheduler_option
def fuzz(models: tuple[str, ...], passes: str, no_corpus: bool, **flags: Any) -> None:
    """Generate graphs that make a pass go wrong.

    It runs for --time seconds (default 60), starting from the corpus and from each MODEL.
    """

    def job(pool: Pool, config: Config) -> Iterator["Event"]:
        from equiv.engine.fuzz import fuzz

        return fuzz(pool, [*models, *([] if no_corpus else ["corpus:all"])], passes, config)

    sys.exit(run(flags, job, reads=models).exit_code)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@passes_option(help="Apply this pass. A pass of your own is imported only when named here.")
@shared_options
def replay(folder: Path, passes: str | None, **flags: Any) -> None:
    """Run a reproducer again: exit 1 while it still differs."""

    def job(pool: Pool, config: Config) -> Iterator["Event"]:
        from equiv.engine.replay import replay

        return replay(pool, folder, passes, config.flags)

    sys.exit(run(flags, job, reads=[folder / "manifest.json"], workers=1).exit_code)


COMMANDS = (check, compare, optimize, fuzz, replay)
