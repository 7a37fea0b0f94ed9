import pytest
from support import compared

CASES = ["integer_matmul", "near_zero", "fake_quantize", "convtranspose_gradient"]


@pytest.mark.parametrize("case", CASES)
def test_the_correct_rewrite_is_cleared(case):
    result = compared(f"corpus:field/{case}", f"corpus:field/{case}_rewritten")
    assert result.verdict == "equivalent" or result.kind == "edge"


@pytest.mark.parametrize("case", CASES)
def test_the_wrong_twin_is_caught(case):
    assert compared(f"corpus:field/{case}", f"corpus:field/{case}_wrong").label == "different (values)"


def test_a_relative_tolerance_alone_raises_the_false_alarm():
    pair = "corpus:field/integer_matmul", "corpus:field/integer_matmul_rewritten"
    assert compared(*pair, atol=0, rtol=1e-4).verdict == "different"


def test_the_usual_atol_misses_the_fault_near_zero():
    assert compared("corpus:field/near_zero", "corpus:field/near_zero_wrong", atol=1e-6).verdict != "different"


def test_the_suggested_tolerance_holds_and_comes_with_its_reason():
    pair = "corpus:field/convtranspose_gradient", "corpus:field/convtranspose_gradient_rewritten"
    measured = compared(*pair).measurement
    assert measured.noisiest_operator in ("Conv", "ReduceSum")  # both sum over a thousand terms
    assert 1e-6 < measured.unit_scale_atol < 1e-2
    assert compared(*pair, atol=measured.suggested_atol, rtol=measured.suggested_rtol).verdict != "different"
    assert compared(*pair, atol=measured.suggested_atol / 100, rtol=measured.suggested_rtol).verdict == "different"
