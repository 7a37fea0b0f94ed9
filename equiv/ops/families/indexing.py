"""Operators that pick or place elements by position."""

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    AXIS,
    BOUNDS,
    EVERY_TYPE,
    INDEX_TYPES,
    LIST_OF_AXES,
    PLAIN,
    Slot,
    covering,
    droppable,
    each_from,
    from_rank,
    optional,
)
from equiv.ops.demands import Demand, Dims, Values, as_size, axes, indices, lengths, usually
from equiv.ops.interval import NON_NEGATIVE
from equiv.ops.record import RARE, Generator, always, define, exact, from_overflow, moves, never, picks, ranks, unary
from equiv.ops.rounding import COARSE, EXACT
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import ANY, BOOL, FLOAT, INT32, INT64, INTS, Shape
from equiv.terms.layout import Layout, layout
from equiv.terms.needs import need_at_least
from equiv.terms.polynomial import Size, at_least, product
from equiv.terms.sizes import ENDLESS, floor_quotient, least
from equiv.terms.table import COUNTING, SMALL, Sizes, TermKind
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import Value, constant
from equiv.tolerance import Array

_END = 2**63 - 1
_indexes = partial(Generator, structural=(1,), ranks=ranks(1), takes_empty=False)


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


def _place(index: Size, size: Size) -> Size:
    """Where a bound of a forward slice lands."""
    if isinstance(index, int) and abs(index) >= ENDLESS:
        return size if index > 0 else 0
    require(at_least(index) or at_least(-1, index))
    return least(index, size) if at_least(index) else size - least(-index, size)


def _sliced(step: Step) -> Value:
    x, count = step.x, len(step.get("starts")) if step.opset < 10 else step[1].shape[0]
    require(isinstance(count, int) and count and all(value.shape == (count,) for value in step.operands[1:] if value))
    chosen, steps = x.axes(step.ints("axes") or range(count)), step.ints("steps") or [1] * count  # type: ignore[arg-type, operator]
    if (
        isinstance(x.term.label, Sizes)
        and (sizes := x.array) is not None
        and min(steps) < 0
        and all(value.term.is_constant for value in step.operands[1:] if value)
    ):
        call = step.ranged(finite=False)
        require(_slices_unambiguously(call))
        step.unread.clear()
        return constant(step.table, sizes[_slices(call)], x.dtype)
    spans: dict[int, tuple[Size, Size, int] | None] = dict.fromkeys(chosen)
    shape: list[Size | None] = [None if axis in spans else size for axis, size in enumerate(x.shape)]
    with contextlib.suppress(Undecided):
        for axis, start, end, stride in zip(
            chosen, known(step.sizes("starts")), known(step.sizes("ends")), steps, strict=True
        ):
            size = x.shape[axis]
            if stride > 0:
                first, last = _place(start, size), _place(end, size)
                shape[axis] = extent = floor_quotient(last - least(first, last) + stride - 1, stride)
                spans[axis] = first, extent, stride
            elif (start, stride) == (-1, -1) and isinstance(end, int) and end <= -ENDLESS:
                shape[axis] = size
    known_spans = {axis: span for axis, span in spans.items() if span}
    return x.cut(known_spans) if len(known_spans) == len(spans) else step.shaped(shape)


def _slice_limits(call: Call) -> list[tuple[int, int, int]]:
    fixed = [call.get(name) for name in ("starts", "ends") if name not in call.named or call.named[name].is_constant]
    return [
        (0, axis, abs(bound))
        for bounds in fixed
        for axis, bound in zip(call.get("axes", range(len(bounds))), bounds, strict=True)
    ]


picks(
    "Slice",
    Generator("slicing", ANY, slice_of, 12, _slices_unambiguously, (1, 2, 3, 4), ranks(1)),
    fold=lambda call: call.x.data[_slices(call)],
    accepts={1: usually(-5, 5), 2: usually(-5, 9), 3: axes, 4: usually(1, 3, -9, 9)},
    limits=_slice_limits,
    meaning=_sliced,
    covers=covering(
        from_rank(1, EVERY_TYPE),
        *[droppable(BOUNDS)] * 2,
        *[optional(BOUNDS)] * 2,
        starts=each_from(-math.inf),
        ends=each_from(-math.inf),
        axes=LIST_OF_AXES,
    ),
)


def _indices(site: Site, size: int, shape: Shape) -> Array:
    low = -size if site.opset >= 11 and site.dice.chance(0.35) else 0
    return np.asarray(site.dice.numbers().integers(low, size, shape), np.int32 if site.dice.chance(0.1) else np.int64)


def _indexed(call: Call, shape: Sequence[Any]) -> Sequence[Any]:
    """What `shape` has for the axes that the indices point into."""
    if call.node.op_type.endswith("ND"):
        columns = call.operands[1].type_proto.tensor_type.shape.dim[-1].dim_value or 1
        return shape[call.get("batch_dims", 0) :][:columns]
    return [shape[call.get("axis")]] if shape else []


