"""Goes on past a fault: takes the guilty changes back, and searches what is left."""

from collections.abc import Sequence
from dataclasses import replace

from equiv.deadline import TimeEnded
from equiv.decide import decide, judge_change
from equiv.diff.keys import ChangeKeys, key_of_a_pair
from equiv.diff.undo import undone
from equiv.graph.model import Model
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.ledger import Entry, Ledger
from equiv.search.guarded import guarded_search
from equiv.search.pair import Pair, Refused
from equiv.search.task import Task
from equiv.settings import Settings
from equiv.verdict import WHOLE_PAIR, Claim, Verdict


def search_to_the_end(caller: Caller, task: Task) -> Ledger:
    """The ledger is that of the first fault, with the other changes as later searches left them."""
    first = guarded_search(caller, task)
    ledger = _with_the_rest(caller, task, first) if _is_different(first, task) else first
    if not task.settings.has_a_baseline:
        return ledger
    result = decide(ledger, task.settings).result
    if result.fails(strict=True) or result.verdict is Verdict.INCONCLUSIVE:
        return replace(ledger, key=WHOLE_PAIR + _key_of_the_pair(caller, task))
    return ledger


def _with_the_rest(caller: Caller, task: Task, first: Ledger) -> Ledger:
    latest, guilty, rest = first, list[Entry](), replace(task, settings=replace(task.settings, out=None))
    for searches_left in range(task.effort.further_searches, -1, -1):
        entries = [entry for entry in latest.entries or () if judge_change(entry, task.settings).is_different]
        if not entries or not all(entry.key and entry.place for entry in entries):
            break
        others = [entry for entry in latest.entries or () if entry not in entries]
        if all(entry.proof is Claim.EXACT for entry in others):
            return _merged(first, guilty, latest, rest=Ledger())
        if not searches_left or (mended := _without(caller, rest, entries)) is None:
            break
        following = guarded_search(caller, rest := replace(rest, optimized=mended))
        if following.entries is None or {entry.key for entry in entries} & {entry.key for entry in following.entries}:
            break  # the original's nodes do not fit in, as under another opset
        guilty, latest = [*guilty, *(entries if latest is first else map(_bare, entries))], following
        if not _is_different(latest, task):
            return _merged(first, guilty, latest, rest=latest)
    return _merged(first, guilty, latest, rest=None)


def _merged(first: Ledger, guilty: Sequence[Entry], latest: Ledger, rest: Ledger | None) -> Ledger:
    if latest is first:
        return replace(first, rest=rest)
    regions = (entry if latest is rest else _bare(entry) for entry in latest.entries or () if entry.place)
    return replace(
        first,
        entries=(*guilty, *regions, *(entry for entry in first.entries or () if not entry.place)),
        region_runs=first.region_runs + latest.region_runs,
        rest=rest,
    )


def _bare(entry: Entry) -> Entry:
    """A later fault lends the result no input, since that would be one for another pair."""
    is_guilty = judge_change(entry, Settings()).is_different
    return replace(entry, is_witnessed=True, observations=(), suspicion=None) if is_guilty else entry


def _is_different(ledger: Ledger, task: Task) -> bool:
    return decide(ledger, task.settings).result.verdict is Verdict.DIFFERENT


def _without(caller: Caller, task: Task, entries: Sequence[Entry]) -> Model | None:
    try:
        return caller.call(_undone, task, {entry.key for entry in entries}, timeout=task.settings.timeout)
    except (WorkerFailed, TimeEnded):
        return None


def _undone(task: Task, keys: set[str]) -> Model | None:
    try:
        pair = Pair(task)
    except Refused:
        return None
    if pair.oracle.optimized.model is not task.optimized:  # its random draws were replaced
        return None
    key_of = ChangeKeys(pair.diff).of
    changes = [change for change in pair.changes if change.results and key_of(change) in keys]
    return undone(pair.diff, changes, task.optimized) if changes else None


def _key_of_the_pair(caller: Caller, task: Task) -> str:
    try:
        return caller.call(key_of_a_pair, task.original, task.optimized, timeout=task.settings.timeout)
    except (WorkerFailed, TimeEnded):  # it may be too broken to read
        return task.optimized.digest()[:24]
