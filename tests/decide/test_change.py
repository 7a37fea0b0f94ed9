import pytest

from equiv.decide import groups_of, judge_change
from equiv.ledger import Differs, Effect, Entry, Obligation, Suspicion
from equiv.observation import Observation, Symptom
from equiv.settings import Settings
from equiv.verdict import Claim

MET, UNMET = (Obligation(True),), (Obligation(True), Obligation(False, "no run got there", "give a sample"))
GAP, SMALL = Observation.of(Symptom.UNEXPLAINED, "a gap"), Observation.of(Symptom.WITHIN_RTOL, "a small gap")
NEVER, RARELY, COMMONLY, REAL = Differs


def suspect(alone, grown, effect=None, **fields):
    return Suspicion(observation=GAP, alone=alone, grown=grown, in_the_model=alone is REAL, effect=effect, **fields)


def standing(settings=None, **fields):
    return judge_change(Entry(pattern="Relu → nothing", **fields), settings or Settings())


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"in_its_region": MET}, "tested"),
        ({"in_its_region": UNMET}, "open"),
        ({"in_its_region": MET, "obligations": UNMET}, "open"),
        ({"in_its_region": MET, "at_the_outputs": UNMET}, "tested"),
        ({"at_the_outputs": MET}, "tested"),
        ({"at_the_outputs": UNMET}, "open"),
        ({"left_out": "the search ended"}, "open"),
        ({"in_its_region": MET, "observations": (SMALL,)}, "tested"),
        ({"in_its_region": MET, "observations": (GAP,)}, "different"),
        ({"is_witnessed": True}, "different"),
        # A proof needs no run, and gives way to any.
        ({"proof": Claim.REAL, "in_its_region": UNMET, "left_out": "the search ended"}, "proved"),
        ({"proof": Claim.REAL, "obligations": UNMET}, "open"),
        ({"proof": Claim.REAL, "in_its_region": MET, "suspicion": suspect(COMMONLY, COMMONLY)}, "open"),
        ({"proof": Claim.REAL, "in_its_region": UNMET, "suspicion": suspect(COMMONLY, NEVER)}, "proved"),
        ({"proof": Claim.EXACT, "is_witnessed": True}, "different"),
        # Suspects.
        ({"in_its_region": MET, "suspicion": suspect(COMMONLY, NEVER)}, "tested"),
        ({"in_its_region": UNMET, "suspicion": suspect(COMMONLY, NEVER)}, "open"),
        ({"in_its_region": MET, "suspicion": suspect(RARELY, RARELY)}, "open"),
        ({"in_its_region": MET, "suspicion": suspect(RARELY, RARELY, is_degenerate=True)}, "tested"),
        ({"in_its_region": MET, "suspicion": suspect(COMMONLY, RARELY, is_degenerate=True)}, "open"),
        ({"in_its_region": MET, "suspicion": suspect(REAL, REAL, Effect.NONE)}, "open"),
        ({"in_its_region": MET, "suspicion": suspect(REAL, NEVER, Effect.WHEN_MAGNIFIED)}, "different"),
        ({"in_its_region": MET, "suspicion": suspect(REAL, REAL, Effect.SHOWN)}, "tested"),
        ({"in_its_region": MET, "suspicion": suspect(REAL, REAL, Effect.AT_PADDING)}, "tested"),
        ({"in_its_region": MET, "at_the_outputs": UNMET, "suspicion": suspect(REAL, REAL, Effect.SHOWN)}, "open"),
        ({"in_its_region": MET, "obligations": UNMET, "suspicion": suspect(REAL, REAL, Effect.SHOWN)}, "open"),
    ],
)
def test_the_state_of_a_change(fields, state):
    assert standing(**fields).state == state


def test_an_open_change_says_what_is_lacking_and_what_to_do():
    assert standing(in_its_region=UNMET).reason == "no run got there; give a sample"


def test_degenerate_operands_leave_a_warning_and_a_hidden_gap_a_fault():
    (warning,) = standing(in_its_region=MET, suspicion=suspect(RARELY, RARELY, is_degenerate=True)).findings
    (fault,) = standing(in_its_region=MET, suspicion=suspect(REAL, REAL, Effect.WHEN_MAGNIFIED)).findings
    assert (warning.is_drift, warning.kind, fault.is_fault) == (True, "edge", True)


def test_the_users_tolerance_is_for_the_outputs_alone():
    fields = {"in_its_region": MET, "suspicion": suspect(REAL, REAL), "observations": (SMALL,)}
    found = standing(Settings(rtol=0.1), **fields)
    assert (found.state, found.findings) == ("tested", ())
    assert standing(Settings(rtol=0.1), at_the_outputs=UNMET, **fields).state == "open"


def test_groups_come_worst_first_and_then_commonest():
    entries = [
        Entry(pattern=pattern, place=f"t{at}", in_its_region=obligations)
        for at, (pattern, obligations) in enumerate([("a", MET), ("b", MET), ("b", MET), ("b", UNMET)])
    ]
    groups = [(group.pattern, group.state, group.tensors) for group in groups_of(entries, Settings())]
    assert groups == [("b", "open", ("t3",)), ("b", "tested", ("t1", "t2")), ("a", "tested", ("t0",))]
