from pathlib import Path

import pytest
from inner_runs import inner_run, with_a_module


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--equiv-json=report.json", "--equiv-json needs --equiv"),
        ("--equiv --equiv-watch=project", "expected module:function"),
        ("--equiv --equiv-watch=project.py:drop_relu", "expected module:function"),
        ("--equiv --equiv-update-baseline", "needs --equiv-baseline FILE"),
        ("--equiv --equiv-baseline=absent.json", "create it with --equiv-update-baseline"),
        ("--equiv --equiv-baseline=broken.json", "cannot read the baseline"),
        ("--equiv --equiv-baseline=broken.json --equiv-json=./broken.json", "is the baseline"),
        ("--equiv --equiv-json test_own.py", "is Python code"),
        ("--equiv --equiv-json=..", "a folder"),
        ("--equiv --equiv-seed=x", "expected a whole number"),
    ],
)
def test_a_bad_option_is_a_usage_error(pytester, flags, message):
    pytester.makepyfile(test_own="def test(): pass")
    Path("broken.json").write_text("{")
    run = pytester.runpytest_inprocess(*flags.split())
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert message in run.stderr.str()


def test_a_run_that_checked_nothing_says_so_and_names_the_watches_that_were_wrong():
    folder = with_a_module(
        "import json, sys\ndef test(): assert json.loads('1') == 1 and not {'numpy', 'onnx'} & set(sys.modules)"
    )
    watches = ["json:dump", "json:lods", "json:JSONDecoder", "no_such.module:run"]
    run = inner_run(folder, "--equiv", *(f"--equiv-watch={watch}" for watch in watches))
    assert (run.exit_code, run.failures) == (pytest.ExitCode.USAGE_ERROR, {})
    assert "NOTHING WAS RECORDED" in run.output
    assert "warning: --equiv-watch json:dump: no test called it" in run.output
    assert "did you mean 'loads'" in run.output
    assert "it is a class; name its method" in run.output
    assert "there is no module 'no_such.module'" in run.output


@pytest.mark.slow
def test_an_unknown_provider_is_a_usage_error():
    run = inner_run(with_a_module("def test(): pass"), "--equiv", "--equiv-providers=cpuu")
    assert run.exit_code == pytest.ExitCode.USAGE_ERROR
    assert "did you mean 'cpu'" in run.output
