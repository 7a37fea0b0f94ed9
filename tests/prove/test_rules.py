"""What each operator's rule says of shapes, values and failures, against real runs."""

import contextlib
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from adversary import RULED, loosened, rule_violations
from boundaries import FUSED, fused
from onnx import printer

from equiv.fuzz.generate import generate
from equiv.ops import RECORDS

# onnx.reference mixes up the sides of a pool's pads.
WRONG_IN_THE_REFERENCE = {"MaxPool", "AveragePool", "LpPool"}


def graphs(name, count, opsets=None):
    """With that operator alone, and with others; at fixed sizes and at dynamic ones."""
    for seed in range(count):
        rng = random.Random(f"{name} {seed}")
        with contextlib.suppress(ValueError):
            proto = generate(rng, operators=[name, *rng.sample(RULED, seed % 3)], max_nodes=3, opsets=opsets)
            yield loosened(proto, rng) if seed % 2 else proto, rng


def violations(name, count, opsets=None, **options):
    counts = Counter()
    found = [
        (printer.to_text(proto), text)
        for proto, rng in graphs(name, count, opsets)
        if not (options and WRONG_IN_THE_REFERENCE & {node.op_type for node in proto.graph.node})
        for text in rule_violations(proto, rng, counts, **options)
    ]
    return found, counts[name]


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.long)])
def test_each_rule_holds_on_onnx_runtime(count):
    found = {name: violations(name, count) for name in RULED}
    assert {name: wrong[0] for name, (wrong, _) in found.items() if wrong} == {}
    assert [name for name, (_, runs) in found.items() if not runs] == []


@pytest.mark.parametrize("count", [2, pytest.param(40, marks=pytest.mark.long)])
def test_each_rule_holds_on_the_reference_evaluator(count):
    found = {name: violations(name, count, [21, 23], reference=True) for name in RULED}
    assert {name: wrong[0] for name, (wrong, _) in found.items() if wrong} == {}
    assert sum(bool(runs) for _, runs in found.values()) > 0.85 * len(RULED)


@pytest.mark.parametrize(("inputs", "body", "weights"), FUSED, ids=[body for _, body, _ in FUSED])
def test_a_fused_operator_computes_its_definition(inputs, body, weights):
    proto, counts = fused(inputs, body, weights), Counter()
    assert list(rule_violations(proto, random.Random(0), counts, is_defined=True)) == []
    assert counts


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("Transpose", lambda step: (step.get("perm"), step.x)[1]),
        ("Sigmoid", lambda step: step.elementwise(lambda x: x * 0.25 + 0.5)),
        ("Relu", lambda step: step.x),
        ("MatMul", lambda step: step.shaped([None] * max(step[0].rank, step[1].rank), runs=True)),
    ],
)
def test_a_wrong_rule_would_be_caught(monkeypatch, name, wrong):
    monkeypatch.setitem(RECORDS, name, replace(RECORDS[name], meaning=wrong))
    with np.errstate(all="ignore"):
        assert violations(name, 20)[0]
