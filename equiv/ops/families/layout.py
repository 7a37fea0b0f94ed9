"""Operators that rearrange elements without computing on them."""

import math
from functools import partial
from itertools import accumulate

import numpy as np
from onnx import NodeProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ALIKE,
    ANY_VALUE,
    AXES,
    AXIS,
    COUNT,
    EVERY_TYPE,
    FLAG,
    LIST_OF_AXES,
    SHAPE,
    Slot,
    covering,
    droppable,
    each_from,
    from_rank,
    of_rank,
    optional,
)
from equiv.ops.demands import MET, Demand, Dims, Role, Values, as_size, axes, equal, usually
from equiv.ops.interval import REALS
from equiv.ops.record import COMMON, EVERY_SLOT, RARE, Carried, Generator, exact, moves, never, picks, ranks
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import ANY, BOOL, DOUBLE, FLOAT, FLOATS, INT64, INTS, WIDE
from equiv.terms.needs import ZeroOnlyWith, need_at_least, need_equal
from equiv.terms.polynomial import at_least, exact_quotient, product
from equiv.terms.sizes import floor_quotient, is_zero_with, unless_zero
from equiv.terms.undecided import known, require
from equiv.terms.value import Value, joined

reshapes = partial(moves, fold=lambda call: call.x.data)


def _factors(site: Site, size: int) -> list[int]:
    dims = []
    for _ in range(site.dice.below(4)):
        dims.append(site.dice.pick([divisor for divisor in range(1, 9) if size % divisor == 0]))
        size //= dims[-1]
    return site.dice.shuffled([*dims, size])


def _same_size_shape(site: Site) -> list[int]:
    shape = list(site.shape)
    style = site.dice.pick(("same", "merge", "back", "factors", "shuffle", "unit", "factors"))
    if style == "back" and site.origin().size == site.fact.size:
        return list(site.origin().shape)
    if style == "merge" and site.rank > 1:
        at = site.dice.below(site.rank - 1)
        return [*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]]
    if style == "unit":
        shape.insert(site.dice.below(site.rank + 1), 1)
    if style == "shuffle":
        return site.dice.shuffled(shape)
    return _factors(site, site.fact.size) if style == "factors" else shape


def _keeps_size(call: Call) -> Demand:
    copies = not call.get("allowzero")
    target = [call.shape[axis] if size == 0 and copies else size for axis, size in enumerate(call.get("shape"))]
    known = math.prod(size for size in target if size != -1)
    if -1 in target:
        return Demand(call.x.size % known == 0, None, "its elements must divide evenly")
    return equal(call.x.size, known, "it must keep its number of elements")


def _reshaped(step: Step) -> Value:
    x, copies, target = step.x, not step.flag("allowzero"), step.shape_in(1, inferring=True)
    if target is None or x.dims is None:
        return step.shaped(
            [size if size != -1 and at_least(size, copies) else None for size in target]
            if target
            else step.unknown_sizes(1)
        )
    require(target.count(-1) <= 1)
    shape = list(target)
    for axis, size in enumerate(target):
        if copies and size != -1 and not at_least(size, 1):  # a 0 copies the operand's size, computed or not
            others = target[:axis] + target[axis + 1 :]
            if size != 0 and all(at_least(other, 1) for other in others) and is_zero_with(size, x.size):
                step.table.needs += (
                    []
                    if axis < x.rank and is_zero_with(size, x.shape[axis])
                    else [ZeroOnlyWith(size, x.shape[axis : axis + 1])]
                )
            elif axis < x.rank:
                shape[axis] = unless_zero(size, x.shape[axis])
            else:
                need_at_least(step.table, size, 1)
    if -1 in shape:
        rest = product(size for size in shape if size != -1)
        need_at_least(step.table, rest, 1)
        shape[shape.index(-1)] = floor_quotient(x.size, rest)
    return x.reshaped(shape)


def _flattened(step: Step) -> Value:
    x, axis = step.x, step.get("axis")
    require(-x.rank <= axis <= x.rank)
    return x.reshaped([product(x.shape[:axis]), product(x.shape[axis:])])


