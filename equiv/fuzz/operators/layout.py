"""Operators that rearrange elements without computing on them."""

import math

import numpy as np
from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import ANY, BOOL, FLOATS, WIDE, Array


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


def _reshaped(call: Call) -> list[int]:
    copies = not call.get("allowzero")
    return [call.shape[axis] if size == 0 and copies else size for axis, size in enumerate(call.get("shape"))]


def _keeps_size(call: Call) -> bool:
    target = _reshaped(call)
    known = math.prod(size for size in target if size != -1)
    if -1 in target:
        return target.count(-1) == 1 and known > 0 and call.x.size % known == 0
    return known == call.x.size


@operator(
    "Reshape",
    "reshaping",
    ANY,
    weight=12,
    rule=_keeps_size,
    structural=(1,),
    fold=lambda call: call.x.data.reshape(_reshaped(call)),
)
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


@operator("Flatten", "reshaping", ANY, ranks=ranks(1), weight=5)
def flatten(site: Site) -> NodeProto:
    axis = site.dice.maybe(range(site.rank + 1), 0.75)
    return site.node(site.x, axis=axis if axis is None or axis == site.rank else site.spelled(axis))


def _squeezed(call: Call) -> Array:
    axes = call.get("axes")
    return np.squeeze(call.x.data, None if axes is None else tuple(axes))


def _squeezes_ones(call: Call) -> bool:
    axes = call.get("axes")
    # Runtimes disagree on whether an empty list means every axis or none.
    return axes is None or (bool(axes) and call.are_axes(axes) and all(call.shape[axis] == 1 for axis in axes))


@operator("Squeeze", "reshaping", ANY, weight=COMMON, rule=_squeezes_ones, structural=(1,), fold=_squeezed)
def squeeze(site: Site) -> NodeProto:
    ones = [axis for axis, size in enumerate(site.shape) if size == 1]
    if not ones or site.dice.chance(0.12):
        return site.node(site.x)
    earlier = site.earlier("axes")
    return site.node(site.x, axes=earlier if earlier and site.dice.chance(0.4) else site.axes(ones))


@operator(
    "Unsqueeze",
    "reshaping",
    ANY,
    weight=COMMON,
    rule=lambda call: call.are_axes(call.get("axes"), call.rank + len(call.get("axes"))),
    structural=(1,),
    fold=lambda call: np.expand_dims(call.x.data, tuple(call.get("axes"))),
)
def unsqueeze(site: Site) -> NodeProto:
    earlier = site.earlier("axes")
    if earlier is not None and site.dice.chance(0.6):
        return site.node(site.x, axes=earlier)
    count = site.dice.pick((1, 1, 2))
    rank = site.rank + count
    return site.node(site.x, axes=[site.spelled(axis, rank) for axis in site.dice.sample(range(rank), count)])


def _permutes(call: Call) -> bool:
    return "perm" not in call.attributes or (call.rank > 0 and sorted(call.get("perm")) == list(range(call.rank)))


@operator("Transpose", "transposition", ANY, weight=12, rule=_permutes)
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


@operator(
    "DepthToSpace SpaceToDepth",
    "blocks",
    FLOATS,
    ranks=ranks(4, 4),
    weight=2,
    rule=_moves_whole_blocks,
    takes_empty=False,
)
def blocks(site: Site) -> NodeProto:
    fits = site.shape[1] % 4 == 0 if site.op_type == "DepthToSpace" else site.shape[2] % 2 == site.shape[3] % 2 == 0
    mode = site.dice.maybe(("DCR", "CRD")) if site.op_type == "DepthToSpace" else None
    return site.node(site.x, blocksize=2 if fits else 1, mode=mode)


def _joins(call: Call) -> bool:
    axis = call.get("axis") % call.rank
    return (
        call.has_axis(0)
        and len({(fact.rank, fact.shape[:axis], fact.shape[axis + 1 :]) for fact in call.operands}) == 1
    )


@operator(
    "Concat",
    "joining",
    ANY,
    ranks=ranks(1),
    weight=10,
    rule=_joins,
    fold=lambda call: np.concatenate([fact.data for fact in call.operands], call.get("axis")),
)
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


def _splits(call: Call) -> bool:
    size, count, sizes = call.shape[call.get("axis", 0)], len(call.node.output), call.get("split")
    if not all(call.node.output):
        return False
    if sizes is not None:
        return "num_outputs" not in call.attributes and len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    if "num_outputs" in call.attributes:
        return bool(call.get("num_outputs") == count and math.ceil(size / count) * (count - 1) < size)
    return bool(size % count == 0)


@operator("Split", "slicing", ANY, ranks=ranks(1), weight=5, rule=_splits, structural=(1,))
def split(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    count = min(site.dice.pick((2, 1, 2, 3)), max(size, 1))
    if (size % count == 0 or site.takes("num_outputs")) and site.dice.chance(0.5):
        return site.node(site.x, outputs=count, axis=attribute, num_outputs=count)
    cuts = sorted(site.dice.sample(range(not site.dice.chance(0.1), size), count - 1))
    return site.node(site.x, outputs=count, axis=attribute, split=np.diff([0, *cuts, size]).tolist())


@operator(
    "Trilu",
    "selection",
    (*WIDE, BOOL),
    ranks=ranks(2),
    weight=2,
    rule=lambda call: call.are_scalars("k"),
    takes_empty=False,
)
def triangle(site: Site) -> NodeProto:
    return site.node(site.x, k=site.dice.maybe((0, 1, -1, 2, -5, 5)), upper=site.dice.maybe((0, 1)))


@operator("EyeLike", "source", (tensors.FLOAT, tensors.DOUBLE, *tensors.INTS), ranks=ranks(2, 2), weight=RARE)
def eye_like(site: Site) -> NodeProto:
    return site.node(site.x, k=site.dice.maybe((0, 1, -1)), dtype=site.dice.maybe((tensors.FLOAT, tensors.INT64)))
