"""An input without one of its oddities, to see whether a gap depends on that."""

from collections.abc import Mapping

import numpy as np

from equiv.tolerance import Feeds, is_float, widened


def without_negative_zeros(feeds: Feeds) -> Feeds | None:
    """None if there is none to remove."""
    cleaned = {}
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and is_float(value.dtype):
            wide = widened(value)
            if ((wide == 0) & np.signbit(wide)).any():
                cleaned[name] = np.asarray(wide + 0.0).astype(value.dtype)
    return feeds | cleaned if cleaned else None


def without_negative_indices(feeds: Feeds, rows: Mapping[str, int]) -> Feeds | None:
    """The same rows of the same tables, counted from the front. None if they all are."""
    wrapped = {name: np.asarray(feeds[name] % count) for name, count in rows.items() if np.any(feeds.get(name, 0) < 0)}
    return feeds | wrapped if wrapped else None
