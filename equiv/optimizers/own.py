"""This project's passes, found in `equiv.passes`."""

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from equiv.graph.model import Model
from equiv.optimizers.family import DEFAULT, NO_RULE, Family, Stage
from equiv.optimizers.ir_passes import run_ir_pass
from equiv.optimizers.snippet import Snippet
from equiv.runtime.providers import Runtime

_PACKAGE = "equiv.passes"


class Own(Family):
    name = "equiv"
    module = _PACKAGE

    def passes(self) -> dict[str, str]:
        return {**self.rules(), DEFAULT: "All of the above, in that order."}

    def rules(self) -> dict[str, str]:
        return {name: (_module(name).__doc__ or "").splitlines()[0] for name in self.members(DEFAULT)}

    def members(self, name: str) -> list[str]:
        if name != DEFAULT:
            return [name]
        modules = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
        return [module.name for module in modules if not module.name.startswith("_")]

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        def in_turn(graph: Any) -> None:
            for the_pass in self._classes(stages):
                the_pass()(graph)  # each works in place

        return run_ir_pass(in_turn, model)

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        classes = list(self._classes(stages))
        calls = (f"graph = {the_pass.__name__}()(graph).model" for the_pass in classes)
        return Snippet(
            "\n".join(["graph = onnx_ir.from_proto(model)", *calls, "model = onnx_ir.to_proto(graph)"]),
            ("import onnx_ir", *(f"from {the_pass.__module__} import {the_pass.__name__}" for the_pass in classes)),
        )

    def _classes(self, stages: Sequence[Stage]) -> Iterator[type]:
        import onnx_ir as ir

        for module in (_module(name) for name in self.in_order(stages) if name != NO_RULE):
            classes = (entry for entry in vars(module).values() if isinstance(entry, type))
            (the_pass,) = (c for c in classes if issubclass(c, ir.passes.PassBase) and c.__module__ == module.__name__)
            yield the_pass


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{_PACKAGE}.{name}")
