"""The commands that only describe."""

import pkgutil
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

from equiv.advice import AS_FLAGS
from equiv.cli.clashes import Reads, require_unread, require_writable
from equiv.cli.flags import FILE, given, options
from equiv.cli.run import printing_beside
from equiv.config import find_config
from equiv.isolation.pool import Pool
from equiv.text import counted, printable

_LISTING_SECONDS = 300  # it imports every tool, perhaps from a cold disk
_DIFF_WRITERS = {
    "json": "changes:write_diff",
    "html": "html:write_diff_html",
    "markdown": "markdown:write_diff_markdown",
}


@click.command()
def passes() -> None:
    """List the passes and single rules that are installed."""
    with Pool(1) as pool, pool.worker() as worker:  # some tools write to the terminal as they unload
        click.echo("\n".join(worker.call(_pass_lines, timeout=_LISTING_SECONDS)))


def _pass_lines() -> list[str]:
    from equiv.optimizers.family import RulesUnknown
    from equiv.optimizers.spec import FAMILIES, catalogue

    lines, total = [], 0
    for family, described in catalogue().items():
        if described is None:
            lines.append(f"{family + ':default':<54}Not installed: pip install {FAMILIES[family].module}")
            continue
        for name, description in described.items():
            lines.append(f"{family + ':' + name:<54}{description}".rstrip())
        try:
            rules, each = FAMILIES[family].rules(), FAMILIES[family].each()
        except RulesUnknown as reason:
            lines.append(f"{family + ':each':<54}The whole tool: this version does not list its rules ({reason}).")
            continue
        total += len(rules)
        if rules:
            lines.append(f"{family + ':each':<54}{counted(len(each), 'rule')}, each alone.")
        names = (f"{family}:{name}" + "*" * (name not in each) for name in rules if name not in described)
        for line in textwrap.wrap(
            " ".join(names),
            120,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
            break_long_words=False,
        ):
            lines.append(line)
    lines.append(
        f"\n{counted(total, 'single rule')}. Those with * are not meant to preserve a model, so not in `each`."
    )
    return lines


@click.command()
def providers() -> None:
    """List execution providers and other runtimes, with a device or what to install."""
    with Pool(1) as pool, pool.worker() as worker:
        worker.start()
        from equiv.runtime.selection import surveyed

        for provider in surveyed(worker):
            on_request = " (only on request)" if not provider.is_our_onnxruntime else ""
            state = provider.problem or f"available on {provider.device}{on_request}"
            click.echo(printable(f"{provider.name:<18}{provider.version or provider.full_name:<28}{state}"))
            if not provider.problem and not provider.is_baseline:
                click.echo(f"{'':<18}{provider.traits}")
    click.echo("\nAlso PROVIDER@PYTHON, as in cpu@old/bin/python, and a backend of your own, as my_runtime.py:NAME.")


@click.command()
@click.argument("model")
@options("dims", "ranges", "inputs", "tokenizer", "max_input_mb", "config")
def inspect(model: str, **flags: Any) -> None:
    """Show the inputs that a model takes, with reasons."""
    config = find_config(given(flags))
    with Pool(1) as pool, pool.folder() as folder:
        pool.warm_up(1)
        from equiv.engine.request import one_source
        from equiv.engine.subject import subject_of
        from equiv.graph.load import path_of
        from equiv.report.inspection import inspection
        from equiv.report.terminal import print_problems

        source = one_source(model)
        print_problems([], list(map(AS_FLAGS, config.unused([path_of(source)]))))
        for line in inspection(subject_of(pool, source, folder, config.settings(path_of(source)))):
            click.echo(printable(AS_FLAGS(line)))


@click.command()
@click.argument("original")
@click.argument("optimized")
@options("rename", "outputs", "dims", "ranges", "custom_ops", "keep_data", "config")
@click.option("--json", type=FILE, help="Write the changes as JSON.")
@click.option("--html", type=FILE, help="Write a self-contained page that draws them.")
@click.option("--markdown", type=FILE, help="Write them for a pull request, or add them to $GITHUB_STEP_SUMMARY.")
def diff(original: str, optimized: str, **flags: Any) -> None:
    """List what changed between two models, and what is proved: exit 1 if anything changed."""
    writes = given({f"--{name}": flags.pop(name) for name in _DIFF_WRITERS})
    config = find_config(given(flags))
    require_writable(writes)
    settings = config.settings(Path(original))
    with Pool(1) as pool:
        pool.warm_up(1)
        from equiv.engine.diff import diff
        from equiv.report.changes import diff_lines
        from equiv.report.discretion import discreet_changes
        from equiv.report.terminal import print_problems
        from equiv.report.wording import worded_changes

        print_problems([], list(map(AS_FLAGS, config.unused([Path(original)]))))
        require_unread(pool, writes, Reads([original, optimized]), config)
        changes = worded_changes(diff(pool, original, optimized, settings), AS_FLAGS)
    for flag, file in writes.items():
        pkgutil.resolve_name(f"equiv.report.{_DIFF_WRITERS[flag[2:]]}")(discreet_changes(changes), file)
    with printing_beside(writes.values()):
        for line in diff_lines(changes):
            click.echo(printable(line))
    sys.exit(1 if changes.groups else 0)


@click.command()
@click.argument("selector", default="all", metavar="[NAME|GROUP|TAG]")
def corpus(selector: str) -> None:
    """List the models that ship with equiv."""
    from equiv.graph.corpus import PREFIX, corpus

    for model in corpus(selector.removeprefix(PREFIX)):
        click.echo(f"{model}  [{', '.join(model.tags)}]\n    {model.why}")


COMMANDS = (diff, passes, providers, inspect, corpus)
