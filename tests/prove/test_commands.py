"""Proofs as a user meets them."""

import json
from pathlib import Path

import pytest
from support import NO_RELU, NOP_RELU, RELU, ROOT, compared, drop_relu, operators, run, run_for_results, saved

import equiv
from equiv.decide import decide
from equiv.engine.subject import prepared
from equiv.graph.load import load
from equiv.isolation.worker import InProcess
from equiv.prover.equality import Equality
from equiv.runtime.providers import Runtime
from equiv.search.search import search
from equiv.settings import Settings
from equiv.testing import assert_equivalent, assert_pass_preserves
from equiv.verdict import Claim

NO_NOP_RELU = "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  y = Neg(a) }"
ODD, ODD_TOO = (
    f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}" for body in ("a = Neg(x)  y = Sin(a)", "a = Sin(x)  y = Neg(a)")
)
SCALED = "g (float[N,4] x) => (float[N,4] y) <float k = {1e30}> { a = Mul(x, k)  y = Div(a, k) }"
PLAIN = "g (float[N,4] x) => (float[N,4] y) { y = Identity(x) }"


def test_the_readmes_first_command_prints_a_proof():
    done = run("check", ROOT / "corpus/own/nop_relu_quantized.onnxtxt", "--passes", "eliminate_nop_relu", "--verbose")
    assert "proved exact: wherever the original runs" in done.stdout
    assert "Relu → nothing  [proved exact: its operand's range leaves it nothing to do]" in done.stdout


def test_a_few_inputs_still_run_and_as_many_as_are_asked_for():
    proved, asked = (compared(NOP_RELU, NO_NOP_RELU, **options) for options in ({}, {"examples": 70}))
    assert (proved.proof, proved.examples, proved.region_runs, asked.proof, asked.examples) == (
        "exact",
        24,
        0,
        "exact",
        70,
    )


@pytest.mark.parametrize("option", [{"proofs": False}, {"no_proofs": True}, {"shortcuts": False}])
def test_without_proofs_it_only_samples(option):
    result = compared(NOP_RELU, NO_NOP_RELU, **option)
    assert (result.verdict, result.proof, result.changes["tested"], result.examples) == ("equivalent", None, 1, 100)
    with pytest.raises(equiv.EquivError, match="cannot be met"):
        compared(NOP_RELU, NO_NOP_RELU, require_proof=True, **option)


def test_a_proof_in_exact_arithmetic_hides_no_overflow():
    result = compared(PLAIN, SCALED.replace("1e30", "1e37"))
    assert (result.label, result.proof, result.origin) == ("different (values)", None, "everyday")
    result = compared(PLAIN, SCALED.replace("1e30", repr(2.0**100)), ranges={"x": (1e5, 1e9)})
    assert (result.label, result.proof, result.origin, result.region_runs > 0) == (
        "drift (edge)",
        "real",
        "hostile",
        True,
    )


def test_a_run_overrules_a_proof(monkeypatch, tmp_path):
    monkeypatch.setattr("equiv.prover.prover.equality", lambda *_: Equality(Claim.EXACT))
    monkeypatch.setenv("EQUIV_NO_AUDIT", "1")
    subject = prepared(InProcess(), "m", load(RELU, tmp_path), Settings(out=None))
    ledger = search(subject.task(load(NO_RELU, tmp_path), Runtime()))
    result = decide(ledger, subject.settings).result
    assert ledger.proof == "exact"
    assert (result.verdict, result.proof, result.changes["different"]) == ("different", None, 1)
    assert "equiv had proved the models equal" in result.message


def test_a_proof_that_the_audit_refutes_is_reported_as_a_bug(monkeypatch, tmp_path):
    monkeypatch.setattr("equiv.prover.prover.equality", lambda *_: Equality(Claim.EXACT))
    subject = prepared(InProcess(), "m", load(RELU, tmp_path), Settings(out=None))
    ledger = search(subject.task(load(NO_RELU, tmp_path), Runtime()))
    assert (ledger.proof, decide(ledger, subject.settings).result.verdict) == (None, "different")
    assert any("which is a bug in equiv" in note for note in ledger.notes)


def test_a_required_proof_makes_a_tested_result_inconclusive():
    done, (result,) = run_for_results("compare", saved("a.onnx", ODD), saved("b.onnx", ODD_TOO), "--require-proof")
    assert (done.returncode, result["verdict"]) == (3, "inconclusive")
    assert result["message"].startswith("a proof is required, and Neg") and "is not proved" in result["message"]
    assert compared(ODD, ODD_TOO).verdict == "equivalent"
    Path("equiv.toml").write_text("require-proof = true")
    assert compared(ODD, ODD_TOO).verdict == "inconclusive"


def test_the_assertions_can_require_a_proof():
    assert assert_pass_preserves(drop_relu, NOP_RELU, require_proof=True).results[0].proof == "exact"
    with pytest.raises(AssertionError, match="a proof is required"):
        assert_equivalent(ODD, ODD_TOO, require_proof=True)


def test_optimize_keeps_only_what_is_proved():
    Path("swap.py").write_text(
        "def swap(model):\n"
        "    a, b = (node for node in model.graph.node if node.op_type in ('Neg', 'Sin'))\n"
        "    a.op_type, b.op_type = b.op_type, a.op_type\n"
    )
    saved("m.onnx", "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  r = Relu(a)  n = Neg(r)  y = Sin(n) }")
    done = run("optimize", "m.onnx", "-o", "out.onnx", "--passes", "swap.py:swap,eliminate_nop_relu", "--require-proof")
    assert (done.returncode, operators("out.onnx")) == (0, ["Abs", "Neg", "Sin"])
    assert "left out  swap.py:swap" in done.stdout
    assert "against the original: equivalent, proved exact" in done.stdout


def test_diff_says_why_and_what_it_assumed():
    pair = saved("a.onnx", RELU), saved("b.onnx", NO_RELU)
    assert "[not proved: the prover's rules do not turn one version into the other]" in run("diff", *pair).stdout
    done = run("diff", *pair, "--range", "x=0..1", "--json", "d.json")
    document = json.loads(Path("d.json").read_text())
    assert (done.returncode, document["proof"], document["assumptions"]) == (1, "exact", ["x lies in 0..1"])
    assert "assuming that x lies in 0..1" in done.stdout


def test_a_constant_that_kills_the_runtime_in_a_branch_that_never_runs_only_costs_the_proof():
    text = """g (int64[1] x, bool never) => (int64[1] y)
      <int64[1] least = {-9223372036854775808}, int64[1] minus = {-1}> { a = %s(x)  b = Abs(a)
      y = If(never) <then_branch = t () => (int64[1] p) { p = Div(least, minus) },
                     else_branch = e () => (int64[1] q) { q = Neg(b) }> }"""
    pair = (saved(f"{name}.onnx", text % name) for name in ("Identity", "Abs"))
    done = run("diff", *pair)
    assert (done.returncode, done.stderr) == (1, "")
    assert "folding a constant, the runtime" in done.stdout
