"""A gap is held against noise as a whole, at each index and in patterns."""

import itertools

import numpy as np
import pytest
from support import normal

from equiv.lossy.excess import FEWEST_RUNS, MOST_RUNS, Excess

SHAPE = (48, 40)
SIGNAL, ROUNDING = normal(*SHAPE, seed=100), normal(*SHAPE, seed=101)


def judged(gap):
    """Against noise of size 1. The ratio, the form, and the noisy runs that it took."""
    excess = Excess(SIGNAL, gap, np.zeros(()), normal(*SHAPE))
    for runs in itertools.count(1):
        if excess.is_settled:
            return *excess.worst(), runs
        excess.allow(normal(*SHAPE, seed=runs))


def test_plain_rounding_is_cleared_by_the_fewest_runs():
    ratio, _, runs = judged(0.58 * ROUNDING)
    assert (ratio, runs) == (pytest.approx(0.3, abs=0.03), FEWEST_RUNS)


@pytest.mark.parametrize(
    ("gap", "form"),
    [
        (4 * ROUNDING, "throughout"),
        (0.2 * ROUNDING + SIGNAL, "wrong scale"),
        (0.2 * ROUNDING + normal(40, seed=102), "alike all along axis 0"),
        (ROUNDING * np.where(np.arange(40) == 3, 4, 0.5), "at one index of axis 1"),
        (np.where(np.arange(SIGNAL.size).reshape(SHAPE) == 77, 12, 0.5 * ROUNDING), "in a few elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_by_its_form_after_all_the_runs(gap, form):
    ratio, found, runs = judged(gap)
    assert (ratio > 1, runs) == (True, MOST_RUNS)
    assert form in found


def test_a_small_pattern_may_be_rounding_that_points_one_way():
    assert judged(0.5 * ROUNDING + 0.3)[0] <= 1


def test_a_nan_is_never_cleared():
    assert judged(np.full(SHAPE, np.nan))[0] > 1
