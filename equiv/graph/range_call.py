"""A node's operands as intervals, whether its opset makes them inputs or attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from equiv.graph.range_interval import ANYTHING, ZERO, Interval, computed_in, float_limits, is_float


@dataclass(frozen=True)
class Call:
    """One node, as a rule sees it."""

    node: ir.Node
    opset: int
    range_of: Callable[[ir.Value], Interval]
    type_of: Callable[[ir.Value], ir.DataType | None]

    @property
    def dtype(self) -> ir.DataType | None:
        return self.type_of(self.node.outputs[0])

    def input(self, index: int, omitted: Interval = ANYTHING) -> Interval:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return omitted if value is None else self.range_of(value)

    def inputs(self) -> list[Interval]:
        return [self.input(index) for index in range(len(self.node.inputs))]

    def attribute(self, name: str, omitted: Interval) -> Interval:
        """A float attribute, which the kernel converts to the node's type."""
        number = self.node.attributes.get_float(name)
        if number is None:
            return omitted
        if math.isnan(number):
            return Interval(nan=True)
        exact = Interval(number, number)
        return exact if self.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE) else self.rounded(exact)

    def rounded(self, exact: Interval) -> Interval:
        return computed_in(exact, self.dtype)


def clip_bounds(call: Call) -> tuple[Interval, Interval]:
    """A Clip's lower and upper bound.

    An omitted bound is the type's largest finite number on some runtimes and infinity on others.
    """
    largest: float = math.inf
    if call.dtype is None or is_float(call.dtype):
        largest = float_limits(call.dtype or ir.DataType.FLOAT16)[2]
    if call.opset < 11:
        top = Interval(min(largest, float_limits(ir.DataType.FLOAT)[2]), math.inf)
        return call.attribute("min", -top), call.attribute("max", top)
    top = Interval(largest, math.inf)
    return call.input(1, -top), call.input(2, top)


def pad_fill(call: Call) -> Interval:
    """What a Pad in constant mode fills with."""
    return call.attribute("value", ZERO) if call.opset < 11 else call.input(2, ZERO)
