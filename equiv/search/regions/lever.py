"""Finds the one element of a region's free operands that brings a gap about, so that inputs can be steered to it."""

from collections.abc import Sequence

import numpy as np

from equiv.oracle.gaps import distance
from equiv.oracle.oracle import Oracle
from equiv.runtime.backend import RuntimeFailure
from equiv.search.regions.trial import Lever
from equiv.tolerance import Array, Feeds, is_float


def lever_of(oracle: Oracle, real: Feeds, free: Feeds, names: Sequence[str]) -> Lever | None:
    """The versions agree on `real` and differ on `free`. Of the free elements, the half that does more is kept."""

    def gap_with(name: str, places: Array) -> float:
        operand = real[name].copy()
        operand.reshape(-1)[places] = free[name].reshape(-1)[places]
        try:
            a, b = (side.run(real | {name: operand}) for side in (oracle.original, oracle.optimized))
        except RuntimeFailure:
            return 0
        alike = (result for result in a if result in b and a[result].shape == b[result].shape)
        return max((float(distance(a[result], b[result]).max(initial=0)) for result in alike), default=0)

    floats = [name for name in names if is_float(real[name].dtype) and real[name].size]
    everywhere = {name: np.arange(real[name].size) for name in floats if real[name].shape == free[name].shape}
    if not everywhere:
        return None
    name = max(everywhere, key=lambda name: gap_with(name, everywhere[name]))
    places = everywhere[name]
    while len(places) > 1:
        places = max(np.array_split(places, 2), key=lambda half: gap_with(name, half))
    return Lever(name, int(places[0]))
