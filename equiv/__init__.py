"""Tells whether an optimization changed what an ONNX model computes.

The public API is `__all__` here, in `equiv.testing` and in `equiv.strategies`. Every other module is private.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from equiv.errors import EquivError

if TYPE_CHECKING:
    from equiv import strategies, testing
    from equiv.api import check, check_export, compare, prove
    from equiv.verdict import Report, Result

__all__ = ["EquivError", "Report", "Result", "check", "check_export", "compare", "prove", "strategies", "testing"]

# ONNX Runtime reads this when it is imported; left alone, it reports usage over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `equiv --help` and the pytest plugin do not wait for ONNX."""
    if name in ("check", "check_export", "compare", "prove"):
        return getattr(importlib.import_module("equiv.api"), name)
    if name in ("Report", "Result"):
        return getattr(importlib.import_module("equiv.verdict"), name)
    if name in ("strategies", "testing"):
        return importlib.import_module(f"equiv.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("equiv")
    raise AttributeError(f"module 'equiv' has no attribute {name!r}")
