"""Puts a wrapper in the place of each watched function, once the suite has imported its module."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from equiv.errors import EquivError, unknown_name
from equiv.suite.imports import ImportHook, exists
from equiv.suite.watched import Watched

Function = Callable[..., Any]


class Patches:
    def __init__(self, watched: Sequence[Watched], wrap: Callable[[Watched, Function], Function]) -> None:
        self._watched, self._wrap = watched, wrap
        self._hook = ImportHook({entry.module for entry in watched}, self._patch_module)
        self._patched: dict[str, ModuleType] = {}
        self._replaced: list[tuple[object, Any, Any]] = []  # an owner, what it held, and what it holds now
        self._problems: dict[Watched, str] = {}

    def install(self) -> None:
        self._hook.install()
        self.catch_up()

    def catch_up(self) -> None:
        """Patches what was imported before the hook, or past it."""
        for name in dict.fromkeys(entry.module for entry in self._watched):
            module = sys.modules.get(name)
            if module is not None and self._patched.get(name) is not module:
                self._patch_module(name, module)

    def remove(self) -> None:
        self._hook.remove()
        for owner, original, wrapper in reversed(self._replaced):
            _replace(owner, wrapper, original)
        self._replaced.clear()

    def problems(self) -> dict[Watched, str]:
        """Why each function that could not be watched was not."""
        problems = dict(self._problems)
        for entry in self._watched:
            if entry.is_the_users and entry.module not in self._patched and not exists(entry.module):
                problems[entry] = f"there is no module {entry.module!r}"
        return problems

    def _patch_module(self, name: str, module: ModuleType) -> None:
        self._patched[name] = module
        for entry in self._watched:
            if entry.module != name:
                continue
            try:
                self._patch(entry, module)
                self._problems.pop(entry, None)
            except (EquivError, TypeError) as error:  # a native class takes no new method
                self._problems[entry] = str(error)

    def _patch(self, entry: Watched, module: ModuleType) -> None:
        owner, original = _resolved(entry, module)
        if any(original is wrapper for _, _, wrapper in self._replaced) and not entry.is_the_users:
            return
        wrapper: Any
        if isinstance(original, staticmethod | classmethod):
            wrapper = type(original)(self._wrap(entry, original.__func__))
        else:
            wrapper = self._wrap(entry, original)
        setattr(owner, entry.name.rpartition(".")[2], wrapper)
        _replace(owner, original, wrapper)
        self._replaced.append((owner, original, wrapper))


def _resolved(entry: Watched, module: ModuleType) -> tuple[object, Any]:
    """The module or class that holds the function, and the function as it is stored there."""
    owner: object = module
    found: Any = module
    for part in entry.name.split("."):
        owner = found
        if not hasattr(owner, part):
            public = [name for name in dir(owner) if not name.startswith("_")]
            raise unknown_name(f"name in {entry.module}:", part, public)
        found = inspect.getattr_static(owner, part) if inspect.isclass(owner) else getattr(owner, part)
    if inspect.isclass(found):
        raise EquivError(f"it is a class; name its method, as in {entry}.__call__")
    # A wrapper could not stand in for an object that is merely callable, whose attributes the tests may use.
    if not inspect.isroutine(found):
        raise EquivError(f"it is a {type(found).__name__}; name a function, or a method of its class")
    return owner, found


def _replace(owner: object, old: object, new: object) -> None:
    """Also in each module that has taken the function by `from module import function`."""
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        if value is old:
            setattr(owner, name, new)
    if inspect.ismodule(owner):
        for namespace in _namespaces():
            for name in [name for name, value in list(namespace.items()) if value is old]:
                namespace[name] = new


def _namespaces() -> Iterator[dict[str, Any]]:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            yield object.__getattribute__(module, "__dict__")  # `vars` would wake a lazy module
