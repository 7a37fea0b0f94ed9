"""The table of docs/verdicts.md, cell by cell."""

import pytest

from equiv.decide import is_wiped_out, judge
from equiv.observation import Discrepancy, Observation, Oddity, Provenance, Symptom
from equiv.verdict import Origin

DIFFERENT, SMALL, LESS_STABLE, EDGE = "fault values", "drift small", "drift less-stable", "drift edge"
NOTE, DOUBT = "note edge", "doubt values"
# On a sample, an everyday input and a hostile one, and in a region.
TABLE = {
    Symptom.WITHIN_RTOL: [SMALL] * 4,
    Symptom.NOT_FINITE: [DIFFERENT, DIFFERENT, EDGE, DIFFERENT],
    Symptom.OVERFLOWS: [DIFFERENT, DIFFERENT, EDGE, EDGE],
    Symptom.AFTER_NEW_OVERFLOW: [DIFFERENT, DIFFERENT, EDGE, EDGE],
    Symptom.AFTER_OLD_OVERFLOW: [DIFFERENT, EDGE, EDGE, EDGE],
    Symptom.GONE_IN_FLOAT64: [DIFFERENT, LESS_STABLE, LESS_STABLE, LESS_STABLE],
    Symptom.NO_FLOAT64: [DIFFERENT, DOUBT, DOUBT, DOUBT],
    Symptom.UNEXPLAINED: [DIFFERENT] * 4,
    Symptom.BEYOND_TOLERANCE: [DIFFERENT] * 4,
    Symptom.BEYOND_DECLARED_LOSS: [DIFFERENT] * 4,
    Symptom.WIPED_OUT: [DIFFERENT] * 4,
    Symptom.CONSTANT_LOST: [DIFFERENT] * 4,
    Symptom.INPUT_LOST: [DIFFERENT, EDGE, EDGE, EDGE],
    Symptom.LEFT_OPEN: [DIFFERENT, EDGE, EDGE, EDGE],
    Symptom.AT_PADDING: [EDGE] * 4,
    Symptom.ZERO_SIGN: [EDGE] * 4,
    Symptom.NAN_ORDERED: [EDGE] * 4,
    Symptom.ORIGINAL_NOT_FINITE: [EDGE] * 4,
    Symptom.ORIGINAL_OVERFLOWS: [NOTE] * 4,
    Symptom.NEITHER_FINITE: [NOTE] * 4,
    Symptom.REFUSED: ["fault runtime-error"] * 4,
    Symptom.OTHER_SHAPE: ["fault shape"] * 4,
    Symptom.OTHER_TYPE: ["fault dtype"] * 4,
    Symptom.INVALID: ["fault invalid"] * 4,
    Symptom.OTHER_INTERFACE: ["fault interface"] * 4,
    Symptom.DEFAULT_GONE: ["drift interface"] * 4,
    Symptom.OVER_BUDGET: ["fault budget"] * 4,
    Symptom.NO_RESULT: ["void None"] * 4,
}


def label(observation):
    finding = judge(observation)
    return f"{finding.severity.name.lower()} {finding.kind}"


def seen(*symptoms, origin=Origin.EVERYDAY, oddity=None, has_nan_or_inf=False, **fields):
    found = tuple(Discrepancy(symptom, symptom.name) for symptom in symptoms)
    return Observation(found, Provenance(origin, oddity, has_nan_or_inf), **fields)


@pytest.mark.parametrize("symptom", Symptom)
def test_each_symptom_on_each_origin(symptom):
    assert [label(seen(symptom, origin=origin)) for origin in Origin] == TABLE[symptom]
    assert label(seen(symptom, origin=Origin.SAMPLE, local=True)) == TABLE[symptom][-1]


def test_agreement_is_evidence_unless_the_input_is_odd():
    assert [judge(seen(oddity=oddity)).is_evidence for oddity in (None, Oddity.EMPTY)] == [True, False]
    assert not judge(seen(Symptom.NO_RESULT)).is_evidence


def test_a_mild_symptom_excuses_no_other():
    for mild in (Symptom.AT_PADDING, Symptom.NAN_ORDERED, Symptom.ORIGINAL_OVERFLOWS, Symptom.WITHIN_RTOL):
        assert label(seen(mild, Symptom.UNEXPLAINED)) == label(seen(Symptom.UNEXPLAINED, mild)) == DIFFERENT


def test_less_stable_outranks_every_other_drift():
    assert (
        label(seen(Symptom.WITHIN_RTOL, Symptom.GONE_IN_FLOAT64, Symptom.DEFAULT_GONE, Symptom.ZERO_SIGN))
        == LESS_STABLE
    )


@pytest.mark.parametrize("oddity", Oddity)
def test_an_odd_input_softens_a_fault_but_never_on_a_sample(oddity):
    odd = seen(Symptom.REFUSED, origin=Origin.HOSTILE, oddity=oddity)
    assert label(odd) == (NOTE if oddity is Oddity.NEAR_A_LIMIT else EDGE)
    assert oddity.value in judge(odd).message
    assert judge(seen(Symptom.REFUSED, origin=Origin.SAMPLE, oddity=oddity)).is_fault


def test_on_a_provider_that_loses_nan_such_a_gap_counts_only_if_the_cpu_has_one():
    quiet, loud = seen(), seen(Symptom.UNEXPLAINED)
    assert [label(seen(Symptom.UNEXPLAINED, has_nan_or_inf=True, on_cpu=cpu)) for cpu in (quiet, loud)] == [
        NOTE,
        DIFFERENT,
    ]
    assert [judge(seen(Symptom.ORIGINAL_NOT_FINITE, on_cpu=cpu)).differs for cpu in (quiet, loud)] == [False, True]


def test_a_provider_excuses_nothing_on_finite_inputs():
    assert label(seen(Symptom.UNEXPLAINED, on_cpu=seen())) == label(seen(Symptom.OVERFLOWS, on_cpu=seen())) == DIFFERENT


def test_only_what_would_be_a_fault_at_the_outputs_is_a_lead():
    leads = [symptom for symptom in Symptom if judge(seen(symptom, local=True)).is_lead]
    assert leads == [Symptom.AFTER_NEW_OVERFLOW, Symptom.OVERFLOWS]


def test_an_output_is_wiped_out_below_three_decibels():
    assert [is_wiped_out(sqnr) for sqnr in (-5, 2.9, 3, 40)] == [True, True, False, False]
