"""Moves an input downhill until a branch's condition holds."""

import math
from collections.abc import Callable

import numpy as np

from equiv.inputs.constrain import allows
from equiv.inputs.domain import Domain, Role
from equiv.tolerance import Array, Feeds, is_float, is_integer, limits

_MOVABLE = (Role.FREE, Role.RANGE, Role.FINITE, Role.DIVISOR, Role.INDEX)
_TRIES_PER_DIRECTION = 8


def steered(start: Feeds, distance: Callable[[Feeds], float], domain: Domain, runs: int, seed: int) -> Feeds | None:
    """An input at distance 0, by Newton steps along shifts, scalings and random directions."""
    rng = np.random.default_rng(seed)
    names = [
        name
        for name, value in start.items()
        if isinstance(value, np.ndarray) and value.size and domain.values[name].role in _MOVABLE
        if is_float(value.dtype) or is_integer(value.dtype)
    ]
    feeds, best = start, distance(start)
    for turn in range(runs // _TRIES_PER_DIRECTION if names and math.isfinite(best) else 0):
        name = names[turn % len(names)]
        origin = feeds[name].astype(np.float64)
        direction = _direction(turn // len(names), origin, rng)
        # (step, distance) pairs; each new step is where the line through the last two reaches zero.
        previous, step = (0.0, best), 1.0
        for _ in range(_TRIES_PER_DIRECTION):
            moved = _as_type(origin + step * direction, feeds[name].dtype)
            candidate = feeds | {name: moved}
            found = distance(candidate) if allows(domain.values[name], moved) else math.inf
            if found == 0:
                return candidate
            if found < best:
                feeds, best = candidate, found
            if not math.isfinite(found):
                step = -step / 2
            elif found == previous[1]:
                step *= -8
            else:
                overshoot = 1 + 1e-3 * rng.random() * (turn % 2)
                leap = -found * (step - previous[0]) / (found - previous[1]) * overshoot
                previous, step = (step, found), step + leap
    return None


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
