"""A user's runtime, with ONNX's backend API."""

import functools
import importlib
import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

VERSION = "this backend"


@functools.cache
def find(source: str, name: str, folder: str) -> Any:
    sys.path.append(folder)
    members = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    if not hasattr(members.get(name), "prepare"):
        others = [key for key, value in members.items() if hasattr(value, "prepare")]
        raise ImportError(f"{Path(source).name} has no {name!r} with a prepare(model); it has {others or 'none'}")
    backend = members[name]
    needs_an_instance = isinstance(backend, type) and "self" in backend.prepare.__code__.co_varnames[:1]  # type: ignore[attr-defined]
    return backend() if needs_an_instance else backend


def check(source: str, name: str, folder: str, **options: str) -> None:
    try:
        inspect.signature(find(source, name, folder).prepare).bind(None, **options)
    except TypeError as error:
        raise TypeError(f"{name}.prepare(model) cannot be called, or is no classmethod: {error}") from None


def load(file: str, source: str, name: str, folder: str, **options: str) -> Any:
    model = onnx.load(file)
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    outputs = [value.name for value in model.graph.output]
    prepared = find(source, name, folder).prepare(model, **options)

    def run(feeds: dict[str, Any]) -> list[Any]:
        results = prepared.run([feeds[name] for name in names])
        if results is None:
            raise TypeError("run(inputs) returned None, and must return the outputs")
        if isinstance(results, dict):
            return [results[name] for name in outputs]
        return [results] if isinstance(results, np.ndarray) else list(results)

    return run
