"""Delta debugging."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimal_subset(items: Sequence[T], still_fails: Callable[[list[T]], bool]) -> list[T]:
    """A subsequence that fails, and that passes without any one of its items."""
    kept, size = list(items), (len(items) + 1) // 2
    while len(kept) > 1:
        start, removed = 0, False
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if rest and still_fails(rest):
                kept, removed = rest, True
            else:
                start += size
        if size == 1 and not removed:
            break
        size = (min(size, len(kept)) + 1) // 2
    return kept
