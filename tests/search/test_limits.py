"""What the machine, or an earlier run, did to a check is said."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import NO_RELU, NOP_RELU, RELU, compared, normal, operators, run, saved

import equiv
from equiv.decide import decide
from equiv.engine import searches
from equiv.engine.subject import prepared
from equiv.graph.load import load
from equiv.isolation.worker import InProcess
from equiv.runtime.providers import Runtime
from equiv.search.conversion.conversion import check_conversion
from equiv.search.remainder import search_to_the_end
from equiv.search.search import search
from equiv.search.task import Death
from equiv.settings import Settings

WIDE = "g (float[N,4096] x) => (float[N,4096] y) { y = %s }"


def test_sizes_that_memory_cut_are_named():
    pair = saved("a.onnx", WIDE % "Add(x, x)"), saved("b.onnx", WIDE % "Sum(x, x)")
    assert compared(*pair, examples=10).limits == ()
    done = run("compare", *pair, "--max-memory", 0.31, "--examples", 10, "--providers", "cpu")
    assert (done.returncode, "memory allowed only N up to" in done.stdout) == (0, True)


def test_a_limit_that_memory_puts_out_of_reach_leaves_its_change_open():
    text = "g (float[L,4096] x) => (float[M,4096] y) <int64[1] zero = {0}, int64[1] end = {600}> { %s }"
    pair = text % "y = Slice(x, zero, end)", text % "y = Identity(x)"
    assert [compared(*pair, **options).verdict for options in ({}, {"max_input_mb": 1})] == [
        "different",
        "inconclusive",
    ]


def test_the_end_of_the_time_is_named():
    (limit,) = compared(RELU, RELU, time=4).limits  # with room for a worker to start
    assert limit.startswith("the time ended after")


def test_replayed_inputs_are_named_and_take_none_from_the_rest():
    assert compared(RELU, NO_RELU, out="kept").limits == ()
    result = compared(RELU, RELU, out="kept", examples=5)
    assert (result.examples, result.limits) == (
        5,
        ("it replayed 1 input that had failed before, from the folder for reproducers",),
    )


def test_a_death_in_one_region_weakens_no_other(tmp_path):
    text = """g (float[N,4] x) => (float[N,4] a, float[N,4] b) <float far = {%s}, float one = {1}> {
      a = %s  s = Sin(x)  t = Sinh(s)  b = Min(t, far) }"""
    settings = Settings(out=None, proofs=False)
    subject = prepared(InProcess(), "m", load(text % (50, "Add(x, x)"), tmp_path), settings)
    task = subject.task(load(text % (60, "Sum(x, x)"), tmp_path), Runtime())

    def states(*deaths):
        result = decide(search(replace(task, deaths=deaths)), settings).result
        return {group.tensors[0]: group.state for group in result.groups}, result.limits

    untouched, _ = states()
    assert untouched["a"] == "tested"
    found, limits = states(Death(("a",), 5, of_the_optimized=False, timed_out=False))
    assert (found, limits) == (untouched, ("the runtime died on 1 set of operands for 'a'",))
    assert states(Death(("a",), 5, of_the_optimized=True, timed_out=False))[0] == untouched | {"a": "open"}
    assert states(Death(("a",), 5, of_the_optimized=False, timed_out=True))[0] == untouched | {"a": "open"}


def test_the_time_holds_for_a_pass_and_is_no_crash():
    Path("slow.py").write_text("import time\n\ndef run(model):\n    time.sleep(600)\n")
    report = equiv.check(RELU, "slow.py:run", providers="cpu", time=0.1)
    (result,) = report.results
    assert report.exit_code == 3 and result.limits[0].startswith("the time ended before")


@pytest.mark.parametrize("options", [{}, {"lossy": True}], ids=str)
def test_what_the_time_cuts_off_is_never_cleared(options):
    # Each turn of the loop takes a product of two matrices, so that no machine runs a thousand samples in two seconds.
    text = """g (float[256,256] x) => (float[256,256] y) <int64 turns = {200}, bool on = {1}> {
        z = Loop(turns, on, x) <body = b (int64 i, bool c, float[256,256] a) => (bool d, float[256,256] e) {
            d = Identity(c)  m = MatMul(a, x)  e = Tanh(m) }>
        %s }"""
    pair = text % "y = Sin(z)", text % "s = Sin(z)  h = Cast<to = 10>(s)  y = Cast<to = 1>(h)"
    samples = [{"x": np.zeros((256, 256), np.float32)}] * 1000
    result = compared(*pair, inputs=samples, time=0.1, **options)
    assert (result.verdict, result.examples < 1000) == ("inconclusive", True)
    assert any(limit.startswith("the time ended before") for limit in result.limits)


def test_a_conversion_that_is_cut_off_before_its_first_input_says_so(tmp_path):
    text = "g (float[N,4] x) => (float[N,4] y) { %s }"
    original, half = (
        load(text % body, tmp_path) for body in ("y = Neg(x)", "h = Cast<to = 10>(x)  n = Neg(h)  y = Cast<to = 1>(n)")
    )
    task = prepared(InProcess(), "m", original, Settings(lossy=True)).task(half, Runtime())
    ledger = check_conversion(replace(task, settings=replace(task.settings, time=-60)))  # which has long ended
    assert (ledger.examples, ledger.was_cut_short, decide(ledger, task.settings).result.verdict) == (
        0,
        True,
        "inconclusive",
    )


def test_a_short_share_of_the_time_takes_no_input_that_a_proof_leaves_owed():
    text = "g (float[N,4] x, float[N,4] z) => (float[N,4] y) { r = Relu(x)  %s }"
    pair = text % "y = Identity(r)", text % "e = Exp(z)  s = Add(r, e)  y = Sub(s, e)"
    assert compared(*pair, time=0.001).verdict in ("different", "inconclusive")


def test_a_later_time_replaces_an_earlier_one():
    assert replace(Settings(time=1000), time=1).deadline.left <= 1
    assert not replace(Settings(time=1), time=None).deadline.is_set


def test_a_baseline_neither_records_nor_loses_what_the_time_cut_off():
    Path("slow.py").write_text(
        "import os, time\n\ndef run(model):\n    time.sleep(600 * os.path.exists('nap'))\n"
        "    model.graph.node[0].op_type = 'Abs'\n    return model\n"
    )
    command = "check", saved("m.onnx", RELU), "--passes", "slow.py:run", "--baseline", "known.json"
    assert run(*command, "--update-baseline").returncode == 0
    known = Path("known.json").read_text()
    Path("nap").touch()
    assert run(*command, "--update-baseline", "--time", "0.1").returncode == 3
    assert Path("known.json").read_text() == known


@pytest.mark.slow
def test_further_inputs_wait_until_every_pass_has_had_its_planned_ones(monkeypatch):
    """A later pass may need more than an equal share of the time."""
    filled = []

    def recorded(worker, task):
        filled.append(task.effort.fills_the_time)
        return search_to_the_end(worker, task)

    monkeypatch.setattr(searches, "search_to_the_end", recorded)
    text = "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  i = Identity(a)  r = Relu(a)  y = Add(r, i) }"
    passes = "eliminate_nop_relu,onnxoptimizer:eliminate_identity"
    report = equiv.check(text, passes, providers="cpu", time=8, jobs=1, out=None)
    assert filled[:2] == [False, False] and all(filled[2:]) and filled[2:]
    assert [result.verdict for result in report.results] == ["equivalent"] * 2


@pytest.mark.slow
def test_a_pass_that_outlasts_the_time_leaves_some_for_the_final_check():
    Path("slow.py").write_text("import time\n\ndef run(model):\n    time.sleep(600)\n")
    passes = "eliminate_nop_relu,slow.py:run,merge_transposes"
    done = run(
        "optimize",
        saved("m.onnx", NOP_RELU),
        "-o",
        "out.onnx",
        "--passes",
        passes,
        "--time",
        "10",
        "--providers",
        "cpu",
    )
    assert (done.returncode, operators("out.onnx")) == (0, ["Abs", "Neg"])
    assert "slow.py:run, merge_transposes: the time ended first" in done.stdout


@pytest.mark.slow
def test_the_repair_of_a_conversion_leaves_time_to_check_it():
    text = "g (float[N,16] x) => (float[N,16] y) { m = MatMul(x, w)  y = Tanh(m) }"
    command = "optimize", saved("m.onnx", text, w=normal(16, 16) / 4), "-o", "out.onnx", "--passes", "convert:fp16"
    assert run(*command, "--time", "10", "--providers", "cpu").returncode == 0
    assert "Cast" in operators("out.onnx")
