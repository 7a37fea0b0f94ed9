"""This project's passes, found in `equiv.passes`."""

import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from equiv.graph.model import Model
from equiv.optimizers.family import DEFAULT, Family, Stage
from equiv.optimizers.ir_passes import run_ir_pass
from equiv.runtime.providers import Runtime

_PACKAGE = "equiv.passes"


class Own(Family):
    name = "equiv"
    module = _PACKAGE

    def passes(self) -> dict[str, str]:
        described = {name: (_module(name).__doc__ or "").splitlines()[0] for name in self.members(DEFAULT)}
        return {**described, DEFAULT: "All of the above, in that order."}

    def members(self, name: str) -> list[str]:
        if name != DEFAULT:
            return [name]
        modules = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
        return [module.name for module in modules if not module.name.startswith("_")]

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        import onnx_ir as ir

        for module in (_module(name) for stage in stages for name in self.members(stage.name)):
            classes = (entry for entry in vars(module).values() if isinstance(entry, type))
            (the_pass,) = (c for c in classes if issubclass(c, ir.passes.PassBase) and c.__module__ == module.__name__)
            model = run_ir_pass(the_pass(), model)
        return model


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{_PACKAGE}.{name}")
