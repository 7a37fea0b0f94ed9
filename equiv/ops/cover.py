"""The forms of a node that its operator's `meaning` covers. A node in any other form is an unknown function."""

import math
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import TensorProto

from equiv.ops.call import Call
from equiv.ops.interval import REALS
from equiv.terms.value import Value

# The newest version of any operator that the rules were held against. A later one may mean something else.
NEWEST_VERSION = 26
# ONNX Runtime has few kernels for earlier opsets, where operands were also lined up in another way.
OLDEST_OPSET = 7
RANKS = range(9)  # an attention mask with its heads in groups has 5 axes, and a shuffled video 8

INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
INTEGERS = (
    *INDEX_TYPES,
    *(TensorProto.INT8, TensorProto.INT16),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
)
NUMERIC = (*REALS, *INTEGERS)
PLAIN = (*NUMERIC, TensorProto.BOOL)
EVERY_TYPE = tuple(TensorProto.DataType.values())  # with the 0 of a value whose type is not known


@dataclass(frozen=True)
class Slot:
    """One operand."""

    types: Collection[int] | None = None  # None for the type of the first operand
    ranks: range = RANKS
    may_be_empty: bool = True
    may_be_dropped: bool = False  # from the end of the operands
    may_be_blank: bool = False  # its name is "", which some kernels do not take for the same

    def holds(self, value: Value, first: Value | None) -> bool:
        has_type = value.dtype in self.types if self.types else first is not None and value.dtype == first.dtype
        if value.dims is None:  # a rule that needs the rank then declines
            return has_type and self.ranks == RANKS
        return has_type and len(value.dims) in self.ranks and (self.may_be_empty or 0 not in value.dims)


def optional(slot: Slot) -> Slot:
    return replace(slot, may_be_dropped=True, may_be_blank=True)


def droppable(slot: Slot) -> Slot:
    return replace(slot, may_be_dropped=True)


def of_rank(rank: int, types: Collection[int] | None = None, *, may_be_empty: bool = True) -> Slot:
    return Slot(types, range(rank, rank + 1), may_be_empty)


def from_rank(rank: int, types: Collection[int] | None = None) -> Slot:
    return Slot(types, range(rank, RANKS.stop))


ALIKE = Slot()
ANY_VALUE = Slot(EVERY_TYPE)
VECTOR = of_rank(1)
SCALAR_OR_VECTOR = Slot(ranks=range(2))
SHAPE = of_rank(1, [TensorProto.INT64])
AXES = of_rank(1, [TensorProto.INT64], may_be_empty=False)
BOUNDS = of_rank(1, INDEX_TYPES, may_be_empty=False)


@dataclass(frozen=True)
class Such:
    """The values of an attribute that pass a test."""

    test: Callable[[Any], bool]

    def __contains__(self, value: object) -> bool:
        return self.test(value)


def each_from(least: float) -> Such:
    """Of a list that is not empty."""
    return Such(lambda values: isinstance(values, list) and bool(values) and min(values) >= least)


FLAG = (0, 1)  # some kernels take 2 for true, some for false, and Cast's then leaves its result unwritten
AXIS = range(-RANKS.stop, RANKS.stop)
LIST_OF_AXES = each_from(AXIS.start)
WHOLE = Such(lambda value: isinstance(value, int))
COUNT = range(1, 2**31)
FINITE = Such(lambda value: isinstance(value, float) and math.isfinite(value))
POSITIVE = Such(lambda value: value in FINITE and value > 0)
ANY_SETTING = Such(lambda value: True)  # for one that the rule only compares, or that has no effect


@dataclass(frozen=True)
class Cover:
    slots: Sequence[Slot]
    further: Slot | None = None  # each operand after those
    oldest_opset: int = OLDEST_OPSET
    attributes: Mapping[str, Container[Any]] = field(default_factory=dict)  # any other must be at its default

    def slot(self, at: int) -> Slot | None:
        return self.slots[at] if at < len(self.slots) else self.further

    def blank_is_dropped(self, at: int) -> bool:
        """Whether a last operand in this slot means the same whether it is blank or not there."""
        return (slot := self.slot(at)) is not None and slot.may_be_blank and slot.may_be_dropped

    def holds(self, call: Call, operands: Sequence[Value | None], set_attributes: Collection[str]) -> bool:
        if call.formal and not (call.opset >= self.oldest_opset and call.formal.schema.since_version <= NEWEST_VERSION):
            return False
        return (
            all(slot.may_be_dropped for slot in self.slots[len(operands) :])
            and all(self._holds_operand(at, operands) for at in range(len(operands)))
            and all(call.attributes[name] in self.attributes.get(name, ()) for name in set_attributes)
        )

    def _holds_operand(self, at: int, operands: Sequence[Value | None]) -> bool:
        slot, value = self.slot(at), operands[at]
        return slot is not None and (slot.holds(value, operands[0]) if value else slot.may_be_blank)


def covering(
    *slots: Slot, further: Slot | None = None, since: int = OLDEST_OPSET, **attributes: Container[Any]
) -> Cover:
    return Cover(slots, further, since, attributes)
