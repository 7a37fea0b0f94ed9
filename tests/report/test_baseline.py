import json
from dataclasses import replace
from pathlib import Path

import pytest
from support import run

from equiv import EquivError
from equiv.report.baseline import Baseline
from equiv.verdict import Kind, Report, Result, Verdict

FILE = Path("known.json")
FAULT = Result(
    model="m", pass_="p", provider="cpu", verdict=Verdict.DIFFERENT, kind=Kind.VALUES, culprit="a", fault="Pad"
)
OTHERS = [replace(FAULT, fault="Conv"), replace(FAULT, culprit="b")]
FUZZED = replace(FAULT, model="fuzz", graphs=9, fired=3)
OLD = {"model": "m", "pass": "p", "provider": "cpu", "verdict": "different", "kind": "values"}
OLD_FUZZED = OLD | {"model": "fuzz", "verdict": "guilty", "kind": None}


def store(*findings, version=1):
    FILE.write_text(json.dumps({"version": version, "findings": findings}))


def update(*results):
    baseline = Baseline(FILE, may_be_absent=True)
    baseline.save(Report(list(results)))
    return json.loads(FILE.read_text())["findings"]


def applied(*results):
    report = Baseline(FILE).applied(Report(list(results)))
    return [result.known for result in report.results], report.fixed


def without_fault(result, verdict):
    return replace(result, verdict=verdict, kind=None, culprit=None, fault=None)


def test_an_entry_covers_only_its_culprit_and_fault():
    assert update(FAULT) == [OLD | {"culprit": "a", "fault": "Pad"}]
    assert applied(FAULT, *OTHERS) == ([True, False, False], [])
    assert applied(OTHERS[0]) == ([False], ["m p cpu different values a Pad"])


def test_an_undiagnosed_failure_is_neither_known_nor_a_fix():
    update(FAULT)
    assert applied(replace(FAULT, culprit=None, fault=None)) == ([False], [])


def test_version_1_covers_what_it_did():
    store(OLD, OLD_FUZZED)
    assert applied(FAULT, *OTHERS, FUZZED, replace(FUZZED, kind=Kind.SHAPE, fault="If")) == ([True] * 5, [])
    assert applied(replace(FAULT, kind=Kind.SHAPE)) == ([False], ["m p cpu different values"])


def test_updating_narrows_only_what_was_checked():
    store(OLD, OLD_FUZZED)
    assert update(FUZZED) == [OLD_FUZZED | {"culprit": "a", "fault": "Pad"}, OLD]
    assert applied(*OTHERS, replace(FUZZED, fault="If"))[0] == [True, True, False]


def test_only_a_cleared_pass_fixes_a_fuzzed_fault():
    (entry,) = update(FUZZED)
    for result in (replace(FUZZED, fault="If"), without_fault(FUZZED, Verdict.INCONCLUSIVE)):
        assert applied(result) == ([False], [])
        assert entry in update(result)
    assert "fuzz p cpu guilty a Pad" in applied(without_fault(FUZZED, Verdict.EQUIVALENT))[1]
    assert update(without_fault(FUZZED, Verdict.EQUIVALENT)) == []


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ([], "the file must be a JSON object"),
        ({"version": "2", "findings": []}, "'version' of the file must be a whole number"),
        ({"version": True, "findings": []}, "whole number"),
        ({"version": 0, "findings": []}, "no baseline version 0"),
        ({"version": 4}, "newer"),
        ({"version": 3, "findings": [OLD | {"change": 5}]}, "'change' of finding 1 must be text"),
        ({"version": 2, "findings": {}}, "must be a list"),
        ({"version": 2, "findings": [OLD, 7]}, "finding 2 must be a JSON object"),
        ({"version": 1, "findings": [OLD | {"model": None}]}, "'model' of finding 1 must be text"),
        ({"version": 1, "findings": [OLD | {"kind": []}]}, "text or null"),
        ({"version": 2, "findings": [OLD | {"culprit": "a"}]}, "lacks 'fault'"),
        ({"version": 2, "findings": [OLD | {"culprit": "a", "fault": 1}]}, "'fault' of finding 1"),
    ],
)
def test_a_malformed_file_is_explained(document, words):
    FILE.write_text(json.dumps(document))
    with pytest.raises(EquivError, match=words):
        Baseline(FILE)


def test_fuzz_with_a_baseline_cannot_stop_at_a_known_fault():
    done = run("fuzz", "--passes", "eliminate_nop_relu", "--baseline", FILE, "--no-keep-going")
    assert (done.returncode, "implies --keep-going" in done.stderr) == (2, True)
