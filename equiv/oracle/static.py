"""Tells a model whose shapes were made static from one that fails."""

import numpy as np

from equiv.advice import Flag
from equiv.graph.index import Graph
from equiv.tolerance import Feeds


def made_static(original: Graph, optimized: Graph, feeds: Feeds) -> str | None:
    """A message, if the input has a size that only the optimized model's declarations forbid."""
    fixed: dict[str, int] = {}
    is_forbidden = False
    for name, old in original.ports.items():
        new = optimized.ports.get(name)
        if not (new and old.shape and new.shape and len(old.shape) == len(new.shape)):
            continue
        given = feeds[name].shape if isinstance(feeds.get(name), np.ndarray) else ()
        for axis, (before, after) in enumerate(zip(old.shape, new.shape, strict=True)):
            if isinstance(before, str) and isinstance(after, int):
                fixed[before] = after
                is_forbidden |= axis < len(given) and given[axis] != after
    if not is_forbidden:
        return None
    sizes = [f"{name}={size}" for name, size in fixed.items()]
    flags = " ".join(Flag.DIM.set_to(size) for size in sizes)
    change = f"the optimized model takes only {', '.join(sizes)}, where the original takes other sizes too"
    return f"{change}; if that is on purpose, add {flags}"
