"""What a baseline has to hold in order to excuse a result."""

import re
from collections.abc import Iterator, Sequence

from equiv.decide.change import judge_change
from equiv.decide.observation import judge, worst_of
from equiv.ledger import Entry, Ledger
from equiv.settings import Settings
from equiv.text import crash_site
from equiv.verdict import Item, Kind, Result, Verdict

_PREAMBLE, _WORDS = 5, 12  # of a complaint: those that every one starts with, and all that tell its cause


def items_of(ledger: Ledger, result: Result, settings: Settings) -> tuple[Item, ...]:
    """One for each change that is at fault or open. Whatever is not pinned on a change is pinned on the whole pair."""
    if result.verdict is Verdict.CRASHED:
        return (Item(result.verdict, site := crash_site(result.message), f"with {site}"),)
    return tuple(dict.fromkeys(_items(ledger, result, settings))) if ledger.key else ()


def _items(ledger: Ledger, result: Result, settings: Settings) -> Iterator[Item]:
    is_different = result.verdict is Verdict.DIFFERENT
    rest = ledger.rest if is_different else ledger
    if is_different:
        yield from _of_changes(Verdict.DIFFERENT, [*(ledger.entries or ()), *ledger.parts], settings)
    if rest is None or rest.layers is not None:
        # Why a model is invalid need not show in what it computes.
        complaint = re.sub(r"'.*?'|\(.*?\)|\S*[\d/_]\S*", "", result.message) if result.kind is Kind.INVALID else ""
        words = "-".join(["", *re.findall("[A-Za-z]+", complaint)[_PREAMBLE:_WORDS]])
        yield Item(result.verdict, f"{ledger.key}{words}", "the whole pair")
        return
    unsettled = list(_of_changes(Verdict.INCONCLUSIVE, rest.entries or (), settings))
    findings = [
        *map(judge, rest.observations),
        *(f for e in rest.entries or () for f in judge_change(e, settings).findings),
    ]
    lacks_more = (
        not all(obligation.is_met for obligation in rest.obligations) or rest.shortfall or worst_of(findings).is_doubt
    )
    is_unproved = settings.require_proof and not all(entry.proof for entry in rest.entries or ())
    has_no_key = any(not entry.key and not judge_change(entry, settings).is_settled for entry in rest.entries or ())
    yield from unsettled
    if lacks_more or is_unproved or has_no_key or (result.verdict is Verdict.INCONCLUSIVE and not unsettled):
        yield Item(Verdict.INCONCLUSIVE, str(ledger.key), "the whole pair")
    if settings.strict and any(finding.is_drift for finding in findings):
        yield Item(Verdict.DRIFT, str(ledger.key), "the whole pair")


def _of_changes(verdict: Verdict, entries: Sequence[Entry], settings: Settings) -> Iterator[Item]:
    for entry in entries:
        standing = judge_change(entry, settings)
        if entry.key and not standing.is_settled and standing.is_different == (verdict is Verdict.DIFFERENT):
            yield Item(verdict, entry.key, entry.pattern + f" at {entry.place!r}" * bool(entry.place))
