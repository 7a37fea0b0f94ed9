"""Operators that rescale a tensor by statistics."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import NodeProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    ANY_SETTING,
    AXIS,
    FINITE,
    VECTOR,
    covering,
    from_rank,
    optional,
)
from equiv.ops.demands import Demand, broadcasts, equal, finite
from equiv.ops.interval import REALS, float_limits
from equiv.ops.record import COMMON, RARE, Generator, define, from_overflow, ranks
from equiv.ops.rounding import Magnitude, Rounding, Shake
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import DOUBLE, FLOAT, FLOATS, SINGLES
from equiv.terms.needs import need_equal
from equiv.terms.undecided import require
from equiv.terms.value import ROOT, Value

_EPSILONS = (1e-5, 1e-3, 0.1, 1.0, 1e-2)
_normalizes = partial(Generator, "normalization", takes_empty=False)


def _divides_by_zero(call: Call, variance: float = 0) -> bool:
    """Or meets an infinity. A kernel may flush a subnormal epsilon to zero."""
    return variance < 0 or variance + call.get("epsilon") < float_limits(FLOAT)[1] or from_overflow(call)


def _batch_makes_nan(call: Call) -> bool:
    trains = len(call.node.output) > 1 or call.get("training_mode") or not call.get("is_test", 1)
    return bool(trains) or _divides_by_zero(call, call.range(4).lo)


def _per_channel(call: Call) -> Demand:
    return equal(call.shape[1], call.operands[1].size, f"its scale has {call.operands[1].size} channels")


def _has_channel_parameters(call: Call) -> bool:
    return all(fact[:2] == (call.x.dtype, call.shape[1:2]) for fact in call.operands[1:])


def _uses_running_statistics(call: Call) -> bool:
    variance = call.operands[4]
    is_inference = len(call.node.output) == 1 and not call.get("training_mode")
    return is_inference and _has_channel_parameters(call) and (variance.raw is None or bool((variance.data >= 0).all()))


def standardized(step: Step, x: Value, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> Value:
    step.need_filled(*(x.shape[axis] for axis in axes))
    deviation = x - x.mean(axes) if centred else x
    return deviation / ((deviation * deviation).mean(axes) + epsilon).apply(ROOT)


def layer_normalized(
    step: Step, x: Value, axis: int, epsilon: float, scale: Value, bias: Value | None, *, centred: bool
) -> Value:
    axes = range(x.axis(axis), x.rank)
    for own in filter(None, (scale, bias)):
        require(own.rank == len(axes))
        for size, axis in zip(own.shape, axes, strict=True):
            require(size == x.shape[axis])
    scaled = standardized(step, x, axes, epsilon, centred=centred) * scale
    return scaled + bias if bias else scaled


def _layer(step: Step, *, centred: bool) -> Value:
    step.get("stash_type")
    axis, epsilon = step.get("axis", -1), step.get("epsilon", float(np.float32(1e-5)))
    return step.defined(layer_normalized(step, step.x, axis, epsilon, step[1], step.optional(2), centred=centred))


def _channels(step: Step) -> list[Value]:
    """The operands after the first."""
    for vector in step.all()[1:]:
        need_equal(step.table, vector.size, step.x.shape[1])
    return [vector.along(1, step.x.rank) for vector in step.all()[1:]]


def _batch(step: Step) -> Value:
    require(len(step.call.node.output) == 1)
    step.get("momentum")  # only training uses it
    scale, bias, mean, variance = _channels(step)
    return step.defined((step.x - mean) * (scale / (variance + step.get("epsilon")).apply(ROOT)) + bias)


def _instance(step: Step) -> Value:
    step.need_filled(step.x.size)
    scale, bias = _channels(step)
    return step.defined(standardized(step, step.x, range(2, step.x.rank), step.get("epsilon")) * scale + bias)


def batch_normalization(site: Site) -> NodeProto:
    channels = site.shape[1:2]
    return site.node(
        site.x,
        *(site.operand(channels, variable=0.02, special=0.15, reuse=0.02) for _ in range(3)),
        site.constant(tensors.positive(site.dice, site.dtype, channels)),
        epsilon=site.dice.maybe(_EPSILONS),
        momentum=site.dice.maybe((0.5,), 0.1),
        training_mode=site.dice.maybe((0,), 0.1),
    )


def instance_normalization(site: Site) -> NodeProto:
    channels = site.shape[1:2]
    return site.node(site.x, site.weight(channels), site.weight(channels), epsilon=site.dice.maybe(_EPSILONS))


define(
    "BatchNormalization",
    _normalizes(FLOATS, batch_normalization, COMMON, _uses_running_statistics, ranks=ranks(2)),
    meaning=_batch,
    covers=covering(from_rank(2, REALS), *[VECTOR] * 4, epsilon=FINITE, momentum=ANY_SETTING),
    like_first=True,
    makes_nan=_batch_makes_nan,
    rounding=Rounding(Magnitude.RESULT, Shake.ALL),
    demand=_per_channel,
    accepts={4: finite(0)},
)
define(
    "InstanceNormalization",
    _normalizes(SINGLES, instance_normalization, 2, _has_channel_parameters, ranks=ranks(3)),
    meaning=_instance,
    covers=covering(from_rank(3, REALS), VECTOR, VECTOR, epsilon=FINITE),
    like_first=True,
    makes_nan=_divides_by_zero,
    demand=_per_channel,
)


def _scales_trailing_axes(call: Call) -> bool:
    trailing = call.shape[call.get("axis") :]
    return call.has_axis() and all(fact[:2] == (call.x.dtype, trailing) for fact in call.operands[1:])


def layer_normalization(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(-1)
    is_layer = site.op_type == "LayerNormalization"
    parameters = [
        site.operand(site.shape[axis:], variable=0.08, special=0.3)
        for _ in range(1 + (is_layer and site.dice.chance(0.6)))
    ]
    outputs = site.dice.pick((1, 1, 1, 1, 2, 3)) if is_layer else 1
    return site.node(site.x, *parameters, outputs=outputs, axis=attribute, epsilon=site.dice.maybe(_EPSILONS))


def lp_normalization(site: Site) -> NodeProto:
    return site.node(site.x, axis=site.optional_axis(-1)[1], p=site.dice.maybe((1, 2)))


def local_response_normalization(site: Site) -> NodeProto:
    alpha, beta, bias = (site.dice.maybe((0.5, 1.0, 2.0)) for _ in range(3))
    return site.node(site.x, size=site.dice.pick((1, 3)), alpha=alpha, beta=beta, bias=bias)


def _has_positive_constants(call: Call) -> bool:
    return bool(min(call.get("alpha"), call.get("beta"), call.get("bias")) > 0)


# Statistics in a narrower type than the operand's are a loss, and not a rounding.
_LAYERS = covering(
    from_rank(1, REALS), from_rank(1), optional(from_rank(1)), axis=AXIS, epsilon=FINITE, stash_type=(FLOAT, DOUBLE)
)
_trailing = partial(_normalizes, SINGLES, layer_normalization, rule=_scales_trailing_axes, ranks=ranks(1))
define(
    "LayerNormalization",
    _trailing(5),
    meaning=partial(_layer, centred=True),
    covers=_LAYERS,
    like_first=True,
    demand=broadcasts,
    makes_nan=lambda call: _divides_by_zero(call) or (len(call.node.output) > 1 and call.x.may_be_empty()),
)
define(
    "RMSNormalization",
    _trailing(2),
    demand=broadcasts,
    makes_nan=_divides_by_zero,
    meaning=partial(_layer, centred=False),
    covers=_LAYERS,
    inferred=True,
)
# ONNX Runtime's own name for it, in the standard domain.
define(
    "SimplifiedLayerNormalization",
    meaning=partial(_layer, centred=False),
    covers=_LAYERS,
    like_first=True,
    demand=broadcasts,
)
define("LpNormalization", _normalizes(FLOATS, lp_normalization, RARE, Call.has_axis, ranks=ranks(1)), like_first=True)
define(
    "LRN",
    _normalizes((FLOAT,), local_response_normalization, RARE, _has_positive_constants, ranks=ranks(4, 4)),
    like_first=True,
)
