"""Picks the inputs on which noise is measured, where the plan cannot afford it on all."""

import statistics
from collections.abc import Sequence

from equiv.effort import NoisePlan
from equiv.oracle.gaps import Gap

_ROOM = 4  # a gap is a precedent if noise explained it so many times over


class Thrift:
    def __init__(self, plan: NoisePlan) -> None:
        self._plan, self._first_inputs, self._first_gaps = plan, plan.first_inputs, plan.first_gaps
        self._records: dict[str, float] = {}
        self._precedents: dict[str, list[float]] = {}
        self.unmeasured = 0  # inputs with a gap
        self.presumed = 0  # to be rounding

    def worth_noise(self, gaps: Sequence[Gap], breaks_the_rule: bool) -> bool:
        sizes = {gap.name: gap.relative for gap in gaps if gap.open.size}
        if breaks_the_rule:
            is_worth = not all(self._has_a_precedent(name, size) for name, size in sizes.items())
        elif self._first_inputs:
            self._first_inputs, is_worth = self._first_inputs - 1, True
        elif sizes and self._first_gaps:
            self._first_gaps, is_worth = self._first_gaps - 1, True
        else:
            factor = self._plan.record_factor
            records = {name: size for name, size in sizes.items() if size >= factor * self._records.get(name, 0)}
            self._records |= records
            is_worth = bool(records)
        return is_worth

    def learn(self, gaps: Sequence[Gap]) -> None:
        """From a comparison that showed no fault."""
        self.unmeasured += any(gap.open.size and gap.resolution is None for gap in gaps)
        self.presumed += any(gap.is_presumed_rounding and gap.size.any() for gap in gaps)
        for gap in gaps:
            is_explained = gap.resolution is not None and gap.size.any() and not gap.open.size
            if is_explained and gap.size.max() * _ROOM < gap.noise.max():
                self._precedents.setdefault(gap.name, []).append(gap.relative)

    def _has_a_precedent(self, name: str, size: float) -> bool:
        explained = self._precedents.get(name, [])
        if len(explained) < self._plan.precedents:
            return False
        return size <= self._plan.record_factor * statistics.median_low(explained)
