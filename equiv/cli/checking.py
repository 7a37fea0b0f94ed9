"""The commands that reach verdicts."""

import sys
from pathlib import Path
from typing import Any

import click

from equiv.cli.clashes import Reads
from equiv.cli.flags import SHARED, options, passes_option
from equiv.cli.run import run

_ABOUT_A_MODEL = ("dims", "ranges", "inputs", "tokenizer", "samples_only", "outputs", "lossy", "budget", "keep_data")


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@passes_option(default="all")
@options("cross_provider", *SHARED, "scheduler")
def check(models: tuple[str, ...], passes: str, **flags: Any) -> None:
    """Apply each pass, and compare with the original.

    MODEL is a file, a folder, or corpus:NAME, corpus:TAG or corpus:all for the models that ship with equiv.
    """
    sys.exit(run("check", models, passes, flags=flags, reads=Reads(models, passes)).report.exit_code)


@click.command()
@click.argument("original")
@click.argument("optimized")
@options("rename", *SHARED)
def compare(original: str, optimized: str, **flags: Any) -> None:
    """Compare two models, whatever produced them.

    ORIGINAL may be model.py:NAME, a PyTorch module or a function that returns one, or a .pt2 file; OPTIMIZED may then
    be too. Loading either runs code from that file.
    """
    reads = Reads([original, optimized])
    sys.exit(run("compare", original, optimized, flags=flags, reads=reads, workers=1).report.exit_code)


@click.command()
@click.argument("model")
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), metavar="OUT", help="The model to write."
)
@passes_option(default="all")
@options(*SHARED)
def optimize(model: str, output: Path, passes: str, **flags: Any) -> None:
    """Write the model with only the passes that check out.

    Exit 0 means that OUT was checked against MODEL and written, even if some pass was left out.
    """
    report, written, _ = run(
        "optimize", model, output, passes, flags=flags, reads=Reads([model], passes), model_out=output
    )
    final = [result for result in report.results if result.pass_ is None] or report.results
    if not written and any(result.fails(report.strict) for result in final):
        sys.exit(1)
    sys.exit(2 if report.errors else 0 if written else 3)


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@passes_option()
@click.option("--no-corpus", is_flag=True, help="Do not start from the models that ship with equiv.")
@options("cross_provider", "keep_going", *SHARED, "scheduler")
def fuzz(models: tuple[str, ...], passes: str | None, no_corpus: bool, **flags: Any) -> None:
    """Generate graphs that make a pass go wrong, or with --cross-provider a runtime.

    It runs for --time seconds (default 60), starting from the corpus and from each MODEL.
    """
    seeds = models if no_corpus else (*models, "corpus:all")
    sys.exit(run("fuzz", seeds, passes, flags=flags, reads=Reads(models, passes)).report.exit_code)


@click.command()
@click.argument("rules", nargs=-1, required=True, metavar="SPEC...")
@options(*(name for name in SHARED if name not in _ABOUT_A_MODEL))
def prove(rules: tuple[str, ...], **flags: Any) -> None:
    """Prove rewrite rules in each form of their patterns, with no model.

    SPEC names rules as --passes does: rules.py:NAME, rules.py for all in that file, or onnxscript:each.
    """
    spec = ",".join(rules)
    sys.exit(run("prove", spec, flags=flags, reads=Reads(passes=spec)).report.exit_code)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@passes_option(help="Apply this pass. A pass of your own is imported only when named here.")
@options(*SHARED)
def replay(folder: Path, passes: str | None, **flags: Any) -> None:
    """Run a reproducer again: exit 1 while it still differs."""
    reads = Reads(passes=passes, reproducer=folder)
    sys.exit(run("replay", folder, passes, flags=flags, reads=reads, workers=1).report.exit_code)


COMMANDS = (check, compare, optimize, fuzz, prove, replay)
