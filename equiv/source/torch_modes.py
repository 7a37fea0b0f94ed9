"""Runs a module with other rounding, which tells how much rounding can move its results."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from equiv.source.program import moves_only

# In epsilons. One of a result's own, for a function of elements; a sum is also off by some of its terms' size.
_OF_AN_ELEMENT, _OF_A_SUM = 2, 4
_EXACT = ("abs", "neg", "relu", "where", "masked_fill", "clamp", "maximum", "minimum", "floor", "ceil", "round", "sign")
_PICKS = ("max", "amax", "min", "amin", "topk", "sort", "embedding", "index", "gather", "cat", "stack", "constant_pad")


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


class Jitter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(int(rng.integers(2**31)))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results, name = operator(*args, **(kwargs or {})), operator.overloadpacket.__name__.strip("_")
        is_exact = name in _EXACT or any(name == word or name.startswith(f"{word}_") for word in _PICKS)
        if not (is_exact or moves_only(str(operator))) and any(map(_is_float, pytree.tree_leaves(args))):
            for result in filter(_is_float, pytree.tree_leaves(results)):
                self._shake(result, is_a_sum=torch.Tag.pointwise not in operator.tags)
        return results

    def _shake(self, result: Any, *, is_a_sum: bool) -> None:
        size = result.abs().nan_to_num(0, 0, 0)
        size = size.masked_fill(size > torch.finfo(result.dtype).max / 4, 0)  # a mask's penalty
        if not (size != size.round()).any() and not (size > 2**24).any():  # whole numbers are exact
            return
        reach = _OF_A_SUM * (size + size.mean()) if is_a_sum else _OF_AN_ELEMENT * size
        draws = torch.rand(result.shape, generator=self._generator).to(result.device) * 2 - 1
        result.add_((draws * reach * torch.finfo(result.dtype).eps).to(result.dtype))


class Widening(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return value.double() if _is_float(value) else torch.float64 if value is torch.float32 else value

        wide, options = pytree.tree_map(widened, (args, kwargs or {}))
        if operator._schema.is_mutable:  # its result must stay the tensor that it writes to
            wide = (args[0], *wide[1:])
        return operator(*wide, **options)
