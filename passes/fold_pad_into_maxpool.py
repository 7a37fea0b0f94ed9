"""Fold a Pad into the MaxPool after it, where the fill can never win the maximum.

    r = Relu(x)                                 ->      r = Relu(x)
    t = Pad(r, [0, 0, 1, 0, 0, 1])                      y = MaxPool<kernel_shape = [3], pads = [1, 1]>(r)
    y = MaxPool<kernel_shape = [3]>(t)

MaxPool ignores its own padding, while a Pad's fill takes part. The two agree only if every window holds a real
element that is at least the fill. So it refuses when:
- the input can be below the fill, or NaN;
- a padded axis may be empty, as one of dynamic size may: the Pad gives it elements, and MaxPool's padding does not;
- the Pad is not in constant mode, crops, touches the batch or channel axis, or has pads that are not constant;
- a window could hold padding alone: pads as large as the kernel, or dilations;
- the output's size or meaning would move: auto_pad, ceil_mode, or the Indices output.

The Pad stays if something else reads it.
"""

import onnx_ir as ir

from equiv.ops.call import Call, attempt
from equiv.ops.families.sizing import pad_fill

from ._editor import Editor
from ._ranges import Ranges


class FoldPadIntoMaxPool(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        editor, ranges = Editor(model), Ranges(model)
        for pad, pool, source in editor.pairs("Pad", "MaxPool"):
            call = ranges.call(pad)
            if call.get("mode", "constant") != "constant" or not _is_plain(pool):
                continue
            values, fill = ranges.of(source), pad_fill(call)
            if values.lo < fill.hi or values.nan or fill.nan:
                continue
            pads = _merged_pads(call, pool)
            if pads is None:
                continue
            pool.attributes.add(ir.AttrInt64s("pads", pads))
            editor.set_inputs(pool, [source])
        return editor.finish()


def _is_plain(pool: ir.Node) -> bool:
    return (
        pool.attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
        and not pool.attributes.get_int("ceil_mode", 0)
        and all(dilation == 1 for dilation in pool.attributes.get_ints("dilations", ()))
        and not any(indices.name for indices in pool.outputs[1:])
    )


def _merged_pads(pad: Call, pool: ir.Node) -> list[int] | None:
    """The pool's pads with the Pad's added, or None if a pool cannot express them."""
    kernel = list(pool.attributes.get_ints("kernel_shape", ()))
    rank = len(kernel) + 2
    amounts = attempt(_amounts, pad, rank)
    if amounts is None or min(amounts) < 0:
        return None
    begins, ends = amounts[:rank], amounts[rank:]
    own = pool.attributes.get_ints("pads") or [0] * 2 * len(kernel)
    if any(begins[:2] + ends[:2]) or len(own) != 2 * len(kernel):
        return None
    if pad.x.may_be_empty(axis for axis in range(rank) if begins[axis] or ends[axis]):
        return None
    merged = [a + b for a, b in zip(own, begins[2:] + ends[2:], strict=True)]
    return merged if all(amount < size for amount, size in zip(merged, kernel * 2, strict=True)) else None


def _amounts(pad: Call, rank: int) -> list[int] | None:
    """What the Pad adds before each axis, then after each; None if that is malformed."""
    given, axes = pad.get("pads"), pad.get("axes", range(rank))
    if len(given) != 2 * len(axes) or not pad.are_axes(axes, rank):
        return None
    amounts = [0] * 2 * rank
    for position, axis in enumerate(axes):
        amounts[axis % rank] = int(given[position])
        amounts[axis % rank + rank] = int(given[position + len(axes)])
    return amounts
