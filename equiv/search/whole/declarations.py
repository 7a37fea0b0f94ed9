"""Tells when a witness makes the original break the output shapes that it declares, which a rewrite may trust."""

from collections.abc import Sequence

import numpy as np

from equiv.graph.signature import Port, inputs, outputs
from equiv.oracle.side import Side
from equiv.runtime.backend import RuntimeFailure
from equiv.tolerance import Feeds


def broken_declaration(original: Side, feeds: Feeds) -> str | None:
    try:
        values = original.values(feeds)
    except RuntimeFailure:
        return None
    sizes: dict[int | str, int] = {}  # of the named dimensions
    for port in inputs(original.model.proto):
        if port.name in feeds and not port.wrappers:
            _fits(port, np.shape(feeds[port.name]), sizes)
    for port in outputs(original.model.proto):
        if port.name not in values or port.wrappers:
            continue
        shape = np.shape(values[port.name])
        if not _fits(port, shape, sizes):
            named = [f"{dim} = {sizes[dim]}" for dim in dict.fromkeys(port.shape or ()) if dim in sizes]
            where = f" with {', '.join(named)}" if named else ""
            return (
                f"on this input the original contradicts its own declared output shape: {port.name!r} is declared "
                f"{port}{where}, and has shape {list(shape)}; the rewrite may have trusted the declaration"
            )
    return None


def _fits(port: Port, shape: Sequence[int], sizes: dict[int | str, int]) -> bool:
    """A name that is not yet in `sizes` is entered."""
    if port.shape is None:
        return True
    if len(port.shape) != len(shape):
        return False
    for dim, size in zip(port.shape, shape, strict=True):
        declared = sizes.setdefault(dim, size) if isinstance(dim, str) else dim
        if declared != size:
            return False
    return True
