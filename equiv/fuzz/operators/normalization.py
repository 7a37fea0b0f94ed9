"""Operators that rescale a tensor by statistics."""

from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, RARE, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import FLOAT, FLOATS, SINGLES

_EPSILONS = (1e-5, 1e-3, 0.1, 1.0, 1e-2)


def _has_channel_parameters(call: Call) -> bool:
    return all(fact[:2] == (call.x.dtype, call.shape[1:2]) for fact in call.operands[1:])


def _uses_running_statistics(call: Call) -> bool:
    variance = call.operands[4]
    is_inference = len(call.node.output) == 1 and not call.get("training_mode")
    return is_inference and _has_channel_parameters(call) and (variance.raw is None or bool((variance.data >= 0).all()))


@operator(
    "BatchNormalization",
    "normalization",
    FLOATS,
    ranks=ranks(2),
    weight=COMMON,
    rule=_uses_running_statistics,
    takes_empty=False,
    wild=True,
)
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


@operator(
    "InstanceNormalization",
    "normalization",
    SINGLES,
    ranks=ranks(3),
    weight=2,
    rule=_has_channel_parameters,
    takes_empty=False,
)
def instance_normalization(site: Site) -> NodeProto:
    channels = site.shape[1:2]
    return site.node(site.x, site.weight(channels), site.weight(channels), epsilon=site.dice.maybe(_EPSILONS))


def _scales_trailing_axes(call: Call) -> bool:
    trailing = call.shape[call.get("axis", -1) :]
    return call.has_axis(-1) and all(fact[:2] == (call.x.dtype, trailing) for fact in call.operands[1:])


_TRAILING = {"ranks": ranks(1), "rule": _scales_trailing_axes, "takes_empty": False}


@operator("LayerNormalization", "normalization", SINGLES, weight=5, **_TRAILING)
@operator("RMSNormalization", "normalization", SINGLES, weight=2, **_TRAILING)
def layer_normalization(site: Site) -> NodeProto:
    axis, attribute = site.optional_axis(-1)
    is_layer = site.op_type == "LayerNormalization"
    parameters = [
        site.operand(site.shape[axis:], variable=0.08, special=0.3)
        for _ in range(1 + (is_layer and site.dice.chance(0.6)))
    ]
    outputs = site.dice.pick((1, 1, 1, 1, 2, 3)) if is_layer else 1
    return site.node(site.x, *parameters, outputs=outputs, axis=attribute, epsilon=site.dice.maybe(_EPSILONS))


@operator(
    "LpNormalization",
    "normalization",
    FLOATS,
    ranks=ranks(1),
    weight=RARE,
    rule=lambda call: call.has_axis(-1),
    takes_empty=False,
    wild=True,
)
def lp_normalization(site: Site) -> NodeProto:
    return site.node(site.x, axis=site.optional_axis(-1)[1], p=site.dice.maybe((1, 2)))


@operator(
    "LRN",
    "normalization",
    (FLOAT,),
    ranks=ranks(4, 4),
    weight=RARE,
    rule=lambda call: min(call.get("alpha", 1), call.get("beta", 1), call.get("bias", 1)) > 0,
    takes_empty=False,
)
def local_response_normalization(site: Site) -> NodeProto:
    alpha, beta, bias = (site.dice.maybe((0.5, 1.0, 2.0)) for _ in range(3))
    return site.node(site.x, size=site.dice.pick((1, 3)), alpha=alpha, beta=beta, bias=bias)
