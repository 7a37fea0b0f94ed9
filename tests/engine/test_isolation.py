import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support import EQUIV, NOP_RELU, eventually, is_alive, model, run_for_results, saved

import equiv

PASSES = """
import os, pathlib, time

def raises(model):
    raise ValueError("no")

def aborts(model):
    os.abort()

def exits(model):
    os._exit(3)

def hangs(model):
    pathlib.Path("hanging").touch()
    time.sleep(3600)

def chatters(model):
    print("noise" * 100_000)
    return 5
"""


@pytest.mark.slow
def test_a_pass_that_raises_dies_or_hangs_costs_only_its_own_result():
    Path("bad.py").write_text(PASSES)
    spec = "bad.py:raises,bad.py:aborts,bad.py:exits,bad.py:hangs,bad.py:chatters,eliminate_nop_relu"
    flags = "--providers", "cpu", "--timeout", "4", "--diagnose-time", "0"
    done, results = run_for_results("check", saved("m.onnx", NOP_RELU), "--passes", spec, *flags)
    assert (done.returncode, [result["verdict"] for result in results]) == (1, ["crashed"] * 5 + ["equivalent"])
    for result, cause in zip(
        results, ["ValueError: no", "SIGABRT", "status 3", "out of time", "returned int"], strict=False
    ):
        assert cause in result["message"]


def test_a_pass_gets_its_own_copy():
    proto = model(NOP_RELU)
    before = proto.SerializeToString()
    report = equiv.check(
        proto, [lambda copy: copy.graph.ClearField("node"), "eliminate_nop_relu"], providers="cpu", out=None
    )
    assert sorted(result.verdict for result in report.results) == ["different", "equivalent"]
    assert proto.SerializeToString() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_workers_and_leaves_no_files(number):
    Path("bad.py").write_text(PASSES)
    Path("tmp").mkdir()
    command = [*EQUIV, "check", saved("m.onnx", NOP_RELU), "--passes", "bad.py:hangs", "--providers", "cpu"]
    process = subprocess.Popen(
        command, env={**os.environ, "TMPDIR": str(Path("tmp").absolute())}, stderr=subprocess.PIPE
    )
    while not Path("hanging").exists() and process.poll() is None:
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children()
    assert workers
    process.send_signal(number)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 128 + number)
    assert not any(worker.is_running() for worker in workers)
    assert not list(Path("tmp").iterdir())


def test_the_workers_of_a_killed_run_clear_its_files_and_end():
    Path("bad.py").write_text(PASSES)
    Path("tmp").mkdir()
    command = [*EQUIV, "check", saved("m.onnx", NOP_RELU), "--passes", "bad.py:hangs", "--providers", "cpu"]
    process = subprocess.Popen(command, env={**os.environ, "TMPDIR": str(Path("tmp").absolute())})
    while not Path("hanging").exists() and process.poll() is None:
        time.sleep(0.05)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    assert eventually(lambda: not any(map(is_alive, workers)))
    assert not list(Path("tmp").iterdir())
