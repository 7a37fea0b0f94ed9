"""Sets the part of a gap that rounding the result does not explain against noisy runs of the layer."""

from collections.abc import Iterator

import numpy as np

from equiv.oracle.gaps import MARGIN
from equiv.tolerance import Array

FEWEST_RUNS = 2  # noisy ones, which clear most sound layers
MOST_RUNS = 24  # before a layer is blamed: enough to know a figure's deviation to about 15%
_DEVIATIONS = 6  # of a figure over the noisy runs; a gap made of few independent errors varies that much by chance
# Rounding errors may all point one way, as for equal weights. So a pattern counts only if it alone is about as large
# as the usual loss, which is 0.58 of the declared one.
_PATTERN_SHARE = 0.5
_MOST_OF_IT = 0.85  # a pattern this large holds over 70% of the gap's power, so it is fair to name the gap by it
_NEGLIGIBLE = 0.1  # of the declared loss; a bias is rounded too finely for noisy runs to show


class Excess:
    """All figures are in units of each element's declared loss."""

    def __init__(self, signal: Array, excess: Array, slack: Array, first_noise: Array) -> None:
        self.declared = slack + _rms(first_noise) + np.finfo(np.float32).smallest_subnormal
        self._signal = signal / self.declared
        self._signal /= _rms(self._signal) or 1
        self._names, is_pattern, figures = zip(*self._views(excess), strict=True)
        self._is_pattern, self._figures = np.array(is_pattern), np.array(figures)
        self._noise: list[list[float]] = []
        self.allow(first_noise)

    def allow(self, noise: Array) -> None:
        self._noise.append([figure for _, _, figure in self._views(noise)])

    @property
    def is_settled(self) -> bool:
        return len(self._noise) >= MOST_RUNS or (len(self._noise) >= FEWEST_RUNS and self._ratios(0).max() <= 1)

    def worst(self) -> tuple[float, str]:
        """The ratio of the loss measured to the loss declared, and if it is above 1 the form that the loss takes."""
        ratios = np.nan_to_num(self._ratios(_DEVIATIONS if len(self._noise) >= MOST_RUNS else 0), nan=np.inf)
        # A form is named only if it is most of the loss, or if the loss is not too large as a whole.
        tells = np.where(self._is_pattern, self._figures >= _MOST_OF_IT * self._figures[0], ratios[0] <= 1)
        at = int(np.argmax(np.where(tells & (ratios > 1), ratios, 0)))
        return float(ratios.max() if ratios.max() > 1 else ratios[0]), self._names[at]

    def _ratios(self, deviations: float) -> Array:
        mean, spread = np.mean(self._noise, 0), np.std(self._noise, 0)
        floor = np.maximum(np.where(self._is_pattern, _PATTERN_SHARE * mean[0], 0), _NEGLIGIBLE)
        return np.asarray(self._figures / np.maximum.reduce([MARGIN * mean, mean + deviations * spread, floor]))

    def _views(self, gap: Array) -> Iterator[tuple[str, bool, float]]:
        """Rounding spreads evenly and has no pattern. A wrong scale or zero point has one, and may be no larger."""
        gap = np.asarray(gap / self.declared)
        squares = np.square(gap)
        yield "throughout", False, float(np.sqrt(squares.mean(dtype=np.float64)))
        yield "in a few elements", False, float(np.sqrt(squares.max()))
        yield "in proportion to the result, as from a wrong scale", True, abs(float(np.mean(gap * self._signal)))
        for axis in (axis for axis, size in enumerate(gap.shape) if 1 < size < gap.size):
            others = tuple(other for other in range(gap.ndim) if other != axis)
            yield f"at one index of axis {axis}", False, float(np.sqrt(squares.mean(others).max()))
            yield f"alike all along axis {axis}, as from a wrong zero point or bias", True, _rms(gap.mean(axis))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
