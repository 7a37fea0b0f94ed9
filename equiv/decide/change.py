"""Where one change stands. docs/verdicts.md gives the rules in words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from equiv.decide.grades import Severity, State
from equiv.decide.observation import Finding, judge
from equiv.ledger import Differs, Effect, Entry, Obligation, Suspicion
from equiv.settings import Settings
from equiv.verdict import Claim, Group, Kind

_HIDDEN = "; the error reaches the model's outputs, though the rounding of later nodes makes it hard to see there"


@dataclass(frozen=True)
class Standing:
    state: State
    reason: str | None = None
    proof: Claim | None = None
    findings: tuple[Finding, ...] = ()  # that its region adds to the pair's

    @property
    def is_settled(self) -> bool:
        return self.state in (State.PROVED, State.TESTED)

    @property
    def is_different(self) -> bool:
        return self.state is State.DIFFERENT


def judge_change(entry: Entry, settings: Settings) -> Standing:
    """The first check that applies decides."""
    findings, suspicion = [judge(observation) for observation in entry.observations], entry.suspicion
    if entry.is_witnessed or any(finding.is_fault for finding in findings):  # which outweighs a proof
        reason = None if entry.proof else entry.reason
        return Standing(State.DIFFERENT, reason, findings=tuple(findings))
    if settings.fixed_rule_only:  # the user's tolerance is for the outputs alone
        findings = []
    elif suspicion and suspicion.effect is Effect.WHEN_MAGNIFIED:
        hidden = _remarked(suspicion, _HIDDEN)
        return Standing(State.DIFFERENT, findings=(hidden,))
    if suspicion and _takes_degenerate_operands(suspicion):
        remark = f", but only for values that no tried input produced inside the model ({suspicion.operands})"
        findings.append(replace(_remarked(suspicion, remark), severity=Severity.DRIFT, kind=Kind.EDGE))
    lack = _lack(entry, settings)
    if lack and entry.proof:
        return Standing(
            State.OPEN, f"it was proved, but a run casts doubt on the proof: {lack}", findings=tuple(findings)
        )
    if lack:
        return Standing(State.OPEN, lack, findings=tuple(findings))
    return Standing(State.PROVED if entry.proof else State.TESTED, entry.reason, entry.proof, tuple(findings))


def _lack(entry: Entry, settings: Settings) -> str | None:
    """What keeps a change open."""
    suspicion = entry.suspicion
    if lack := _first_unmet(entry.obligations):
        return lack
    if entry.proof and suspicion is None:  # so what no run reached is no cause for doubt
        return None
    if entry.left_out:
        return entry.left_out
    if entry.in_its_region is None or (suspicion and _is_left_to_the_outputs(entry, suspicion, settings)):
        return _first_unmet(entry.at_the_outputs)
    if suspicion and _takes_degenerate_operands(suspicion):
        return None
    if suspicion and suspicion.grown:
        return f"{_unresolved(suspicion)}; {suspicion.remedy}"
    return None if entry.proof else _first_unmet(entry.in_its_region)


def _is_left_to_the_outputs(entry: Entry, suspicion: Suspicion, settings: Settings) -> bool:
    if settings.fixed_rule_only:
        return suspicion.in_the_model
    # The gap would have moved the outputs, and they agree: the rewrite makes up for it further on.
    is_made_up_for = suspicion.effect in (Effect.SHOWN, Effect.AT_PADDING)
    return is_made_up_for and (suspicion.grown is Differs.IN_THE_MODEL or bool(_first_unmet(entry.in_its_region or ())))


def _takes_degenerate_operands(suspicion: Suspicion) -> bool:
    return suspicion.is_degenerate and suspicion.alone is suspicion.grown is Differs.RARELY


def _unresolved(suspicion: Suspicion) -> str:
    if suspicion.grown is Differs.IN_THE_MODEL:
        return "the old and the new nodes give different results inside the model, yet no output changed"
    if suspicion.unentered:
        return f"the old and the new nodes differ in {suspicion.unentered}, which no tried input entered"
    return f"the old and the new nodes differ when {suspicion.operands}, which no tried input brought about"


def _first_unmet(obligations: Sequence[Obligation]) -> str | None:
    return next((str(obligation) for obligation in obligations if not obligation.is_met), None)


def _remarked(suspicion: Suspicion, remark: str) -> Finding:
    finding = judge(suspicion.observation)
    return replace(finding, message=finding.message + remark)


def groups_of(entries: Sequence[Entry], settings: Settings) -> tuple[Group, ...]:
    """The changes with one pattern and one standing. The worst come first, and then the commonest."""
    members: dict[tuple[str, State, str | None, Claim | None], list[Entry]] = {}
    for entry in entries:
        standing = judge_change(entry, settings)
        members.setdefault((entry.pattern, standing.state, standing.reason, standing.proof), []).append(entry)
    groups = (
        Group(
            pattern=pattern,
            count=len(alike),
            state=state,
            proof=proof,
            reason=reason,
            tensors=tuple(entry.place for entry in alike if entry.place),
            parameters=tuple(dict.fromkeys(text for entry in alike for text in entry.parameters)),
            graphs=alike[0].graphs,
        )
        for (pattern, state, reason, proof), alike in members.items()
    )
    return tuple(sorted(groups, key=lambda group: (-list(State).index(group.state), -group.count)))


def tally(groups: Sequence[Group]) -> dict[str, int]:
    return {str(state): sum(group.count for group in groups if group.state is state) for state in State}
