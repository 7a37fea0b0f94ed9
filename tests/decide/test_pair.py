import pytest

from equiv.advice import AS_FLAGS
from equiv.decide import decide, is_fit_to_keep
from equiv.ledger import Entry, Ledger, Limitation, Obligation
from equiv.observation import Observation, Provenance, Symptom
from equiv.settings import Settings
from equiv.verdict import Claim, Kind, Layer, Origin, Quality, Result, Verdict

FAULT = Observation.of(Symptom.UNEXPLAINED, "a fault", Provenance(Origin.HOSTILE))
DOUBT = Observation.of(Symptom.NO_FLOAT64, "a doubt")
DRIFT = Observation.of(Symptom.ZERO_SIGN, "a drift")
NOTE = Observation.of(Symptom.NEITHER_FINITE, "a note")
PROVED, TESTED, OPEN, DIFFERENT = (
    Entry(pattern="Relu → nothing", place="r", **fields)
    for fields in (
        {"proof": Claim.EXACT},
        {"in_its_region": ()},
        {"in_its_region": (Obligation(False, "give --inputs"),)},
        {"is_witnessed": True},
    )
)


def decided(strict=False, require_proof=False, budget=None, **ledger):
    settings = Settings(strict=strict, require_proof=require_proof, budget=budget or {})
    return decide(Ledger(examples=100, **ledger), settings).result


@pytest.mark.parametrize(
    ("observations", "entries", "label", "strictly"),
    [
        ((), (PROVED, TESTED), "equivalent", "equivalent"),
        ((NOTE,), (TESTED,), "equivalent", "equivalent"),
        ((), (OPEN, TESTED), "inconclusive", "inconclusive"),
        ((), (DIFFERENT,), "inconclusive", "inconclusive"),
        ((DOUBT,), (TESTED,), "inconclusive", "inconclusive"),
        ((NOTE, DRIFT), (TESTED,), "drift (edge)", "drift (edge)"),
        ((DRIFT,), (OPEN,), "inconclusive", "drift (edge)"),
        ((DRIFT, DOUBT), (TESTED,), "inconclusive", "drift (edge)"),
        ((DRIFT, DOUBT, FAULT), (OPEN,), "different (values)", "different (values)"),
        ((FAULT,), (PROVED,), "different (values)", "different (values)"),
    ],
)
def test_the_verdict_whatever_the_order_of_the_observations(observations, entries, label, strictly):
    for ordered in (observations, observations[::-1]):
        labels = [decided(strict, observations=ordered, entries=entries).label for strict in (False, True)]
        assert labels == [label, strictly]


def test_an_open_change_is_named_with_what_to_supply():
    result = decided(entries=(OPEN, OPEN, TESTED))
    assert result.message == "the change Relu → nothing at 'r' (and 1 more) could not be confirmed: give --inputs"
    assert result.changes == {"proved": 0, "tested": 1, "open": 2, "different": 0}


def test_a_finding_has_the_origin_of_its_input():
    assert [decided(observations=observations).origin for observations in ((), (FAULT,))] == [None, "hostile"]


def test_a_proof_needs_every_change_and_no_run_against_it():
    proved = {"entries": (PROVED,), "proof": Claim.EXACT}
    assert decided(**proved).proof == decided(**proved, observations=(NOTE,)).proof == "exact"
    assert decided(entries=(PROVED, TESTED), proof=Claim.EXACT).proof is None
    assert decided(entries=(PROVED,)).proof is None
    for observation in (DRIFT, FAULT):
        result = decided(**proved, observations=(observation,))
        assert (result.proof, "had proved the models equal" in result.message) == (None, True)


def test_only_a_fault_overrules_a_proof_in_exact_arithmetic():
    proved = {"entries": (PROVED,), "proof": Claim.REAL}
    drift, fault = (decided(**proved, observations=(observation,)) for observation in (DRIFT, FAULT))
    assert (drift.verdict, drift.proof, drift.message) == ("drift", "real", "a drift")
    assert (fault.verdict, fault.proof, "proved equal in exact arithmetic" in fault.message) == (
        "different",
        None,
        True,
    )


