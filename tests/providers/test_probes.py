"""The probes, and what the oracle makes of them. The CPU runs here under a name that equiv does not know."""

from dataclasses import replace

import numpy as np
import pytest
from support import model, normal

from equiv.decide import judge
from equiv.graph.model import Model
from equiv.isolation.worker import InProcess
from equiv.oracle.oracle import Oracle
from equiv.oracle.side import Side
from equiv.runtime.probes import measured
from equiv.runtime.providers import CPU, REFERENCE, Provider, Runtime
from equiv.runtime.selection import _tried, selected
from equiv.runtime.traits import EXACTING, Format
from equiv.settings import Settings

STRANGER = Provider("stranger", CPU.full_name)
X = {"x": normal(8, 8)}


def oracle(folder, traits, *texts):
    runtime = Runtime(replace(STRANGER, traits=traits))
    weights = {"w": normal(8, 8, seed=1), "k": np.float32(1.001), "q": np.arange(64, dtype=np.uint8).reshape(8, 8)}
    models = (Model(model(f"g (float[8,8] x) => (float[] y) {{ {text} }}", **weights), folder) for text in texts)
    sides = (Side(each, runtime, role, ["y"]) for each, role in zip(models, ("original", "optimized"), strict=True))
    return Oracle(*sides, Settings())


def test_the_probes_find_what_is_assumed_of_the_cpu_and_the_reference():
    assert measured(Runtime(CPU)) == measured(Runtime(REFERENCE)) == EXACTING


def test_a_provider_that_was_never_seen_is_probed():
    assert (STRANGER.traits.measured, _tried(InProcess(), STRANGER).traits) == (False, EXACTING)


def test_the_cpu_alone_needs_no_worker():
    assert selected(None, Settings(providers=("cpu",))) == [CPU]


@pytest.mark.parametrize(
    ("kind", "body", "is_hidden"),
    [
        ("matmul", "p = MatMul(x, w)", True),
        ("conv", "p = MatMul(x, w)", False),
        ("matmul", "p = Mul(x, w)", False),
        ("elementwise", "p = Mul(x, w)", True),
        ("quantized_matmul", "d = DequantizeLinear(q, k)  p = MatMul(x, d)", True),
        ("quantized_matmul", "p = MatMul(x, w)", False),
    ],
)
def test_the_noise_grows_only_where_the_precision_is_reduced(kind, body, is_hidden, tmp_path):
    traits = replace(EXACTING, rewrites=True, **{kind: Format.BFLOAT})
    seen = oracle(tmp_path, traits, f"{body}  y = Identity(p)", f"{body}  y = Mul(p, k)").compare(X).observation
    assert (not seen.discrepancies, judge(seen).is_fault) == (is_hidden, not is_hidden)


@pytest.mark.parametrize(
    ("found", "is_noisy"), [({}, False), ({"rewrites": True}, True), ({"repeats": False}, True)], ids=str
)
def test_a_shared_node_gets_noise_only_where_it_may_round_differently(found, is_noisy, tmp_path):
    pair = oracle(tmp_path, replace(EXACTING, **found), "p = Mul(x, w)  y = Relu(p)", "p = Mul(x, w)  y = Abs(p)")
    assert pair.noise.operators == ["Mul"] * is_noisy


def test_a_gap_in_nan_that_the_cpu_confirms_counts_on_a_provider_that_loses_nan(tmp_path):
    pair = oracle(tmp_path, replace(EXACTING, keeps_nan=False), "y = Sub(x, x)", "y = Sub(w, w)")
    assert judge(pair.compare({"x": np.full((8, 8), np.nan, np.float32)}).observation).is_drift


def test_reduced_precision_says_what_it_hides():
    assert str(replace(EXACTING, matmul=Format.TF32, conv=Format.TF32, keeps_denormals=False)) == (
        "measured: MatMul and Conv in TF32; no fusion; loses denormals; repeats itself; "
        "a fault below about 0.2% of such an operator's terms cannot show here"
    )
