"""Value-range analysis: an interval and an element type for every value of a model.

One forward sweep over the main graph and its subgraphs. It needs no value_info and reads only small constants.
"""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from equiv.graph.range_call import Call
from equiv.graph.range_constants import find_constants
from equiv.graph.range_interval import ANYTHING, Interval, is_float, of_type
from equiv.graph.range_rules import DROPS_NAN, MAKES_NAN, RULES
from equiv.graph.range_types import output_type

__all__ = ["Interval", "Ranges"]

#: A constant with more elements is not read, and counts as any value of its type.
READ_LIMIT = 4096

_GRAPH_ATTRIBUTES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


class Ranges:
    """What is known of each value, for any inputs: `ranges.of(value).lo >= 0` proves that it is never negative.

    The answers stay true under rewrites that preserve what each remaining value holds.
    """

    def __init__(self, model: ir.Model) -> None:
        self._opset = model.opset_imports.get("", 1)
        self._constants = find_constants(model)
        self._types: dict[ir.Value, ir.DataType | None] = {}
        self._intervals: dict[ir.Value, Interval] = {}
        for node in model.graph.all_nodes():
            self._visit(node)

    def of(self, value: ir.Value) -> Interval:
        if value not in self._intervals:
            tensor = self._constants.get(value)
            self._intervals[value] = of_type(self.dtype(value)) if tensor is None else _of_tensor(tensor)
        return self._intervals[value]

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        if value in self._constants:
            return self._constants[value].dtype
        declared = value.dtype if isinstance(value.type, ir.TensorType) else None
        return self._types.get(value) or declared

    def call(self, node: ir.Node) -> Call:
        return Call(node, self._opset, self.of, self.dtype)

    def _visit(self, node: ir.Node) -> None:
        if not node.outputs or node.outputs[0] in self._constants:
            return
        if node.domain != "" or any(attribute.type in _GRAPH_ATTRIBUTES for attribute in node.attributes.values()):
            for output in node.outputs:
                self._record(output, ANYTHING, nan=True)
            return
        for index, output in enumerate(node.outputs):
            self._types[output] = output_type(node, index, self._opset, self.dtype)

        call, op_type = self.call(node), node.op_type
        interval = RULES[op_type](call) if op_type in RULES else ANYTHING
        makes_nan = op_type in MAKES_NAN and MAKES_NAN[op_type](call)
        # A constant that no rule has asked for stays unread.
        gets_nan = any(self._intervals[value].nan for value in node.inputs if value in self._intervals)
        if gets_nan and op_type in DROPS_NAN:
            interval = ANYTHING
        for index, output in enumerate(node.outputs):
            self._record(output, interval if index == 0 or op_type == "Split" else ANYTHING, makes_nan or gets_nan)

    def _record(self, value: ir.Value, interval: Interval, nan: bool) -> None:
        limits = of_type(self.dtype(value))
        lo, hi = max(interval.lo, limits.lo), min(interval.hi, limits.hi)
        self._intervals[value] = Interval(lo, hi, nan and limits == ANYTHING)


def _of_tensor(tensor: ir.TensorProtocol) -> Interval:
    limits = of_type(tensor.dtype)
    if not 0 < tensor.size <= READ_LIMIT:
        return limits
    if limits != ANYTHING:
        whole = tensor.numpy()
        return Interval(int(whole.min()), int(whole.max()))
    if not is_float(tensor.dtype):
        return ANYTHING
    numbers = tensor.numpy().astype(np.float64)
    lo, hi = float(numbers.min()), float(numbers.max())
    return Interval(nan=True) if math.isnan(lo) else Interval(lo, hi)
