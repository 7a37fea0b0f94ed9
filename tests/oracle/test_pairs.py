import pytest
from support import ROOT, compared

# The correct rewrites that earn a warning, and which. Any other warning is a false alarm.
WARNED = {
    "embedding-fused": "drift (edge)",  # refuses negative token ids
    "sigmoid-fuse": "drift (less-stable)",  # the kernel rounds small results to 0
    "topk-after-reassoc": "drift (edge)",  # orders NaN and Inf in another way
    "variance-one-pass": "drift (less-stable)",  # cancels
}
# Only some seeds find these.
SOMETIMES_WARNED = {"logsoftmax-fuse": "drift (edge)", "near-zero-centered-sum": "drift (less-stable)"}


NOT_AN_EDGE = {
    "onnxoptimizer-dup-init-signed-zero": "different (values)",  # the zero's sign flips a finite output
    "ort-matmul-scale-overflow": "different (values)",  # NaN for an input of zeros
    "scale-off-5e-5": "drift (small)",
}


def pairs(label):
    return [
        pytest.param(*sorted(folder.iterdir(), reverse=True), id=folder.name)
        for folder in sorted((ROOT / "tests/pairs" / label).iterdir())
    ]


@pytest.mark.parametrize(("original", "optimized"), pairs("equivalent"))
def test_a_correct_rewrite_is_cleared(original, optimized):
    assert compared(original, optimized).label == WARNED.get(original.parent.name, "equivalent")


@pytest.mark.long
@pytest.mark.parametrize(("original", "optimized"), pairs("equivalent"))
def test_a_correct_rewrite_stays_clear_over_twenty_seeds(original, optimized):
    labels = {seed: compared(original, optimized, seed=seed).label for seed in range(20)}
    assert set(labels.values()) <= {"equivalent", (WARNED | SOMETIMES_WARNED).get(original.parent.name)}, labels


@pytest.mark.parametrize(("original", "optimized"), pairs("different"))
def test_a_fault_is_caught(original, optimized):
    assert compared(original, optimized).verdict == "different"


@pytest.mark.parametrize(("original", "optimized"), pairs("different-if-strict"))
def test_a_fault_at_the_edge_fails_a_strict_check(original, optimized):
    assert compared(original, optimized).label == NOT_AN_EDGE.get(original.parent.name, "drift (edge)")
