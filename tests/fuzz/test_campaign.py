from pathlib import Path

import pytest
from support import DROP_RELU, ROOT, operators, run_for_results, run_script

TEN = ROOT / "tests/fuzz/ten_passes.py"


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
def test_passes_that_lack_a_precondition_are_caught():
    _, results = fuzz(",".join(f"{TEN}:wrong_{name}" for name in ("Transpose", "LeakyRelu", "Flatten")), 200)
    assert [result["verdict"] for result in results] == ["different"] * 3


@pytest.mark.slow
def test_their_corrected_forms_and_our_own_passes_are_not():
    done, results = fuzz(",".join(["equiv:all", *(f"{TEN}:right_{name}" for name in ("Transpose", "Flatten"))]), 20)
    assert done.returncode != 1, done.stdout
    assert sum(result["fired"] for result in results)
