"""Remove a Relu whose input cannot be negative.

    t = Sigmoid(x)      ->      y = Sigmoid(x)
    y = Relu(t)

The proof is the value-range analysis, so it reaches through any chain of operators that the analysis
knows. It covers quantized values too: int8 with zero point -128 and a positive scale is never negative.
"""

import onnx_ir as ir

from ._editor import Editor
from ._ranges import Ranges


class EliminateNopRelu(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for relu, data in editor.nodes("Relu"):
            if ranges.of(data).lo >= 0:
                editor.bypass(relu, data)
        return editor.finish()
