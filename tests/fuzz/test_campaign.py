import runpy
from pathlib import Path

import pytest
from support import DROP_RELU, ROOT, operators, run_for_results, run_script

TEN = ROOT / "tests/fuzz/ten_passes.py"
RULES = list(runpy.run_path(str(TEN))["RULES"])


def fuzz(spec, seconds, *flags):
    return run_for_results("fuzz", "--passes", spec, "--time", seconds, "--providers", "cpu", *flags)


def test_a_wrong_pass_is_found_from_nothing_and_reduced():
    Path("mine.py").write_text(DROP_RELU)
    done, (result,) = fuzz("mine.py:drop_relu", 60, "--no-corpus")
    assert (done.returncode, result["culprit"], operators(f"{result['reproducer']}/original.onnx")) == (
        1,
        "mine.py:drop_relu",
        ["Relu"],
    )
    assert result["graphs"] >= result["fired"] >= 1
    assert run_script(result["reproducer"]).returncode == 1


def test_a_pass_that_never_fires_is_inconclusive():
    Path("mine.py").write_text("def identity(model): return model")
    done, (result,) = fuzz("mine.py:identity", 2)
    assert (done.returncode, result["verdict"], result["fired"], result["graphs"] > 0) == (3, "inconclusive", 0, True)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_a_pass_that_lacks_a_precondition_is_caught(rule):
    _, (result,) = fuzz(f"{TEN}:wrong_{rule}", 200)
    assert result["verdict"] == "different"


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["equiv:all", *(f"{TEN}:right_{rule}" for rule in RULES)], ids=["own", *RULES])
def test_its_corrected_form_and_our_own_passes_are_not(spec):
    done, results = fuzz(spec, 20)
    assert done.returncode != 1, done.stdout
    assert sum(result["fired"] for result in results)