@pytest.mark.parametrize(
    ("ledger", "verdict"),
    [
        ({"proof": Claim.REAL}, "equivalent"),
        ({"proof": Claim.REAL, "observations": (DRIFT,)}, "drift"),
        ({"proof": Claim.EXACT, "observations": (DRIFT,)}, "inconclusive"),
        ({}, "inconclusive"),
        ({"observations": (DRIFT,)}, "inconclusive"),
        ({"observations": (FAULT,)}, "different"),
        ({"idle": "it did not fire"}, "unchanged"),
    ],
)
def test_a_required_proof_stops_only_what_would_pass(ledger, verdict):
    assert decided(require_proof=True, **ledger).verdict == verdict


def test_an_idle_pass_hides_nothing():
    verdicts = [decided(idle="did not fire", observations=seen).verdict for seen in ((), (DRIFT,), (FAULT,))]
    assert verdicts == ["unchanged", "drift", "different"]
    assert decided(idle="did not fire", entries=(OPEN,)).verdict == "inconclusive"


def test_what_never_ran():
    assert [decided(crash="died").verdict, decided(obstacle="no kernel").verdict] == ["crashed", "skipped"]


def test_a_note_is_kept_once():
    assert decided(observations=(NOTE, NOTE), entries=()).notes == ("a note",)


def test_too_few_inputs_are_a_doubt_unless_all_is_proved():
    proved, unlisted = decided(shortfall="too few", entries=(PROVED,)), decided(shortfall="too few")
    assert (proved.verdict, proved.notes) == ("equivalent", ("too few",))
    assert (unlisted.verdict, unlisted.message) == ("inconclusive", "too few")


def test_blind_outputs_are_a_doubt_unless_each_node_was_tested():
    verdicts = [decided(blindness="drowned", parts=parts).verdict for parts in ((), (TESTED, OPEN), (TESTED,))]
    assert verdicts == ["inconclusive", "inconclusive", "equivalent"]


def test_a_limit_that_varies_with_the_machine_is_a_note_too():
    result = decided(limitations=(Limitation("tied"), Limitation("memory", varies=True)))
    assert (result.limits, result.notes) == (("tied", "memory"), ("memory",))


@pytest.mark.parametrize(
    ("quality", "budget", "advice"),
    [
        (Quality(0.99, 20, 1, top1=0.8, kl=0.1), None, "--budget top1=0.9"),
        (Quality(0.9, 7, 1), None, "--budget sqnr=10"),
        (Quality(0.99, 20, 1, top1=0.95, kl=0.1), None, None),
        (Quality(0.9, 7, 1, top1=0.8, kl=0.1), {"cosine": 0.5}, None),
    ],
)
def test_a_poor_quality_without_a_budget_gets_a_warning(quality, budget, advice):
    result = decided(budget=budget, quality={"y": quality}, layers=(Layer("y", 20, 0.3),), entries=(TESTED,))
    assert result.verdict == "approximate"
    assert [AS_FLAGS(note).endswith(advice) for note in result.notes] == ([True] if advice else [])


@pytest.mark.parametrize(
    ("verdict", "kind", "is_kept"),
    [
        (Verdict.EQUIVALENT, None, True),
        (Verdict.DRIFT, Kind.SMALL, True),
        (Verdict.DRIFT, Kind.EDGE, True),
        (Verdict.DRIFT, Kind.LESS_STABLE, False),
        (Verdict.INCONCLUSIVE, None, False),
        (Verdict.DIFFERENT, Kind.VALUES, False),
        (Verdict.UNCHANGED, None, False),
    ],
)
def test_what_optimize_keeps(verdict, kind, is_kept):
    assert is_fit_to_keep([Result(verdict=verdict, kind=kind), Result(verdict=Verdict.SKIPPED)], False) == is_kept
