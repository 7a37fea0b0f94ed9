"""Moves an input downhill until an inner tensor holds a wanted value."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from equiv.effort import Effort
from equiv.inputs.constrain import allows
from equiv.ops.demands import Role, Values
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Array, Feeds, is_float, is_integer, limits

_MOVABLE = (Role.FREE, Role.RANGE, Role.FINITE, Role.DIVISOR, Role.INDEX)
_TRIES_PER_DIRECTION = 8  # Newton's steps; on a piecewise linear path two or three arrive
_NEAR_ENOUGH = 1e-7  # of the value, which is about what float32 can tell
_NUDGE = 0.05  # of an element's size or of 1, to find a slope: far above rounding, and short of most bends
_LARGEST = 1e18  # which int64 holds

_Miss = Callable[[Feeds], float]


class Setpoint(NamedTuple):
    tensor: str
    value: float
    at: int | None = None  # the element, flat; without it, whichever is nearest


def steered(
    start: Feeds, probe: Callable[[Feeds], Feeds], target: Setpoint, accepted: Mapping[str, Values], effort: Effort
) -> Feeds:
    """The nearest that Newton's steps get: down one element's slope, and along shifts, scalings and random lines."""

    def miss(feeds: Feeds) -> float:
        """By how much the element is above the value."""
        try:
            gaps = np.nan_to_num(np.ravel(probe(feeds)[target.tensor]).astype(float) - target.value, nan=math.inf)
            return float(gaps[np.argmin(abs(gaps)) if target.at is None else target.at])
        except (RuntimeFailure, ValueError, IndexError):
            return math.inf

    rng, names = np.random.default_rng(0), movable(start, accepted)
    feeds, best = start, miss(start)
    turns = effort.steering_runs // _TRIES_PER_DIRECTION if names and math.isfinite(best) else 0
    for turn in range(turns):
        if abs(best) <= _NEAR_ENOUGH * abs(target.value):
            break
        lap, name = turn // len(names), names[turn % len(names)]
        direction = _direction(lap, feeds[name].astype(np.float64), rng)
        if target.at is not None and lap % 4 == 0 and is_float(feeds[name].dtype):
            slopes = _slopes(miss, feeds, name, effort.slope_runs // len(names), rng)
            # Only their signs, which lead to the corner where bounded operands do most.
            direction = -math.copysign(1, best) * np.sign(slopes) if slopes.any() else direction
        feeds, best = _along(miss, feeds, best, name, direction, accepted[name])
    return feeds


def movable(feeds: Feeds, accepted: Mapping[str, Values]) -> list[str]:
    arrays = {name: feeds[name] for name in accepted if isinstance(feeds.get(name), np.ndarray)}
    numbers = (name for name, array in arrays.items() if is_float(array.dtype) or is_integer(array.dtype))
    return [name for name in numbers if arrays[name].size and accepted[name].role in _MOVABLE]


def within(numbers: Array, accepted: Values, dtype: np.dtype[np.generic]) -> Array:
    """The nearest that the type and the domain hold."""
    low, high = limits(dtype)
    numbers = np.nan_to_num(numbers).clip(max(low, accepted.least, -_LARGEST), min(high, accepted.most, _LARGEST))
    if grain := accepted.grain or (0 if is_float(dtype) else 1):
        numbers = np.rint(numbers / grain) * grain
    return np.asarray(numbers).astype(dtype)


def _along(
    miss: _Miss, feeds: Feeds, best: float, name: str, direction: Array, accepted: Values
) -> tuple[Feeds, float]:
    origin, dtype = feeds[name].astype(np.float64), feeds[name].dtype
    # (step, miss) pairs; each new step is where the line through the last two reaches zero.
    previous, step = (0.0, best), 1.0
    for _ in range(_TRIES_PER_DIRECTION):
        candidate = feeds | {name: within(origin + step * direction, accepted, dtype)}
        found = miss(candidate) if allows(accepted, candidate[name]) else math.inf
        if abs(found) < abs(best):
            feeds, best = candidate, found
        if not found:
            break
        if not math.isfinite(found):
            step = -step / 2
        elif found == previous[1]:
            step *= -8
        else:
            previous, step = (step, found), step - found * (step - previous[0]) / (found - previous[1])
    return feeds, best


def _slopes(miss: _Miss, feeds: Feeds, name: str, runs: int, rng: np.random.Generator) -> Array:
    """How the miss responds to each element. Blocks are halved, so that those without a say cost one run."""
    origin = feeds[name].astype(np.float64).reshape(-1)
    nudges = _NUDGE * np.maximum(abs(origin), 1) * rng.uniform(0.5, 1.5, origin.size) * np.where(origin > 0, -1, 1)
    base, slopes, pending = miss(feeds), np.zeros(origin.size), [(0, origin.size)]
    for _ in range(runs):
        if not pending:
            break
        low, high = pending.pop()
        nudged = origin.copy()
        nudged[low:high] += nudges[low:high]
        response = miss(feeds | {name: nudged.reshape(feeds[name].shape).astype(feeds[name].dtype)}) - base
        if response and high - low > 1:
            pending += [(low, (low + high) // 2), ((low + high) // 2, high)]
        elif math.isfinite(response):
            slopes[low:high] = response / nudges[low:high]
    return slopes.reshape(feeds[name].shape)


def _direction(lap: int, origin: Array, rng: np.random.Generator) -> Array:
    """In turn: a shift, a scaling, a random line, and one that moves about two elements."""
    if lap % 4 == 0:
        return np.ones_like(origin)
    if lap % 4 == 1 and origin.any():
        return origin
    noise = np.asarray(rng.standard_normal(origin.shape))
    return noise if lap % 4 == 2 else np.asarray(noise * (rng.random(origin.shape) < 2 / origin.size))