def reshape(site: Site) -> NodeProto:
    target = _same_size_shape(site)
    allow_zero = site.flag(0.15)
    if not allow_zero and site.dice.chance(0.35):
        for axis, size in enumerate(site.shape[: len(target)]):
            if target[axis] == size and not site.dice.chance(0.3):
                target[axis] = 0
    if target and site.dice.chance(0.35):
        target[site.dice.below(len(target))] = -1
    return site.node(site.x, shape=target, allowzero=allow_zero)


def flatten(site: Site) -> NodeProto:
    axis = site.dice.maybe(range(site.rank + 1), 0.75)
    return site.node(site.x, axis=axis if axis is None or axis == site.rank else site.spelled(axis))


reshapes(
    "Reshape",
    Generator("reshaping", ANY, reshape, 12, _keeps_size, (1,)),
    meaning=_reshaped,
    covers=covering(ANY_VALUE, SHAPE, allowzero=FLAG),
    demand=_keeps_size,
    accepts={1: lambda call, dims: Values(Role.SHAPE, extents=dims(0) or (None,), reason="takes it as a shape")},
)
reshapes(
    "Flatten",
    Generator("reshaping", ANY, flatten, 5, ranks=ranks(1)),
    meaning=_flattened,
    covers=covering(from_rank(1, EVERY_TYPE), axis=AXIS),
)


def _removes_ones(call: Call) -> Demand:
    return equal(max((call.shape[axis] for axis in call.get("axes")), default=1), 1, "it removes an axis of size 1")


def _names_its_axes(call: Call) -> bool:
    # Runtimes disagree on whether an empty list means every axis or none.
    return call.get("axes") is None or (bool(call.get("axes")) and call.are_axes(call.get("axes")))


def _adds_axes(call: Call) -> bool:
    return call.are_axes(call.get("axes"), call.rank + len(call.get("axes")))


def _squeezed(step: Step) -> Value:
    x, given = step.x, step.ints("axes")
    require(given or all(isinstance(size, int) or at_least(size, 2) for size in x.shape))
    ones = x.axes(given) if given else [axis for axis, size in enumerate(x.shape) if size == 1]
    for axis in ones:
        need_equal(step.table, x.shape[axis], 1)
    return Value(x.term, tuple(size for axis, size in enumerate(x.shape) if axis not in ones))


def _unsqueezed(step: Step) -> Value:
    given, sizes = known(step.ints("axes")), iter(step.x.shape)
    added = step.x.axes(given, len(given))
    return step.x.reshaped(1 if axis in added else next(sizes) for axis in range(step.x.rank + len(added)))


def squeeze(site: Site) -> NodeProto:
    ones = [axis for axis, size in enumerate(site.shape) if size == 1]
    if not ones or site.dice.chance(0.12):
        return site.node(site.x)
    earlier = site.earlier("axes")
    return site.node(site.x, axes=earlier if earlier and site.dice.chance(0.4) else site.axes(ones))


def unsqueeze(site: Site) -> NodeProto:
    earlier = site.earlier("axes")
    if earlier is not None and site.dice.chance(0.6):
        return site.node(site.x, axes=earlier)
    count = site.dice.pick((1, 1, 2))
    rank = site.rank + count
    return site.node(site.x, axes=[site.spelled(axis, rank) for axis in site.dice.sample(range(rank), count)])


reshapes(
    "Squeeze",
    Generator("reshaping", ANY, squeeze, COMMON, _names_its_axes, (1,)),
    meaning=_squeezed,
    covers=covering(ANY_VALUE, droppable(AXES), axes=LIST_OF_AXES),
    demand=_removes_ones,
    accepts={1: axes},
)
reshapes(
    "Unsqueeze",
    Generator("reshaping", ANY, unsqueeze, COMMON, _adds_axes, (1,)),
    meaning=_unsqueezed,
    covers=covering(ANY_VALUE, droppable(Slot([INT64], range(2), may_be_empty=False)), axes=LIST_OF_AXES),
    accepts={1: lambda call, dims: axes(call, dims, call.operands[1].size)},
)


