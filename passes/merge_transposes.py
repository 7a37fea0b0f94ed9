"""Merge consecutive Transposes into one, or into none when they cancel.

    t = Transpose<perm = [1, 0, 2]>(x)      ->      y = Transpose<perm = [1, 2, 0]>(x)
    y = Transpose<perm = [0, 2, 1]>(t)

The first Transpose stays if something else reads it. An omitted perm reverses the axes.
A pair that cancels on packed integers stays, since ONNX Runtime has no Identity to put in its place.
"""

import onnx_ir as ir

from ._editor import Editor
from ._ranges import Ranges

_PACKED = (ir.DataType.INT4, ir.DataType.UINT4, ir.DataType.INT2, ir.DataType.UINT2)


class MergeTransposes(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for first, second, source in editor.pairs("Transpose", "Transpose"):
            perm = _composed(first, second)
            if perm is None:
                continue
            if perm != sorted(perm):
                second.attributes.add(ir.AttrInt64s("perm", perm))
                editor.set_inputs(second, [source])
            elif ranges.dtype(source) not in _PACKED:
                editor.bypass(second, source)
        return editor.finish()


def _composed(first: ir.Node, second: ir.Node) -> list[int] | None:
    """The perm that does the work of both, or None if either is malformed."""
    given = [node.attributes.get_ints("perm") for node in (first, second)]
    # With both omitted the rank is unknown, and two reversals cancel at any rank.
    axes = list(range(max(len(perm or ()) for perm in given)))
    inner, outer = (axes[::-1] if perm is None else list(perm) for perm in given)
    if sorted(inner) != axes or sorted(outer) != axes:
        return None
    return [inner[axis] for axis in outer]
