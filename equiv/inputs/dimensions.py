"""The kinds of sizes that dynamic dimensions are given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from equiv.inputs.domain import Size, completed

_SMALL = 5  # leaves four sizes past 1, so that dimensions seldom agree by chance
_PROMPT, _LONG_STATE = 37, 300  # past a block of 32 keys and of 256, and still cheap


@dataclass(frozen=True)
class Sizing:
    sizes: Mapping[str, Size]
    pick: int
    rng: np.random.Generator

    @property
    def free(self) -> list[str]:
        return [name for name, size in self.sizes.items() if size.free]

    def nth(self, name: str, count: int) -> int:
        """The dimension's `count`th legal value, or the greatest that is cheap."""
        size = self.sizes[name]
        return min(size.nth(count), max(size.usual, size.low))

    def one_of(self, names: list[str]) -> list[str]:
        return [names[self.pick % len(names)]] if names else []


def choose_sizes(kind: str, sizing: Sizing) -> dict[str, int]:
    chosen = (SIZE_KINDS | STEP_KINDS)[kind](sizing)
    point = completed({name: size.low for name, size in sizing.sizes.items()} | chosen, sizing.sizes)
    return point | chosen


def spanning(spans: Mapping[str, tuple[int, int]], point: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """The least and the greatest of each size, with this point among them."""
    seen = {name: (size, *spans.get(name, ())) for name, size in point.items()}
    return {**spans, **{name: (min(sizes), max(sizes)) for name, sizes in seen.items()}}


def _small(sizing: Sizing) -> dict[str, int]:
    point = {name: sizing.nth(name, int(sizing.rng.integers(2, _SMALL + 1))) for name in sizing.free}
    for name in sizing.free:
        if (size := sizing.sizes[name]).pinned:
            point[name] = int(sizing.rng.integers(size.low, size.usual + 1))
    return point


def _counts(*counts: int) -> Callable[[Sizing], dict[str, int]]:
    def choose(sizing: Sizing) -> dict[str, int]:
        order = sizing.rng.permutation(counts)
        return {name: sizing.nth(name, int(order[at % len(order)])) for at, name in enumerate(sizing.free)}

    return choose


def _equal(sizing: Sizing) -> dict[str, int]:
    count = int(sizing.rng.integers(2, _SMALL))
    return {name: sizing.nth(name, count) for name in sizing.free}


def _large(sizing: Sizing) -> dict[str, int]:
    point = {name: sizing.nth(name, int(sizing.rng.integers(1, 3))) for name in sizing.free}
    return point | {name: sizing.nth(name, int(sizing.rng.integers(17, 71))) for name in sizing.one_of(sizing.free)}


def _longest(sizing: Sizing) -> dict[str, int]:
    bounded_first = sorted(sizing.free, key=lambda name: sizing.sizes[name].high is None)
    if sizing.pick % 3 >= len(bounded_first):  # each has had its turn
        return _large(sizing)
    return {name: sizing.sizes[name].utmost for name in sizing.one_of(bounded_first)}


def _empty(sizing: Sizing) -> dict[str, int]:
    sizes = {name: sizing.sizes[name] for name in sizing.free}
    names = [name for name, size in sizes.items() if size.low == 1 and not size.pinned and not size.never_empty]
    if not sizing.pick % 5 and (states := [name for name in names if sizing.sizes[name].is_state]):
        return _small(sizing) | dict.fromkeys(states, 0)
    if sizing.pick % 4 > len(names):
        return _small(sizing)
    if sizing.pick % 4 == len(names):
        return _small(sizing) | dict.fromkeys(names if len(names) > 1 else [], 0)
    return _small(sizing) | dict.fromkeys(sizing.one_of(names), 0)


def _broadcast(sizing: Sizing) -> dict[str, int]:
    """One dimension is 1 and the rest are not. Those that run at 1 only by broadcasting go first."""
    names = [name for name, size in sizing.sizes.items() if size.also_one]
    names += [name for name in sizing.free if sizing.sizes[name].low == 1]
    return _small(sizing) | dict.fromkeys(sizing.one_of(names), 1)


def _one_step(length: int, state: int) -> Callable[[Sizing], dict[str, int]]:
    def choose(sizing: Sizing) -> dict[str, int]:
        point = {name: sizing.nth(name, 2) for name in sizing.free}
        for name in sizing.free:
            size = sizing.sizes[name]
            if size.is_state or size.is_step:
                wanted = state if size.is_state else length
                point[name] = wanted and min(size.nearest(wanted), size.utmost)
        return point

    return choose


# For a model with a state.
STEP_KINDS = {"prompt": _one_step(_PROMPT, 0), "token": _one_step(1, _LONG_STATE)}
SIZE_KINDS: dict[str, Callable[[Sizing], dict[str, int]]] = {
    "ones": lambda _: {},
    "small": _small,
    "equal": _equal,
    "unequal": _counts(2, 3, 4, 5, 6),
    "odd": _counts(3, 5, 7, 9),
    "broadcast": _broadcast,
    "large": _large,
    "longest": _longest,
    "empty": _empty,
}
