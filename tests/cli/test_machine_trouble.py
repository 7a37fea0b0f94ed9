"""Full disks, folders that cannot be written, and what a killed run leaves."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import NO_RELU, RELU, model, normal, run, run_for_results, saved

from equiv.scratch import draft_in

ONE = ("--providers", "cpu", "--jobs", "1")


def with_files_of_at_most(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize("passes", ["grow.py:run", "ort:basic"])
def test_a_full_temporary_folder_is_an_error_that_names_it(passes):
    Path("temp").mkdir()
    saved(
        "m.onnx",
        "g (float[1] x) => (float[200,200] y) { c = Expand(k, shape)  y = Mul(x, c) }",
        k=normal(200),
        shape=[200, 200],
    )
    Path("grow.py").write_text(
        "import numpy, onnx\ndef run(m):\n"
        "    m.graph.initializer.append(onnx.numpy_helper.from_array(numpy.ones(10**5), 'unread'))\n"
    )
    done = run(
        "check",
        "m.onnx",
        "--passes",
        passes,
        *ONE,
        env=os.environ | {"TMPDIR": str(Path("temp").absolute())},
        **with_files_of_at_most(10**5),
    )
    assert (done.returncode, f"temporary folder {Path('temp').absolute()} " in done.stderr) == (2, True), done.stdout


def test_a_full_out_costs_only_the_reproducer():
    for name, flag in (("a.onnx", 1), ("b.onnx", 0)):
        proto = model(
            f"g (float[1,200] x) => (float[1,200] y) {{ y = Gemm<transB = {flag}>(x, w) }}", w=normal(200, 200)
        )
        onnx.save(proto, name, save_as_external_data=True, location=f"{name}.data")
    done = run("compare", "a.onnx", "b.onnx", *ONE, "--json", "r.json", **with_files_of_at_most(10**5))
    (result,) = json.loads(Path("r.json").read_text())["results"]
    assert (done.returncode, result["verdict"], result["reproducer"]) == (1, "different", None)
    assert "cannot write the reproducer" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that even root cannot write")
def test_a_working_folder_that_cannot_be_written_costs_only_the_reproducer():
    pair = (Path(saved(name, text)).absolute() for name, text in (("a.onnx", RELU), ("b.onnx", NO_RELU)))
    done = run("compare", *pair, *ONE, cwd="/proc")
    assert (done.returncode, "cannot write the reproducer" in done.stdout) == (1, True)


def test_a_rerun_replaces_only_its_own_files():
    line = ("compare", saved("a.onnx", RELU), saved("b.onnx", NO_RELU), *ONE)
    folder = Path(run_for_results(*line)[1][0]["reproducer"])
    for name in ("notes.txt", "original.onnx.0123abcd.data", "report.md"):
        (folder / name).write_text("mine")
    run(*line)
    assert [file.name for file in folder.iterdir() if file.read_bytes() == b"mine"] == ["notes.txt"]


def test_what_a_killed_run_left_is_cleared_by_the_next_and_nothing_else():
    temp = Path("temp").absolute()
    (temp / "equiv-mine").mkdir(parents=True)
    environment = os.environ | {"TMPDIR": str(temp)}
    killed = "import os\nfrom equiv.scratch import scratch_folder\nwith scratch_folder() as f:\n (f / 'w').touch()\n os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", killed], env=environment, check=False)
    assert len(list(temp.iterdir())) == 2
    run("compare", saved("a.onnx", RELU), "a.onnx", *ONE, env=environment)
    assert [path.name for path in temp.iterdir()] == ["equiv-mine"]
    with draft_in(temp, is_folder=True) as held, draft_in(temp) as other:
        assert held.exists() and other.exists()
