"""Bounds a proof by counted work rather than by the clock, so that verdicts repeat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# A step is one node evaluated or one term rewritten, some tens of microseconds; or this many elements of constants.
_ELEMENTS_PER_STEP = 4000
# About ten seconds, and then so much for each node. The largest of the benchmark's proofs takes a third of this.
BASE_STEPS, STEPS_PER_NODE = 300_000, 100
MAX_ELEMENTS = 2**26  # of one constant that is computed; folding holds a few copies of it in float64


class GaveUp(Exception):
    """The limit of effort is reached."""


class Fuel:
    def __init__(self, nodes: int) -> None:
        self.limit, self.spent = BASE_STEPS + STEPS_PER_NODE * nodes, 0

    def spend(self, steps: int = 1, elements: int = 0) -> None:
        self.spent += steps + elements // _ELEMENTS_PER_STEP
        if self.spent > self.limit:
            raise GaveUp

    @contextmanager
    def patience(self, steps: int) -> Iterator[Callable[[], None]]:
        """Leaves the block if so many steps pass without a call of the function that it gives, or at the limit."""
        limit = self.limit

        def renew() -> None:
            self.limit = min(limit, self.spent + steps)

        try:
            with suppress(GaveUp):
                renew()
                yield renew
        finally:
            self.limit = limit