def _permutes(call: Call) -> bool:
    return "perm" not in call.attributes or (call.rank > 0 and sorted(call.get("perm")) == list(range(call.rank)))


def transpose(site: Site) -> NodeProto:
    axes = list(range(site.rank))
    style = site.dice.pick(("absent", "any", "any", "last two", "inverse", "any", "identity"))
    earlier = site.earlier("perm")
    if style == "absent" or not axes:
        return site.node(site.x)
    if style == "inverse" and earlier:
        return site.node(site.x, perm=np.argsort(earlier))
    if style == "last two":
        return site.node(site.x, perm=axes[:-2] + axes[-2:][::-1])
    return site.node(site.x, perm=axes if style == "identity" else site.dice.shuffled(axes))


def _moves_whole_blocks(call: Call) -> bool:
    block = call.get("blocksize")
    if call.node.op_type == "DepthToSpace":
        return bool(block > 0 and call.shape[1] % block**2 == 0)
    return bool(block > 0 and call.shape[2] % block == call.shape[3] % block == 0)


def _blocks_moved(step: Step) -> Value:
    (batch, channels, height, width), block = step.x.shape, step.get("blocksize")
    if step.call.node.op_type == "SpaceToDepth":
        rows, columns = (known(exact_quotient(size, block)) for size in (height, width))
        moved = step.x.reshaped([batch, channels, rows, block, columns, block]).transposed([0, 3, 5, 1, 2, 4])
        return moved.reshaped([batch, channels * block * block, rows, columns])
    depth = known(exact_quotient(channels, block * block))
    split, order = {
        "DCR": ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        "CRD": ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    }[step.get("mode", "DCR")]
    moved = step.x.reshaped([batch, *split, height, width]).transposed(order)
    return moved.reshaped([batch, depth, height * block, width * block])


def blocks(site: Site) -> NodeProto:
    fits = site.shape[1] % 4 == 0 if site.op_type == "DepthToSpace" else site.shape[2] % 2 == site.shape[3] % 2 == 0
    mode = site.dice.maybe(("DCR", "CRD")) if site.op_type == "DepthToSpace" else None
    return site.node(site.x, blocksize=2 if fits else 1, mode=mode)


moves(
    "Transpose",
    Generator("transposition", ANY, transpose, 12, _permutes),
    meaning=lambda step: step.x.transposed(step.get("perm") or reversed(range(step.x.rank))),
    covers=covering(ANY_VALUE, perm=each_from(0)),
    fold=lambda call: np.transpose(call.x.data, call.get("perm")),
)
moves(
    "DepthToSpace SpaceToDepth",
    Generator("blocks", FLOATS, blocks, 2, _moves_whole_blocks, ranks=ranks(4, 4), takes_empty=False),
    meaning=_blocks_moved,
    covers=covering(of_rank(4, REALS), blocksize=COUNT, mode=("DCR", "CRD")),
)


def _other_axes_agree(call: Call) -> Demand:
    for fact, axis in ((fact, axis) for fact in call.operands[1:] for axis in range(call.rank)):
        if axis != call.get("axis") % call.rank and call.shape[axis] != fact.shape[axis]:
            return Demand(False, call.shape[axis] - fact.shape[axis], "its other axes must agree", axis=axis)
    return MET


def concat(site: Site) -> NodeProto:
    axis = site.axis()
    producer = site.sketch.producer(site.x)
    if producer is not None and len(producer.output) > 1 and site.dice.chance(0.6):
        pieces = list(producer.output)
        return site.node(*(site.dice.shuffled(pieces) if site.strays(0.4) else pieces), axis=site.earlier("axis") or 0)
    parts = [site.x]
    for _ in range(site.dice.pick((1, 1, 0, 1, 2))):
        shape = list(site.shape)
        shape[axis] = site.dice.pick((shape[axis], 1, shape[axis], 2, shape[axis], 0))
        parts.append(site.operand(tuple(shape), variable=0.45, special=0.2, reuse=0.4))
    return site.node(*site.dice.shuffled(parts), axis=axis)


