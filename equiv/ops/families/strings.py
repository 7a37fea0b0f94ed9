"""Operators on text."""

import numpy as np

from equiv.ops.call import Call
from equiv.ops.record import exact, unchanged
from equiv.tolerance import Array


def _without_affix(call: Call, slot: int, wanted: Array) -> Array:
    strip, affix = str.removeprefix if slot else str.removesuffix, call.data(1 - slot).flat[0]
    return np.array([strip(text, affix) for text in wanted], object)


exact("StringConcat", inverse=_without_affix)
exact("StringNormalizer StringSplit", inverse=unchanged, selective=True)
