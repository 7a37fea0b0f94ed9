"""Asks equiv's interpreter what is known of each value of an onnx-ir model."""

import onnx_ir as ir

from equiv.graph.transfer import transfer
from equiv.ops import RECORDS
from equiv.ops.call import Call
from equiv.ops.fact import UNKNOWN, Fact, fact_of, fact_of_array, fact_of_type
from equiv.ops.interval import Interval

from ._editor import find_constants, opset_of

#: A constant with more elements is not read.
READ_LIMIT = 4096

_GRAPH_ATTRIBUTES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


class Ranges:
    """What is known of each value, for any finite inputs: `ranges.of(value).lo >= 0` proves that it is never negative.

    The answers stay true under rewrites that preserve what each remaining value holds.
    """

    def __init__(self, model: ir.Model) -> None:
        self._opset = opset_of(model)
        self._constants = find_constants(model)
        self._facts: dict[ir.Value, Fact] = {
            value: _fed(value) for value in model.graph.inputs if value not in self._constants
        }
        for node in model.graph.all_nodes():
            nests = any(attribute.type in _GRAPH_ATTRIBUTES for attribute in node.attributes.values())
            if node.outputs and not (node.domain or nests or node.outputs[0] in self._constants):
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
            if tensor is None:  # it enters a subgraph, or leaves a node that is not followed
                self._facts[value] = _declared(value).unbounded()
            elif tensor.size > READ_LIMIT or tensor.dtype == ir.DataType.STRING:
                self._facts[value] = _unread(value, tensor)
            else:
                self._facts[value] = fact_of_array(tensor.numpy())
        return self._facts[value]


def _fed(value: ir.Value) -> Fact:
    """Only an input's declared shape is trusted, since a runtime enforces no other."""
    if not isinstance(value.type, ir.TensorType):
        return _declared(value)
    return fact_of_type(ir.serde.serialize_value(value).type)


def _unread(value: ir.Value, tensor: ir.TensorProtocol) -> Fact:
    """The weights of products are taken to be finite, as inputs are. Any other tensor may be a mask of -Inf."""
    fact = fact_of(tensor.dtype, tuple(tensor.shape.numpy()))
    is_weight = all(user.op_type in RECORDS and RECORDS[user.op_type].terms for user in value.consumers())
    return fact if is_weight else fact.unbounded()


def _declared(value: ir.Value) -> Fact:
    return fact_of((value.dtype or 0) if isinstance(value.type, ir.TensorType) else 0)
