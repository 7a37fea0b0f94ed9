import numpy as np
import pytest
from onnx.parser import parse_model
from onnx.reference import ReferenceEvaluator
from support import compared, normal

from equiv.testing import corpus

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


def test_the_gradient_is_that_of_its_convtranspose():
    (entry,) = corpus("field/convtranspose_gradient")
    text = "\n".join(line for line in entry.path.read_text().splitlines() if not line.startswith("#"))
    x, w, dy = normal(4, 8, 16, 16), normal(8, 8, 3, 3), normal(4, 8, 18, 18)
    y, dx, dw, _ = ReferenceEvaluator(parse_model(text)).run(None, {"x": x, "w": w, "dy": dy})
    # ConvTranspose is linear in each operand, so the gradient times the operand is the loss itself.
    assert [np.vdot(x, dx), np.vdot(w, dw)] == pytest.approx([np.vdot(y, dy)] * 2, rel=1e-3)


def test_the_suggested_tolerance_holds_and_comes_with_its_reason():
    pair = "corpus:field/convtranspose_gradient", "corpus:field/convtranspose_gradient_rewritten"
    measured = compared(*pair).measurement
    assert measured.noisiest_operator in ("Conv", "ReduceSum")  # both sum over a thousand terms
    assert 1e-6 < measured.unit_scale_atol < 1e-2
    assert compared(*pair, atol=measured.suggested_atol, rtol=measured.suggested_rtol).verdict != "different"
    assert compared(*pair, atol=measured.suggested_atol / 100, rtol=measured.suggested_rtol).verdict == "different"
