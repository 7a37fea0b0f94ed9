"""The changes of a pair in words, and as JSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from equiv.files import write_text
from equiv.text import counted
from equiv.verdict import REPORT_SCHEMA, Changes, Claim, Group

_MAX_SHOWN = 24  # of one group's parameters
_CLAIMS = {
    Claim.EXACT: "wherever the original runs, this runs, and applies the same operations to the same bits",
    Claim.REAL: "equal in exact arithmetic on finite inputs; overflow and lost precision can only be sampled",
}


def counts_text(counts: Mapping[str, int]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"{counted(sum(counts.values()), 'change')}: {states}" if states else "no change"


def proof_lines(claim: Claim | None, assumptions: Sequence[str]) -> list[str]:
    return [f"proved {claim}: {_CLAIMS[claim]}", *(f"assuming that {text}" for text in assumptions)] if claim else []


def heading(group: Group, unsettled: str = "open") -> str:
    standing = f"proved {group.proof}" if group.proof else unsettled if group.state == "open" else group.state
    account = ": ".join(filter(None, [standing, group.reason]))
    return f"{group.count:,} \N{MULTIPLICATION SIGN} {group.pattern}  [{account}]"


def group_lines(group: Group) -> list[str]:
    places = ", ".join(group.tensors[:3]) + (", ..." if len(group.tensors) > 3 else "")
    rest = [f"... and {len(group.parameters) - _MAX_SHOWN:,} more; --json lists them all"] * (
        len(group.parameters) > _MAX_SHOWN
    )
    return [*[f"at {places}"] * bool(places), *group.parameters[:_MAX_SHOWN], *rest]


def diff_lines(changes: Changes) -> Iterator[str]:
    for group in changes.groups:
        yield heading(group, "not proved")
        yield from (f"    {line}" for line in group_lines(group))
    is_open = changes.counts["open"] > 0
    yield counts_text(changes.counts) + ("; `equiv compare` tests the open ones" if is_open else "")
    if changes.groups:
        yield from proof_lines(changes.proof, changes.assumptions)
    if changes.unproved and not is_open:
        yield f"no proof of the whole: {changes.unproved}"


def write_diff(changes: Changes, path: Path) -> None:
    document = {
        "schema": REPORT_SCHEMA,
        "changes": changes.counts,
        "proof": changes.proof,
        "assumptions": changes.assumptions,
        "unproved": changes.unproved,
        "groups": [group.to_dict() for group in changes.groups],
    }
    write_text(path, json.dumps(document, indent=1) + "\n")
