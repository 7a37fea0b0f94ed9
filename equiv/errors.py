"""The errors that a user can cause. Each is exit 2 on the command line."""

import difflib
from collections.abc import Iterable


class EquivError(Exception):
    """A usage error or an unreadable input. The message names the cause."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> EquivError:
    known = sorted(set(known))
    nearest = difflib.get_close_matches(name, known, n=3, cutoff=0.5)
    if nearest:
        return EquivError(f"unknown {what} {name!r}; did you mean {' or '.join(map(repr, nearest))}?")
    listed = ", ".join(map(repr, known[:12])) + (", ..." if len(known) > 12 else "")
    return EquivError(f"unknown {what} {name!r}; " + (f"known: {listed}" if known else "there are none"))


def brief(error: BaseException | str, limit: int = 400) -> str:
    """A foreign error on one line."""
    text = " ".join(str(error).split())
    return text if len(text) <= limit else f"{text[:limit]}..."
