"""The original with some inner tensors replaced, to learn what a gap in them does to the outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from equiv.graph.cut import overridden
from equiv.oracle.gaps import Leaves
from equiv.oracle.side import Side
from equiv.tolerance import Array, Feeds


class Nudged:
    def __init__(self, original: Side, like: Mapping[str, Array], watched: Sequence[str] = ()) -> None:
        """`like` holds a value of each tensor. Those `watched` become outputs too."""
        self._types = {name: value.dtype for name, value in like.items()}
        model = overridden(original.graph.model, like, [*original.outputs, *watched])
        self._side = original.derived(model, "nudged copy")

    def run(self, feeds: Feeds, values: Mapping[str, Array]) -> Leaves:
        return self._side.run(feeds | {name: np.asarray(value, self._types[name]) for name, value in values.items()})
