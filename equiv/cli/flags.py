"""The options that commands share. `equiv.options` validates their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
_FILE = click.Path(dir_okay=False, path_type=Path)

_DOMAIN = (
    click.option("--dim", multiple=True, metavar="NAME=N|LO..HI", help="Sizes of a dynamic dimension."),
    click.option("--range", multiple=True, metavar="INPUT=LO..HI", help="Values of an input."),
    click.option("--inputs", multiple=True, metavar="PATH", help="Samples: .npz, .npy or test_data_set_* folders."),
    click.option("--max-input-mb", metavar="MB", help="Memory for one set of inputs.  [default: 256]"),
    click.option("--config", type=_FILE, help="Settings file.  [default: the nearest equiv.toml or pyproject.toml]"),
)
_SHARED = (
    click.option("--providers", metavar="all|NAME,...", help="Execution providers.  [default: all]"),
    click.option("--provider-option", multiple=True, metavar="PROVIDER.KEY=VALUE", help="Passed to that provider."),
    click.option("--examples", metavar="N", help="Inputs for each pair.  [default: 100, fewer for slow models]"),
    click.option("--seed", metavar="N", help="Seed of the inputs.  [default: 0]"),
    click.option("--time", metavar="SECONDS", help="Search for this long in all."),
    *_DOMAIN,
    click.option("--atol", metavar="X", help="Decide by |gap| <= atol + rtol*|original|, not by measured noise."),
    click.option("--rtol", metavar="X", help="See --atol."),
    click.option("--strict/--no-strict", default=None, help="Fail on drift too."),
    click.option("--outputs", metavar="NAME,...", help="Compare only these outputs."),
    click.option("--custom-ops", multiple=True, metavar="LIBRARY", help="A custom-operator library to load."),
    click.option("--jobs", metavar="N", help="Worker processes.  [default: one a core, up to 8]"),
    click.option("--timeout", metavar="SECONDS", help="For one pass call or one run.  [default: 120]"),
    click.option("--diagnose-time", metavar="SECONDS", help="To blame and reduce one failure.  [default: 45]"),
    click.option(
        "--shortcuts/--no-shortcuts", default=None, help="Skip work that cannot change a verdict.  [default: on]"
    ),
    click.option("--out", metavar="DIR", help="Where reproducers go.  [default: .equiv]"),
    click.option("--json", type=_FILE, help="Write the JSON report."),
    click.option("--junit", type=_FILE, help="Write JUnit XML."),
    click.option("--html", type=_FILE, help="Write a self-contained page."),
    click.option("--baseline", type=_FILE, help="Known findings, which do not fail the run."),
    click.option("--update-baseline", is_flag=True, default=None, help="Record this run's findings in --baseline."),
)

rename_option = click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="An input or output that was renamed on purpose."
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")


def passes_option(**keywords: Any) -> Callable[[F], F]:
    keywords.setdefault("help", "Passes, such as all,-ort:default or a+b or my_pass.py:func. See `equiv passes`.")
    return click.option("--passes", metavar="SPEC", show_default=True, **keywords)


def shared_options(command: F) -> F:
    return _with(command, _SHARED)


def domain_options(command: F) -> F:
    return _with(command, _DOMAIN)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


def _with(command: F, options: tuple[Callable[[F], F], ...]) -> F:
    for option in reversed(options):
        command = option(command)
    return command
