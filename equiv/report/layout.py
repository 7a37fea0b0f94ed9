"""Places the boxes of a small directed graph in rows, top to bottom, after Sugiyama.

The libraries for this need a system program or a compiler on common platforms, are copyleft, or ignore box sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

Point = tuple[float, float]

_ROW_GAP, _COLUMN_GAP, _BORDER = 28, 18, 4
_SWEEPS = 3


@dataclass(frozen=True)
class Arrangement:
    width: float
    height: float
    corners: list[Point]  # the top left of each box
    routes: list[list[Point]]  # for each edge, from its tail to its head


@dataclass(eq=False)
class _Slot:
    """A box, or the place where a long edge crosses a row."""

    width: float = 0
    height: float = 0
    x: float = 0  # the centre
    y: float = 0  # the top
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)


def layered(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Arrangement:
    """An edge joins two different boxes. One that closes a cycle runs upwards."""
    ranks = _ranks(len(sizes), edges)
    boxes = [_Slot(*size) for size in sizes]
    rows: list[list[_Slot]] = [[] for _ in range(max(ranks, default=0) + 1)]
    for box, rank in zip(boxes, ranks, strict=True):
        rows[rank].append(box)
    chains = []
    for edge in edges:
        top, bottom = sorted(edge, key=ranks.__getitem__)
        chain = [boxes[top]]
        for row in rows[ranks[top] + 1 : ranks[bottom]]:
            row.append(_Slot())
            chain.append(row[-1])
        chains.append([*chain, boxes[bottom]])
        for upper, lower in pairwise(chains[-1]):
            upper.below.append(lower)
            lower.above.append(upper)
    width, height = _place(rows)
    routes = [_route(chain)[:: 1 if ranks[a] < ranks[b] else -1] for chain, (a, b) in zip(chains, edges, strict=True)]
    return Arrangement(width, height, [(box.x - box.width / 2, box.y) for box in boxes], routes)


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    before = [{a for a, b in edges if b == box} for box in range(count)]
    after = [{b for a, b in edges if a == box} for box in range(count)]
    ranks: dict[int, int] = {}
    while waiting := [box for box in range(count) if box not in ranks]:
        box = next((box for box in waiting if before[box] <= ranks.keys()), waiting[0])  # none is ready in a cycle
        ranks[box] = 1 + max((ranks[other] for other in before[box] | after[box] if other in ranks), default=-1)
    for box in range(count):
        if after[box] and not before[box]:  # an input sits just above its first reader
            ranks[box] = min(ranks[other] for other in after[box]) - 1
    return [ranks[box] for box in range(count)]


def _place(rows: list[list[_Slot]]) -> Point:
    for row in rows:
        _pack(row, dict.fromkeys(row, 0.0))
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _pack(row, {slot: fmean(other.x for other in slot.below or [slot]) for slot in row})
        for row in rows:
            _pack(row, {slot: fmean(other.x for other in slot.above or [slot]) for slot in row})
    slots = [slot for row in rows for slot in row]
    left = min((slot.x - slot.width / 2 for slot in slots), default=0) - _BORDER
    y: float = _BORDER
    for row in rows:
        height = max((slot.height for slot in row), default=0)
        for slot in row:
            slot.height = slot.height or height
            slot.x, slot.y = slot.x - left, y + (height - slot.height) / 2
        y += height + _ROW_GAP
    return max((slot.x + slot.width / 2 for slot in slots), default=0) + _BORDER, y - _ROW_GAP + _BORDER


def _pack(row: list[_Slot], wanted: dict[_Slot, float]) -> None:
    """Puts each slot as near to where it is wanted as its neighbours allow."""
    row.sort(key=wanted.__getitem__)
    for slot in row:
        slot.x = wanted[slot]
    for left, right in pairwise(row):
        right.x = max(right.x, left.x + (left.width + right.width) / 2 + _COLUMN_GAP)
    pushed = sum(slot.x - wanted[slot] for slot in row)
    for slot in row:
        slot.x -= pushed / len(row)


def _route(chain: Sequence[_Slot]) -> list[Point]:
    points = []
    for upper, lower in pairwise(chain):
        points += [(_anchor(upper, lower, upper.below), upper.y + upper.height)]
        points += [(_anchor(lower, upper, lower.above), lower.y)]
    return points


def _anchor(slot: _Slot, towards: _Slot, among: list[_Slot]) -> float:
    """Spreads the edges on one side of a box, so that their arrows stay apart."""
    place = sorted(among, key=lambda other: other.x).index(towards)
    return slot.x + slot.width * ((place + 1) / (len(among) + 1) - 0.5)
