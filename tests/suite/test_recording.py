"""One run of `pytest --equiv` on the sample suite, read from many sides."""

import json
import re
from pathlib import Path

import pytest
from inner_runs import SAMPLE, WATCHES, inner_run, with_the_sample

WRONG = re.findall(r"def (test_wrong\w+)", (SAMPLE / "cases.py").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = with_the_sample(tmp_path_factory.mktemp("suite"))
    return inner_run(folder, "--equiv", *WATCHES, "--equiv-json=report.json", "--equiv-examples=20")


def results_of(run, test):
    results = json.loads((run.folder / "report.json").read_text())["results"]
    return [result for result in results if re.search(rf"::{test}(\[|$)", result["test"])]


def test_exactly_the_tests_that_made_a_wrong_pair_fail(run):
    assert run.exit_code == 1
    assert {name.partition("[")[0] for name in run.failures} == set(WRONG)
    assert {"test_wrong_in_a_shared_fixture[1]", "test_wrong_in_a_shared_fixture[2]"} <= run.failures.keys()
    assert "1 xfailed" in run.output


def test_a_failure_holds_the_finding(run):
    for test in ("test_wrong_in_a_real_tool", "test_wrong_with_the_same_pair"):
        text = run.failures[test]
        assert "onnxoptimizer.optimize(fuse_pad_into_pool) changed what the model computes" in text
        assert "MaxPool" in text.partition("smallest original:")[2]
        assert Path(re.search(r"reproducer: (.*)", text)[1], "reproduce.py").exists()
    assert "in the fixture shared of test_cases.py" in run.failures["test_wrong_in_a_shared_fixture[2]"]


def test_a_tests_own_failure_stays(run):
    assert "KeyError: 'its own failure'" in run.failures["test_wrong_and_failing_anyway"]
    assert results_of(run, "test_wrong_and_failing_anyway")[0]["verdict"] == "different"


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        ("test_right", "equivalent"),
        ("test_right_in_the_converter", "equivalent"),
        ("test_right_as_a_whole", "unchanged"),
        ("test_wrong_by_a_method", "different"),
        ("test_wrong_in_a_file", "different"),
    ],
)
def test_only_the_outermost_call_has_a_result(run, test, verdict):
    assert [result["verdict"] for result in results_of(run, test)] == [verdict]


@pytest.mark.parametrize(
    ("test", "message", "reason"),
    [
        ("test_raising", "ValueError", "1 call: the call raised an exception"),
        ("test_meant_to_rename", "rename_input_output", "1 call: the call is meant to change"),
        ("test_placeholder", "my.domain.Relu", "2 pairs: the rewrite leaves a placeholder operator"),
        ("test_no_opset", "names no opset", "1 pair: the original has no outputs or no opset"),
        ("test_not_runnable", "Unheard", "1 pair: the original does not run"),
        ("test_lazy_tensor", "lazy tensor", "1 call: the model could not be copied"),
        ("test_marked_with_a_shared_fixture", "equiv_skip", "1 call: the test is marked equiv_skip"),
    ],
)
def test_what_cannot_be_judged_has_its_reason(run, test, message, reason):
    (result,) = results_of(run, test)
    assert result["verdict"] == "skipped"
    assert message in result["message"]
    assert f"not judged, {reason}" in run.output
    assert "truncated" not in run.output
