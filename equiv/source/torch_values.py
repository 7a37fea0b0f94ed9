"""Between arrays and PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree as pytree

from equiv.errors import EquivError
from equiv.source.arguments import Arguments
from equiv.tolerance import Array


def tensor_of(array: Any, device: Any = "cpu") -> Any:
    if isinstance(array, list):
        return [tensor_of(item, device) for item in array]
    if array.dtype == ml_dtypes.bfloat16:
        return tensor_of(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, order="C")).to(device)


def array_of(tensor: Any) -> Array:
    """It shares the tensor's memory where it can."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy())


def device_of(module: Any) -> Any:
    return next((parameter.device for parameter in getattr(module, "parameters", list)()), "cpu")


def require_evaluation_mode(module: Any) -> None:
    parts = (
        module.modules() if isinstance(module, torch.nn.Module) and not isinstance(module, torch.fx.GraphModule) else ()
    )
    if any(part.training and ("Dropout" in type(part).__name__ or hasattr(part, "running_mean")) for part in parts):
        raise EquivError("the module is in training mode, where it is random or updates itself; call .eval() first")


def tensors_of(example: Arguments) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]


def like_the_example(example: Any, tensors: Sequence[Any]) -> Arguments:
    """The arguments of an example, or of an exported program, with these tensors in the place of theirs."""
    if isinstance(example, tuple):
        leaves, layout = pytree.tree_flatten(example)
    else:
        given = (spec.arg for spec in example.graph_signature.input_specs if spec.kind.name == "USER_INPUT")
        leaves, layout = [getattr(argument, "value", torch.empty(0)) for argument in given], example.call_spec.in_spec
    if (count := sum(isinstance(leaf, torch.Tensor) for leaf in leaves)) != len(tensors):
        raise EquivError(f"the reference takes {count} tensors, and the model has {len(tensors)} inputs")
    rest = iter(tensors)
    return pytree.tree_unflatten([next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], layout)  # type: ignore[no-any-return]
