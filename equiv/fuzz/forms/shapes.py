"""The ways in which the dimensions of some operands can be 1, equal or distinct."""

from collections.abc import Iterator
from itertools import product

from equiv.ops.tensors import Shape

HIGHEST_RANK = 4
_SIZES = (2, 3, 4, 5)  # from the last axis on, since that is how operands line up

# Each axis has its own size, or 1. There are 31 of these, which is a prime.
_ALIGNED = [
    tuple(reversed(dims))
    for rank in range(HIGHEST_RANK + 1)
    for dims in product(*((size, 1) for size in _SIZES[:rank]))
]


def shapes_for(count: int) -> Iterator[tuple[Shape, ...]]:
    """The smallest first. Any two of the operands meet in every way, though any three do not."""
    if count == 1:
        yield from ((shape,) for rank in range(HIGHEST_RANK + 1) for shape in _partitions(rank))
    elif count:
        # An orthogonal array: modulo a prime, two of the lines `start + k * step` take each pair of values once.
        places = range(len(_ALIGNED))
        ways = (
            tuple(_ALIGNED[(start + k * step) % len(places)] for k in range(count))
            for start, step in product(places, places)
        )
        yield from sorted(ways, key=lambda shapes: sum(map(len, shapes)))


def square(shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """With one size for all axes but those of size 1, which suits operators that do not broadcast."""
    return tuple(tuple(min(size, _SIZES[0]) for size in shape) for shape in shapes)


def _partitions(rank: int) -> list[Shape]:
    """Each axis is 1, or as long as an earlier one, or of a new size."""
    shapes: list[Shape] = [()]
    for _ in range(rank):
        shapes = [(*shape, size) for shape in shapes for size in range(max((1, *shape)) + 1, 0, -1)]
    return shapes
