"""Operators that pick or place elements by position."""

import numpy as np
from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import RARE, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import ANY, BOOL, FLOAT, INT32, INT64, INTS, Array, Shape

_END = 2**63 - 1


def _slices(call: Call) -> tuple[slice, ...]:
    starts, ends = call.get("starts"), call.get("ends")
    axes, steps = call.get("axes", range(len(starts))), call.get("steps", [1] * len(starts))
    if not starts or not call.are_axes(axes) or 0 in steps:
        raise ValueError("malformed slice")
    cuts = {axis % call.rank: slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    return tuple(cuts.get(axis, slice(None)) for axis in range(call.rank))


def _slices_unambiguously(call: Call) -> bool:
    # Going backwards, ONNX Runtime, NumPy and the specification each clamp out-of-range bounds in their own way.
    cuts = zip(_slices(call), call.shape, strict=True)
    return all((cut.step or 1) > 0 or (cut.start >= -size and cut.stop < 2**31 - 1 and size) for cut, size in cuts)


def _cut(site: Site, size: int) -> tuple[int, int, int]:
    dice = site.dice
    style = dice.pick(("whole", "part", "part", "part", "tail", "stride", "reverse"))
    end = dice.pick((size, _END, size + 2, _END))
    if style == "whole" or size == 0:
        return 0, end, 1
    start = dice.below(size)
    if style == "part":
        stop = dice.between(start + 1, size)
        return start - size * dice.chance(0.2), stop - size * (stop < size and dice.chance(0.35)), 1
    if style == "tail":
        return start - size * dice.chance(0.5), end, 1
    if style == "stride":
        return dice.pick((0, start)), end, dice.pick((2, 3))
    return dice.pick((-1, start)), dice.pick((-_END, -size - 1)), dice.pick((-1, -1, -2))


@operator(
    "Slice",
    "slicing",
    ANY,
    ranks=ranks(1),
    weight=12,
    rule=_slices_unambiguously,
    structural=(1, 2, 3, 4),
    fold=lambda call: call.x.data[_slices(call)],
)
def slice_of(site: Site) -> NodeProto:
    axes = site.axes() if site.dice.chance(0.8) else None
    cuts = [_cut(site, site.shape[axis]) for axis in axes or range(site.dice.between(1, site.rank))]
    dtype, limit = (np.int32, 2**31 - 1) if site.dice.chance(0.08) else (np.int64, _END)
    starts, ends, steps = np.clip(cuts, -limit, limit).astype(dtype).T
    has_steps = (steps != 1).any() or site.dice.chance(0.5)
    return site.node(
        site.x,
        starts=starts,
        ends=ends,
        axes=None if axes is None else np.array(axes, dtype),
        steps=steps if has_steps else None,
    )


def _indices(site: Site, size: int, shape: Shape) -> Array:
    low = -size if site.opset >= 11 and site.dice.chance(0.35) else 0
    return np.asarray(site.dice.numbers().integers(low, size, shape), np.int32 if site.dice.chance(0.1) else np.int64)


def _indices_in_range(call: Call) -> bool:
    size, indices = call.shape[call.get("axis", 0)], call.named["indices"].data
    return bool(((-size if call.opset >= 11 else 0) <= indices).all() and (indices < size).all())


@operator(
    "Gather",
    "indexing",
    ANY,
    ranks=ranks(1),
    weight=10,
    rule=_indices_in_range,
    structural=(1,),
    takes_empty=False,
    fold=lambda call: np.asarray(np.take(call.x.data, call.named["indices"].data, call.get("axis", 0))),
)
def gather(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    if site.dice.chance(0.2):
        run = np.arange(site.dice.pick((0, site.dice.below(size))), size, dtype=np.int64)
        return site.node(site.x, indices=run, axis=attribute)
    shape = site.dice.pick(((), (1,), (), (2,), (size,), (1, 2)))
    return site.node(site.x, indices=_indices(site, size, shape), axis=attribute)


def _indexes_elements(call: Call) -> bool:
    axis, shape = call.get("axis", 0) % call.rank, call.named["indices"].shape
    fits = all(index == axis or size <= call.shape[index] for index, size in enumerate(shape))
    return len(shape) == call.rank and fits and _indices_in_range(call)


@operator(
    "GatherElements",
    "indexing",
    ANY,
    ranks=ranks(1),
    weight=2,
    rule=_indexes_elements,
    structural=(1,),
    takes_empty=False,
)
def gather_elements(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    shape = tuple(site.dice.pick((size, size, 1)) for size in site.shape)
    return site.node(site.x, indices=_indices(site, site.shape[axis], shape), axis=attribute)


def _indexes_tuples(call: Call) -> bool:
    indices, batch = call.named["indices"].data, call.get("batch_dims", 0)
    sizes = np.array(call.shape[batch : batch + indices.shape[-1]])
    fits = len(sizes) == indices.shape[-1] and indices.ndim > batch and indices.shape[:batch] == call.shape[:batch]
    return fits and bool(((-sizes <= indices) & (indices < sizes)).all())


@operator(
    "GatherND", "indexing", ANY, ranks=ranks(1), weight=RARE, rule=_indexes_tuples, structural=(1,), takes_empty=False
)
def gather_tuples(site: Site) -> NodeProto:
    batch = int(site.rank > 1 and site.takes("batch_dims") and site.dice.chance(0.3))
    sizes = site.shape[batch : site.dice.between(batch + 1, site.rank)]
    shape = (*site.shape[:batch], site.dice.between(1, 2))
    indices = np.stack([_indices(site, size, shape) for size in sizes], -1).astype(np.int64)
    return site.node(site.x, indices=indices, batch_dims=batch or None)


def _reduction(site: Site) -> str | None:
    return site.dice.maybe(("none", "add", "mul", "max", "min")[: 5 if site.opset >= 18 else 3], 0.4)


def _has_known_reduction(call: Call) -> bool:
    return call.opset >= 18 or call.get("reduction") not in ("max", "min")


def _scatters_elements_once(call: Call) -> bool:
    axis, indices = call.get("axis", 0), call.named["indices"]
    if not (indices.is_constant and _indexes_elements(call) and call.named["updates"].shape == indices.shape):
        return False
    gaps = np.diff(np.sort(indices.data % call.shape[axis], axis), axis=axis)
    return bool(gaps.all()) and _has_known_reduction(call)


_SCATTER = {"ranks": ranks(1), "structural": (1,), "locked": True, "takes_empty": False}


@operator("ScatterElements", "scattering", (FLOAT, *INTS), weight=RARE, rule=_scatters_elements_once, **_SCATTER)
def scatter_elements(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    places = np.array(site.dice.sample(range(size), site.dice.between(1, size)), np.int64)
    shape = (*site.shape[:axis], len(places), *site.shape[axis + 1 :])
    indices = np.broadcast_to(places.reshape(-1, *[1] * (site.rank - axis - 1)), shape)
    return site.node(site.x, indices=indices, updates=site.operand(shape), axis=attribute, reduction=_reduction(site))


def _scatters_tuples_once(call: Call) -> bool:
    indices = call.named["indices"]
    depth = indices.shape[-1]
    if not (indices.is_constant and _indexes_tuples(call) and _has_known_reduction(call)):
        return False
    places = (indices.data % call.shape[:depth]).reshape(-1, depth).tolist()
    fits = call.named["updates"].shape == indices.shape[:-1] + call.shape[depth:]
    return fits and len(set(map(tuple, places))) == len(places)


@operator("ScatterND", "scattering", (FLOAT, *INTS), weight=2, rule=_scatters_tuples_once, **_SCATTER)
def scatter_tuples(site: Site) -> NodeProto:
    size = site.shape[0]
    rows = site.dice.sample(range(size), site.dice.between(1, size)) if site.dice.chance(0.7) else list(range(size))
    updates = site.operand((len(rows), *site.shape[1:]), variable=0.6)
    return site.node(site.x, indices=[[row] for row in rows], updates=updates, reduction=_reduction(site))


def _encodes(call: Call) -> bool:
    depth, values = call.named["depth"], call.named["values"]
    has_kernel = depth.dtype == INT64 and values.dtype in (FLOAT, INT64)
    return has_kernel and values.shape == (2,) and depth.shape == () and call.get("depth") > 0 and call.opset >= 11


@operator(
    "OneHot",
    "encoding",
    (INT64,),
    ranks=ranks(1, 4),
    weight=RARE,
    rule=_encodes,
    structural=(1,),
    locked=True,
    takes_empty=False,
)
def one_hot(site: Site) -> NodeProto:
    values = tensors.converted(site.dice.pick(((0, 1), (1, 0), (-1, 2))), site.dice.pick((FLOAT, INT64)))
    axis = site.dice.maybe(range(-1, site.rank + 1))
    return site.node(site.x, depth=tensors.small_size(site.dice), values=values, axis=axis)


@operator("NonZero", "encoding", (FLOAT, INT64, INT32, BOOL), ranks=ranks(1), weight=RARE)
def non_zero(site: Site) -> NodeProto:
    return site.node(site.x)


def _condition_fits(call: Call) -> bool:
    axis = call.get("axis")
    return call.named["condition"].shape == (call.x.size if axis is None else call.shape[axis],)


@operator("Compress", "indexing", ANY, ranks=ranks(1), weight=RARE, rule=_condition_fits, takes_empty=False)
def compress(site: Site) -> NodeProto:
    axis = site.axis() if site.dice.chance(0.7) else None
    return site.node(site.x, site.operand((site.fact.size if axis is None else site.shape[axis],), BOOL), axis=axis)
