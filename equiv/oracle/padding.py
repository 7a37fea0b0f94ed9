"""Finds the elements of an output that lie at positions which an attention mask marks as padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equiv.graph.signature import Port
from equiv.oracle.gaps import Leaves
from equiv.tolerance import Array, Feeds, is_float, widened

_PENALTY = -1000  # or less: Exp of it is 0 in any type
# Of the positions, by an output's rank: [batch, position, ...], and [batch, head, position, ...].
_POSITION_AXIS = {2: 1, 3: 1, 4: 2}


@dataclass(frozen=True)
class MaskedPositions:
    masks: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    has_a_cache: bool = False  # so an output may cover only the last positions of a mask
    # PyTorch and its exports have different answers where a row has no key at all, and any output may show that.
    with_empty_rows: bool = False

    def of(self, feeds: Feeds, name: str, shape: tuple[int, ...]) -> tuple[str, Array] | None:
        """The mask's name, and for each element of the output, flat, whether it is padding."""
        found = self._of_positions(feeds, name, shape)
        for mask in self.masks if self.with_empty_rows and shape else ():
            padded = _padded(feeds.get(mask.name))
            if padded is not None and len(padded) == shape[0] and (is_empty := padded.all(axis=1)).any():
                rows = np.repeat(is_empty, math.prod(shape[1:]))
                found = mask.name, rows | found[1] if found else rows
        return found

    def _of_positions(self, feeds: Feeds, name: str, shape: tuple[int, ...]) -> tuple[str, Array] | None:
        axis = _POSITION_AXIS.get(len(shape))
        for mask in self.masks if axis else ():
            padded = _padded(feeds.get(mask.name))
            if axis and padded is not None and self._lines_up(mask, padded.shape, name, shape, axis):
                sizes = [size if at in (0, axis) else 1 for at, size in enumerate(shape)]
                own = padded[:, padded.shape[1] - shape[axis] :].reshape(sizes)
                return mask.name, np.broadcast_to(own, shape).reshape(-1)
        return None

    def blanked(self, feeds: Feeds, outputs: Leaves) -> Leaves:
        """With zeros at the padding."""
        blanked = dict(outputs)
        for name, value in outputs.items():
            if value.dtype.kind != "O" and (found := self.of(feeds, name, value.shape)):
                blanked[name] = np.where(found[1].reshape(value.shape), np.zeros((), value.dtype), value)
        return blanked

    def _lines_up(self, mask: Port, covered: tuple[int, ...], name: str, shape: tuple[int, ...], axis: int) -> bool:
        batch, length = covered
        declared = next((port.shape for port in self.outputs if port.name == name), None)
        extent = declared[axis] if declared and len(declared) == len(shape) else None
        positions = mask.shape[-1] if mask.shape else None
        # A pooled output may be as wide as the input is long, by chance.
        if isinstance(extent, int) and extent != positions:
            return False
        if len(shape) == 2 and (extent != positions or isinstance(extent, int)):
            return False
        return shape[0] == batch and (shape[axis] <= length if self.has_a_cache else shape[axis] == length)


def _padded(mask: object) -> Array | None:
    """By batch and position, where it is padded anywhere. A mask that differs between queries marks no padding."""
    if not isinstance(mask, np.ndarray) or mask.ndim < 2 or mask.size != mask.shape[0] * mask.shape[-1]:
        return None
    values = widened(mask).reshape(mask.shape[0], mask.shape[-1])
    is_additive = is_float(mask.dtype) and not np.isin(values, (0, 1)).all()
    padded = values <= _PENALTY if is_additive else values == 0
    # Zeros alone may as well be an additive mask that hides nothing.
    return padded if padded.any() and not (is_float(mask.dtype) and not values.any()) else None
