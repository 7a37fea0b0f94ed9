import pytest
from node_cases import checks
from support import compared

SHARES = 8  # collecting ONNX's cases takes too long to do whenever tests are collected
# Each with its reason.
KNOWN_TO_FALL_SHORT = {}


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_each_operator_is_cleared_when_right_and_caught_when_wrong(share):
    assert len(checks()) > 100 * len(KNOWN_TO_FALL_SHORT)
    results = ((check, compared(check.original, check.optimized)) for check in checks()[share::SHARES])
    short = {check.name: f"{result.label}: {result.message}" for check, result in results if check.falls_short(result)}
    assert {name: why for name, why in short.items() if name not in KNOWN_TO_FALL_SHORT} == {}
