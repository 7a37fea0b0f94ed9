"""ONNX Runtime's fused operators, attention aside. `Operator`'s defaults are safe for the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from equiv.ops.call import MICROSOFT, Call
from equiv.ops.cover import (
    ALIKE,
    ANY_VALUE,
    COUNT,
    FINITE,
    FLAG,
    POSITIVE,
    VECTOR,
    Cover,
    Slot,
    Such,
    covering,
    from_rank,
    of_rank,
    optional,
)
from equiv.ops.demands import MASK, Demand, Dims, Values, at_most, equal, fit_together, in_turn, indices
from equiv.ops.fact import UNKNOWN
from equiv.ops.families import transformer
from equiv.ops.families.activation import gelu, hard_sigmoid, leaky_relu, sigmoid
from equiv.ops.families.linear import GENERAL_PRODUCTS, general_product
from equiv.ops.families.normalization import layer_normalized
from equiv.ops.families.quantization import QUANTIZES, REQUANTIZES, linear_grid
from equiv.ops.families.spatial import CONVOLUTIONS, convolved
from equiv.ops.grid import RESULT, Grid, with_their_grids
from equiv.ops.interval import REALS
from equiv.ops.record import RARE, Generator, always, define, ranks, unary
from equiv.ops.rounding import EXACT, GATED, Magnitude, Rounding, Shake
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import BYTES, FLOAT, UINT8, Shape, small_size
from equiv.terms.undecided import known, require
from equiv.terms.value import Value


def _rows(table: int) -> Callable[[Call, Dims], Values]:
    return lambda call, dims: indices(dims(table)[:1], signed=False)


def lookup(*tables: tuple[int, int]) -> dict[str, Any]:
    """For each (table, indices), by their slots."""
    return {
        "accepts": {slot: _rows(table) for table, slot in tables},
        "lookups": always([(table, slot, [0]) for table, slot in tables]),
    }


def microsoft(names: str, generator: Generator | None = None, /, **traits: Any) -> None:
    define(" ".join(f"{MICROSOFT}.{name}" for name in names.split()), generator, **traits)


def _biased(step: Step, x: Value, slot: int) -> Value:
    bias = step.optional(slot)
    require(x.rank and (bias is None or bias.shape == x.shape[-1:]))
    return x + bias if bias else x


_ACTIVATIONS = ("Relu", "Clip", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish")


def _activated(step: Step, x: Value, parameters: Sequence[float]) -> Value:
    rules: dict[str | None, Callable[..., Value]] = {
        None: lambda: x,
        "Relu": lambda: x.clamped(low=0),
        "Clip": x.clamped,
        "Tanh": lambda: x.apply("Tanh"),
        "Sigmoid": lambda: sigmoid(x),
        "LeakyRelu": partial(leaky_relu, x),
        "HardSigmoid": partial(hard_sigmoid, x),
        "HardSwish": lambda: x * hard_sigmoid(x, 1 / 6, 0.5),
    }
    return step.defined(rules[step.get("activation")](*parameters))


def _fused_convolution(step: Step) -> Value:
    result, residual = convolved(step), step.optional(3)
    require(residual is None or residual.shape == result.shape)
    return _activated(step, result + residual if residual else result, step.get("activation_params", ()))


def _fused_gemm(step: Step) -> Value:
    given = [step.get(f"activation_{name}") for name in ("alpha", "beta")]
    require(given[0] is not None or given[1] is None)
    return _activated(step, general_product(step), [number for number in given if number is not None])


def _fused_product(step: Step) -> Value:
    operands = []
    for value, side in ((step[0], "A"), (step[1], "B")):
        if step.flag(f"transBatch{side}"):  # its first axis is the matrices' rows
            require(step[0].rank == step[1].rank > 2)
            value = value.transposed([*range(1, value.rank - 1), 0, value.rank - 1])
        operands.append(value.swapped() if step.flag(f"trans{side}") else value)
    return step.defined((operands[0] @ operands[1]) * step.get("alpha", 1))


def _skip_normalization(step: Step, *, centred: bool) -> list[Value]:
    x = step.x
    require(step[1].shape == x.shape)
    total, bias = _biased(step, x + step[1], 3 + centred), step.optional(3) if centred else None
    result = layer_normalized(
        step, total, -1, step.get("epsilon", float(np.float32(1e-12))), step[2], bias, centred=centred
    )
    require(not step.unread)
    statistics = step.opaque((0, None), (0, None), runs=True)
    return [step.defined(result), *statistics, step.defined(total, 3)]


def _integer_product(step: Step, a: Sequence[Value | None], b: Sequence[Value | None], bias: int) -> Value:
    """Each side is its integers, its scale and its zero point."""
    columns = known(b[0]).shape[1:]
    require(len(columns) == 1 and all(value.size == 1 and value.rank <= 1 for value in a[1:] if value))
    require(all(value.shape in ((), (1,), columns) for value in b[1:] if value))
    (sums,) = step.standard("MatMulInteger", a[0], b[0], a[2], b[2])
    (product,) = step.standard("Cast", sums, to=known(a[1]).dtype)
    return step.defined(_biased(step, product * (known(a[1]) * known(b[1])), bias))


def _static_product(step: Step) -> Value:
    return _integer_product(step, list(map(step.optional, (0, 2, 4))), list(map(step.optional, (1, 3, 5))), 6)


def _dynamic_product(step: Step) -> Value:
    quantized = step.standard("DynamicQuantizeLinear", step.x, outputs=3)
    return _integer_product(step, quantized, list(map(step.optional, (1, 2, 3))), 4)


def _last_axes_agree(call: Call) -> Demand:
    """Its other operands are biases and scales, or a residual."""
    widths = (equal(call.shape[-1], fact.shape[-1], f"it is {fact.shape[-1]} wide") for fact in call.operands[1:])
    return in_turn(*widths, fit_together(*(fact.shape for fact in call.operands)))


def _skip_shapes(call: Call) -> list[tuple[int, ...]]:
    return [call.shape, *[(*call.shape[:-1], 1)] * 2, call.shape]


def _embedding_demand(call: Call) -> Demand:
    rows = (call.operand(3) or UNKNOWN).shape[0]
    others = (fact for fact in map(call.operand, (1, 7)) if fact)
    text = "its segments and its mask have the shape of its ids"
    return in_turn(
        *(equal(size, own, text) for fact in others for size, own in zip(fact.shape, call.shape, strict=True)),
        at_most(0 if call.operand(8) else call.shape[1], rows, f"its table has {rows} positions"),
    )


def _gathered_shape(call: Call) -> list[tuple[int, ...]]:
    """Bytes hold several elements each, along the last axis."""
    axis, packed = call.get("gather_axis", 0) % call.rank, 8 // call.get("bits", 4) if call.x.dtype == UINT8 else 1
    shape = (*call.shape[:-1], call.shape[-1] * packed)
    return [(*shape[:axis], *call.operands[1].shape, *shape[axis + 1 :])]


def _routes(call: Call) -> Demand:
    return equal(call.operands[1].shape[0], call.x.size // call.shape[-1], "its router has a row for each token")


def _expert_products(call: Call) -> int:
    weights = sum(fact.size // fact.shape[0] for fact in call.operands[2:] if fact.rank == 3)
    return int(call.operands[1].shape[0] * call.get("k", 1) * weights)


def biased_activation(site: Site) -> NodeProto:
    has_bias = site.op_type.endswith("BiasGelu") or site.dice.chance(0.5)
    return site.node(site.x, *([site.weight(site.shape[-1:])] if has_bias else []))


def _activation_shapes(call: Call) -> list[Shape] | None:
    return [call.shape] if all(fact.shape == call.shape[-1:] for fact in call.operands[1:]) else None


def skip_normalization(site: Site) -> NodeProto:
    vectors = [site.weight(site.shape[-1:]) for _ in range(site.dice.between(1, 2 + site.takes("beta")))]
    skip = site.operand(site.shape, variable=0.8, special=0.1)
    node = site.node(site.x, skip, *vectors, epsilon=site.dice.pick((1e-5, 1e-3, 0.1)))
    if site.dice.chance(0.3):
        node.output.extend(["", "", site.sketch.fresh_name()])
    return node


def _skip_result_shapes(call: Call) -> list[Shape] | None:
    # The statistics are for training, and the CPU's kernel may leave them unset.
    fits = call.operands[1].shape == call.shape and not any(call.node.output[1:3]) and call.get("epsilon") > 0
    return _skip_shapes(call) if fits and all(fact.shape == call.shape[-1:] for fact in call.operands[2:]) else None


def fused_product(site: Site) -> NodeProto:
    left, right = site.flag(), site.flag()
    matrix = (site.shape[-2 if left else -1], small_size(site.dice))
    other = site.operand((*site.dice.pick(((), site.shape[:-2])), *matrix[:: -1 if right else 1]), special=0.15)
    return site.node(site.x, other, transA=left, transB=right, alpha=site.dice.maybe((0.5, 1.0, 2.0, -1.0)))


def _product_shapes(call: Call) -> list[Shape] | None:
    a, b = (fact.shape for fact in call.operands)
    flags = [call.get(name) for name in ("transA", "transB", "transBatchA", "transBatchB")]
    (rows, inner), (other_inner, columns) = a[-2:][:: -1 if flags[0] else 1], b[-2:][:: -1 if flags[1] else 1]
    fits = inner == other_inner and set(flags) <= {0, 1} and not any(flags[2:])
    return [(*np.broadcast_shapes(a[:-2], b[:-2]), rows, columns)] if fits else None


_generator = partial(Generator, types=(FLOAT,), weight=RARE, takes_empty=False)
_activation = partial(_generator, "activation", ranks=ranks(1), shapes=_activation_shapes)
_skip = _generator("normalization", build=skip_normalization, ranks=ranks(2, 3), shapes=_skip_result_shapes)
_like_first = partial(microsoft, like_first=True, demand=_last_axes_agree)
_like_first(
    "Gelu",
    _activation(build=unary()),
    rounding=GATED,
    meaning=lambda step: step.defined(gelu(step.x)),
    covers=covering(Slot(REALS)),
)
_like_first(
    "QuickGelu",
    _activation(build=unary(alpha=(1.0, 1.702, 0.5, -1.0))),
    rounding=GATED,
    meaning=lambda step: step.defined(step.x * sigmoid(step.x * step.get("alpha", 1.702))),
    covers=covering(Slot(REALS), alpha=FINITE),
)
_GATES_A_SUM = Rounding(Magnitude.OPERANDS, Shake.COMPUTED)  # the gate's absolute error is multiplied by that sum
_like_first(
    "BiasGelu",
    _activation(build=biased_activation),
    meaning=lambda step: step.defined(gelu(_biased(step, step.x, 1))),
    covers=covering(from_rank(1, REALS), VECTOR),
    rounding_elsewhere=_GATES_A_SUM,
)
_like_first(
    "FastGelu",
    _activation(build=biased_activation),
    meaning=lambda step: step.defined(gelu(_biased(step, step.x, 1), "tanh")),
    covers=covering(from_rank(1, REALS), optional(VECTOR)),
    rounding_elsewhere=_GATES_A_SUM,
)
for _name, _centred in (("SkipLayerNormalization", True), ("SkipSimplifiedLayerNormalization", False)):
    _like_first(
        _name,
        _skip,
        shapes=_skip_shapes,
        meaning=partial(_skip_normalization, centred=_centred),
        covers=covering(
            Slot(REALS, ranks(2, 3)), ALIKE, VECTOR, *[optional(VECTOR)] * (1 + _centred), epsilon=POSITIVE
        ),
    )
_FINITE_NUMBERS = Such(lambda numbers: all(number in FINITE for number in numbers))
microsoft(
    "FusedConv",
    meaning=_fused_convolution,
    covers=Cover(
        [*CONVOLUTIONS.slots, optional(ALIKE)],
        attributes={**CONVOLUTIONS.attributes, "activation": _ACTIVATIONS, "activation_params": _FINITE_NUMBERS},
    ),
)
microsoft(
    "FusedGemm",
    meaning=_fused_gemm,
    covers=Cover(
        GENERAL_PRODUCTS.slots,
        attributes={
            **GENERAL_PRODUCTS.attributes,
            "activation": ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid"),
            "activation_alpha": FINITE,
            "activation_beta": FINITE,
        },
    ),
)
microsoft(
    "FusedMatMul",
    _generator("matmul", build=fused_product, ranks=ranks(2), shapes=_product_shapes),
    meaning=_fused_product,
    covers=covering(
        from_rank(2, REALS), from_rank(2), alpha=FINITE, transA=FLAG, transB=FLAG, transBatchA=FLAG, transBatchB=FLAG
    ),
)
_WEIGHT, _SCALE = of_rank(2, BYTES, may_be_empty=False), Slot([FLOAT], range(2))
_ZERO_POINT, _BIAS = optional(Slot(BYTES, range(2))), optional(of_rank(1, [FLOAT]))
microsoft(
    "DynamicQuantizeMatMul",
    meaning=_dynamic_product,
    covers=covering(from_rank(2, [FLOAT]), _WEIGHT, _SCALE, _ZERO_POINT, _BIAS),
    grids=always([Grid(1, 2, 3)]),
    quantizes_inside=always(True),
)
microsoft(
    "MatMulIntegerToFloat",
    meaning=_static_product,
    covers=covering(from_rank(2, BYTES), _WEIGHT, _SCALE, _SCALE, _ZERO_POINT, _ZERO_POINT, _BIAS),
    grids=always([Grid(0, 2, 4), Grid(1, 3, 5)]),
)
_embedding = lookup((2, 0), (4, 1), (3, 8))
microsoft(
    "EmbedLayerNormalization",
    shapes=lambda call: [(*call.shape, (call.operand(2) or UNKNOWN).shape[1])],
    typed_like=2,
    demand=_embedding_demand,
    meaning=transformer.embedding,
    covers=transformer.EMBEDDING,
    lookups=_embedding["lookups"],
    accepts={**_embedding["accepts"], 7: MASK},
)
microsoft(
    "GatherBlockQuantized",
    shapes=_gathered_shape,
    grids=lambda call: [Grid(0, 2, 3, call.get("quantize_axis"), call.get("block_size"), call.get("bits", 4))],
    typed_like=2,
    accepts={1: lambda call, dims: indices([dims(0)[call.get("gather_axis", 0)]])},
    lookups=lambda call: [
        (table, 1, [call.get("gather_axis", 0) % call.rank]) for table in (0, 2, 3) if call.operand(table)
    ],
)
microsoft(
    "MatMulNBits",
    shapes=lambda call: [(*call.shape[:-1], call.get("N"))],
    demand=lambda call: equal(call.shape[-1], call.get("K"), f"its weight has {call.get('K')} rows"),
    products=lambda call: call.x.size * call.get("N"),
    grids=lambda call: [Grid(1, 2, 3, -1, call.get("block_size"), call.get("bits", 4), call.get("K"), groups=4)],
    # At levels 2 and 3 it may use half precision, which is finer than bytes.
    quantizes_inside=lambda call: call.get("accuracy_level", 0) > 1,
    meaning=lambda step: step.shaped([*step.x.shape[:-1], step.get("N")]),
    covers=Cover(
        [from_rank(1, REALS)],
        optional(ANY_VALUE),
        attributes=dict.fromkeys(("K", "N", "bits", "block_size"), COUNT) | {"accuracy_level": range(5)},
    ),
)
# A token sees only the experts that the router picks for it.
_experts = partial(microsoft, like_first=True, demand=_routes, products=_expert_products, selective=True)
_experts("MoE")
_experts("QMoE", grids=lambda call: [Grid(slot, bits=call.get("expert_weight_bits", 4)) for slot in (2, 5, 8)])
microsoft("MatMulBnb4", grids=always([Grid(1, bits=4)]))
microsoft("QAttention", grids=always([Grid(0, 3, 6), Grid(1, 4, 7)]))
microsoft("QEmbedLayerNormalization", grids=always([Grid(slot, slot + 6, slot + 11) for slot in range(2, 7)]))
microsoft("DynamicQuantizeLSTM", grids=always([Grid(1, None, 9), Grid(2, None, 11)]), quantizes_inside=always(True))
microsoft("QuantizeLinear", rounding=QUANTIZES, steps=True, grids=partial(linear_grid, RESULT))
microsoft("DequantizeLinear", grids=partial(linear_grid, 0))
_requantizes = partial(microsoft, rounding=REQUANTIZES, steps=True)
_requantizes("QLinearAdd QLinearMul", grids=always(with_their_grids(0, 3)))
_requantizes("QLinearWhere", grids=always(with_their_grids(1, 4)))
_requantizes("QLinearConv", grids=always([Grid(0, 1, 2), Grid(3, 4, 5, axis=0), Grid(8), Grid(RESULT, 6, 7)]))
_requantizes(
    "QGemm",
    grids=lambda call: [Grid(0, 1, 2), Grid(3, 4, 5, 1 - call.get("transB", 0)), Grid(6), Grid(RESULT, 7, 8)],
)
_requantizes(
    "QLinearConcat",
    grids=lambda call: [*with_their_grids(*range(2, len(call.node.input), 3))[:-1], Grid(RESULT, 0, 1)],
)
_requantizes(
    "QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean QLinearSigmoid QLinearLeakyRelu QLinearSoftmax",
    grids=always(with_their_grids(0)),
)
microsoft("nchwc.ReorderInput nchwc.ReorderOutput", rounding=EXACT)
