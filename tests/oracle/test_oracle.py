"""The oracle alone, on one given input."""

from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.decide import judge
from equiv.decide.grades import Severity
from equiv.graph.model import Model
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.providers import CPU, Runtime
from equiv.settings import Settings

AGREES, NOTE, DRIFT, FAULT = Severity.AGREES, Severity.NOTE, Severity.DRIFT, Severity.FAULT


def finding(original, optimized, x, dtype="float", **settings):
    constants = f"<{dtype} one = {{1}}, {dtype} three = {{3}}, float third = {{0.33333334}}, float half = {{0.5}}>"
    sides = (
        Side(
            Model(model(f"g ({dtype}[N] x) => ({dtype}[M] y) {constants} {{ {body} }}"), Path()),
            Runtime(CPU),
            role,
            ["y"],
        )
        for role, body in (("original", original), ("optimized", optimized))
    )
    x = np.array(x, "float32" if dtype == "float" else dtype)
    return judge(Oracle(*sides, Settings(**settings)).compare({"x": x}).observation)


SAME, ROUND_TRIP = "y = Identity(x)", "t = Add(x, x)  y = Mul(t, half)"
MEAN = "m = ReduceMean(x)  "
TWO_PASS = MEAN + "d = Sub(x, m)  s = Mul(d, d)  y = ReduceMean(s)"
ONE_PASS = MEAN + "s = Mul(x, x)  q = ReduceMean(s)  n = Mul(m, m)  y = Sub(q, n)"


@pytest.mark.parametrize(
    ("original", "optimized", "x", "severity", "kind"),
    [
        ("y = Div(x, three)", "y = Mul(x, third)", normal(99), AGREES, None),
        ("y = Div(x, three)", "y = Mul(x, half)", [1e-20], FAULT, "values"),
        (SAME, "y = ReduceMax(x)", [1, 2], FAULT, "shape"),
        (TWO_PASS, ONE_PASS, 1000 + normal(64) / 100, DRIFT, "less-stable"),
        (ONE_PASS, TWO_PASS, 1000 + normal(64) / 100, AGREES, None),
        (SAME, ROUND_TRIP, [3e38], NOTE, "edge"),
        ("z = Sub(x, x)  y = Add(z, x)", SAME, [np.inf], NOTE, "edge"),
        ("y = Sub(x, x)", "y = Sign(x)", [np.inf], DRIFT, "edge"),
        ("e = Exp(x)  y = Log(e)", SAME, [100], NOTE, "edge"),
        (SAME, "e = Exp(x)  y = Log(e)", [100], FAULT, "values"),
        (SAME, "e = Exp(x)  y = Log(e)", [1e5], DRIFT, "edge"),
    ],
)
def test_one_gap(original, optimized, x, severity, kind):
    found = finding(original, optimized, x)
    assert (found.severity, found.kind) == (severity, kind)


def test_an_overflow_excuses_only_the_elements_that_it_reaches():
    found = finding("y = Abs(x)", "e = Exp(x)  y = Log(e)", [1e5, -2])
    assert (found.severity, found.mismatch.index) == (FAULT, (1,))


def test_one_overflow_does_not_hide_a_later_one():
    found = finding("y = Abs(x)", "e = Exp(x)  s = Mul(e, e)  l = Log(s)  y = Mul(l, half)", [1e5, 60])
    assert (found.severity, found.kind) == (DRIFT, "edge")


def test_whole_numbers_have_no_rounding_to_blame():
    assert finding(SAME, "y = Add(x, one)", [200], "uint8").severity is FAULT


def test_the_optimized_graphs_own_noise_excuses_only_what_more_precision_removes():
    assert (
        finding(TWO_PASS, ONE_PASS.replace("y =", "v =") + "  y = Add(v, third)", 3000 + normal(64) / 100).severity
        is FAULT
    )


def test_the_optimized_graphs_own_randomness_excuses_nothing():
    assert finding(SAME, "r = RandomNormalLike(x)  y = Add(x, r)", normal(8)).severity is FAULT


def test_a_fixed_tolerance_replaces_noise():
    severities = [finding(SAME, "y = Add(x, half)", [1], atol=atol).severity for atol in (0.6, 0.4)]
    assert severities == [AGREES, FAULT]
