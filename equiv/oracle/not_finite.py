"""Sorts the elements that differ where the original is NaN or Inf, by how it came to be so."""

from collections.abc import Iterator, Sequence

import numpy as np

from equiv.observation import Discrepancy, Provenance, Symptom
from equiv.oracle.discrepancies import pointing_at
from equiv.oracle.gaps import Gap, leaves
from equiv.oracle.taint import Taint
from equiv.tolerance import Feeds, is_float, limits, widened

_WHERE = "the outputs differ where the original is NaN or Inf"


def where_the_original_is_not_finite(
    taint: Taint, feeds: Feeds, provenance: Provenance, gaps: Sequence[Gap], must_keep_nan: bool
) -> Iterator[Discrepancy | None]:
    """A rewrite `must_keep_nan` that the graph holds. Another runtime need not: few operators define it."""
    spoilt = None if provenance.oddity or provenance.has_nan_or_inf else taint.spoilt(feeds)
    overflow = taint.of_spoilt(feeds, spoilt, infinities=True) if spoilt else {}
    floats = [widened(value) for value in leaves(feeds).values() if is_float(value.dtype)]
    fed_nan, fed_inf = (any(test(value).any() for value in floats) for test in (np.isnan, np.isinf))
    for gap in (gap for gap in gaps if gap.aside.size):
        a, b = (widened(side).reshape(-1)[gap.aside] for side in (gap.a, gap.b))
        neither = ~np.isfinite(a) & ~np.isfinite(b)
        reached = overflow.get(gap.name, np.zeros(gap.a.size, bool))[gap.aside]
        is_plain = np.abs(b) < limits(gap.a.dtype)[1] / 2
        if spoilt == []:  # no node made it, so the graph holds this value on purpose
            yield pointing_at(
                Symptom.CONSTANT_LOST, _WHERE, [(gap, gap.aside[is_plain & (must_keep_nan | ~np.isnan(a))])]
            )
            neither[:] = False
        passed_on = is_plain & np.where(np.isnan(a), fed_nan, fed_inf)
        for symptom, message, among in (
            (Symptom.INPUT_LOST, _WHERE, passed_on),
            (Symptom.ORIGINAL_NOT_FINITE, _WHERE, ~(neither | reached)),
            (Symptom.NEITHER_FINITE, "the outputs differ where both are NaN or Inf", neither),
            (Symptom.ORIGINAL_OVERFLOWS, "the outputs differ where the original overflows", reached),
        ):
            yield pointing_at(symptom, message, [(gap, gap.aside[among])])
