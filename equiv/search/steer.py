"""Moves an input downhill until an inner tensor holds a wanted value."""

import math
from collections.abc import Callable

import numpy as np

from equiv.inputs.constrain import allows
from equiv.inputs.domain import Domain
from equiv.ops.demands import Role
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Array, Feeds, is_float, is_integer, limits

_MOVABLE = (Role.FREE, Role.RANGE, Role.FINITE, Role.DIVISOR, Role.INDEX)
_TRIES_PER_DIRECTION = 8  # Newton's steps; on a piecewise linear path two or three arrive
_NEAR_ENOUGH = 1e-7  # of the value, which is about what float32 can tell


def steered(
    start: Feeds, probe: Callable[[Feeds], Feeds], tensor: str, value: float, domain: Domain, runs: int
) -> Feeds:
    """The nearest that Newton's steps get, along shifts, scalings and random directions."""

    def miss(feeds: Feeds) -> float:
        """By how much the nearest element is above the value."""
        try:
            gaps = np.nan_to_num(np.ravel(probe(feeds)[tensor]).astype(float) - value, nan=math.inf)
            return float(gaps[np.argmin(abs(gaps))])
        except (RuntimeFailure, ValueError):
            return math.inf

    rng = np.random.default_rng(0)
    names = [
        name
        for name, array in start.items()
        if isinstance(array, np.ndarray) and array.size and domain.values[name].role in _MOVABLE
        if is_float(array.dtype) or is_integer(array.dtype)
    ]
    feeds, best = start, miss(start)
    for turn in range(runs // _TRIES_PER_DIRECTION if names and math.isfinite(best) else 0):
        name = names[turn % len(names)]
        origin = feeds[name].astype(np.float64)
        direction = _direction(turn // len(names), origin, rng)
        # (step, miss) pairs; each new step is where the line through the last two reaches zero.
        previous, step = (0.0, best), 1.0
        for _ in range(_TRIES_PER_DIRECTION):
            if abs(best) <= _NEAR_ENOUGH * abs(value):
                return feeds
            candidate = feeds | {name: _as_type(origin + step * direction, feeds[name].dtype)}
            found = miss(candidate) if allows(domain.values[name], candidate[name]) else math.inf
            if abs(found) < abs(best):
                feeds, best = candidate, found
            if not math.isfinite(found):
                step = -step / 2
            elif found == previous[1]:
                step *= -8
            else:
                previous, step = (step, found), step - found * (step - previous[0]) / (found - previous[1])
    return feeds


def _direction(turn: int, origin: Array, rng: np.random.Generator) -> Array:
    if turn % 4 == 0:
        return np.ones_like(origin)
    if turn % 4 == 1 and origin.any():
        return origin
    noise = np.asarray(rng.standard_normal(origin.shape))
    return noise if turn % 4 == 2 else np.asarray(noise * (rng.random(origin.shape) < 2 / origin.size))


def _as_type(values: Array, dtype: np.dtype[np.generic]) -> Array:
    low, high = limits(dtype)
    values = np.nan_to_num(values).clip(max(low, -1e18), min(high, 1e18))
    return np.asarray(values if is_float(dtype) else np.rint(values)).astype(dtype)
