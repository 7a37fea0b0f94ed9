"""What the fused operators of a transformer compute, in the forms that an optimizer's fusion gives them.

None of the rules covers a causal mask. Each follows ONNX Runtime's CPU kernel.
"""

import math

import numpy as np

from equiv.ops.cover import COUNT, FINITE, POSITIVE, VECTOR, Slot, Such, covering, of_rank, optional
from equiv.ops.families.logic import before_narrowing
from equiv.ops.families.normalization import layer_normalized
from equiv.ops.families.reduction import softmax_along
from equiv.ops.step import Step
from equiv.ops.tensors import FLOAT, INT32
from equiv.terms.needs import NoneNegative, NotNegative, Precaution, need_equal
from equiv.terms.polynomial import Size, at_least
from equiv.terms.table import Sizes
from equiv.terms.undecided import require
from equiv.terms.value import Value, joined

_DEFAULT_FILTER = -10000.0
_TOKENS, _TABLE = of_rank(3, [FLOAT]), of_rank(2, [FLOAT], may_be_empty=False)
_IDS, _MASK, _PER_HEAD = of_rank(2, [INT32]), optional(Slot([INT32], range(1, 3))), optional(of_rank(4))
_NOT_GIVEN = optional(Slot(ranks=range(0)))
_SCALING = {"scale": POSITIVE, "mask_filter_value": FINITE, "num_heads": COUNT, "unidirectional": (0,)}


def _need_shape(step: Step, value: Value, *shape: Size) -> Value:
    for own, wanted in zip(value.shape, shape, strict=True):
        need_equal(step.table, own, wanted)
    return Value(value.term, shape)


