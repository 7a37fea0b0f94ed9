"""Attention and rotary embeddings, ONNX's and ONNX Runtime's. Constraints are from their schemas and CPU kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from equiv.ops.call import Call
from equiv.ops.cover import (
    ANY_SETTING,
    ANY_VALUE,
    COUNT,
    covering,
    of_rank,
    optional,
)
from equiv.ops.demands import MASK, Demand, Dims, Extent, Values, at_most, count, equal, fit_together, in_turn, lengths
from equiv.ops.families import transformer
from equiv.ops.families.fused import lookup, microsoft
from equiv.ops.interval import REALS
from equiv.ops.record import Carried, always, define
from equiv.ops.step import Step
from equiv.terms.undecided import require
from equiv.terms.value import Value

Shape = tuple[int, ...]
_attention: dict[str, Any] = {"attends": True, "selective": True}


def _size(call: Call, slot: int, axis: int) -> int:
    """0 for an operand that is left out."""
    return fact.shape[axis] if (fact := call.operand(slot)) else 0


def _cache_fits(call: Call, slot: int, batch: int, heads: int, width: int, *, first: int = 0) -> list[Demand]:
    """A cache is [batch, heads, length, width] from its axis `first` on."""
    wanted = {0: (batch, "its cache has the query's batch"), 1: (heads, f"its cache has {heads} heads")}
    wanted[3] = width, f"its heads are {width} wide"
    return [equal(_size(call, slot, first + axis), *entry) for axis, entry in wanted.items() if call.operand(slot)]


def _spans(call: Call, slot: int, total: int, *, least_rank: int = 2) -> list[Demand]:
    """For a mask or a bias, whose last axis runs over the keys."""
    is_spanning = (fact := call.operand(slot)) is not None and fact.rank >= least_rank
    return [equal(_size(call, slot, -1), total, "its mask covers the cache and the new keys")] if is_spanning else []


def _mask_or_lengths(slot: int) -> dict[int, Any]:
    return {slot: lambda call, dims: lengths(dims(0)[1]) if len(dims(slot)) == 1 else MASK}


def _windows(call: Call, names: Sequence[str], *keys: tuple[int, int | None]) -> list[tuple[int, int | None, int]]:
    """`keys` holds the (slot, axis) of each count of keys."""
    return [(*key, call.get(name)) for name in names for key in keys if call.get(name, -1) > 0 and call.operand(key[0])]


def _grouped_width(call: Call) -> int:
    packed = 0 if call.operand(1) else 2 * call.get("kv_num_heads")
    return int(call.shape[2] // (call.get("num_heads") + packed))


def _grouped_total(call: Call) -> int:
    return _size(call, 3, 2) + call.shape[1]


def _grouped_shapes(call: Call) -> list[Shape]:
    (batch, length, _), heads, width = call.shape, call.get("num_heads"), _grouped_width(call)
    present = batch, call.get("kv_num_heads"), _grouped_total(call), width
    return [(batch, length, heads * width), present, present, (batch, heads, length, _grouped_total(call))]


def _grouped_demand(call: Call) -> Demand:
    """It also takes a cache with room to spare, which no export gives it unless its buffers are shared."""
    total, cache = _grouped_total(call), (call.shape[0], call.get("kv_num_heads"), _grouped_width(call))
    rows = _size(call, 7, 0)
    return in_turn(
        *_cache_fits(call, 3, *cache),
        *_cache_fits(call, 4, *cache),
        equal(_size(call, 4, 2), _size(call, 3, 2), "its cache holds as many values as keys"),
        equal(int(call.data(6, total).item()), total, "its total length is the cache's and the query's"),
        *_spans(call, 10, total),
        at_most(total * call.get("do_rotary", 0), rows, f"its rotary table has {rows} rows"),
    )


def _grouped(step: Step) -> list[Value]:
    """Only its shape."""
    (batch, length, size), heads = step.x.shape, step.get("num_heads")
    packed = 0 if step.optional(1) else 2 * step.get("kv_num_heads")
    require(isinstance(size, int) and not size % (heads + packed))
    others = [(0, None)] * (len(step.call.node.output) - 1)
    return step.opaque((step.x.dtype, (batch, length, size * heads // (heads + packed))), *others)


_GROUPED_MODES = ("scale", "softcap", "smooth_softmax", "local_window_size", "do_rotary", "rotary_interleaved")


def _grouped_count(offset: int) -> Callable[[Call, Dims], Values]:
    return lambda call, dims: count(dims(0)[1], *(dims(3)[2:3] if call.operand(3) else ()), offset=offset)


def _one_step_at_a_time(call: Call, dims: Dims) -> list[tuple[Extent, int]]:
    return [(dims(0)[0], 1), (dims(0)[1], 1), (dims(3)[2], 0)]


microsoft(
    "GroupQueryAttention",
    shapes=_grouped_shapes,
    meaning=_grouped,
    covers=covering(
        of_rank(3, REALS),
        further=optional(ANY_VALUE),
        num_heads=COUNT,
        kv_num_heads=COUNT,
        **dict.fromkeys(_GROUPED_MODES, ANY_SETTING),  # type: ignore[arg-type]
    ),
    demand=_grouped_demand,
    scores=lambda call: call.shape[0] * call.get("num_heads") * call.shape[1] * _grouped_total(call),
    states=always([Carried(3, 2, 1), Carried(4, 2, 2)]),
    one_of=_one_step_at_a_time,
    never_empty=lambda call, dims: dims(0)[:2],  # an empty batch kills the process
    accepts={5: _grouped_count(-1), 6: _grouped_count(0), **lookup((7, 9))["accepts"]},
    lookups=always([(7, 9, [0]), (8, 9, [0])]),
    by_position=lambda call: [] if call.operand(9) else [(7, 6), (8, 6)],
    limits=lambda call: [
        *_windows(call, ["local_window_size"], (6, None)),
        *([(6, None, _size(call, 7, 0))] if call.operand(7) else []),
    ],
    **_attention,
)


def _multi_head_keys(call: Call) -> int:
    """A key of rank 4 is a whole cache, and one of rank 5 is packed with its value."""
    key = call.operand(1) or call.x
    return key.shape[2 if key.rank == 4 else 1] + _size(call, 6, 2)


def _multi_head_widths(call: Call) -> tuple[int, int]:
    """Of a key's head and of a value's."""
    query, value = (call.x, call.operand(2) or call.x)
    return tuple(fact.shape[-1] // (call.get("num_heads") if fact.rank == 3 else 1) for fact in (query, value))  # type: ignore[return-value]


def _multi_head_shapes(call: Call) -> list[Shape]:
    (batch, length), heads, total = call.shape[:2], call.get("num_heads"), _multi_head_keys(call)
    key, value = _multi_head_widths(call)
    presents = ((batch, heads, total, width) for width in (key, value))
    return [(batch, length, heads * value), *presents, (batch, heads, length, total)]


def _multi_head_demand(call: Call) -> Demand:
    batch, heads, total = call.shape[0], call.get("num_heads"), _multi_head_keys(call)
    key, value = _multi_head_widths(call)
    return in_turn(
        *(equal(fact.shape[0], batch, "its keys have the query's batch") for fact in call.inputs[1:3] if fact),
        *_cache_fits(call, 6, batch, heads, key),
        *_cache_fits(call, 7, batch, heads, value),
        equal(_size(call, 7, 2), _size(call, 6, 2), "its cache holds as many values as keys"),
        *_spans(call, 4, total),
        *_spans(call, 5, total),
    )


microsoft(
    "MultiHeadAttention",
    shapes=_multi_head_shapes,
    meaning=transformer.multi_head_attention,
    covers=transformer.MULTI_HEAD_ATTENTION,
    demand=_multi_head_demand,
    scores=lambda call: call.shape[0] * call.get("num_heads") * call.shape[1] * _multi_head_keys(call),
    states=always([Carried(6, 2, 1), Carried(7, 2, 2)]),
    accepts=_mask_or_lengths(4),
    adds_mask=5,
    **_attention,
)


def _projected_keys(call: Call) -> int:
    return call.shape[1] + _size(call, 4, 3)


def _projected_shapes(call: Call) -> list[Shape]:
    (batch, length, _), heads = call.shape, call.get("num_heads")
    _, key, value = call.get("qkv_hidden_sizes", [_size(call, 1, 1) // 3] * 3)
    return [(batch, length, value), (2, batch, heads, _projected_keys(call), key // heads)]


def _projected_demand(call: Call) -> Demand | None:
    _, (_, batch, heads, total, width) = _projected_shapes(call)
    is_buffer = call.get("past_present_share_buffer", 0)
    return in_turn(
        equal(call.shape[2], _size(call, 1, 0), f"its weight has {_size(call, 1, 0)} rows"),
        *_cache_fits(call, 4, batch, heads, width, first=1),
        *([] if is_buffer or _rank(call, 3) == 4 else _spans(call, 3, total)),
        *([] if is_buffer else _spans(call, 5, total)),
    )


def _rank(call: Call, slot: int) -> int:
    return fact.rank if (fact := call.operand(slot)) else 0


microsoft(
    "Attention",
    shapes=_projected_shapes,
    meaning=transformer.self_attention,
    covers=transformer.SELF_ATTENTION,
    demand=_projected_demand,
    scores=lambda call: call.shape[0] * call.get("num_heads") * call.shape[1] * _projected_keys(call),
    products=lambda call: call.x.size * _size(call, 1, 1),
    states=always([Carried(4, 3, 1)]),
    accepts=_mask_or_lengths(3),
    adds_mask=5,
    **_attention,
)


def _split(call: Call, slot: int, heads: str) -> Shape:
    """[batch, heads, length, width], whether or not the operand has its heads apart."""
    shape = call.operands[slot].shape
    return shape if len(shape) == 4 else (shape[0], call.get(heads), shape[1], shape[2] // call.get(heads))


def _standard_scores(call: Call) -> Shape:
    return (*_split(call, 0, "q_num_heads")[:3], _split(call, 1, "kv_num_heads")[2] + _size(call, 4, 2))


def _standard_demand(call: Call) -> Demand:
    query, key, value = (_split(call, slot, f"{kind}_num_heads") for slot, kind in enumerate(("q", "kv", "kv")))
    *rows, total = _standard_scores(call)
    mask = call.operand(3)
    return in_turn(
        equal(key[0], query[0], "its keys have the query's batch"),
        equal(key[3], query[3], "its keys are as wide as its queries"),
        equal(value[2], key[2], "it has as many values as keys"),
        *_cache_fits(call, 4, query[0], key[1], key[3]),
        *_cache_fits(call, 5, query[0], value[1], value[3]),
        equal(_size(call, 5, 2), _size(call, 4, 2), "its cache holds as many values as keys"),
        *_spans(call, 3, total, least_rank=1),
        *([fit_together(rows, mask.shape[:-1])] if mask else []),
    )


define(
    "Attention",
    demand=_standard_demand,
    meaning=transformer.standard_attention,
    covers=transformer.STANDARD_ATTENTION,
    scores=lambda call: math.prod(_standard_scores(call)),
    states=always([Carried(4, 2, 1), Carried(5, 2, 2)]),
    accepts={6: lambda call, dims: lengths(dims(1)[-2])},
    adds_mask=3,
    limits=lambda call: _windows(call, ["left_window_size", "right_window_size"], (1, -2), (4, 2)),
    **_attention,
)


def _rotary_demand(call: Call, positions: int, table: int) -> Demand:
    """Without positions the table has a row for each token; ONNX Runtime's also takes the first position alone."""
    tokens, given = (call.shape[0], call.shape[-2]), call.operand(positions) or call.operands[table]
    rows = _size(call, table, 0)
    if given.size == 1 and given.rank < 2:
        return at_most(tokens[1], rows, f"its rotary table has {rows} rows")
    return in_turn(
        *(equal(size, wanted, "it takes a position for each token") for size, wanted in zip(given.shape, tokens)),  # noqa: B905
        at_most(int(call.data(positions, -1).max(initial=-1)) + 1, rows, f"its rotary table has {rows} rows"),
    )


microsoft(
    "RotaryEmbedding", like_first=True, demand=partial(_rotary_demand, positions=1, table=2), **lookup((2, 1), (3, 1))
)
define("RotaryEmbedding", demand=partial(_rotary_demand, positions=3, table=1), **lookup((1, 3), (2, 3)))
