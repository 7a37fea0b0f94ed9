"""What operators demand of their operands: of their sizes, and of their values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Flag, StrEnum, auto
from typing import Any

from equiv.ops.call import Call

# A number, a dynamic dimension's name, or None where it is not known.
Extent = int | str | None
# The shape of the operand in a slot; empty where it is not known.
Dims = Callable[[int], tuple[Extent, ...]]


@dataclass(frozen=True)
class Demand:
    met: bool
    # How far the sizes are from just fitting, with a sign, so that a solver can aim at zero.
    gap: int | None
    text: str
    broadcasts: bool = False
    axis: int | None = None
    turn: int = 0  # among a node's demands

    def same_as(self, other: "Demand") -> bool:
        """A node may make several demands, which are met one at a time."""
        return (self.text, self.axis, self.turn) == (other.text, other.axis, other.turn)


MET = Demand(True, 0, "")


def equal(actual: int, wanted: int, text: str) -> Demand:
    return Demand(actual == wanted, actual - wanted, text)


def at_most(actual: int, most: int, text: str) -> Demand:
    return Demand(actual <= most, max(actual - most, 0), text)


def in_turn(*demands: Demand) -> Demand:
    """The first that is not met."""
    return next((replace(demand, turn=turn) for turn, demand in enumerate(demands) if not demand.met), MET)


def fit_together(*shapes: Sequence[int]) -> Demand:
    for axis in range(-1, -1 - max(map(len, shapes)), -1):
        sizes = list(dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1))
        if len(sizes) > 1:
            return Demand(False, sizes[0] - sizes[1], "its operands must broadcast", broadcasts=True, axis=axis)
    return Demand(True, 0, "", broadcasts=True)


def broadcasts(call: Call) -> Demand | None:
    return None if call.get("broadcast") else fit_together(*(fact.shape for fact in call.operands))


class Role(StrEnum):
    """The first of an input's roles wins."""

    SHAPE = "shape"
    PARTS = "parts"
    COUNT = "count"  # of the keys in a cache and a query, so it follows from their sizes
    INDEX = "index"
    LENGTH = "length"
    MASK = "mask"
    SWITCH = "switch"  # read as true or false, which ahead of attention makes a mask
    PENALTY = "penalty"  # scaled up hugely, which ahead of attention makes a mask too
    RANGE = "range"
    DIVISOR = "divisor"
    FINITE = "finite"  # outside it the model still runs, and gives NaN or Inf
    FREE = "any value"


class Special(Flag):
    """Values that are no accident."""

    NONE = 0
    NAN = auto()  # for a missing value
    PENALTY = auto()  # -Inf or the lowest float, in a mask that is added to scores


FITTED = (Role.SHAPE, Role.PARTS, Role.COUNT)  # to the sizes of another operand


@dataclass(frozen=True)
class Values:
    """What a tensor may hold. Most inputs lie within low..high, and all within least..most."""

    role: Role = Role.FREE
    low: float = -math.inf
    high: float = math.inf
    least: float = -math.inf
    most: float = math.inf
    # INDEX and LENGTH: the sizes that bound it, one for each column. SHAPE: the shape of the tensor to be reshaped.
    # COUNT: the sizes that it is the sum of. MASK: how many ones a row needs, unless it is no longer than that.
    extents: tuple[Extent, ...] = ()
    reason: str = "nothing constrains it"
    choices: tuple[tuple[Extent, ...], ...] = ()  # whole tensors that fit; one operator's operands choose alike
    grain: float = 0  # if not 0, each value is a multiple of it
    distinct: int | None = None  # the axis along which no index may repeat
    sets_size: bool = False  # large values cost memory
    firm: bool = True  # every element meets the operator, so the original accepts nothing beyond least..most
    looks_up: bool = False  # it indexes constant tables, and does nothing else
    specials: Special = Special.NONE  # the original handles these on purpose

    def __str__(self) -> str:
        low, high = (f"{end:g}" if abs(end) > 1e15 or end % 1 else int(end) for end in (self.low, self.high))
        sizes = " by ".join(map(str, self.extents))
        remarks = {
            ", none repeated": self.distinct is not None,
            ", NaN for a missing one": Special.NAN in self.specials,
            ", -Inf to mask": Special.PENALTY in self.specials,
        }
        return {
            Role.INDEX: f"index within {sizes}" if sizes else f"index {self.least:g}..{high}",
            Role.MASK: "mask of 0 and 1",
            Role.COUNT: f"= {' + '.join(map(str, self.extents))}".replace("+ -", "- "),
            Role.PARTS: f"sizes that add up to {sizes}",
            Role.LENGTH: f"lengths, mostly up to {sizes}",
            Role.SHAPE: f"a shape for a tensor of {list(self.extents)}",
            Role.RANGE: "mostly " * ((self.low, self.high) != (self.least, self.most)) + f"{low}..{high}",
            Role.FINITE: f"mostly {low}..{high}",
            Role.DIVISOR: "not 0",
        }.get(self.role, "any value") + "".join(remark for remark, applies in remarks.items() if applies)


MASK = Values(Role.MASK, 0, 1, 0, 1, reason="takes it as a mask")
SWITCH = Values(Role.SWITCH, reason="reads it as true or false")
DIVISOR = Values(Role.DIVISOR, reason="divides by it")


def usually(low: float, high: float, least: float = -math.inf, most: float = math.inf, **traits: Any) -> Values:
    return Values(Role.RANGE, low, high, least, most, reason="takes it as a parameter", **traits)


def as_size(low: float, high: float, least: float = 0, **traits: Any) -> Values:
    return Values(Role.RANGE, low, high, least, reason="takes a size from it", sets_size=True, **traits)


def finite(low: float, high: float = math.inf) -> Values:
    return Values(Role.FINITE, low, high, reason="stays finite there")


def axes(call: Call, dims: Dims, added: int = 0) -> Values:
    rank = len(dims(0)) + added
    span = (-rank, rank - 1) if rank else (0, 0)
    return Values(Role.INDEX, 0, span[1], *span, reason="takes axes from it", distinct=0)


def indices(extents: Sequence[Extent], *, signed: bool = True, table: str = "", **traits: Any) -> Values:
    """Into axes of these sizes, one for each column of the operand."""
    if not extents or None in extents:
        return Values(Role.INDEX, 0, 0, reason="indexes a table of unknown size")
    rows = max(extent if isinstance(extent, int) else math.inf for extent in extents)
    reason = f"indexes {table and f'{table!r}, which has '}{' by '.join(map(str, extents))} rows"
    kept = tuple(extents) if len(extents) > 1 or rows == math.inf else ()
    return Values(Role.INDEX, 0, rows - 1, -rows if signed else 0, rows - 1, kept, reason, **traits)


def count(*extents: Extent, offset: int) -> Values:
    """The first extent is the query's length."""
    return Values(Role.COUNT, extents=(*extents, *[offset] * bool(offset)), reason="counts its keys by it")


def lengths(extent: Extent) -> Values:
    return Values(Role.LENGTH, 1, least=0, extents=(extent,), reason="measures positions against it")
