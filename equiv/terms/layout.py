"""Strided layouts: which element of another flat tensor each element of a view is."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from equiv.terms.polynomial import Size, at_least, divided, exact_quotient, product
from equiv.terms.undecided import require
from equiv.tolerance import Array


class Layout(NamedTuple):
    axes: tuple[tuple[Size, Size], ...]  # (extent, stride), the outermost first; a stride of 0 repeats
    offset: Size = 0

    @property
    def extents(self) -> list[Size]:
        return [extent for extent, _ in self.axes]

    @property
    def size(self) -> Size:
        return product(self.extents)

    @property
    def is_prefix(self) -> bool:
        """Whether it takes the first elements in their order."""
        return self.offset == 0 and all(stride == 1 for _, stride in self.axes) and len(self.axes) <= 1


def layout(axes: Iterable[tuple[Size, Size]], offset: Size = 0) -> Layout:
    """With as few axes as it takes, so that one movement has one layout."""
    merged: list[tuple[Size, Size]] = []
    for extent, stride in axes:
        if extent != 1:
            continues = merged and merged[-1][1] == extent * stride
            merged.append((merged.pop()[0] * extent if continues else extent, stride))
    return Layout(tuple(merged), offset)


def strides_of(extents: Sequence[Size]) -> list[Size]:
    return [product(extents[axis + 1 :]) for axis in range(len(extents))]


class Run(NamedTuple):
    """Part of a view's axis, which goes along one axis of the viewed tensor."""

    extent: Size
    axis: int
    step: Size


def runs_over(view: Layout, extents: Sequence[Size]) -> tuple[list[Run], list[Size]] | None:
    """The view in the coordinates of a tensor with these extents: its runs, and where it starts on each axis.

    None unless no coordinate can overflow into the next. An empty view has no elements, so anything holds of it.
    """
    places, starts, rest = strides_of(extents), [], view.offset
    for place in places:
        whole, left = divided(rest, place) if place else (0, rest)
        whole, rest = (whole, left) if at_least(left) else (0, rest)
        starts.append(whole)
    runs: list[Run] = []
    for extent, stride in view.axes:
        parts: list[Run] = []
        while extent != 1:
            steps = ((axis, exact_quotient(stride, place)) for axis, place in enumerate(places))
            axis, step = next((axis, step) for axis, step in steps if step is not None)
            room = exact_quotient(extents[axis], step) if axis else None
            laps = exact_quotient(extent, room) if room and room != 1 else None
            parts.append(Run(extent if laps is None or room is None else room, axis, step))
            extent, stride = 1 if laps is None else laps, places[axis - 1]
        runs += reversed(parts)
    for axis in range(1, len(extents)):
        own = [run for run in runs if run.axis == axis]
        last = sum(((run.extent - 1) * run.step for run in own), starts[axis])
        is_forward = all(at_least(run.step) for run in own) and (
            at_least(starts[axis]) or starts[axis] + 1 == extents[axis]
        )
        if not is_forward or (last != 0 and not at_least(extents[axis] - 1, last)):
            return None
    return runs, starts


@lru_cache(maxsize=2**14)
def composed(outer: Layout, inner: Layout) -> Layout | None:
    """One layout for the view `outer` of the view `inner`, if there is one."""
    if not inner.axes:
        return layout([(outer.size, 0)], inner.offset)
    if (found := runs_over(outer, inner.extents)) is None:
        return None
    strides = [stride for _, stride in inner.axes]
    offset = sum((start * stride for start, stride in zip(found[1], strides, strict=True)), inner.offset)
    return layout(((run.extent, run.step * strides[run.axis]) for run in found[0]), offset)


def strided(flat: Array, view: Layout) -> Array:
    """The viewed elements, without a copy. An axis that repeats has size 1, so its extent may be unknown."""
    axes = [(extent, stride) if stride else (1, 0) for extent, stride in view.axes]
    numbers = [(extent, stride) for extent, stride in axes if isinstance(extent, int) and isinstance(stride, int)]
    require(len(numbers) == len(axes) and isinstance(view.offset, int))
    assert isinstance(view.offset, int)
    require(view.offset >= 0 and all(extent > 0 and stride >= 0 for extent, stride in numbers))
    require(view.offset + sum((extent - 1) * stride for extent, stride in numbers) < flat.size)
    span = flat[view.offset :]
    shape, steps = [extent for extent, _ in numbers], [stride * span.strides[0] for _, stride in numbers]
    return np.lib.stride_tricks.as_strided(span, shape, steps, writeable=False)
