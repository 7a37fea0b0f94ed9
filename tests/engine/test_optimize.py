import os
import subprocess
import time
from pathlib import Path

import onnx
import pytest
from support import EQUIV, NOP_RELU, compared, model, normal, operators, run, saved

PAD_THEN_POOL = """g (float[N,1,4] x) => (float[N,1,5] y) <int64[6] p = {0, 0, 1, 0, 0, 1}> {
  i = Identity(x)  t = Pad(i, p)  y = MaxPool<kernel_shape = [2]>(t) }"""
CPU = "--providers", "cpu"


def test_the_guilty_pass_is_left_out_and_the_rest_applied():
    done = run("optimize", saved("m.onnx", PAD_THEN_POOL), "-o", "out.onnx", "--passes", "onnxoptimizer:all", *CPU)
    assert done.returncode == 0
    for words in (
        "left out  onnxoptimizer:fuse_pad_into_pool",
        "applied  onnxoptimizer:eliminate_identity",
        "3 -> 2 nodes",
    ):
        assert words in done.stdout
    assert operators("out.onnx") == ["Pad", "MaxPool"]
    assert compared("m.onnx", "out.onnx").verdict == "equivalent"


@pytest.mark.slow
def test_external_data_stays_external_and_the_model_is_never_overwritten():
    proto = model(
        "g (float[N,128] x) => (float[N,128] y) { h = MatMul(x, w)  a = Abs(h)  y = Relu(a) }", w=normal(128, 128)
    )
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        assert run("optimize", "m.onnx", "-o", name, "--passes", "eliminate_nop_relu", *CPU).returncode == 2
    assert run("optimize", "m.onnx", "-o", "out/o.onnx", "--passes", "eliminate_nop_relu", *CPU).returncode == 0
    assert Path("out/o.onnx").stat().st_size < 1000
    assert "Relu" not in operators("out/o.onnx")
    assert compared("m.onnx", "out/o.onnx").verdict == "equivalent"


def test_a_model_that_cannot_be_checked_is_not_written():
    saved("m.onnx", '<ir_version: 10, opset_import: ["" : 99]>' + NOP_RELU)
    assert run("optimize", "m.onnx", "-o", "out.onnx", "--passes", "eliminate_nop_relu", *CPU).returncode == 3
    assert not Path("out.onnx").exists()


def test_killed_midway_it_leaves_the_old_output_whole():
    Path("slow.py").write_text(
        "import pathlib, time\ndef wait(model):\n    pathlib.Path('midway').touch()\n    time.sleep(60)"
    )
    Path("out.onnx").write_bytes(b"old")
    command = [
        *EQUIV,
        "optimize",
        saved("m.onnx", NOP_RELU),
        "-o",
        "out.onnx",
        "--passes",
        "eliminate_nop_relu,slow.py:wait",
        *CPU,
    ]
    process = subprocess.Popen(command, env={**os.environ, "TMPDIR": str(Path.cwd())})
    while not Path("midway").exists() and process.poll() is None:
        time.sleep(0.05)
    process.kill()
    assert (process.wait(), Path("out.onnx").read_bytes()) == (-9, b"old")
