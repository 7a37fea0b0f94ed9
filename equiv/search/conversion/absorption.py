"""Tells whether a layer's loss reaches the model's outputs, by putting it into the original."""

import numpy as np

from equiv.lossy.meter import Loss
from equiv.oracle.gaps import distance, rms, shifts_between
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.search.nudged import Nudged
from equiv.tolerance import Array, Feeds, is_float, limits, widened

_NOISE_RUNS = 3  # a whole tensor's shift varies little from run to run
# Later layers dilute a fault and the declared loss alike. Only a ratio that falls this far shows that one absorbs it.
_ABSORBED = 10
_SINGLE_ROUNDING = 1e-5  # relative, at a model's outputs


def is_absorbed(original: Side, name: str, feeds: Feeds, loss: Loss, like: Array) -> bool:
    """As a mask's penalty is that was capped and still masks. `like` is the tensor as the original has it."""
    if loss.arrays is None or not is_float(like.dtype):
        return False
    expected, result, declared = loss.arrays
    nudged, rng, gap = Nudged(original, {name: like}), np.random.default_rng(0), distance(expected, result)
    local = rms(gap) / rms(np.broadcast_to(declared, expected.shape)) if np.isfinite(gap).all() else np.inf
    # Only the elements that are beyond count: noise on the others would excuse a mask that no longer masks.
    is_beyond = gap.reshape(expected.shape) > declared
    result, declared = np.where(is_beyond, result, expected), declared * is_beyond
    try:
        base = nudged.run(feeds, {name: expected})
        shifts = shifts_between(base, nudged.run(feeds, {name: result}))
        allowed = {output: _SINGLE_ROUNDING * rms(widened(v)) if is_float(v.dtype) else 0 for output, v in base.items()}
        for _ in range(_NOISE_RUNS):
            if all(shifts[output] <= allowed[output] for output in base):
                break
            moved = expected + declared * rng.choice([-1, 1], expected.shape)
            noise = shifts_between(base, nudged.run(feeds, {name: np.clip(moved, *limits(like.dtype))}))
            share = min(1, local / _ABSORBED)
            allowed = {output: max(allowed[output], share * np.nan_to_num(noise[output], posinf=0)) for output in base}
    except RuntimeFailure:
        return False
    return all(shifts[output] <= allowed[output] for output in base)
