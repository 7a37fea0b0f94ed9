"""Where an operator finds the real numbers that its integer codes stand for: (code - zero) * scale."""

from typing import NamedTuple

RESULT = -1


class Grid(NamedTuple):
    """By the slots of its operands."""

    codes: int  # or RESULT
    scale: int | None = None  # None where the scale is applied later or, for RESULT, is the second result
    zero: int | None = None
    axis: int = -1  # along which the scale varies, if it does
    block: int = 0  # codes that share a scale
    bits: int = 0  # of a code, where bytes hold several along the last axis; the zero is then mid-range by default
    length: int = 0  # of a row of codes, where it is stored as padded blocks
    groups: int | None = None  # the slot that may name the block of each code in a row
    precision: int = 0  # the type in which values are divided by the scale, if that is not the scale's own


def with_their_grids(*slots: int) -> list[Grid]:
    """Operands that are each followed by their scale and zero, and after the last of them the result's two."""
    return [*(Grid(slot, slot + 1, slot + 2) for slot in slots), Grid(RESULT, slots[-1] + 3, slots[-1] + 4)]
