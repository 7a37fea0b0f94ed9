"""Fused operators, most of them ONNX Runtime's own. `Operator`'s defaults are safe for the rest."""

from collections.abc import Callable
from typing import Any

from equiv.ops.call import Call
from equiv.ops.demands import MASK, Dims, Values, indices, lengths
from equiv.ops.families.quantization import QUANTIZES, REQUANTIZES
from equiv.ops.record import always, define
from equiv.ops.rounding import EXACT, GATED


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


_embedding = _lookup((2, 0), (4, 1), (3, 8))
_attention = {"attends": True, "selective": True}
_microsoft("Gelu QuickGelu", like_first=True, rounding=GATED)
_microsoft("FastGelu BiasGelu SkipLayerNormalization", like_first=True)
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
