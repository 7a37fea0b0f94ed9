"""A finding says when its witness is one that the original's own declarations rule out."""

import pytest
from support import compared, model

import equiv

SUM = "g (float[N] x, float[M] z) => (float[{}] y) {{ y = Add(x, z) }}"
NOTE = "the original contradicts its own declared output shape"


def test_a_witness_that_breaks_the_declared_shape_is_said_to():
    trusting = "g (float[N] x, float[M] z) => (float[N] y) { s = Shape(x)  t = Add(x, z)  y = Reshape(t, s) }"
    result = compared(SUM.format("N"), trusting)
    assert result.verdict == "different"
    assert any(NOTE in note and "'y' is declared float[N] with N = 1" in note for note in result.notes)


def test_a_witness_that_keeps_to_it_is_not():
    result = compared(SUM.format("K"), SUM.format("K").replace("Add", "Sub"))
    assert result.verdict == "different"
    assert not any(NOTE in note for note in result.notes)


@pytest.mark.parametrize(
    ("field", "lack"), [("opset_import", "names no opset"), ("graph", "holds no graph with outputs")]
)
def test_a_model_in_memory_is_never_called_truncated(field, lack):
    hollow = model(SUM.format("K"))
    hollow.ClearField(field)
    with pytest.raises(equiv.EquivError, match=f"it {lack}$"):
        compared(hollow, hollow)