def _in_heads(tokens: Value, heads: int) -> Value:
    """From [batch, length, width] to [batch, heads, length, width of a head]."""
    batch, length, width = tokens.shape
    require(isinstance(width, int) and width and not width % heads)
    return tokens.reshaped((batch, length, heads, width // heads)).transposed((0, 2, 1, 3))  # type: ignore[operator]


def _heads_joined(value: Value) -> Value:
    batch, heads, length, width = value.shape
    return value.transposed((0, 2, 1, 3)).reshaped((batch, length, heads * width))


def _attended(step: Step, query: Value, key: Value, value: Value, *added: Value | None) -> Value:
    """All three have their heads apart."""
    (batch, heads, length, width), keys = query.shape, key.shape[2]
    key, value = (
        _need_shape(step, key, batch, heads, keys, width),
        _need_shape(step, value, *key.shape[:3], value.shape[3]),
    )
    if not at_least(keys, length):
        step.need_filled(keys, what=key.term)
    require(isinstance(width, int) and width)
    scores = (query @ key.swapped()) * (step.get("scale") or 1 / math.sqrt(width))  # type: ignore[arg-type]
    for term in filter(None, added):
        scores += term
    return softmax_along(scores, [3]) @ Value(value.term, (batch, heads, *value.shape[2:]))


def _padding(step: Step, slot: int, batch: Size, keys: Size) -> Value | None:
    """What a mask adds to the scores. It must hold only 0 and 1, or be each row's length and hide nothing."""
    penalty, mask = step.get("mask_filter_value", _DEFAULT_FILTER), step.optional(slot)
    if mask is None:
        return None
    require(mask.shape == (batch, keys)[: mask.rank])
    if mask.rank == 1:
        require(mask.term.label == Sizes([keys]) or mask.fill == keys)
        return None
    if mask.fill == 1:
        return None
    span = step.ranged(mask, finite=False).range(0)
    require(span.lo >= 0 and span.hi <= 1)
    (kept,) = step.standard("Cast", mask, to=FLOAT)
    return ((kept * -1 + 1) * float(penalty)).reshaped((batch, 1, 1, keys))


def _score_bias(step: Step, slot: int, query: Value, keys: Size) -> Value | None:
    """The kernel has misread a bias for each row of a batch that all heads share."""
    bias, (batch, heads, length, _) = step.optional(slot), query.shape
    require(bias is None or bias.shape in [(*outer, length, keys) for outer in ((1, 1), (1, heads), (batch, heads))])
    return bias


def _thirds(packed: Value, widths: list[Size]) -> list[Value]:
    """Of the last axis: for the query, the key and the value."""
    require(sum(widths, 0) == packed.shape[-1] and all(isinstance(width, int) for width in widths))
    return [packed.cut({packed.rank - 1: (sum(widths[:at], 0), width, 1)}) for at, width in enumerate(widths)]


def self_attention(step: Step) -> Value:
    x, weight, bias, (batch, length, _) = step.x, step[1], step[2], step.x.shape
    step.get("unidirectional")
    require(isinstance(weight.shape[1], int) and len(step.call.node.output) == 1)
    widths = step.get("qkv_hidden_sizes", [weight.shape[1] // 3] * 3)  # type: ignore[operator]
    parts = zip(_thirds(weight, widths), _thirds(bias, widths), strict=True)
    query, key, value = (_in_heads(x @ own + shift, step.get("num_heads")) for own, shift in parts)
    added = _padding(step, 3, batch, length), _score_bias(step, 5, query, length)
    return step.defined(_heads_joined(_attended(step, query, key, value, *added)))


SELF_ATTENTION = covering(
    *(_TOKENS, _TABLE, VECTOR, _MASK, _NOT_GIVEN, _PER_HEAD),
    qkv_hidden_sizes=Such(lambda widths: len(widths) == 3 and min(widths) > 0),
    **_SCALING,  # type: ignore[arg-type]
)


def multi_head_attention(step: Step) -> list[Value]:
    tokens, heads, outputs = [step[slot] for slot in range(3)], step.get("num_heads"), step.call.node.output
    step.get("unidirectional")
    if bias := step.optional(3):
        shifts = _thirds(bias, [value.shape[2] for value in tokens])
        tokens = [value + shift for value, shift in zip(tokens, shifts, strict=True)]
    query, key, value = (_in_heads(value, heads) for value in tokens)
    has_cache = bool(step.optional(6) or step.optional(7))
    # The kernel reads a cache only where it has one to write.
    require([bool(name) for name in outputs] == [True] * (3 if has_cache else 1))
    if has_cache:
        step.need_filled(query.shape[0], key.shape[2], step[6].shape[2], what="cached")
        require(query.shape[2] == key.shape[2] and query.shape[3] == value.shape[3])
        key, value = joined([step[6], key], 2), joined([step[7], value], 2)
    added = _padding(step, 4, query.shape[0], key.shape[2]), _score_bias(step, 5, query, key.shape[2])
    results = _heads_joined(_attended(step, query, key, value, *added)), key, value
    return [step.defined(result, at) for at, result in enumerate(results)]


MULTI_HEAD_ATTENTION = covering(*[_TOKENS] * 3, optional(VECTOR), _MASK, *[_PER_HEAD] * 3, **_SCALING)  # type: ignore[arg-type]


def standard_attention(step: Step) -> Value:
    require(len(step.call.node.output) == 1 and len({value.rank for value in step.all()[:3]}) == 1)
    step.need_filled(*step.x.shape, *step[1].shape, *step[2].shape)
    if step.x.rank == 4:
        require(step[0].shape[1] == step[1].shape[1] == step[2].shape[1])  # it also takes heads in groups
        return step.defined(_attended(step, step[0], step[1], step[2]))
    heads = (step.get(f"{kind}_num_heads") for kind in ("q", "kv", "kv"))
    return step.defined(_heads_joined(_attended(step, *map(_in_heads, step.all(), heads))))


STANDARD_ATTENTION = covering(*[Slot([FLOAT], range(3, 5))] * 3, scale=POSITIVE, q_num_heads=COUNT, kv_num_heads=COUNT)


def _looked_up(step: Step, table: Value, ids: Value) -> Value:
    """Unlike Gather it takes no negative id. A Gather that takes the ids in 64 bits shows that they fit 32."""
    require(isinstance(table.shape[0], int) and table.shape[0] < 2**31)
    wide, needs = before_narrowing(ids) or ids, step.table.needs
    step.table.needs = []
    (rows,) = step.standard("Gather", table, wide)
    step.table.needs = [*needs, *(Precaution(step.kernel, need) for need in step.table.needs)]
    if step.ranged(wide, finite=False).range(0).lo < 0:
        step.table.needs.append(NoneNegative(ids.term))
    return rows


def embedding(step: Step) -> list[Value]:
    (batch, length), positions, mask = step.x.shape, step[3], step.optional(7)
    require(all(ids.shape == step.x.shape for ids in (step.optional(1), mask) if ids))
    require(len({table.shape[1] for table in map(step.optional, (2, 3, 4)) if table}) == 1)
    if not at_least(positions.shape[0], length):
        require(not isinstance(positions.shape[0] - length, int))
        step.table.needs.append(Precaution(step.kernel, NotNegative(positions.shape[0] - length)))
    total = _looked_up(step, step[2], step.x) + positions.cut({0: (0, length, 1)})
    if step.optional(1) or step.optional(4):
        total += _looked_up(step, step[4], step[1])
    step.get("mask_index_type")  # the CPU's kernel does not read it
    epsilon = step.get("epsilon", float(np.float32(1e-12)))
    result = layer_normalized(step, total, -1, epsilon, step[5], step[6], centred=True)
    require(not step.unread and all(step.call.node.output[:2]) and len(step.call.node.output) > 1)
    (lengths,) = step.opaque((INT32, [batch]), runs=True)
    if mask and mask.fill == 1:
        lengths = Value(step.table.constant(np.array([length], object), INT32), (batch,))
    return [step.defined(result), lengths, step.defined(total, 2)]


EMBEDDING = covering(
    *(_IDS, optional(_IDS), _TABLE, _TABLE, optional(_TABLE), *[of_rank(1, [FLOAT])] * 2, optional(_IDS)),
    epsilon=POSITIVE,
    mask_index_type=(0, 1),
)
