"""Asks equiv's interpreter what is known of each value of an onnx-ir model."""

import onnx_ir as ir

from equiv.graph.transfer import transfer
from equiv.ops.call import Call
from equiv.ops.fact import UNKNOWN, Fact, fact_of, fact_of_array
from equiv.ops.interval import Interval

from ._editor import find_constants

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
        self._facts: dict[ir.Value, Fact] = {}
        for node in model.graph.all_nodes():
            if node.domain or any(attribute.type in _GRAPH_ATTRIBUTES for attribute in node.attributes.values()):
                self._facts |= {value: _declared(value)._replace(interval=UNKNOWN.interval) for value in node.outputs}
            elif node.outputs and node.outputs[0] not in self._constants:
                call = self.call(node)
                for value, fact in zip(
                    node.outputs, transfer(call.node, call.inputs, call.opset).results, strict=False
                ):
                    self._facts[value] = fact if fact.dtype else _declared(value)._replace(interval=fact.interval)

    def of(self, value: ir.Value) -> Interval:
        return self._fact(value).interval

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return ir.DataType(self._fact(value).dtype) or None

    def call(self, node: ir.Node) -> Call:
        operands = [None if value is None else self._fact(value) for value in node.inputs]
        known = self._facts.get(node.outputs[0], UNKNOWN)
        return Call(ir.serde.serialize_node(node), operands, self._opset, known.dtype)

    def _fact(self, value: ir.Value) -> Fact:
        if value not in self._facts:
            tensor = self._constants.get(value)
            if tensor is None:
                self._facts[value] = _declared(value)
            elif tensor.size > READ_LIMIT or tensor.dtype == ir.DataType.STRING:
                self._facts[value] = fact_of(tensor.dtype)
            else:
                self._facts[value] = fact_of_array(tensor.numpy())
        return self._facts[value]


def _declared(value: ir.Value) -> Fact:
    return fact_of((value.dtype or 0) if isinstance(value.type, ir.TensorType) else 0)
