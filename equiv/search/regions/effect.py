"""Puts a region's gap back into the original, to learn whether the outputs depend on it.

A correct rewrite may keep a tensor's name and change its value, so the gap alone convicts nobody.
"""

from collections.abc import Mapping

import numpy as np

from equiv.graph.walk import dependents
from equiv.ledger import Effect
from equiv.ops import record_of
from equiv.oracle.gaps import Gap, Leaves, rms, shifts_between, structural_difference
from equiv.oracle.oracle import Oracle
from equiv.runtime.backend import RuntimeFailure
from equiv.search.nudged import Nudged
from equiv.tolerance import Array, Feeds, is_float, widened

_SHOWS = 3  # times the noise, which a few runs may have met at half its reach
_MAGNIFIED_TO = (0.03, 0.3, 1.0)  # of the tensor's own size
_MAX_MAGNIFICATION = 3000  # beyond this, the rounding within the gap is magnified to the tensor's size too
_NOISE_RUNS = 3  # a whole tensor's shift varies little from run to run


def effect_of(oracle: Oracle, feeds: Feeds, gaps: Mapping[str, Gap]) -> Effect:
    """`gaps` holds the gap at each of some tensors of the original."""
    graph = oracle.original.graph
    after = dependents(graph.proto.graph, gaps, through_shapes=False)
    # A small gap rarely gets past a step, such as Round or ArgMax, and matters all the same.
    steps = [node.input[0] for node in graph.nodes if record_of(node).steps and node.input[0] in after]
    own = {name: gap.a for name, gap in gaps.items()}
    outputs, nudged = oracle.original.run(feeds), Nudged(oracle.original, own, steps)
    base = nudged.run(feeds, own)

    def shifts(before: Leaves, after: Leaves) -> dict[str, float]:
        return shifts_between(*(oracle.padding.blanked(feeds, side) for side in (before, after)))

    def magnified(factor: float) -> Leaves:
        try:
            return nudged.run(feeds, {name: _magnified(gap, factor) for name, gap in gaps.items()})
        except RuntimeFailure:
            return {}

    noisy = [
        shifts(*runs) for runs in oracle.noise.runs(feeds, outputs, _NOISE_RUNS) if not structural_difference(*runs)
    ]
    noise = {name: max((shift[name] for shift in noisy), default=0.0) for name in outputs}
    as_it_is = magnified(1)
    actual, plain = shifts(outputs, oracle.optimized.run(feeds)), shifts(base, as_it_is)
    if any(plain[name] > _SHOWS * max(noise[name], actual[name]) for name in outputs):
        return Effect.SHOWN
    size = max(rms(gap.size) / (rms(gap.magnitude()) or rms(gap.size) or 1) for gap in gaps.values())
    factors = [min(share / size, _MAX_MAGNIFICATION) for share in _MAGNIFIED_TO if 0 < size < share]
    larger = (shifts(base, magnified(factor)) for factor in factors)
    if any(plain.values()) and any(shift[name] > _SHOWS * noise[name] for shift in larger for name in outputs):
        return Effect.WHEN_MAGNIFIED
    everywhere = shifts_between(base, as_it_is)
    is_at_padding = any(everywhere[name] > _SHOWS * max(plain[name], noise[name]) for name in outputs)
    return Effect.AT_PADDING if is_at_padding else Effect.NONE


def _magnified(gap: Gap, factor: float) -> Array:
    """The original's tensor, moved toward the optimized one where the two differ by more than rounding."""
    moved, other = gap.a.copy().reshape(-1), gap.b.reshape(-1)[gap.open]
    if factor != 1 and is_float(gap.a.dtype):
        with np.errstate(all="ignore"):
            other = (widened(moved[gap.open]) * (1 - factor) + widened(other) * factor).astype(gap.a.dtype)
    moved[gap.open] = other
    return moved.reshape(gap.a.shape)
