"""Random graphs, what real optimizers make of them, and mutants: no run may refute a proof."""

from collections import Counter

import pytest
from adversary import Adversary, is_valid, mutants, proof_of, refutation
from forked import Died, forked
from onnx import load
from support import ROOT, model

from equiv.prover import coefficients, prover
from equiv.terms import needs


def hunt(seed, graphs):
    adversary = Adversary(seed)
    for _ in range(graphs):
        adversary.counts = Counter()
        yield [why for _, _, why in adversary.false_proofs()], adversary.counts


def refuted(seed, graphs):
    """A boundary form may kill ONNX Runtime. Another seed then goes on, until as many graphs are done."""
    done = []
    for attempt in range(graphs):
        try:
            for outcome in forked(hunt(seed + 1000 * attempt, graphs - len(done))):
                done.append(outcome)
            break
        except Died as death:
            assert death.by_signal, death
    assert len(done) == graphs
    return [why for false, _ in done for why in false], sum((counts for _, counts in done), Counter())


@pytest.mark.parametrize(
    ("seed", "graphs"),
    [(0, 20), pytest.param(1, 150, marks=pytest.mark.slow), pytest.param(2, 1500, marks=pytest.mark.long)],
)
def test_no_proof_is_refuted(seed, graphs):
    false, counts = refuted(seed, graphs)
    assert false == []
    assert counts["rewritten", "exact"] > 5 * counts["rewritten", None]
    assert min(counts["mutated", claim] for claim in ("exact", "real", None)) > 0


@pytest.mark.parametrize(
    ("owner", "name", "wrong"),
    [
        (coefficients.Arithmetic, "deviation", lambda *_, **__: 0),
        (prover, "equality", lambda old, new, *_: prover.Equality("exact") if old.dims == new.dims else None),
    ],
)
def test_a_wrong_prover_would_be_caught(monkeypatch, owner, name, wrong):
    monkeypatch.setattr(owner, name, wrong)
    adversary = Adversary(0)
    assert any(next(adversary.false_proofs(), None) for _ in range(40))


def test_a_prover_that_forgot_what_nodes_need_would_be_caught(monkeypatch):
    original = model("g (float[N,M] x) => (float[N,M] y) { y = Neg(x) }")
    optimized = model("g (float[N,M] x) => (float[N,M] y) { t = Transpose(x)  s = Add(x, t)  y = Neg(x) }")
    assert proof_of(original, optimized).claim is None
    monkeypatch.setattr(needs.Facts, "imply", lambda *_: True)
    claim = proof_of(original, optimized).claim
    assert "only the optimized graph fails" in refutation(original, optimized, claim, Adversary(0).rng)


def stored(label):
    folders = sorted((ROOT / "tests/pairs" / label).iterdir())
    return {folder.name: sorted(folder.iterdir(), reverse=True) for folder in folders}


def test_a_mutant_of_a_proved_pair_is_not_proved_unless_it_is_equal():
    rng, proved = Adversary(0).rng, 0
    for name, files in stored("equivalent").items():
        original, optimized = (load(file) if file.suffix == ".onnx" else model(file.read_text()) for file in files)
        if proof_of(original, optimized).claim:
            proved += 1
            for mutant in mutants(optimized, rng, 8):
                claim = is_valid(original, mutant) and proof_of(original, mutant).claim
                # Where the pair itself drifts, so does an equal mutant.
                assert not claim or refutation(original, mutant, "real", rng) is None, name
    assert proved >= 16
