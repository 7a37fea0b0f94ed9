import pytest

from equiv.decide import decide
from equiv.evidence import Evidence, Finding, Severity
from equiv.settings import Settings
from equiv.verdict import Claim, Group, Kind, State

FAULT = Finding(Severity.FAULT, Kind.VALUES, "a fault")
DOUBT = Finding(Severity.DOUBT, message="a doubt")
DRIFT = Finding(Severity.DRIFT, Kind.EDGE, "a drift")
NOTE = Finding(Severity.NOTE, Kind.EDGE, "a note")


def groups(*states):
    return tuple(
        Group(pattern="Relu → nothing", count=2, state=state, reason="give --inputs", tensors=("r",))
        for state in states
    )


def decided(strict=False, require_proof=False, **evidence):
    return decide(Evidence(examples=100, **evidence), Settings(strict=strict, require_proof=require_proof)).result


@pytest.mark.parametrize(
    ("findings", "states", "label", "strictly"),
    [
        ((), (State.PROVED, State.TESTED), "equivalent", "equivalent"),
        ((NOTE,), (State.TESTED,), "equivalent", "equivalent"),
        ((), (State.OPEN, State.TESTED), "inconclusive", "inconclusive"),
        ((), (State.DIFFERENT,), "inconclusive", "inconclusive"),
        ((DOUBT,), (State.TESTED,), "inconclusive", "inconclusive"),
        ((NOTE, DRIFT), (State.TESTED,), "drift (edge)", "drift (edge)"),
        ((DRIFT,), (State.OPEN,), "inconclusive", "drift (edge)"),
        ((DRIFT, DOUBT), (State.TESTED,), "inconclusive", "drift (edge)"),
        ((DRIFT, DOUBT, FAULT), (State.OPEN,), "different (values)", "different (values)"),
        ((FAULT,), (State.PROVED,), "different (values)", "different (values)"),
    ],
)
def test_the_verdict_whatever_the_order_of_the_evidence(findings, states, label, strictly):
    for ordered in (findings, findings[::-1]):
        labels = [decided(strict, findings=ordered, groups=groups(*states)).label for strict in (False, True)]
        assert labels == [label, strictly]


def test_an_open_change_is_named_with_what_to_supply():
    result = decided(groups=groups(State.OPEN, State.TESTED))
    assert result.message == "the change Relu → nothing at 'r' is open, and 1 more: give --inputs"
    assert result.changes == {"proved": 0, "tested": 2, "open": 2, "different": 0}


def test_a_proof_needs_every_change_and_no_run_against_it():
    proved = {"groups": groups(State.PROVED), "proof": Claim.EXACT}
    assert decided(**proved).proof == decided(**proved, findings=(NOTE,)).proof == "exact"
    assert decided(groups=groups(State.PROVED, State.TESTED), proof=Claim.EXACT).proof is None
    assert decided(groups=groups(State.PROVED)).proof is None
    for finding in (DRIFT, FAULT):
        result = decided(**proved, findings=(finding,))
        assert (result.proof, "overrules an exact proof" in result.message) == (None, True)


def test_only_a_fault_overrules_a_proof_in_exact_arithmetic():
    proved = {"groups": groups(State.PROVED), "proof": Claim.REAL}
    drift, fault = (decided(**proved, findings=(finding,)) for finding in (DRIFT, FAULT))
    assert (drift.verdict, drift.proof, drift.message) == ("drift", "real", "a drift")
    assert (fault.verdict, fault.proof, "overrules a proof" in fault.message) == ("different", None, True)


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ({"proof": Claim.REAL}, "equivalent"),
        ({"proof": Claim.REAL, "findings": (DRIFT,)}, "drift"),
        ({"proof": Claim.EXACT, "findings": (DRIFT,)}, "inconclusive"),
        ({}, "inconclusive"),
        ({"findings": (DRIFT,)}, "inconclusive"),
        ({"findings": (FAULT,)}, "different"),
        ({"idle": "it did not fire"}, "unchanged"),
    ],
)
def test_a_required_proof_stops_only_what_would_pass(evidence, verdict):
    assert decided(require_proof=True, **evidence).verdict == verdict


def test_an_idle_pass_hides_nothing():
    verdicts = [decided(idle="did not fire", findings=findings).verdict for findings in ((), (DRIFT,), (FAULT,))]
    assert verdicts == ["unchanged", "drift", "different"]
    assert decided(idle="did not fire", groups=groups(State.OPEN)).verdict == "inconclusive"


def test_what_never_ran():
    assert [decided(crash="died").verdict, decided(obstacle="no kernel").verdict] == ["crashed", "skipped"]


def test_a_note_is_kept_once():
    assert decided(findings=(NOTE, NOTE), groups=()).notes == ("a note",)
