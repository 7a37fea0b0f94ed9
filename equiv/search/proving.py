"""Proves a pair, audits the proof, and lists its changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from equiv.advice import Flag
from equiv.decide import judge_change
from equiv.diff.changes import Change, Diff
from equiv.diff.describe import described, entry_of, with_drawings
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.isolation.memory import Garbage
from equiv.isolation.steps import announce
from equiv.ledger import Entry
from equiv.ops import record_of
from equiv.prover.prover import ChangeProof, Proof, prove, unproved
from equiv.search.audit.audit import Audit, Ground
from equiv.search.audit.level import Claims
from equiv.settings import Settings
from equiv.verdict import Claim

NO_AUDIT = "EQUIV_NO_AUDIT"  # for testing the prover alone
_NO_INPUT = (
    f"no input was found that the original accepts, so no run could confirm a proof; try {Flag.DIM} or {Flag.RANGE}"
)
_OWN_FUNCTIONS = "a library of custom operators may stand in for the model's functions"


def audited_proof(diff: Diff, ground: Ground) -> Proof:
    if ground.settings.custom_ops and any(side.model.proto.functions for side in ground.sides):
        return unproved(diff, _OWN_FUNCTIONS)
    announce("status", "proving")
    garbage = Garbage()
    proof = prove(diff, ground.settings)
    garbage.collect_if_large()  # the weights that it folded
    if os.environ.get(NO_AUDIT):
        return replace(proof, assumptions=(*proof.assumptions, f"the prover is right, since {NO_AUDIT} is set"))
    announce("status", "auditing the proof")
    claimed = {change: found.claim for change, found in proof.changes.items() if found.claim}
    joint = [change for change, found in proof.changes.items() if not found.alone]
    audit = Audit(diff, Claims(proof.claim, claimed, joint, proof.bodies), ground)
    if audit.is_idle:
        return proof
    audit.run()
    if not audit.refutations:
        return proof if audit.inputs else unproved(diff, _NO_INPUT)
    change, (why, feeds) = next(iter(audit.refutations.items()))
    what = f"the proof of {described(change)}" if change else "the proof"
    reason = f"a run refuted {what}, which is a bug in equiv; please report it ({why})"
    if Claim.REAL in claimed.values() and any(record_of(node).steps for node in diff.graphs[0].all_nodes):
        reason = (
            f"a run refuted {what}: a Floor or a comparison may have magnified rounding, or equiv has a bug ({why})"
        )
    # A prover that has erred on this pair is not believed about the rest of it.
    kept = {c: found if not found.claim else ChangeProof(None, reason) for c, found in proof.changes.items()}
    return Proof(kept, obstacle=reason, steps=proof.steps, refuted_by=feeds)


def unaudited_claim(original: Model, optimized: Model, settings: Settings) -> Claim | None:
    """For a pair that is audited through its special cases."""
    return prove(Diff(Graph(transparent(original)), Graph(transparent(optimized))), settings).claim


def listed(diff: Diff, proof: Proof, entries: Mapping[Change, Entry], settings: Settings) -> tuple[Entry, ...]:
    """The entries, where that of an If or a Loop gives way to those of the changes inside it."""
    found = dict(pair for change, entry in entries.items() for pair in _opened(diff, proof, change, entry, settings))
    return with_drawings(found, settings)


def _opened(
    diff: Diff, proof: Proof, change: Change, entry: Entry, settings: Settings
) -> Iterator[tuple[tuple[Diff, Change], Entry]]:
    """Runs are spent on the If or the Loop as a whole, so an inner change that is not proved stands as that does."""
    parts: Sequence[tuple[Diff, Change]] = [(b.diff, part) for b in proof.bodies.get(change, ()) for part in b.changes]
    is_suspect = entry.is_witnessed or entry.suspicion or judge_change(entry, settings).findings
    is_kept = not parts or is_suspect or proof.changes[change].is_more_than_its_parts
    if is_kept:
        yield (diff, change), entry
    for inner, part in parts if not (is_suspect and entry.proof) else ():
        own, found = entry_of(inner, part), proof.changes[part]
        if found.claim:
            yield from _opened(inner, proof, part, replace(own, proof=found.claim, reason=found.reason), settings)
        elif not is_kept:
            # `diff` runs nothing, and gives what blocked the proof in place of that.
            reasons = {"reason": found.reason, "left_out": found.reason} if entry.reason else {}
            alike = replace(entry, pattern=own.pattern, place=own.place, parameters=own.parameters, **reasons)  # type: ignore[arg-type]
            yield from _opened(inner, proof, part, alike, settings)
