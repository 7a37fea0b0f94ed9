"""The verdict on one input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equiv.oracle.gaps import MARGIN, Gap
from equiv.tolerance import Array
from equiv.verdict import Kind, Measurement, Mismatch, Verdict


@dataclass(frozen=True)
class Judgement:
    """`inconclusive` means that this input is no evidence either way."""

    verdict: Verdict
    kind: Kind | None = None
    message: str = ""
    mismatch: Mismatch | None = None
    gap: float | None = None
    noise: float | None = None
    gaps: Sequence[Gap] = ()
    edge: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        return self.verdict.severity, list(Kind).index(self.kind) if self.kind else -1

    @property
    def ratio(self) -> float | None:
        return self.gap / self.noise if self.gap is not None and self.noise else None

    @property
    def smallest_fault(self) -> float | None:
        measured = [gap.resolution for gap in self.gaps if gap.resolution is not None]
        return finite_or_none(MARGIN * max(measured)) if measured else None

    def measurement(self) -> Measurement:
        return Measurement(finite_or_none(self.gap), finite_or_none(self.noise), finite_or_none(self.ratio))


def finite_or_none(figure: float | None) -> float | None:
    return float(figure) if figure is not None and np.isfinite(figure) else None


def pointing_at(
    verdict: Verdict, kind: Kind, message: str, suspects: Sequence[tuple[Gap, Array]], gaps: Sequence[Gap]
) -> Judgement:
    """A judgement that shows the worst of the suspect elements."""
    gap, among = max((pair for pair in suspects if pair[1].size), key=lambda pair: pair[0].size[pair[1]].max())
    at = gap.worst(among)
    noise = None if gap.resolution is None else float(gap.noise[at])
    return Judgement(verdict, kind, message, gap.mismatch(among), float(gap.size[at]), noise, gaps)
