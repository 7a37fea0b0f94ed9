"""Remove a Clip whose input is already within its bounds.

    t = Clip(x, 0, 1)       ->      y = Clip(x, 0, 1)
    y = Clip(t, -6, 6)

Two Clips that look idle are not, and stay:
- Clip(Sigmoid(x), 0, 1), since the kernel can return 1.0000001.
- Clip(Relu(x), 0), since the omitted bound is the largest finite number and so removes an infinity.
"""

import onnx_ir as ir

from equiv.ops.families.activation import is_idle_clip

from ._editor import Editor
from ._ranges import Ranges


class EliminateNopClip(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for clip, data in editor.nodes("Clip"):
            if is_idle_clip(ranges.call(clip)):
                editor.bypass(clip, data)
        return editor.finish()
