"""The user's module, exported program, function or estimator, called as if it were a graph."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from equiv.errors import EquivError, brief
from equiv.graph.signature import Port
from equiv.optimizers.user import name_of_callable, resolve
from equiv.source.arguments import Arguments, arguments_for
from equiv.source.results import matched
from equiv.source.runner import Runner, as_a_refusal
from equiv.tolerance import Feeds, is_float

_IN_A_FILE = re.compile(r".+\.py:[\w.]+|.+\.pt2", re.IGNORECASE)


def is_a_source(given: object) -> bool:
    if isinstance(given, str | os.PathLike):
        return bool(_IN_A_FILE.fullmatch(os.fspath(given)))
    return (callable(given) or hasattr(given, "predict") or hasattr(given, "transform")) and not is_an_onnx_program(
        given
    )


def is_an_onnx_program(given: object) -> bool:
    return type(given).__name__ == "ONNXProgram"


def name_of_source(given: Any) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else name_of_callable(given)


@dataclass(frozen=True, eq=False)
class Source(Runner):
    given: Any  # an object, or where a worker finds one
    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    example: Arguments | None = None  # whose tensors, in order, are the inputs
    labels: Sequence[Any] = ()  # of the columns of an output that the export gives as maps

    @property
    def travels(self) -> bool:
        return isinstance(self.given, str | os.PathLike)

    @property
    def loaded(self) -> Any:
        return _from_a_file(os.fspath(self.given), Path.cwd()) if self.travels else self.given

    @property
    def target(self) -> Callable[..., Any]:
        own = self.loaded
        return _module_of(own) if is_a_program(own) else own if callable(own) else _predictions_of(own)

    @property
    def uses_torch(self) -> bool:
        own, torch = self.target, sys.modules.get("torch")  # in this order, since loading it may import PyTorch
        return torch is not None and (
            isinstance(own, torch.nn.Module) or hasattr(own, "_torchdynamo_orig_callable") or self.example is not None
        )

    @property
    def is_traceable(self) -> bool:
        """Compiled code runs no operator of PyTorch's, and would not be itself if it had to."""
        own = self.target
        is_compiled = hasattr(own, "_torchdynamo_orig_callable") or hasattr(own, "_orig_mod")
        return self.uses_torch and not is_compiled

    def values_for(self, feeds: Feeds) -> dict[str, Any]:
        """Copies, which the code may write to."""
        own = {port.name: feeds[port.name] for port in self.inputs if not port.has_default}
        if not self.uses_torch:
            return {name: np.copy(value) if isinstance(value, np.ndarray) else value for name, value in own.items()}
        from equiv.source.torch_values import device_of, tensor_of

        return {name: tensor_of(value, device_of(self.target)) for name, value in own.items()}

    def arguments(self, values: Mapping[str, Any]) -> Arguments:
        if self.example is not None or is_a_program(self.loaded):
            from equiv.source.torch_values import like_the_example

            return like_the_example(self.example or self.loaded, list(values.values()))
        estimator = getattr(self.loaded, "__self__", self.loaded)
        if len(values) > 1 and hasattr(estimator, "feature_names_in_"):
            import pandas  # which it was fitted with

            return (pandas.DataFrame({name: value.reshape(-1) for name, value in values.items()}),), {}
        return arguments_for(self.target, values)

    def returned(self, values: Mapping[str, Any], mode: AbstractContextManager[Any] | None = None) -> Any:
        with as_a_refusal(), sys.modules["torch"].no_grad() if self.uses_torch else nullcontext():
            (args, kwargs), target = self.arguments(values), self.target
            with mode or nullcontext():
                return target(*args, **kwargs)

    def _under(self, mode: AbstractContextManager[Any], feeds: Feeds) -> dict[str, Any]:
        found = matched(self.returned(self.values_for(feeds), mode), self.outputs)
        return {port.name: self._as_the_export_has_it(found[port.name], port) for port in self.outputs}

    def _as_the_export_has_it(self, value: Any, port: Port) -> Any:
        if hasattr(value, "detach"):
            from equiv.source.torch_values import array_of

            return array_of(value)
        array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        # NumPy code widens to float64 at the least excuse, which is no fault of the export.
        array = array.astype(port.dtype) if array.dtype == np.float64 and is_float(port.dtype) else array
        array = array.astype(object) if array.dtype.kind in "US" else array
        estimator = getattr(self.loaded, "__self__", self.loaded)
        if port.wrappers == ("sequence", "map") and array.ndim == 2:
            labels = np.asarray(getattr(estimator, "classes_", self.labels)).tolist()
            return [dict(zip(labels, row, strict=False)) for row in array.tolist()]
        is_a_column = hasattr(estimator, "predict") and array.ndim == 1 and port.shape and port.shape[1:] == (1,)
        return array[:, None] if is_a_column else array


def is_a_program(given: object) -> bool:
    return type(given).__name__ == "ExportedProgram"


@lru_cache(4)
def _module_of(program: Any) -> Any:
    """Without its guards, as its export has none."""
    has_a_switch = "check_guards" in inspect.signature(program.module).parameters
    module = program.module(check_guards=False) if has_a_switch else program.module()
    module.validate_inputs = False
    return module


def _predictions_of(estimator: Any) -> Callable[[Any], Any]:
    methods = [name for name in ("predict", "predict_proba") if hasattr(estimator, name)] or ["transform"]
    return lambda table: [getattr(estimator, name)(table) for name in methods]


def _from_a_file(spec: str, folder: Path) -> Any:
    file = folder / Path(spec if spec.lower().endswith(".pt2") else spec.rpartition(":")[0]).expanduser()
    if not file.is_file():
        raise EquivError(f"{spec}: no such file")
    return _read(spec, file, file.stat().st_mtime_ns)


@cache
def _read(spec: str, file: Path, changed: int) -> Any:
    """This runs the user's code."""
    try:
        if file.suffix.lower() == ".pt2":
            import torch

            os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # or it would unpickle whatever is no tensor
            return torch.export.load(file)
        found = resolve(spec)
        is_a_maker = (inspect.isfunction(found) or inspect.isclass(found)) and _needs_no_argument(found)
        made = found() if is_a_maker else found
    except EquivError:
        raise
    except (Exception, SystemExit) as error:
        raise EquivError(f"cannot load {spec}: {type(error).__name__}: {brief(error)}") from None
    if not is_a_source(made):
        raise EquivError(f"{spec} gives {type(made).__name__}, and must give a module or a function")
    return made


def _needs_no_argument(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return all(
        own.default is not own.empty or (inspect.isclass(function) and own.name in ("args", "kwargs"))
        for own in parameters
    )
