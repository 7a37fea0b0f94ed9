"""Fused operators, most of them ONNX Runtime's own. `Operator`'s defaults are safe for the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from equiv.ops.call import Call
from equiv.ops.demands import MASK, Dims, Values, indices, lengths
from equiv.ops.families.activation import gelu, hard_sigmoid, leaky_relu, sigmoid
from equiv.ops.families.linear import general_product
from equiv.ops.families.normalization import layer_normalized
from equiv.ops.families.quantization import QUANTIZES, REQUANTIZES
from equiv.ops.families.spatial import convolved
from equiv.ops.record import always, define
from equiv.ops.rounding import EXACT, GATED
from equiv.ops.step import Step
from equiv.terms.undecided import known, require
from equiv.terms.value import Value


def _rows(table: int) -> Callable[[Call, Dims], Values]:
    return lambda call, dims: indices(dims(table)[:1], signed=False)


def _lookup(*tables: tuple[int, int]) -> dict[str, Any]:
    """For each (table, indices), by their slots."""
    return {
        "accepts": {slot: _rows(table) for table, slot in tables},
        "lookups": always([(table, slot, [0]) for table, slot in tables]),
    }


def _mask_or_lengths(slot: int) -> dict[int, Any]:
    return {slot: lambda call, dims: lengths(dims(0)[1]) if len(dims(slot)) == 1 else MASK}


def _microsoft(names: str, **traits: Any) -> None:
    define(" ".join(f"com.microsoft.{name}" for name in names.split()), **traits)


def _biased(step: Step, x: Value, slot: int) -> Value:
    bias = step.optional(slot)
    require(x.rank and (bias is None or bias.shape == x.shape[-1:]))
    return x + bias if bias else x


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
    x, outputs = step.x, step.call.node.output
    require(x.rank in (2, 3) and step[1].shape == x.shape and not any(outputs[1:3]))
    total, bias = _biased(step, x + step[1], 3 + centred), step.optional(3) if centred else None
    result = layer_normalized(total, -1, step.get("epsilon", float(np.float32(1e-12))), step[2], bias, centred=centred)
    return [*[step.defined(result)] * 3, step.defined(total, 3)]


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


_embedding = _lookup((2, 0), (4, 1), (3, 8))
_attention = {"attends": True, "selective": True}
_like_first = partial(_microsoft, like_first=True)
_like_first("Gelu", rounding=GATED, meaning=lambda step: step.defined(gelu(step.x)))
_like_first(
    "QuickGelu", rounding=GATED, meaning=lambda step: step.defined(step.x * sigmoid(step.x * step.get("alpha", 1.702)))
)
_like_first("BiasGelu", meaning=lambda step: step.defined(gelu(_biased(step, step.x, 1))))
_like_first("FastGelu", meaning=lambda step: step.defined(gelu(_biased(step, step.x, 1), "tanh")))
_like_first("SkipLayerNormalization", meaning=partial(_skip_normalization, centred=True))
_like_first("SkipSimplifiedLayerNormalization", meaning=partial(_skip_normalization, centred=False))
_microsoft("FusedConv", meaning=_fused_convolution)
_microsoft("FusedGemm", meaning=_fused_gemm)
_microsoft("FusedMatMul", meaning=_fused_product)
_microsoft("DynamicQuantizeMatMul", meaning=_dynamic_product)
_microsoft("MatMulIntegerToFloat", meaning=_static_product)
_microsoft("EmbedLayerNormalization", lookups=_embedding["lookups"], accepts={**_embedding["accepts"], 7: MASK})
_microsoft("Attention", accepts=_mask_or_lengths(3), states=always([(4, 3)]), **_attention)
_microsoft("MultiHeadAttention", accepts=_mask_or_lengths(4), states=always([(6, 2), (7, 2)]), **_attention)
_microsoft("GroupQueryAttention", states=always([(3, 2), (4, 2)]), **_attention)
define("Attention", states=always([(4, 2), (5, 2)]), **_attention)
_microsoft("RotaryEmbedding", like_first=True, **_lookup((2, 1), (3, 1)))
define("RotaryEmbedding", **_lookup((1, 3), (2, 3)))
_microsoft("GatherBlockQuantized", **_lookup((0, 1), (2, 1)))
_microsoft("QuantizeLinear", rounding=QUANTIZES, steps=True)
_microsoft("QGemm QLinearAdd QLinearMul QLinearConcat QLinearConv QLinearWhere", rounding=REQUANTIZES, steps=True)
_microsoft("QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean", rounding=REQUANTIZES, steps=True)
_microsoft("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax", rounding=REQUANTIZES, steps=True)
_microsoft("nchwc.ReorderInput nchwc.ReorderOutput", rounding=EXACT)
