"""Records the operators that a module runs, with their results and the lines that called them."""

import contextlib
import linecache
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from equiv.runtime.backend import RuntimeFailure
from equiv.source.lines import innermost, line_in
from equiv.source.program import Step
from equiv.source.results import matched
from equiv.source.source import Source
from equiv.source.torch_values import array_of
from equiv.tolerance import Array, Feeds
from equiv.verdict import SourceLine

_MOST_BYTES = 2e9  # of the results that are kept
_OURS = str(Path(__file__).parent)


class Trace(NamedTuple):
    steps: list[Step]
    tensors: dict[str, Array]
    inputs: dict[str, str]  # by the export's names
    outputs: dict[str, str]
    is_complete: bool  # no value went through Python, so the steps are right for other values too
    reads_values: bool  # Python code did, and so may have branched on them


def traced(source: Source, feeds: Feeds, *, may_fail: bool = False) -> Trace:
    """Raises RuntimeFailure. One that `may_fail` gives the steps before that, and no outputs."""
    values = source.values_for(feeds)
    recorder = _Recorder(source.target)
    inputs = {
        name: recorder.name_of(value, copy=True) for name, value in values.items() if isinstance(value, torch.Tensor)
    }
    results: dict[str, Any] = {}
    with contextlib.suppress(*[RuntimeFailure] * may_fail):
        results = matched(source.returned(values, recorder), source.outputs)
    try:
        outputs = {name: recorder.name_of(value) for name, value in results.items() if isinstance(value, torch.Tensor)}
    except TypeError as error:  # such as a sparse tensor
        raise RuntimeFailure(str(error)) from None
    return Trace(recorder.steps, recorder.tensors, inputs, outputs, recorder.is_complete, recorder.reads_values)


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.tensors: dict[str, Array] = {}
        self.is_complete, self.reads_values = True, False
        self._modules = {id(part): name for name, part in getattr(module, "named_modules", list)()}
        self._names: dict[int, tuple[str, Any]] = {}  # each with its tensor, so that no id is used again
        self._bytes, self._has_written = 0, False

    def name_of(self, tensor: Any, *, copy: bool = False) -> str:
        if id(tensor) in self._names:
            name = self._names[id(tensor)][0]
            if not self._has_written or np.array_equal(
                self.tensors[name], array_of(tensor), equal_nan=tensor.is_floating_point()
            ):
                return name
            self.is_complete, copy = False, True  # it was written to through a view
        return self._entered(tensor, copy=copy or not isinstance(tensor, torch.nn.Parameter))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # An argument that has a default goes by its name, which tells a reader what it is.
        formal = operator._schema.arguments
        count = next((at for at, own in enumerate(formal) if own.has_default_value()), len(args))
        named = {own.name: value for own, value in zip(formal[count:], args[count:], strict=False)} | kwargs
        encoded = self._encoded(args[:count]), {name: self._encoded(value) for name, value in named.items()}
        results = operator(*args, **kwargs)
        self._has_written |= operator._schema.is_mutable
        is_of_a_weight = operator.is_view and isinstance(args[0], torch.nn.Parameter)
        names = [
            self._entered(own, copy=not is_of_a_weight) if isinstance(own, torch.Tensor) else ""
            for own in pytree.tree_leaves(results)
        ]
        self.is_complete &= not isinstance(results, float)
        self.reads_values |= isinstance(results, bool | int | float) and "sym_" not in str(operator)
        if any(names):
            self.steps.append(Step(str(operator), *encoded, names, self._line(sys._getframe(1))))
        return results

    def _entered(self, tensor: Any, *, copy: bool) -> str:
        name, array = f"t{len(self.tensors)}", array_of(tensor)
        self._bytes += array.nbytes * copy
        if self._bytes > _MOST_BYTES:
            raise MemoryError(f"its inner tensors take more than {_MOST_BYTES / 1e9:g} GB")
        self.tensors[name], self._names[id(tensor)] = array.copy() if copy else array, (name, tensor)
        return name

    def _encoded(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": self.name_of(value)}
        if isinstance(value, list | tuple):
            return [self._encoded(item) for item in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return {"torch": "cpu" if isinstance(value, torch.device) else str(value).removeprefix("torch.")}
        if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
            return {"number": repr(value)}
        return value if value is None or isinstance(value, int | float | str) else {"unknown": type(value).__name__}

    def _line(self, frame: FrameType | None) -> SourceLine | None:
        frames, module = [], None
        while frame and not (frame.f_code.co_filename.startswith(_OURS) and frame.f_code.co_name == "returned"):
            code = frame.f_code
            owner = frame.f_locals.get("self") if code.co_name == "forward" else None
            if isinstance(owner, torch.fx.GraphModule) and (found := _line_of_the_node(owner, frame)):
                return found
            module = self._modules.get(id(owner)) if module is None else module
            frames.append((code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return innermost(frames, module or "")


def _line_of_the_node(module: Any, frame: FrameType) -> SourceLine | None:
    """Each line of a graph's generated code assigns to the name of its node."""
    name = linecache.getline(frame.f_code.co_filename, frame.f_lineno).split("=")[0].split(":")[0].strip()
    said: Mapping[str, Any] = next((node.meta for node in module.graph.nodes if node.name == name), {})
    scopes = [scope[0] for scope in (said.get("nn_module_stack") or {}).values()]
    return line_in(said.get("stack_trace") or "", scopes[-1] if scopes else "")
