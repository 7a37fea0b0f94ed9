"""Each rule at the boundaries of what it covers, and just past them, against ONNX Runtime."""

import random
import resource
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from adversary import RULED, rule_violations
from boundaries import FUSED, OTHERS, boundary_forms, fused, usual_forms
from concrete import Symbolic
from forked import Died, forked
from onnx import printer

from equiv.ops import RECORDS
from equiv.ops.call import op
from equiv.ops.cover import ANY_SETTING, ANY_VALUE, FLAG, covering, optional
from equiv.terms.needs import Precaution, Runs
from equiv.terms.undecided import Undecided

HANG_SECONDS = 10
MOST_MEMORY = 2**32  # some forms make the runtime ask for all there is
WRITTEN = defaultdict(list)
for entry in (*FUSED, *OTHERS):
    WRITTEN[op(fused(*entry).graph.node[-1])].append(fused(*entry))
NAMES = sorted({*RULED, *WRITTEN})


def forms(name, seeds):
    usual = [*WRITTEN.get(name, ())[:seeds], *usual_forms(name, seeds)]
    return list({form.SerializeToString(): form for proto in usual for form in boundary_forms(proto)}.values())


def is_ruled(proto):
    """Whether a rule says that the node runs."""
    try:
        needs = [need for need, _ in Symbolic(proto).evaluation.needs]
    except Undecided:
        return False
    return not any(isinstance(need, Runs | Precaution) for need in needs)


def _check(protos):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MOST_MEMORY,) * 2)
    for proto in protos:
        counts = Counter()
        yield is_ruled(proto)  # which folds constants, and so may die too
        try:
            yield list(rule_violations(proto, random.Random(0), counts)), bool(counts)
        except (IndexError, ValueError) as error:  # the rule's terms do not even fit the run's tensors
            yield [repr(error)], True


def outcomes(protos):
    """For each, what is contradicted and whether it ran. Some forms kill the runtime, or hang it."""
    found = []
    while len(found) < len(protos):
        must_run, answers = False, forked(_check(protos[len(found) :]), HANG_SECONDS)
        try:
            for ruled in answers:
                must_run = ruled
                found.append(next(answers))
                must_run = False
        except Died:
            found.append((["the runtime died"] * must_run, False))
    return found


def contradictions(protos):
    found = outcomes(protos)
    wrong = [(printer.to_text(proto), texts[0]) for proto, (texts, _) in zip(protos, found, strict=True) if texts]
    return wrong, sum(ran for _, ran in found)


def test_every_rule_has_a_node_to_start_from():
    assert [name for name, record in RECORDS.items() if record.meaning and name not in NAMES] == []


def test_a_sample_of_the_boundaries_holds():
    rng = random.Random(0)
    wrong, ran = contradictions([form for name in NAMES[::3] for form in rng.sample(forms(name, 1), 3)])
    assert (wrong, ran > 25) == ([], True)


@pytest.mark.parametrize("seeds", [pytest.param(1, marks=pytest.mark.slow), pytest.param(8, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", NAMES)
def test_a_rule_holds_at_its_boundaries(name, seeds):
    wrong, ran = contradictions(forms(name, seeds))
    assert (wrong, bool(ran)) == ([], True)


@pytest.mark.parametrize(
    ("name", "too_wide"),
    [
        ("Transpose", covering(ANY_VALUE, perm=ANY_SETTING)),
        (
            "ReduceSum",
            covering(ANY_VALUE, optional(ANY_VALUE), axes=ANY_SETTING, keepdims=FLAG, noop_with_empty_axes=FLAG),
        ),
    ],
)
def test_a_list_that_is_too_wide_would_be_caught(monkeypatch, name, too_wide):
    monkeypatch.setitem(RECORDS, name, replace(RECORDS[name], covers=too_wide))
    assert contradictions(forms(name, 4))[0]