def _within_the_table(call: Call) -> Demand:
    places, sizes = call.data(1), np.array(_indexed(call, call.shape))
    excess = (np.maximum(places + 1, -places) - sizes).reshape(-1, sizes.size).max(axis=0)
    # An axis that fits exactly, such as the batch, says nothing about the slack in another.
    gap = int(max(excess[excess != 0], default=0))
    return Demand(gap <= 0, gap, "its indices must lie within its table")


def _has_known_signs(call: Call) -> bool:
    return call.opset >= 11 or bool((call.data(1) >= 0).all())


def _indexes_elements(call: Call) -> bool:
    axis, shape = call.get("axis") % call.rank, call.named["indices"].shape
    fits = all(index == axis or size <= call.shape[index] for index, size in enumerate(shape))
    return len(shape) == call.rank and fits and _has_known_signs(call)


def _indexes_tuples(call: Call) -> bool:
    shape, batch = call.named["indices"].shape, call.get("batch_dims", 0)
    return len(_indexed(call, call.shape)) == shape[-1] and len(shape) > batch and shape[:batch] == call.shape[:batch]


def _by_position(step: Step, axis: int) -> Value:
    """The rows of a table at 0, 1, 2 and so on, or at a view of those."""
    x, places = step.x, step[1].term
    base = places.operands[0] if places.kind is TermKind.VIEW else places
    rows, width, count = x.shape[0], product(x.shape[1:]), known(base.size)
    is_stored = base.kind is TermKind.CONSTANT and base.is_constant and isinstance(count, int) and count <= SMALL
    is_counting = base.label == COUNTING or (is_stored and known(base.read)().tolist() == list(range(count)))  # type: ignore[arg-type]
    require(is_counting and axis == 0 and at_least(width, 1) and (places is base or at_least(rows, count)))
    need_at_least(step.table, rows, count)
    view = places.label if isinstance(places.label, Layout) else layout([(count, 1)])
    return x.viewed([*((extent, stride * width) for extent, stride in view.axes), (width, 1)], view.offset * width)


def _gathered(step: Step) -> Value:
    """Constant indices at even steps make a view, and so do positions."""
    x, axis = step.x, step.x.axis(step.get("axis"))
    size, shape = x.shape[axis], (*x.shape[:axis], *step[1].shape, *x.shape[axis + 1 :])
    places = step[1].array if step[1].term.is_constant else None
    if places is None or not places.size:
        with contextlib.suppress(Undecided):
            return _by_position(step, axis).reshaped(shape)
        return step.shaped(shape)
    if (elements := x.array) is not None and elements.dtype.kind == "O":
        return constant(step.table, np.asarray(elements.take(places, axis), object), x.dtype)
    numbers = [place + size if place < 0 and isinstance(size, int) else place for place in places.reshape(-1).tolist()]
    first, last, stride = numbers[0], numbers[-1], numbers[1] - numbers[0] if numbers[1:] else 1
    if (
        stride < 1
        or numbers != list(range(first, last + 1, stride))
        or (first < 0 and (last >= 0 or isinstance(size, int)))
    ):
        return step.shaped(shape)
    need_at_least(step.table, size, last + 1 if first >= 0 else -first)
    return x.cut({axis: (first if first >= 0 else size + first, len(numbers), stride)}).reshaped(shape)


