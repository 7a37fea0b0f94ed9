import pytest
from support import ROOT, compared


def pairs(label):
    return [
        pytest.param(*sorted(folder.iterdir(), reverse=True), id=folder.name)
        for folder in sorted((ROOT / "tests/pairs" / label).iterdir())
    ]


@pytest.mark.parametrize(("original", "optimized"), pairs("equivalent"))
def test_a_correct_rewrite_is_cleared(original, optimized):
    assert compared(original, optimized).verdict in ("equivalent", "drift")


@pytest.mark.slow
@pytest.mark.parametrize(("original", "optimized"), pairs("equivalent"))
def test_a_correct_rewrite_stays_clear_over_twenty_seeds(original, optimized):
    verdicts = {seed: compared(original, optimized, seed=seed).verdict for seed in range(20)}
    assert set(verdicts.values()) <= {"equivalent", "drift"}, verdicts


@pytest.mark.parametrize(("original", "optimized"), pairs("different"))
def test_a_fault_is_caught(original, optimized):
    assert compared(original, optimized).verdict == "different"


@pytest.mark.parametrize(("original", "optimized"), pairs("different-if-strict"))
def test_a_fault_at_the_edge_is_a_warning(original, optimized):
    assert compared(original, optimized).verdict in ("drift", "different")
