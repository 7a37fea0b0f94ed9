"""Keeps account of what the inputs so far could have shown."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from equiv.graph.hashes import digest
from equiv.oracle.gaps import Gap, rms, thinned
from equiv.oracle.judgement import Judgement, finite_or_none
from equiv.tolerance import Feeds, epsilon, fixed_rule, is_float
from equiv.verdict import Measurement

SHARP = 1e-2  # the coarsest resolution that counts as evidence, in float32
_SHARP_IN_EPS = 64
_FIRST_MEASURED = 2
_KEPT_INPUTS, _KEPT_DROWNED = 4, 12
_RECORD, _ROOM = 2, 4
_SUGGESTION_MARGIN = 2


@dataclass
class OutputEvidence:
    resolution: float = math.inf
    sharp_enough: float = SHARP
    # Up to two distinct finite values of the output; one means that it never responded.
    seen: set[str] = field(default_factory=set)
    exact: bool = True


class Evidence:
    def __init__(self, *, thrifty: bool, costly: bool, measure: bool) -> None:
        """A `thrifty` search measures noise only on inputs whose gap sets a record, or breaks the fixed rule."""
        self._thrifty, self._to_measure = thrifty, _FIRST_MEASURED if measure else 0
        self.outputs: dict[str, OutputEvidence] = {}
        self.ordinary: list[Feeds] = []
        self.drowned: list[Feeds] = []  # a fault that needs one of these can show only between inner tensors
        self.worst: Judgement | None = None
        self.worst_feeds: Feeds | None = None
        self._worst_size = -1.0
        self._costly = thrifty and costly
        self._explained: dict[str, list[float]] = {}
        self._records: dict[str, float] = {}
        self._rtol, self._atol, self._unit_atol = 0.0, 0.0, 0.0
        self._whole_numbers_moved = False

    def worth_noise(self, gaps: Sequence[Gap], breaks_the_rule: bool) -> bool:
        if breaks_the_rule:
            return not (self._costly and all(self._is_usual(gap) for gap in gaps if gap.open.size))
        if self._to_measure and (not self._thrifty or any(gap.open.size for gap in gaps)):
            self._to_measure -= 1
            return True
        sizes = {gap.name: _relative(gap) for gap in gaps if gap.open.size}
        blurred = any(self.outputs[n].resolution > self.outputs[n].sharp_enough for n in sizes if n in self.outputs)
        if not self._thrifty or (blurred and len(self.ordinary) < _KEPT_INPUTS):
            return bool(sizes)
        records = {name: size for name, size in sizes.items() if size > _RECORD * self._records.get(name, 0)}
        self._records |= records
        return bool(records)

    def _is_usual(self, gap: Gap) -> bool:
        """No larger than what noise has explained, with room to spare, on most inputs so far."""
        explained = self._explained.get(gap.name, [])
        return len(explained) >= _FIRST_MEASURED and _relative(gap) <= _RECORD * statistics.median_low(explained)

    def add(self, feeds: Feeds, judgement: Judgement, *, unit_scale: bool, plain: bool) -> None:
        """Takes in an input on which the graphs agreed. A `plain` one is fit to check stretches with."""
        if judgement.edge:
            return
        if (plain and len(self.ordinary) < _KEPT_INPUTS) or not self.ordinary:
            self.ordinary.append(feeds)
        elif len(self.drowned) < _KEPT_DROWNED and any(gap.is_chaotic and gap.size.any() for gap in judgement.gaps):
            self.drowned.append(feeds)
        for gap in judgement.gaps:
            self._add_output(gap)
            self._add_tolerance(gap, unit_scale)
        size = max((_relative(gap) for gap in judgement.gaps), default=0)
        if self.worst is None or (judgement.noise is not None, size) > (self.worst.noise is not None, self._worst_size):
            self.worst, self.worst_feeds, self._worst_size = replace(judgement, gaps=()), feeds, size

    def _add_output(self, gap: Gap) -> None:
        entry = self.outputs.setdefault(gap.name, OutputEvidence())
        entry.exact &= not gap.size.any()
        if is_float(gap.a.dtype):
            entry.sharp_enough = max(SHARP, _SHARP_IN_EPS * epsilon(gap.a.dtype))
        if gap.resolution is not None:
            entry.resolution = min(entry.resolution, gap.resolution)
            if self._costly and gap.size.any() and not gap.open.size and gap.size.max() * _ROOM < gap.noise.max():
                self._explained.setdefault(gap.name, []).append(_relative(gap))
        if len(entry.seen) < 2 and gap.a.size and np.isfinite(gap.magnitude()).any():
            # The distinct values, since a saturated output still grows with the batch.
            entry.seen.add(
                digest(np.unique(thinned(gap.a).astype(str if gap.a.dtype.kind == "O" else float)).tobytes())
            )
            if gap.a.dtype.kind == "b" and gap.a.any() and not gap.a.all():
                entry.seen.add("both")

    def _add_tolerance(self, gap: Gap, unit_scale: bool) -> None:
        if not is_float(gap.a.dtype):
            self._whole_numbers_moved |= bool(gap.size.any())
        elif gap.size.any():
            rtol = min(fixed_rule(gap.a.dtype)[1], 100 * epsilon(gap.a.dtype))
            rtol = 10.0 ** math.floor(math.log10(rtol)) if rtol else 0
            self._rtol = max(self._rtol, rtol)
            with np.errstate(all="ignore"):
                needed = float(np.nanmax(gap.size - rtol * gap.magnitude(), initial=0))
            self._atol = max(self._atol, needed)
            self._unit_atol = max(self._unit_atol, needed if unit_scale else 0)

    def measurement(self) -> Measurement:
        measured = self.worst.measurement() if self.worst else Measurement()
        if self._whole_numbers_moved or not self.worst:  # the fixed rule is exact for integers, so none would hold
            return measured
        return replace(
            measured,
            suggested_atol=_rounded_up(_SUGGESTION_MARGIN * self._atol),
            suggested_rtol=self._rtol,
            unit_scale_atol=_rounded_up(_SUGGESTION_MARGIN * self._unit_atol),
        )


def _relative(gap: Gap) -> float:
    largest = float(gap.size.max(initial=0))
    return largest and largest / (rms(thinned(gap.magnitude())) or 1e-300)


def _rounded_up(figure: float) -> float | None:
    if not figure or finite_or_none(figure) is None:
        return finite_or_none(figure)
    unit = 10.0 ** math.floor(math.log10(figure))
    return float(f"{math.ceil(figure / unit) * unit:.0e}")
