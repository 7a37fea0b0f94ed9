import importlib.util
import subprocess
import sys
import tomllib

from support import ROOT

import equiv
import equiv.strategies
import equiv.testing


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "equiv").rglob("__init__.py")}
    assert set(listed) == found | {"equiv.passes", "equiv.corpus"}


def test_passes_and_corpus_are_not_top_level_names():
    for name in ("passes", "corpus"):
        assert importlib.util.find_spec(f"equiv.{name}")
        assert subprocess.run([sys.executable, "-I", "-c", f"import {name}"], capture_output=True).returncode == 1


def test_the_public_api_is_the_declared_one():
    assert equiv.__all__ == [
        "EquivError",
        "Report",
        "Result",
        "check",
        "check_export",
        "compare",
        "prove",
        "strategies",
        "testing",
    ]
    for module in (equiv, equiv.testing, equiv.strategies):
        assert all(getattr(module, name) for name in module.__all__)
