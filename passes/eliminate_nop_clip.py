"""Remove a Clip whose input is already within its bounds.

    t = Clip(x, 0, 1)       ->      y = Clip(x, 0, 1)
    y = Clip(t, -6, 6)

Two Clips that look idle are not, and stay:
- Clip(Sigmoid(x), 0, 1), since the kernel can return 1.0000001.
- Clip(Relu(x), 0), since the omitted bound is the largest finite number and so removes an infinity.
"""

import onnx_ir as ir

from equiv.ops.families.activation import clip_bounds

from ._editor import Editor
from ._ranges import Ranges


class EliminateNopClip(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for clip, data in editor.nodes("Clip"):
            # The bounds are intervals too, so one that is computed or overridable counts at its tightest.
            lower, upper = clip_bounds(ranges.call(clip))
            values = ranges.of(data)
            if lower.hi <= values.lo and values.hi <= upper.lo and not (lower.nan or upper.nan):
                editor.bypass(clip, data)
        return editor.finish()
