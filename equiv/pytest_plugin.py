"""Options and a fixture for pytest. A test run that does not use them imports neither NumPy nor ONNX."""

from functools import cache

import pytest

from equiv.errors import EquivError
from equiv.options import test_run_options, with_options
from equiv.settings import Settings

_OPTIONS = {
    "providers": "execution providers, separated by commas (default: all)",
    "examples": "inputs for each assertion (default: 100)",
    "seed": "seed of the inputs (default: 0)",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("equiv")
    for name, description in _OPTIONS.items():
        group.addoption(f"--equiv-{name}", help=description)


def pytest_configure(config: pytest.Config) -> None:
    options = {name: value for name in _OPTIONS if (value := config.getoption(f"--equiv-{name}")) is not None}
    try:
        with_options(Settings(), options)
    except EquivError as error:
        raise pytest.UsageError(f"equiv: {error}") from None
    test_run_options.update(options)
    config.add_cleanup(test_run_options.clear)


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

    try:
        return [provider.name for provider in providers_of(warm_pool(), with_options(Settings(), test_run_options))]
    except EquivError as error:
        raise pytest.UsageError(f"equiv: {error}") from None
