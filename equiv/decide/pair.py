"""From a pair's ledger to its verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from equiv.advice import Flag
from equiv.decide.change import groups_of, judge_change, tally
from equiv.decide.excuses import items_of
from equiv.decide.grades import Severity, State
from equiv.decide.observation import Finding, judge, worst_of
from equiv.ledger import Ledger
from equiv.observation import Symptom
from equiv.settings import Settings
from equiv.verdict import Claim, Group, Kind, Measurement, Result, Verdict

_MAX_NOTES = 4  # of gaps that do not count; more would bury the verdict
# Below these, a conversion that has no budget gets a warning: one winner in ten changes, or the error is a third of
# the result.
_POOR_TOP1, _POOR_SQNR = 0.9, 10
_CONTRADICTIONS: dict[Claim | None, str] = {
    Claim.EXACT: "equiv had proved the models equal, so the fault lies in a kernel or in equiv's prover",
    Claim.REAL: "they are proved equal in exact arithmetic, so the cause is rounding, a kernel or equiv's prover",
}


@dataclass(frozen=True)
class Outcome:
    result: Result
    finding: Finding  # what the verdict rests on


def decide(ledger: Ledger, settings: Settings) -> Outcome:
    findings, groups = findings_in(ledger, settings), groups_of(ledger.entries or (), settings)
    verdict, finding = _verdict(ledger, findings, groups, settings)
    if verdict is Verdict.UNCHANGED:  # inputs that agree say nothing of a pass that did not fire
        ledger, findings, groups = Ledger(), [], ()
    is_rounding = finding.discrepancy is not None and finding.discrepancy.symptom is Symptom.GONE_IN_FLOAT64
    if _is_contradicted(ledger, findings) and finding.differs and not (is_rounding and ledger.proof is Claim.REAL):
        finding = replace(finding, message=f"{finding.message}; {_CONTRADICTIONS[ledger.proof]}")
    observation = finding.observation
    result = Result(
        verdict=verdict,
        kind=finding.kind if verdict in (Verdict.DRIFT, Verdict.DIFFERENT) else None,
        message=finding.message,
        origin=observation.provenance.origin if observation.provenance else None,
        notes=tuple(_notes(ledger, findings, verdict, settings)),
        limits=tuple(dict.fromkeys(limitation.text for limitation in ledger.limitations)),
        mismatch=finding.mismatch,
        measurement=_measurement(ledger.measurement or Measurement(), finding),
        input_shapes=observation.input_shapes,
        first_tensor=ledger.first_tensor,
        source=ledger.source if finding.differs else None,
        examples=ledger.examples,
        rejected=ledger.rejected,
        region_runs=ledger.region_runs,
        sizes=ledger.sizes,
        nodes_on_provider=ledger.nodes_on_provider,
        nodes=ledger.nodes,
        changes=_counts(ledger, groups, verdict),
        proof=_standing_proof(ledger, findings, groups),
        assumptions=ledger.assumptions if any(group.proof for group in groups) else (),
        groups=groups,
        quality=ledger.quality,
        quality_from=ledger.quality_from,
        layers=ledger.layers,
        was_cut_short=ledger.was_cut_short or bool(ledger.rest and ledger.rest.was_cut_short),
    )
    return Outcome(replace(result, items=items_of(ledger, result, settings)), finding)


def findings_in(ledger: Ledger, settings: Settings) -> list[Finding]:
    """Of its runs, of its regions, and a doubt for each obligation of the pair that is not met."""
    standings = [judge_change(entry, settings) for entry in (*(ledger.entries or ()), *ledger.parts)]
    lacks = [str(obligation) for obligation in ledger.obligations if not obligation.is_met]
    if ledger.shortfall and not _needs_no_runs(ledger):
        lacks.append(ledger.shortfall)
    if ledger.blindness and not (standings and all(standing.is_settled for standing in standings)):
        lacks.append(ledger.blindness)
    return [
        *map(judge, ledger.observations),
        *(finding for standing in standings for finding in standing.findings),
        *(Finding(Severity.DOUBT, message=lack) for lack in lacks),
    ]


def is_fit_to_keep(results: Sequence[Result], strict: bool) -> bool:
    """For `optimize`: whether some provider cleared a pass, and none objected, doubted or found it less stable."""
    ran = [result for result in results if result.verdict not in (Verdict.SKIPPED, Verdict.UNCHANGED)]
    objections = (r.fails(strict) or r.verdict is Verdict.INCONCLUSIVE or r.kind is Kind.LESS_STABLE for r in ran)
    return bool(ran) and not any(objections)


def _verdict(
    ledger: Ledger, findings: Sequence[Finding], groups: Sequence[Group], settings: Settings
) -> tuple[Verdict, Finding]:
    """The first check that applies decides."""
    worst = worst_of(findings)
    drift = worst_of(finding for finding in findings if finding.is_drift)
    unsettled = [group for group in groups if group.state in (State.OPEN, State.DIFFERENT)]
    if ledger.crash:  # there is no second graph
        return Verdict.CRASHED, Finding(Severity.FAULT, message=ledger.crash)
    if ledger.obstacle:  # nothing ran
        return Verdict.SKIPPED, Finding(Severity.VOID, message=ledger.obstacle)
    if worst.is_fault:  # one witness outweighs all agreement, and any proof
        return Verdict.DIFFERENT, worst
    if settings.strict and drift.is_drift:  # it fails, however the doubts would end
        return Verdict.DRIFT, drift
    if unsettled:  # agreement says nothing of a change that no input reached
        return Verdict.INCONCLUSIVE, Finding(Severity.DOUBT, message=_open_message(unsettled))
    if worst.severity is Severity.DOUBT:
        return Verdict.INCONCLUSIVE, worst
    if ledger.idle and not drift.is_drift:  # so agreement is no evidence about the pass
        return Verdict.UNCHANGED, Finding(message=ledger.idle)
    if settings.require_proof and not _standing_proof(ledger, findings, groups):
        cause = f"a run contradicts it: {drift.message}" if _is_contradicted(ledger, findings) else ledger.unproved
        message = f"a proof is required, and {cause or 'none was tried'}"
        return Verdict.INCONCLUSIVE, Finding(Severity.VOID, message=message)
    if drift.is_drift:
        return Verdict.DRIFT, drift
    return Verdict.APPROXIMATE if ledger.layers else Verdict.EQUIVALENT, Finding()


def _needs_no_runs(ledger: Ledger) -> bool:
    return ledger.entries is not None and all(entry.proof for entry in ledger.entries)


def _is_contradicted(ledger: Ledger, findings: Sequence[Finding]) -> bool:
    """A proof in exact arithmetic says nothing of overflow or lost precision, so a drift leaves it standing."""
    if ledger.proof is Claim.EXACT:
        return any(finding.differs for finding in findings)
    return ledger.proof is Claim.REAL and any(finding.is_fault for finding in findings)


def _standing_proof(ledger: Ledger, findings: Sequence[Finding], groups: Sequence[Group]) -> Claim | None:
    holds = all(group.state is State.PROVED for group in groups) and not _is_contradicted(ledger, findings)
    return ledger.proof if holds else None


def _open_message(groups: Sequence[Group]) -> str:
    first, others = groups[0], sum(group.count for group in groups) - 1
    place = f" at {first.tensors[0]!r}" if first.tensors else ""
    more = f" (and {others:,} more)" if others else ""
    return f"the change {first.pattern}{place}{more} could not be confirmed: {first.reason}"


def _notes(ledger: Ledger, findings: Sequence[Finding], verdict: Verdict, settings: Settings) -> Iterator[str]:
    uncounted = dict.fromkeys(finding.message for finding in findings if finding.severity is Severity.NOTE)
    yield from list(uncounted)[:_MAX_NOTES]
    yield from ledger.notes
    if ledger.shortfall and _needs_no_runs(ledger):
        yield ledger.shortfall
    # Another machine, or another folder, might give another verdict.
    yield from dict.fromkeys(limitation.text for limitation in ledger.limitations if limitation.varies)
    is_cleared = verdict in (Verdict.APPROXIMATE, Verdict.DRIFT)
    if is_cleared and (warning := _poor_quality(ledger, settings.budget)):
        yield warning


def _poor_quality(ledger: Ledger, budget: Mapping[str, float]) -> str | None:
    """Of an output that no budget covers."""
    covered = {key.rpartition(":")[0] for key in budget}
    unbudgeted = {name: q for name, q in (ledger.quality or {}).items() if covered.isdisjoint(("", name))}

    def warning(name: str, what: str, value: str, limit: str) -> str:
        scope, prefix = (" for it", f"{name}:") if budget else ("", "")
        advice = f"no budget is set{scope}, so this passes; to fail it, add {Flag.BUDGET.set_to(prefix + limit)}"
        return f"warning: the {what} of {name!r} is only {value}; {advice}"

    for name, quality in unbudgeted.items():
        if quality.top1 is not None and quality.top1 < _POOR_TOP1:
            return warning(name, "top-1 agreement", f"{quality.top1:.1%}", f"top1={_POOR_TOP1}")
    for name, quality in unbudgeted.items():
        is_labels = quality.top1 is not None and quality.kl is None
        if quality.sqnr is not None and quality.sqnr < _POOR_SQNR and not is_labels:
            return warning(name, "SQNR", f"{quality.sqnr:.1f} dB", f"sqnr={_POOR_SQNR}")
    return None


def _counts(ledger: Ledger, groups: Sequence[Group], verdict: Verdict) -> dict[str, int] | None:
    if ledger.entries is not None or verdict is Verdict.UNCHANGED:
        return tally(groups)
    # A graph that does not load, or takes other inputs, counts as one change.
    return tally(()) | {State.DIFFERENT.value: 1} if verdict is Verdict.DIFFERENT and not ledger.examples else None


def _measurement(overall: Measurement, finding: Finding) -> Measurement | None:
    """A finding's own gap and noise replace those of the inputs that agreed."""
    own = finding.measurement
    if finding.mismatch is None:
        return overall if overall.gap is not None else None
    # A tolerance that held on ordinary inputs is still worth knowing beside a warning.
    kept = overall if finding.is_drift else Measurement(run_to_run=overall.run_to_run)
    smallest_fault = overall.smallest_fault or own.smallest_fault
    return replace(kept, gap=own.gap, noise=own.noise, ratio=own.ratio, smallest_fault=smallest_fault)
