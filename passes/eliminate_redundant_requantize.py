"""Remove a DequantizeLinear and a QuantizeLinear that undoes it.

    t = DequantizeLinear(q, scale, zero)        ->      y = q
    y = QuantizeLinear(t, scale, zero)

The opposite order rounds and saturates, so it is never idle. This order is, unless:
- the integer types, scales, zero points or axes differ, or a scale or zero point is not a constant;
- the quantization is blocked, or its type is not an 8-bit or 16-bit integer;
- the values between are not float32: with less precision, neighbouring integers can merge;
- a scale is not positive, or so small that it may be flushed to zero, or so large that the values overflow.

The DequantizeLinear stays if something else reads it.
"""

import numpy as np
import onnx_ir as ir

from equiv.ops.families.quantization import survives_a_round_trip

from ._editor import Editor, operand
from ._ranges import Ranges

_INTEGER_TYPES = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)


class EliminateRedundantRequantize(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for dequantize, quantize, source in editor.pairs("DequantizeLinear", "QuantizeLinear"):
            if ranges.dtype(dequantize.outputs[0]) != ir.DataType.FLOAT:
                continue
            # Without a zero point the output is uint8, whatever went in.
            dtype = ranges.dtype(source)
            if dtype not in _INTEGER_TYPES or dtype != ranges.dtype(quantize.outputs[0]):
                continue
            grid = _grid(editor, dequantize)
            if grid is not None and grid == _grid(editor, quantize):
                editor.bypass(quantize, source)
        return editor.finish()


def _grid(editor: Editor, node: ir.Node) -> tuple[list[float], list[int], int | None] | None:
    """The node's scales, zero points and axis, or None if a round trip on them may not be exact."""
    precision = node.attributes.get_int("precision", 0) or ir.DataType.FLOAT
    if node.attributes.get_int("block_size", 0) or precision != ir.DataType.FLOAT:
        return None
    scale = editor.constant(operand(node, 1))
    if scale is None or scale.dtype != ir.DataType.FLOAT:
        return None
    scales = scale.numpy().ravel()
    if not survives_a_round_trip(scales):
        return None
    zero = ir.tensor(np.zeros(scales.size)) if operand(node, 2) is None else editor.constant(operand(node, 2))
    if zero is None:
        return None
    axis = node.attributes.get_int("axis", 1) if scales.size > 1 else None
    return scales.tolist(), zero.numpy().ravel().tolist(), axis
