"""The noise of a module that has no graph to stand in for it."""

from collections.abc import Collection, Iterator

import numpy as np

from equiv.oracle.gaps import Leaves, leaves
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Feeds


class ModuleNoise:
    """It answers as `Noise` does."""

    def __init__(self, side: Side) -> None:
        self._side, self._rng = side, np.random.default_rng(0)
        self.operators: list[str] = []
        self.problem: str | None = None

    def runs(self, feeds: Feeds, outputs: Leaves, count: int) -> Iterator[tuple[Leaves, Leaves]]:
        yield from ((outputs, noisy) for _ in range(count) if (noisy := self.run(feeds)) is not None)

    def run(self, feeds: Feeds, only: Collection[str] | None = None) -> Leaves | None:
        assert self._side.function
        try:
            values = self._side.function.noisy(feeds, self._rng)
        except RuntimeFailure:
            return None
        return leaves({name: values[name] for name in self._side.outputs})
