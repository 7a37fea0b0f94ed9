"""The figures of a result on which the graphs agreed; docs/verdicts.md defines each."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from equiv.ops.record import always
from equiv.oracle.discrepancies import finite_or_none
from equiv.oracle.gaps import MARGIN, Gap, distance, rms, structural_difference
from equiv.oracle.oracle import Oracle
from equiv.search.coverage import Coverage
from equiv.search.pair import Pair
from equiv.tolerance import Feeds, epsilon, fixed_rule, is_float
from equiv.verdict import Claim, Measurement

_SUGGESTION_MARGIN = 2  # so that a test under the suggested rule does not flake
_SUGGESTED_EPSILONS = 100  # as an rtol, which covers a sum of some thousand terms
_LOCAL_RTOL = 1e-4  # a smaller gap between inner tensors is a drift at worst
_TRIED_SINGLY = 4  # operators; among more, halving first saves runs


class Tolerances:
    """The widest gap so far, and a fixed rule that would have let every gap pass."""

    def __init__(self, *, is_absolute: bool) -> None:
        """Under the user's own tolerance the widest gap `is_absolute`. Otherwise one with a ratio goes first."""
        self._is_absolute = is_absolute
        self._widest: tuple[tuple[bool, float], Measurement] = (False, -1), Measurement()
        self._rtol, self._atol, self._unit_atol = 0.0, 0.0, 0.0
        self._whole_numbers_moved = False

    def add(self, gaps: Sequence[Gap], measurement: Measurement, *, unit_scale: bool) -> None:
        relative = max((gap.relative for gap in gaps), default=0)
        size = (False, measurement.gap or 0) if self._is_absolute else (measurement.noise is not None, relative)
        self._widest = max(self._widest, (size, measurement), key=lambda entry: entry[0])
        for gap in (gap for gap in gaps if gap.size.any()):
            if not is_float(gap.a.dtype):
                self._whole_numbers_moved = True
                continue
            rtol = min(fixed_rule(gap.a.dtype)[1], _SUGGESTED_EPSILONS * epsilon(gap.a.dtype))
            rtol = 10.0 ** math.floor(math.log10(rtol)) if rtol else 0
            with np.errstate(all="ignore"):
                needed = float(np.nanmax(gap.size - rtol * gap.magnitude(), initial=0))
            self._rtol, self._atol = max(self._rtol, rtol), max(self._atol, needed)
            if unit_scale:
                self._unit_atol = max(self._unit_atol, needed)

    def measurement(self) -> Measurement:
        measured = replace(self._widest[1], smallest_fault=None)
        if self._whole_numbers_moved or measured.gap is None:  # the fixed rule is exact for integers
            return measured
        return replace(
            measured,
            suggested_atol=_rounded_up(_SUGGESTION_MARGIN * self._atol),
            suggested_rtol=self._rtol,
            unit_scale_atol=_rounded_up(_SUGGESTION_MARGIN * self._unit_atol),
        )


def figures(pair: Pair, coverage: Coverage, measurement: Measurement, region_resolution: float) -> Measurement:
    """`measurement`, with those that take further runs."""
    task, oracle = pair.task, pair.oracle
    if not coverage.ordinary or not pair.changed_outputs or task.settings.fixed_rule_only:
        return measurement
    if pair.proof.claim is Claim.EXACT and not measurement.gap and not task.effort.figure_inputs:
        return measurement
    smallest_fault = _smallest_fault(pair, coverage, region_resolution)
    if task.original_runtime or not task.runtime.provider.is_baseline:
        sides = (oracle.original, oracle.optimized) if task.settings.cross_provider else (oracle.original,)
        for feeds in coverage.ordinary:
            for side in sides:
                oracle.spread(side, feeds, side.run(feeds))
    inputs = coverage.ordinary[: task.effort.noisiest_inputs] if measurement.gap else []
    noisiest = _noisiest_operator(oracle, inputs[0]) if inputs else None
    return replace(measurement, smallest_fault=smallest_fault, noisiest_operator=noisiest, run_to_run=oracle.run_to_run)


def _smallest_fault(pair: Pair, coverage: Coverage, region_resolution: float) -> float | None:
    if any(pair.blindness(coverage, name) for name in pair.changed_outputs):
        return finite_or_none(max(MARGIN * region_resolution, _LOCAL_RTOL))
    resolutions = (entry.resolution for name in pair.changed_outputs for entry in coverage.of(name).values())
    if measured := finite_or_none(MARGIN * max(resolutions, default=math.inf)):
        return measured
    # A search that saw no gap may not have measured any noise yet.
    comparison = pair.oracle.compare(coverage.ordinary[0], runs=1, worth_noise=always(True))
    return comparison.observation.measurement.smallest_fault


def _noisiest_operator(oracle: Oracle, feeds: Feeds) -> str | None:
    """The operator whose noise alone moves the outputs most."""
    operators = oracle.noise.operators
    base = oracle.noise.run(feeds, only=()) if len(operators) > 1 else None

    def spread(group: list[str]) -> float:
        noisy = base and oracle.noise.run(feeds, only=group)
        if not base or not noisy or structural_difference(base, noisy):
            return 0
        return max(rms(distance(value, noisy[name])) for name, value in base.items())

    while len(operators) > _TRIED_SINGLY:
        operators = max(operators[::2], operators[1::2], key=spread)
    return max(operators, key=lambda name: spread([name]), default=None)


def _rounded_up(figure: float) -> float | None:
    if not figure or finite_or_none(figure) is None:
        return finite_or_none(figure)
    unit = 10.0 ** math.floor(math.log10(figure))
    return float(f"{math.ceil(figure / unit) * unit:.0e}")