def gather(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    if site.dice.chance(0.2):
        run = np.arange(site.dice.pick((0, site.dice.below(size))), size, dtype=np.int64)
        return site.node(site.x, indices=run, axis=attribute)
    shape = site.dice.pick(((), (1,), (), (2,), (size,), (1, 2)))
    return site.node(site.x, indices=_indices(site, size, shape), axis=attribute)


def gather_elements(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    shape = tuple(site.dice.pick((size, size, 1)) for size in site.shape)
    return site.node(site.x, indices=_indices(site, site.shape[axis], shape), axis=attribute)


def gather_tuples(site: Site) -> NodeProto:
    batch = int(site.rank > 1 and site.takes("batch_dims") and site.dice.chance(0.3))
    sizes = site.shape[batch : site.dice.between(batch + 1, site.rank)]
    shape = (*site.shape[:batch], site.dice.between(1, 2))
    indices = np.stack([_indices(site, size, shape) for size in sizes], -1).astype(np.int64)
    return site.node(site.x, indices=indices, batch_dims=batch or None)


_gathers = partial(
    picks,
    inferred=True,
    demand=_within_the_table,
    accepts={1: lambda call, dims: indices(_indexed(call, dims(0)), table=call.node.input[0])},
    lookups=lambda call: [(0, 1, _indexed(call, range(call.rank)))],
)
_gathers(
    "Gather",
    _indexes("indexing", ANY, gather, 10, _has_known_signs),
    meaning=_gathered,
    # Of each row of strings, ONNX Runtime copies only the first.
    covers=covering(from_rank(1, set(EVERY_TYPE) - {0, TensorProto.STRING}), Slot(INDEX_TYPES), axis=AXIS),
    fold=lambda call: np.take(call.x.data, call.data(1), call.get("axis")),
)
_gathers("GatherElements", _indexes("indexing", ANY, gather_elements, 2, _indexes_elements))
_gathers("GatherND", _indexes("indexing", ANY, gather_tuples, RARE, _indexes_tuples))


def _overwrites(call: Call) -> bool:
    return bool(call.get("reduction", "none") == "none")


def _places(call: Call, dims: Dims) -> Values:
    axis = -2 if call.node.op_type == "ScatterND" else call.get("axis")
    return indices(_indexed(call, dims(0)), distinct=axis if _overwrites(call) else None)


def _writes_once(call: Call) -> bool:
    places = call.data(1) % _indexed(call, call.shape)
    if call.node.op_type == "ScatterND":
        places = places.reshape(-1, places.shape[-1])
        return len(np.unique(places, axis=0)) == len(places)
    return bool(np.diff(np.sort(places, call.get("axis")), axis=call.get("axis")).all())


def _scatters_plainly(call: Call) -> bool:
    shape = call.named["indices"].shape
    if call.node.op_type == "ScatterND":
        fits = _indexes_tuples(call) and call.named["updates"].shape == shape[:-1] + call.shape[shape[-1] :]
    else:
        fits = _indexes_elements(call) and call.named["updates"].shape == shape
    is_known = call.opset >= 18 or call.get("reduction") not in ("max", "min")
    return fits and is_known and call.named["indices"].is_constant and _writes_once(call)


def _reduction(site: Site) -> str | None:
    return site.dice.maybe(("none", "add", "mul", "max", "min")[: 5 if site.opset >= 18 else 3], 0.4)


def scatter_elements(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(0)
    size = site.shape[axis]
    places = np.array(site.dice.sample(range(size), site.dice.between(1, size)), np.int64)
    shape = (*site.shape[:axis], len(places), *site.shape[axis + 1 :])
    indices = np.broadcast_to(places.reshape(-1, *[1] * (site.rank - axis - 1)), shape)
    return site.node(site.x, indices=indices, updates=site.operand(shape), axis=attribute, reduction=_reduction(site))


def scatter_tuples(site: Site) -> NodeProto:
    size = site.shape[0]
    rows = site.dice.sample(range(size), site.dice.between(1, size)) if site.dice.chance(0.7) else list(range(size))
    updates = site.operand((len(rows), *site.shape[1:]), variable=0.6)
    return site.node(site.x, indices=[[row] for row in rows], updates=updates, reduction=_reduction(site))


_scatters = partial(
    define,
    rounding=lambda call: EXACT if _overwrites(call) else COARSE,
    makes_nan=lambda call: not _overwrites(call) and from_overflow(call),
    demand=_within_the_table,
    inferred=True,
    accepts={1: _places},
    defined=lambda call: not _overwrites(call) or _writes_once(call),
)
_scattering = partial(_indexes, "scattering", (FLOAT, *INTS), rule=_scatters_plainly, locked=True)
_scatters("ScatterElements", _scattering(scatter_elements, RARE))
_scatters("ScatterND", _scattering(scatter_tuples, 2))
_scatters("Scatter")


def _encodes(call: Call) -> bool:
    depth, values = call.named["depth"], call.named["values"]
    has_kernel = depth.dtype == INT64 and values.dtype in (FLOAT, INT64)
    return has_kernel and values.shape == (2,) and depth.shape == () and call.get("depth") > 0 and call.opset >= 11


def one_hot(site: Site) -> NodeProto:
    values = tensors.converted(site.dice.pick(((0, 1), (1, 0), (-1, 2))), site.dice.pick((FLOAT, INT64)))
    axis = site.dice.maybe(range(-1, site.rank + 1))
    return site.node(site.x, depth=tensors.small_size(site.dice), values=values, axis=axis)


def _condition_fits(call: Call) -> bool:
    axis = call.get("axis")
    return call.named["condition"].shape == (call.x.size if axis is None else call.shape[axis],)


def compress(site: Site) -> NodeProto:
    axis = site.axis() if site.dice.chance(0.7) else None
    return site.node(site.x, site.operand((site.fact.size if axis is None else site.shape[axis],), BOOL), axis=axis)


exact(
    "OneHot",
    _indexes("encoding", (INT64,), one_hot, RARE, _encodes, ranks=ranks(1, 4), locked=True),
    makes_nan=never,
    inferred=True,
    sized_by=(0, 1),
    accepts={1: as_size(1, 6, 1)},
    thresholds=lambda call: [(0, call.get("depth") * np.array([1, -1]))],
)
exact(
    "NonZero",
    Generator("encoding", (FLOAT, INT64, INT32, BOOL), unary(), RARE, ranks=ranks(1)),
    bounds=always(NON_NEGATIVE),
    meaning=lambda step: step.shaped([step.x.rank or None, None], INT64),
    covers=covering(Slot(PLAIN)),
    positions=(0,),
)
picks("Compress", _indexes("indexing", ANY, compress, RARE, _condition_fits, structural=()), sized_by=(1,))
moves("ReverseSequence", accepts={1: lambda call, dims: lengths(dims(0)[call.get("time_axis")])})
