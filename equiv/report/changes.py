"""The changes of a pair in words, and as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from equiv.evidence import Evidence
from equiv.files import write_text
from equiv.text import counted
from equiv.verdict import REPORT_SCHEMA, Group, State, tally

_MAX_SHOWN = 24  # of one group's parameters


def counts_text(counts: Mapping[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"{counted(sum(counts.values()), 'change')}: {states}" if states else "no change"


def group_lines(group: Group) -> list[str]:
    places = ", ".join(group.tensors[:3]) + (", ..." if len(group.tensors) > 3 else "")
    rest = [f"... and {len(group.parameters) - _MAX_SHOWN:,} more; --json lists them all"] * (
        len(group.parameters) > _MAX_SHOWN
    )
    return [*[f"at {places}"] * bool(places), *group.parameters[:_MAX_SHOWN], *rest]


def diff_lines(evidence: Evidence) -> Iterator[str]:
    groups = evidence.groups or ()
    for group in groups:
        yield f"{group.count:,} \N{MULTIPLICATION SIGN} {group.pattern}" + (
            f"  [proved: {group.reason}]" if group.reason else ""
        )
        yield from (f"    {line}" for line in group_lines(group))
    counts = tally(groups)
    yield counts_text(counts) + "; `equiv compare` tests the open ones" * bool(counts[State.OPEN])


def write_diff(evidence: Evidence, path: Path) -> None:
    groups = evidence.groups or ()
    document = {
        "schema": REPORT_SCHEMA,
        "changes": tally(groups),
        "proof": evidence.proof,
        "groups": [g.to_dict() for g in groups],
    }
    write_text(path, json.dumps(document, indent=1) + "\n")
