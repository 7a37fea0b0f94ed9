"""An entry excuses one change, and hides nothing else."""

import json
import threading
from pathlib import Path

import pytest
from support import RELU, compared, model, normal, run, run_for_results, saved

from equiv.diff.changes import Diff
from equiv.diff.keys import ChangeKeys
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.report.baseline import Baseline
from equiv.verdict import Item, Report, Result, Verdict

CHAIN = "g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, w)  b = %s(a)  c = MatMul(b, v)  d = Sin(c)  e = MatMul(d, w)  y = %s(e) }"
WEIGHTS = {"w": normal(4, 4), "v": normal(4, 4, seed=1)}
QUICK = ("--providers", "cpu", "--diagnose-time", "0", "--baseline", "known.json")


def against_the_baseline(*operators, update=False, **weights):
    pair = saved("a.onnx", CHAIN % ("Relu", "Relu"), **WEIGHTS), saved("b.onnx", CHAIN % operators, **WEIGHTS | weights)
    done, (result,) = run_for_results("compare", *pair, *QUICK, *["--update-baseline"] * update)
    return done, result


def test_a_known_fault_hides_no_other():
    against_the_baseline("Abs", "Relu", update=True)
    assert against_the_baseline("Abs", "Relu")[0].returncode == 0
    done, result = against_the_baseline("Abs", "Abs")
    assert (done.returncode, result["changes"]["different"]) == (1, 2)
    assert "but not: Relu → Abs at 'y'" in done.stdout
    for operators, weights in ((("Relu", "Abs"), {}), (("Neg", "Relu"), {}), (("Abs", "Relu"), {"v": -WEIGHTS["v"]})):
        assert against_the_baseline(*operators, **weights)[0].returncode == 1


def test_a_fault_that_a_known_one_masks_is_found():
    text = "g (float[N] x) => (float[N] y) { a = %s(x)  b = Neg(a)  c = Sin(b)  y = %s }"
    original, known = saved("a.onnx", text % ("Relu", "Tanh(c)")), saved("b.onnx", text % ("Relu", "Sub(c, c)"))
    assert run("compare", original, known, *QUICK, "--update-baseline").returncode == 0
    assert run("compare", original, saved("b.onnx", text % ("Abs", "Sub(c, c)")), *QUICK).returncode == 1


TWINS = "g (float[N] x) => (float[N] y) <int64[1] k = {3}> { a = %s(x)  b = %s(x)  c = Sin(a)  d = Cos(b)  y = Add(c, d)  %s }"


@pytest.mark.parametrize("later", [("Abs", "Abs", ""), ("Relu", "Abs", ""), ("Abs", "Relu", "unread = Reshape(x, k)")])
def test_a_twin_and_an_unread_node_are_findings_of_their_own(later):
    original = saved("a.onnx", TWINS % ("Relu", "Relu", ""))
    assert (
        run("compare", original, saved("b.onnx", TWINS % ("Abs", "Relu", "")), *QUICK, "--update-baseline").returncode
        == 0
    )
    assert run("compare", original, saved("b.onnx", TWINS % later), *QUICK).returncode == 1


def test_a_crash_fixes_no_entry():
    line = ("check", saved("m.onnx", RELU), "--passes", "p.py:run", *QUICK)
    Path("p.py").write_text("def run(m):\n    m.graph.node[0].op_type = 'Abs'")
    assert "added to the baseline: m.onnx p.py:run cpu different Relu → Abs" in run(*line, "--update-baseline").stdout
    Path("p.py").write_text("def run(m):\n    raise KeyError")
    done = run(*line)
    assert (done.returncode, "no longer fails" in done.stdout) == (1, False)


def test_an_invalid_model_excuses_no_other():
    original = saved("a.onnx", RELU)
    broken = saved("b.onnx", RELU.replace("Neg(r)", "Neg(r, r)"))
    assert run("compare", original, broken, *QUICK, "--update-baseline").returncode == 0
    assert run("compare", original, saved("b.onnx", RELU.replace("Neg(r)", "Sin(r, r)")), *QUICK).returncode == 1


def test_an_older_entry_is_called_broad_and_then_narrowed():
    entry = {"model": "a.onnx", "pass": None, "provider": "cpu", "verdict": "different", "kind": "values"}
    Path("known.json").write_text(json.dumps({"version": 1, "findings": [entry]}))
    done, _ = against_the_baseline("Abs", "Abs")
    assert (done.returncode, "is broader than one change" in done.stderr) == (0, True)
    done, _ = against_the_baseline("Abs", "Abs", update=True)
    stored = json.loads(Path("known.json").read_text())
    assert (stored["version"], [f["about"] for f in stored["findings"]]) == (
        3,
        ["Relu → Abs at 'b'", "Relu → Abs at 'y'"],
    )
    assert "broader" not in done.stderr


def test_without_a_baseline_each_wrong_change_is_listed():
    text = "g (float[N] x, float[N] z) => (float[N] y, float[N] w) <float k = {%s}> { y = %s(x)  w = Min(z, k) }"
    assert compared(text % (50, "Sin"), text % (60, "Cos")).changes["different"] == 2


def keys(*protos):
    diff = Diff(*(Graph(Model(proto, Path())) for proto in protos))
    return {ChangeKeys(diff).of(change) for change in diff.changes}


def test_a_key_survives_other_names_another_order_and_retraining():
    text = "g (float[N,4] x) => (float[N,4] y) { %s  y = Add(p, q) }"
    orders = "p = Gemm%s(x, w)  q = Sin(x)", "q = Sin(x)  p = Gemm%s(x, w)"
    found = []
    for seed, order in enumerate(orders):
        pair = (model(text % order % flag, w=normal(4, 4, seed=seed)) for flag in ("<transB = 1>", ""))
        found.append(keys(*(renamed(Model(proto, Path()), {"p": f"p{seed}", "w": f"w{seed}"}).proto for proto in pair)))
    assert found[0] == found[1] != set()


def test_twins_have_keys_of_their_own():
    text = "g (float[N,4] x) => (float[N,4] y) { p = Gemm%s(x, w)  q = Gemm%s(x, v)  a = Sin(p)  b = Sin(q)  y = Add(a, b) }"
    original, one, other = (
        model(text % flags, **WEIGHTS) for flags in (("", ""), ("<transB = 1>", ""), ("", "<transB = 1>"))
    )
    assert keys(original, one).isdisjoint(keys(original, other))


@pytest.mark.filterwarnings("error")
def test_updates_at_once_lose_no_entry():
    def update(baseline, name):
        result = Result(
            model=name, provider="cpu", verdict=Verdict.DIFFERENT, items=(Item(Verdict.DIFFERENT, "k", ""),)
        )
        baseline.save(Report([result]))

    jobs = [
        threading.Thread(target=update, args=(Baseline(Path("k.json"), may_be_absent=True), f"m{at}"))
        for at in range(12)
    ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert len(json.loads(Path("k.json").read_text())["findings"]) == 12
