"""Calls a Python function or a `torch.nn.Module` as if it were the original graph."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto

from equiv.errors import EquivError, brief
from equiv.graph.signature import Port, inputs, outputs
from equiv.runtime.session import RuntimeFailure
from equiv.tolerance import Array, Feeds, is_float


def as_reference(function: Callable[..., Any], export: ModelProto) -> Callable[[Feeds], dict[str, Any]]:
    """It is given the export's inputs in order, and its results are matched to the outputs by name or in order."""
    names = [port.name for port in inputs(export) if not port.has_default]
    try:
        with contextlib.suppress(ValueError):  # a built-in may have no signature
            inspect.signature(getattr(function, "forward", function)).bind(*names)
    except TypeError as error:
        raise EquivError(f"the reference must take the model's inputs, {names}, in order: {error}") from None
    torch = sys.modules.get("torch")
    if torch and isinstance(function, torch.nn.Module):
        function = _on_arrays(function, torch)
    results = outputs(export)

    def run(feeds: Feeds) -> dict[str, Any]:
        try:
            with np.errstate(all="ignore"):
                returned = function(
                    *(np.copy(feeds[n]) if isinstance(feeds[n], np.ndarray) else feeds[n] for n in names)
                )
        except Exception as error:
            raise RuntimeFailure(f"{type(error).__name__}: {brief(error)}") from None
        if isinstance(returned, Mapping) and all(port.name in returned for port in results):
            returned = [returned[port.name] for port in results]
        values = list(_flattened(returned))
        if len(values) != len(results):
            raise EquivError(f"the reference returns {len(values)} tensors, and the model has {len(results)} outputs")
        return {port.name: _as_array(value, port) for port, value in zip(results, values, strict=True)}

    return run


def _on_arrays(module: Any, torch: Any) -> Callable[..., Any]:
    if any(
        part.training and ("Dropout" in type(part).__name__ or hasattr(part, "running_mean"))
        for part in module.modules()
    ):
        raise EquivError("the module is in training mode, where it is random or updates itself; call .eval() first")
    device = next((parameter.device for parameter in module.parameters()), "cpu")

    def call(*arrays: Array) -> Any:
        with torch.no_grad():
            return module(*(torch.from_numpy(array).to(device) for array in arrays))

    return call


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _flattened(item)
    elif value is not None:
        yield value


def _as_array(value: Any, port: Port) -> Array:
    array = np.asarray(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    # NumPy code widens to float64 at the least excuse, which is no fault of the export.
    return array.astype(port.dtype) if array.dtype == np.float64 and is_float(port.dtype) else array
