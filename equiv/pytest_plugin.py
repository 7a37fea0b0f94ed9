"""Options, a mark and a fixture for pytest. A test run that does not use them imports neither NumPy nor ONNX."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import pytest

from equiv.advice import AS_FLAGS
from equiv.errors import EquivError
from equiv.options import test_run_options, with_options
from equiv.settings import Settings

if TYPE_CHECKING:
    from equiv.suite.plugin import SuitePlugin

_SUITE: "pytest.StashKey[SuitePlugin]" = pytest.StashKey()
_NEED_THE_FLAG = ("--equiv-watch", "--equiv-json", "--equiv-baseline", "--equiv-update-baseline", "--equiv-max-mb")
_OPTIONS = {
    "providers": "execution providers, separated by commas (default: all)",
    "examples": "inputs for each check (default: 100)",
    "seed": "seed of the inputs (default: 0)",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("equiv")
    group.addoption("--equiv", action="store_true", help="check every rewrite of a model that the tests make")
    group.addoption(
        "--equiv-watch", action="append", metavar="MODULE:FUNCTION", help="check its rewrites too (may be repeated)"
    )
    group.addoption("--equiv-json", metavar="FILE", help="write the results of --equiv as a JSON report")
    group.addoption("--equiv-baseline", metavar="FILE", help="known findings, which fail no test")
    group.addoption("--equiv-update-baseline", action="store_true", help="accept this run's findings into the baseline")
    group.addoption("--equiv-max-mb", type=float, metavar="MB", help="the largest model to check (default: 100)")
    for name, description in _OPTIONS.items():
        group.addoption(f"--equiv-{name}", help=description)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.equiv and not (options.help or options.version):
        _start_recording(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "equiv_skip(reason=None): --equiv does not check this test's rewrites")
    with _usage_errors():
        test_run_options.update(_check_options(config.option))
    config.add_cleanup(test_run_options.clear)
    if not config.option.equiv:
        for flag in _NEED_THE_FLAG:
            if config.getoption(flag):
                raise pytest.UsageError(f"equiv: {flag} needs --equiv")
        return
    if _SUITE not in config.stash:  # a conftest.py has loaded this plugin, or set the option
        _start_recording(config, config.option)
    with _usage_errors():
        config.stash[_SUITE].configure(config)
    config.pluginmanager.register(config.stash[_SUITE], "equiv-suite")


def _start_recording(config: pytest.Config, options: Namespace) -> None:
    from equiv.suite.plugin import SuitePlugin
    from equiv.suite.request import request_of

    with _usage_errors():
        plugin = SuitePlugin(request_of(options, _check_options(options), config.invocation_params.dir))
    config.stash[_SUITE] = plugin
    config.add_cleanup(plugin.close)


def _check_options(options: Namespace) -> dict[str, str]:
    given = {name: value for name in _OPTIONS if (value := getattr(options, f"equiv_{name}")) is not None}
    with_options(Settings(), given)
    return given


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except EquivError as error:
        raise pytest.UsageError(f"equiv: {AS_FLAGS(str(error))}") from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "equiv_provider" in metafunc.fixturenames:
        metafunc.parametrize("equiv_provider", _provider_names(), indirect=True)


@pytest.fixture
def equiv_provider(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    """Runs the test once on each provider, whose short name it gives. The assertions in the test use that one."""
    monkeypatch.setitem(test_run_options, "providers", request.param)
    return str(request.param)


@cache
def _provider_names() -> list[str]:
    from equiv.engine.request import providers_of
    from equiv.isolation.pool import warm_pool

    with _usage_errors():
        return [provider.name for provider in providers_of(warm_pool(), with_options(Settings(), test_run_options))]