moves(
    "Concat",
    Generator("joining", ANY, concat, 10, Call.has_axis, ranks=ranks(1)),
    carries=EVERY_SLOT,
    meaning=lambda step: joined(step.all(), step.x.axis(step.get("axis"))),
    covers=covering(from_rank(1, EVERY_TYPE), further=ALIKE, axis=AXIS),
    fold=lambda call: np.concatenate([fact.data for fact in call.operands], call.get("axis")),
    demand=_other_axes_agree,
    # ONNX Runtime takes an empty operand that does not fit, and leaves its part of the result unwritten.
    defined=lambda call: None if any(fact.vague is not None for fact in call.operands) else _other_axes_agree(call).met,
    states=lambda call: [Carried(0, call.get("axis"))] * (len(call.operands) > 1 and not call.operands[-1].is_constant),
)


def _parts(call: Call, dims: Dims) -> Values:
    return Values(Role.PARTS, 0, least=0, extents=(dims(0)[call.get("axis")],), reason="splits an axis by it")


def _splits(call: Call) -> bool:
    size, count, sizes = call.shape[call.get("axis", 0)], len(call.node.output), call.get("split")
    if not all(call.node.output):
        return False
    if sizes is not None:
        return "num_outputs" not in call.attributes and len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    if "num_outputs" in call.attributes:
        return bool(call.get("num_outputs") == count and math.ceil(size / count) * (count - 1) < size)
    return bool(size % count == 0)


def _pieces(step: Step) -> list[Value]:
    x, count, given = step.x, len(step.call.node.output), step.sizes("split")
    axis, wanted = x.axis(step.get("axis", 0)), step.get("num_outputs")
    size = x.shape[axis]
    if given is None and wanted is not None:  # the last may be shorter, but not empty
        each = floor_quotient(size + count - 1, count)
        given = [*[each] * (count - 1), size - each * (count - 1)]
        require(wanted == count)
        step.need_filled(given[-1])
    else:
        require(wanted is None)
    sizes = [floor_quotient(size, count)] * count if given is None else given
    require(len(sizes) == count and all(map(at_least, sizes)))
    need_equal(step.table, sum(sizes, 0), size)
    return [
        x.cut({axis: (start, extent, 1)}) for start, extent in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]


def split(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    count = min(site.dice.pick((2, 1, 2, 3)), max(size, 1))
    if (size % count == 0 or site.takes("num_outputs")) and site.dice.chance(0.5):
        return site.node(site.x, outputs=count, axis=attribute, num_outputs=count)
    cuts = sorted(site.dice.sample(range(not site.dice.chance(0.1), size), count - 1))
    return site.node(site.x, outputs=count, axis=attribute, split=np.diff([0, *cuts, size]).tolist())


def triangle(site: Site) -> NodeProto:
    return site.node(site.x, k=site.dice.maybe((0, 1, -1, 2, -5, 5)), upper=site.dice.maybe((0, 1)))


def eye_like(site: Site) -> NodeProto:
    return site.node(site.x, k=site.dice.maybe((0, 1, -1)), dtype=site.dice.maybe((tensors.FLOAT, tensors.INT64)))


moves(
    "Split",
    Generator("slicing", ANY, split, 5, _splits, (1,), ranks(1)),
    demand=lambda call: equal(call.shape[call.get("axis")], sum(call.get("split")), "its parts must add up"),
    meaning=_pieces,
    covers=covering(from_rank(1, EVERY_TYPE), optional(AXES), axis=AXIS, split=each_from(0), num_outputs=COUNT),
    accepts={1: _parts},
)
picks(
    "Trilu",
    Generator(
        "selection", (*WIDE, BOOL), triangle, 2, lambda call: call.are_scalars("k"), (), ranks(2), takes_empty=False
    ),
    bounds=None,
    inferred=True,
    accepts={1: usually(-4, 4)},
    limits=lambda call: [(0, axis, abs(call.get("k"))) for axis in (-1, -2)],
)
exact(
    "EyeLike",
    Generator("source", (FLOAT, DOUBLE, *INTS), eye_like, RARE, ranks=ranks(2, 2)),
    makes_nan=never,
    inferred=True,
)
picks("CenterCropPad", bounds=None, accepts={1: as_size(1, 12)})
