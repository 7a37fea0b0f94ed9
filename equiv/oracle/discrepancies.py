"""Picks, from the gaps of one input, what a report shows of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from equiv.observation import Discrepancy, Observation, Symptom
from equiv.oracle.gaps import MARGIN, Gap, leaves
from equiv.tolerance import Array, Feeds, excerpt
from equiv.verdict import Measurement, Mismatch

_PLOTTED = 300  # points, enough to show a trend

# Each gap, with some of its elements by their flat indices.
Suspects = Sequence[tuple[Gap, Array]]


def finite_or_none(figure: float | None) -> float | None:
    return float(figure) if figure is not None and np.isfinite(figure) else None


def pointing_at(symptom: Symptom, message: str, suspects: Suspects) -> Discrepancy | None:
    """It shows the worst of the suspect elements, if there is any."""
    if not (suspects := [pair for pair in suspects if pair[1].size]):
        return None
    gap, among = max(suspects, key=lambda pair: pair[0].size[pair[1]].max())
    at = int(among[np.argmax(gap.size[among])])
    index = tuple(int(entry) for entry in np.unravel_index(at, gap.a.shape))
    mismatch = Mismatch(gap.name, index, str(gap.a[index]), str(gap.b[index]), len(among), gap.a.size)
    plotted = np.union1d(np.linspace(0, gap.a.size - 1, min(gap.a.size, _PLOTTED)).astype(int), [at])
    points = zip(gap.noise[plotted].tolist(), gap.size[plotted].tolist(), strict=True)
    scatter = tuple((float(f"{x:.3g}"), float(f"{y:.3g}")) for x, y in points if math.isfinite(x + y))
    excerpts = excerpt(gap.a), excerpt(gap.b)
    return Discrepancy(symptom, message, mismatch, _measured(gap, at), scatter=scatter, excerpts=excerpts)


def on_input(observation: Observation, feeds: Feeds) -> Observation:
    return replace(observation, feeds=feeds, input_shapes=shapes_of(feeds))


def shapes_of(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in leaves(feeds).items()}


def widest(gaps: Sequence[Gap]) -> Measurement:
    gap = max((gap for gap in gaps if gap.a.size), key=lambda gap: gap.size.max(), default=None)
    if gap is None:
        return Measurement(gap=0.0)
    return _measured(gap, int(np.argmax(gap.size if gap.size.any() else gap.noise)))


def _measured(gap: Gap, at: int) -> Measurement:
    if gap.resolution is None or gap.is_presumed_rounding:
        return Measurement(finite_or_none(gap.size[at]))
    size, noise = float(gap.size[at]), float(gap.noise[at])
    ratio, smallest_fault = finite_or_none(size / noise if noise else None), finite_or_none(MARGIN * gap.resolution)
    return Measurement(finite_or_none(size), finite_or_none(noise), ratio, smallest_fault)
