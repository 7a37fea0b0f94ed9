"""Element types from operator schemas, since real exports carry no value_info."""

from __future__ import annotations

import functools
from collections.abc import Callable

import onnx
import onnx_ir as ir

#: The attribute that names the first output's type.
_TYPE_ATTRIBUTE = {"Cast": "to", "QuantizeLinear": "output_dtype", "DequantizeLinear": "output_dtype"}
#: Without that attribute: the input that has the same type, and the type when that input is omitted.
_TYPE_INPUT = {"QuantizeLinear": (2, ir.DataType.UINT8), "DequantizeLinear": (1, None)}
_BY_SCHEMA_NAME = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}
_BY_NUMBER = {int(dtype): dtype for dtype in ir.DataType}


def output_type(
    node: ir.Node, index: int, opset: int, type_of: Callable[[ir.Value], ir.DataType | None]
) -> ir.DataType | None:
    """The element type of one output of a standard operator, or None when it cannot be told."""
    if node.op_type in _TYPE_ATTRIBUTE:
        attribute = node.attributes.get(_TYPE_ATTRIBUTE[node.op_type])
        if attribute is not None and attribute.value:
            return _BY_NUMBER.get(attribute.value)
    if node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        return ir.DataType.FLOAT if fill is None else fill.dtype
    position, fixed = _TYPE_INPUT.get(node.op_type) or _from_schema(node.op_type, index, opset)
    source = node.inputs[position] if position is not None and position < len(node.inputs) else None
    return fixed if source is None else type_of(source)


@functools.cache
def _from_schema(op_type: str, index: int, opset: int) -> tuple[int | None, ir.DataType | None]:
    """The input that shares the output's type, or else the only type that the output can have."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None, None
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    if not output.is_homogeneous:
        return None, None
    if len(output.types) == 1:
        return None, _BY_SCHEMA_NAME.get(next(iter(output.types)))
    return next((i for i, formal in enumerate(schema.inputs) if formal.type_str == output.type_str), None), None
