"""Describes changes, for the ledger and for messages."""

from collections.abc import Mapping
from dataclasses import replace

from equiv.decide import judge_change
from equiv.diff.changes import Change, Diff
from equiv.diff.parameters import Moved, moved
from equiv.graph.holdings import without_values
from equiv.ledger import Entry
from equiv.observation import Observation
from equiv.ops.call import op
from equiv.settings import Settings

_MAX_NAMED = 6  # operators, which fit one line
_MAX_DRAWN = 40  # groups; the page stays a few megabytes


def pattern(change: Change) -> str:
    """Such as "MatMul, Add → Gemm"."""
    return change.label or " → ".join(listed(list(map(op, nodes))) for nodes in change.core)


def listed(names: list[str]) -> str:
    if len(names) > _MAX_NAMED:
        return f"{', '.join(names[: _MAX_NAMED - 2])}, ... {names[-1]} ({len(names)} nodes)"
    return ", ".join(names) or "nothing"


def in_the_change(observation: Observation, change: Change, remark: str = "") -> Observation:
    """With messages that say where."""
    worded = (
        replace(entry, message=f"in the change {described(change)}, {entry.message}{remark}")
        for entry in observation.discrepancies
    )
    return replace(observation, discrepancies=tuple(worded))


def described(change: Change) -> str:
    return pattern(change) + (f" at {change.place!r}" if change.place else "")


def entry_of(diff: Diff, change: Change) -> Entry:
    """One that describes the change, and says nothing of it yet."""
    parameters = tuple(str(entry) for entry in moved(diff, change) if _is_telling(entry, change))
    return Entry(pattern=pattern(change), place=change.place, parameters=parameters)


def with_drawings(entries: Mapping[tuple[Diff, Change], Entry], settings: Settings) -> tuple[Entry, ...]:
    """The first of each group gets its two versions, the unsettled groups first."""
    firsts: dict[object, tuple[bool, tuple[Diff, Change]]] = {}
    for key, entry in entries.items():
        standing = judge_change(entry, settings)
        firsts.setdefault((entry.pattern, replace(standing, findings=())), (standing.is_settled, key))
    drawn = {key for _, key in sorted(firsts.values(), key=lambda first: first[0])[:_MAX_DRAWN]}
    return tuple(
        replace(entry, graphs=_versions(*key, settings)) if key in drawn else entry for key, entry in entries.items()
    )


def _is_telling(entry: Moved, change: Change) -> bool:
    """Leaves out what merely came or went with its operator, unless it is a weight."""
    if entry.old and entry.new:
        return True
    some, others = entry.some, change.after if entry.old else change.before
    return some.is_weight or (some.slot is None and op(some.node) in map(op, others))


def _versions(diff: Diff, change: Change, settings: Settings) -> tuple[bytes, bytes] | None:
    if not change.results:
        return None
    before, after = diff.models(change)
    if not (settings.keep_data or settings.models_are_ours):
        before, after = without_values(before), without_values(after)
    return before.proto.SerializeToString(), after.proto.SerializeToString()
