"""Finds the later layers that undo one's difference, as where a scale has moved on to the next weights."""

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from equiv.lossy.codes import dtype_of
from equiv.lossy.layer import Span
from equiv.lossy.meter import Meter
from equiv.ops.interval import REALS
from equiv.runtime.backend import RuntimeFailure
from equiv.search.conversion.layers import Layers
from equiv.tolerance import Array, Feeds

_MOST_OPENED = 16  # layers; a scale that moves from V to the output projection passes about ten
# A shift that a layer undoes takes its square off the layer's squared gap, and any other adds it. A share of that
# must show, and so many deviations of what chance does.
_UNDONE, _DEVIATIONS = 0.25, 2.5

Fed = Callable[[Span], tuple[Meter, list[Feeds]]]


class _Joined(Enum):
    PASSES = auto()
    CARRIES_ON = auto()
    WORSE = auto()


def made_up_for(layers: Layers, span: Span, fed: Fed, *, is_guess: bool) -> list[Span]:
    """Those layers, with the cuts before them given up; or none, with nothing changed.

    Each must come nearer to the original than it does alone, or it might only dilute a fault. A cut that is a guess
    needs no such proof. `fed` gives a layer's meter, and its operands on the input on which `span` failed.
    """
    before, order = layers.opened, {entry: at for at, entry in enumerate(layers.spans)}
    pending, passed = [span], []
    while pending:
        current = pending.pop(0)
        outcome = _Joined.CARRIES_ON if current is span else _joined(layers, before, current, fed, is_guess)
        if outcome is _Joined.PASSES:
            passed.append(current)
            continue
        is_last = current.is_output or not set(current.results).isdisjoint(layers.outputs)
        if outcome is _Joined.WORSE or is_last or len(layers.opened - before) >= _MOST_OPENED:
            layers.opened = before
            return []
        layers.opened |= set(current.results)
        pending = sorted({*pending, *layers.readers(current)} & order.keys(), key=order.__getitem__)
    return passed


def _joined(layers: Layers, before: frozenset[str], span: Span, fed: Fed, is_guess: bool) -> _Joined:
    try:
        meter, (operands,) = fed(span)
        if not is_guess and all(dtype_of(layers.original, name) in REALS for name in span.results):
            if (gap := meter.gap(operands)) is None:
                return _Joined.CARRIES_ON
            alone, has_weights = _alone(layers, before, span, fed)
            if alone is not None:
                shift, fall = np.square(gap - alone).sum(), np.square(alone).sum() - np.square(gap).sum()
                if fall <= max(_UNDONE * shift, _DEVIATIONS * 2 * math.sqrt(shift * np.square(gap).mean())):
                    return _Joined.WORSE if has_weights and fall < -_UNDONE * shift else _Joined.CARRIES_ON
        losses = meter.read(operands, meter.before.run(operands)).losses
    except RuntimeFailure:
        return _Joined.WORSE
    return _Joined.PASSES if all(loss.ratio <= 1 for loss in losses) else _Joined.CARRIES_ON


def _alone(layers: Layers, before: frozenset[str], span: Span, fed: Fed) -> tuple[Array | None, bool]:
    """The layer's gap behind its own cuts, if it runs there, and whether it has converted weights."""
    opened, layers.opened = layers.opened, before
    try:
        meter, (operands,) = fed(span)
        return meter.gap(operands), any(weight.stored.array.ndim > 1 for weight in meter.weights)
    except RuntimeFailure:
        return None, False
    finally:
        layers.opened = opened
