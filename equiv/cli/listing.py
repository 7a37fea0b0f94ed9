"""The commands that only describe."""

from typing import Any

import click

from equiv.cli.flags import domain_options, given
from equiv.config import find_config
from equiv.isolation.pool import Pool
from equiv.text import printable


@click.command()
def passes() -> None:
    """List the passes that are installed."""
    from equiv.optimizers.spec import catalogue

    for family, described in catalogue().items():
        if described is None:
            click.echo(f"{family + ':default':<54}Not installed: pip install {family}")
        for name, description in (described or {}).items():
            click.echo(f"{family + ':' + name:<54}{description}".rstrip())


@click.command()
def providers() -> None:
    """List execution providers, with a device or what to install."""
    with Pool(1) as pool, pool.worker() as worker:
        worker.start()
        from equiv.runtime.selection import surveyed

        for provider in surveyed(worker):
            on_request = " (only on request)" if provider.name == "reference" else ""
            state = provider.problem or f"available on {provider.device}{on_request}"
            click.echo(printable(f"{provider.name:<11}{provider.full_name:<28}{state}"))


@click.command()
@click.argument("model")
@domain_options
def inspect(model: str, **flags: Any) -> None:
    """Show the inputs that a model takes, with reasons."""
    flags = given(flags)
    file = flags.pop("config", None)
    config = find_config(flags, file)
    with Pool(1) as pool, pool.worker() as worker, pool.folder() as folder:
        worker.start()
        from equiv.engine.request import NameCheck, one_source
        from equiv.engine.subject import prepared
        from equiv.graph.load import load, name_of, path_of
        from equiv.report.inspection import inspection

        source = one_source(model)
        loaded = load(source, folder)
        settings = NameCheck().narrowed(config.settings(path_of(source)), loaded)
        for line in inspection(prepared(worker, name_of(source), loaded, settings)):
            click.echo(printable(line))


@click.command()
@click.argument("selector", default="all", metavar="[NAME|GROUP|TAG]")
def corpus(selector: str) -> None:
    """List the models that ship with equiv."""
    from equiv.graph.corpus import PREFIX, corpus

    for model in corpus(selector.removeprefix(PREFIX)):
        click.echo(f"{model}  [{', '.join(model.tags)}]\n    {model.why}")


COMMANDS = (passes, providers, inspect, corpus)
