"""Baselines, xdist, imports and the other tools. Each test starts pytest anew."""

import json
import re
from pathlib import Path

import pytest
from inner_runs import WATCHES, inner_run, with_a_module, with_the_sample

pytestmark = pytest.mark.slow

FLAGS = ("--equiv", "--equiv-watch=project:drop_relu")
BASELINE = "--equiv-baseline=baseline.json"
KNOWN = """
import pytest
from project import *

@pytest.mark.parametrize("name", ["short", "long" * 100])
def test_random(name):
    drop_relu(with_fresh_weights())

def test_plain():
    drop_relu(relu())
"""


def results(name="report.json"):
    return json.loads(Path(name).read_text())["results"]


def test_the_sample_passes_without_the_flag():
    run = inner_run(with_the_sample(Path.cwd()), "--strict-markers")
    assert list(run.failures) == ["test_wrong_and_failing_anyway"]


def test_xdist_gives_the_same_failures_and_report():
    folder = with_the_sample(Path.cwd())
    alone = inner_run(folder, "--equiv", *WATCHES, "--equiv-json=alone.json")
    shared = inner_run(folder, "--equiv", *WATCHES, "--equiv-json=shared.json", "-n2")
    assert shared.failures.keys() == alone.failures.keys()
    # A worker that meets a shared fixture only in a marked test counts its call too.
    listed = [[(r["test"], r["verdict"]) for r in results(name) if r["test"]] for name in ("alone.json", "shared.json")]
    assert listed[0] == listed[1]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_baseline_holds_for_fresh_weights_and_hides_no_new_fault(workers):
    folder = with_a_module(KNOWN)
    recorded = inner_run(folder, *FLAGS, BASELINE, "--equiv-update-baseline", workers)
    assert (recorded.exit_code, recorded.output.count("added to the baseline")) == (0, 3)
    again = inner_run(folder, *FLAGS, BASELINE, "--equiv-json=report.json", workers)
    assert (again.exit_code, [result["known"] for result in results()]) == (0, [True] * 3)

    with_a_module(KNOWN + "    drop_relu(with_fresh_weights())\n")
    assert list(inner_run(folder, *FLAGS, BASELINE, workers).failures) == ["test_plain"]

    with_a_module(KNOWN.replace("relu())", "twice())"))
    pruned = inner_run(folder, *FLAGS, BASELINE, "--equiv-update-baseline", "-k", "plain", workers)
    assert pruned.output.count("removed from the baseline") == 1
    assert len(json.loads(Path("baseline.json").read_text())["findings"]) == 2


def test_a_killed_process_leaves_a_partial_report_and_the_baseline_alone():
    folder = with_a_module(KNOWN + "\ndef test_dies():\n    import os; os._exit(1)\n")
    run = inner_run(folder, *FLAGS, BASELINE, "--equiv-update-baseline", "--equiv-json=report.json", "-n1")
    assert json.loads(Path("report.json").read_text())["partial"]
    assert len(results()) == 3
    assert "the baseline was not updated" in run.output
    assert not Path("baseline.json").exists()


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_rewrite_at_import_fails_the_run(workers):
    text = "from project import *\ndrop_relu(relu())\n"
    with_a_module(text, name="conftest.py")
    with_a_module(text + "import pytest\npytestmark = pytest.mark.equiv_skip\ndef test(): pass", name="test_marked.py")
    run = inner_run(with_a_module(text + "def test(): pass"), *FLAGS, workers)
    assert (run.exit_code, run.failures) == (1, {})
    places = re.findall(r"^different \(values\): (.*)", run.output, re.MULTILINE)
    assert sorted(places) == ["conftest.py or a plugin", "the import of test_own.py"]


def test_a_name_that_was_imported_before_the_patch_is_watched():
    with_a_module("from onnxoptimizer import optimize", name="early.py")
    test = "import early, project\ndef test(): early.optimize(project.padded_pool(), ['fuse_pad_into_pool'])"
    assert list(inner_run(with_a_module(test), "--equiv", "-p", "early").failures) == ["test"]


def test_equivs_own_assertions_are_not_judged_twice():
    test = (
        "import pytest\nfrom project import *\nfrom equiv.testing import assert_pass_preserves\n"
        "def test():\n    with pytest.raises(AssertionError):\n        assert_pass_preserves(drop_relu, relu())"
    )
    assert inner_run(with_a_module(test), *FLAGS).exit_code == 0


def test_a_rewrite_that_kills_the_runtime_fails_only_its_test():
    test = """
from project import *

def divide(model):
    model.graph.node[0].op_type = "Div"

def test_dies():
    import test_own
    test_own.divide(parsed("g (int32[1] x) => (int32[1] y) <int32[1] a = {-2147483648}, int32[1] b = {-1}> { t = Add(a, b)  y = Add(x, t) }"))

def test_afterwards():
    there_and_back(relu())
"""
    run = inner_run(with_a_module(test), "--equiv", "--equiv-watch=test_own:divide")
    assert list(run.failures) == ["test_dies"]
    assert "1 passed" in run.output


def test_each_tool_is_recorded_once_a_call():
    for tool in ("onnxscript", "onnxslim", "onnxsim"):
        pytest.importorskip(tool)
    test = """
import onnx, onnx_ir, onnxsim, onnxslim
from onnxscript import optimizer, rewriter
from project import *

IDLE = "g (float[N] x) => (float[N] y) { t = Identity(x)  y = Abs(t) }"
wrong = rewriter.RewriteRule(lambda op, x: op.Relu(x), lambda op, x: op.Identity(x), name="no_relu")

def test_rule(): wrong.apply_to_model(onnx_ir.from_proto(relu()))
def test_rewrite(): rewriter.rewrite(relu(), [wrong])
def test_optimize(): optimizer.optimize(parsed(IDLE))
def test_simplify(): onnxsim.simplify(parsed(IDLE))
def test_simplify_to_a_size(): onnxsim.simplify(parsed(IDLE), overwrite_input_shapes={"x": [2]})
def test_slim_to_half(): onnxslim.slim(parsed(IDLE), dtype="fp16")
def test_slim():
    onnx.save(parsed(IDLE), "in.onnx")
    onnxslim.slim("in.onnx", "out.onnx")
"""
    inner_run(with_a_module(test), "--equiv", "--equiv-json=report.json")
    assert [(result["pass"], result["verdict"]) for result in results()] == [
        ("onnxscript.optimizer.optimize", "equivalent"),
        ("onnxscript.rewriter.rewrite(no_relu)", "different"),
        ("onnxscript.rewriter.RewriteRuleSet.apply_to_model(no_relu)", "different"),
        ("onnxsim.simplify", "equivalent"),
        ("onnxsim.simplify", "skipped"),
        ("onnxslim.slim", "equivalent"),
        ("onnxslim.slim", "skipped"),
    ]


def test_a_large_model_is_counted_and_not_checked():
    folder = with_a_module("from project import *\ndef test(): drop_relu(with_fresh_weights())")
    run = inner_run(folder, *FLAGS, "--equiv-max-mb=0.01")
    assert run.exit_code == 0
    assert "not judged, 1 call: the model is larger than --equiv-max-mb" in run.output


def test_a_run_that_judged_nothing_says_so():
    run = inner_run(with_a_module("from project import *\ndef test(): drop_relu(twice())"), *FLAGS)
    assert run.exit_code == 0
    assert "NOTHING WAS JUDGED" in run.output
