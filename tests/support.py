"""What many tests share."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil

import equiv
from equiv.graph.load import parse_text

ROOT = Path(__file__).parent.parent
EQUIV = [sys.executable, "-P", "-m", "equiv"]
RELU = "g (float[N,4] x) => (float[N,4] y) { r = Relu(x)  y = Neg(r) }"
NO_RELU = "g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }"
NOP_RELU = "g (float[N,4] x) => (float[N,4] y) { a = Abs(x)  r = Relu(a)  y = Neg(r) }"
DROP_RELU = """
def drop_relu(model):
    for node in model.graph.node:
        if node.op_type == "Relu":
            node.op_type = "Identity"
"""


def drop_relu(model):
    for node in model.graph.node:
        if node.op_type == "Relu":
            node.op_type = "Identity"


def model(text, **weights):
    """ONNX text, with NumPy arrays as further initializers."""
    proto = parse_text(text)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return proto


def saved(name, text, **weights):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model(text, **weights), name)
    return str(name)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def compared(original, optimized, **options):
    """The one result of comparing on the CPU, undiagnosed."""
    return equiv.compare(
        original, optimized, **{"providers": "cpu", "out": None, "diagnose_time": 0, **options}
    ).results[0]


def run(*arguments, **keywords):
    done = subprocess.run([*EQUIV, *map(str, arguments)], capture_output=True, text=True, timeout=600, **keywords)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_for_results(*arguments):
    done = run(*arguments, "--json", "report.json")
    return done, json.loads(Path("report.json").read_text())["results"]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def run_script(folder, cwd=None):
    """Runs a reproducer's own script, with equiv made unimportable."""
    code = "import runpy, sys; sys.modules['equiv'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", code, Path(folder, "reproduce.py")]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def pasted_script(folder):
    """The script in a reproducer's report."""
    return re.search(r"^(`{3,})python\n(.*?)^\1$", Path(folder, "report.md").read_text(), re.DOTALL | re.MULTILINE)[2]


def run_alone(code):
    """Runs a script in an empty folder, as one who has only the report would."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reproduce.py").write_text(code)
        return run_script(folder, cwd=folder)


def program(snippet):
    return "\n".join(["import sys", "import onnx", *snippet.imports, snippet.body])


def eventually(condition):
    """The wait only keeps a failing test from hanging."""
    deadline = time.monotonic() + 90
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
