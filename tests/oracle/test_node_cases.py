import pytest
from node_cases import checks
from support import compared

SHARES = 8  # collecting ONNX's cases takes too long to do whenever tests are collected
KNOWN_TO_FALL_SHORT = {
    "bernoulli:expanded": "the twin draws through another operator, so the draws cannot be shared",
    "bernoulli_seed:expanded": "likewise",
    "hammingwindow:expanded": "the twin does differ: it starts at 0.08, and ONNX Runtime's kernel at 0.087",
    "hammingwindow_symmetric:expanded": "likewise",
    "layer_normalization_2d_axis0:expanded": "the twin's variance cancels, and the original does not run in float64",
    "layer_normalization_2d_axis1:expanded": "likewise",
    "reduce_log_sum_exp_empty_set:expanded": "its input is empty, so no output is ever finite",
}


@pytest.mark.long
@pytest.mark.parametrize("share", range(SHARES))
def test_each_operator_is_cleared_when_right_and_caught_when_wrong(share):
    assert len(checks()) > 100 * len(KNOWN_TO_FALL_SHORT)
    results = ((check, compared(check.original, check.optimized)) for check in checks()[share::SHARES])
    short = {check.name: f"{result.label}: {result.message}" for check, result in results if check.falls_short(result)}
    assert {name: why for name, why in short.items() if name not in KNOWN_TO_FALL_SHORT} == {}
