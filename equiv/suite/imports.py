"""Tells when the suite has imported a module, and imports none itself."""

import importlib.util
import sys
from collections.abc import Callable, Collection, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

OnImport = Callable[[str, ModuleType], None]


class ImportHook(MetaPathFinder):
    """Calls `on_import` when a module's code has run, before the importer can take a name from it."""

    def __init__(self, names: Collection[str], on_import: OnImport) -> None:
        self._names, self._on_import = names, on_import

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if spec.loader is not None:
                spec.loader = _TellingLoader(spec, spec.loader, self._on_import)
            return spec
        return None


class _TellingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader, on_import: OnImport) -> None:
        self._spec, self._loader, self._on_import = spec, loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader  # the module sees the loader that it would have had
        self._loader.exec_module(module)
        self._on_import(self._spec.name, sys.modules.get(self._spec.name, module))


def exists(name: str) -> bool:
    """Whether the module could be imported. Unlike `find_spec`, this runs none of its packages."""
    top, *parts = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return False
    for part in parts:
        if spec is None or spec.submodule_search_locations is None:
            return False
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec is not None
