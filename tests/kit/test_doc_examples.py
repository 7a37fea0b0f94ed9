"""Each Python example of the manual runs alone in a fresh process, and so does each test in one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import EQUIV, NO_RELU, NOP_RELU, ROOT, saved

pytestmark = pytest.mark.slow

GUIDE = ROOT / "docs/guarding-a-pass.md"
# What the text around an example takes as given. The record goes into a table that has it already.
CONTEXT = {
    "README.md": "my_pass = 'eliminate_nop_relu'\n",
    "development.md": "from equiv.ops.families.signal import *\nfrom equiv.ops.record import RECORDS\nRECORDS.clear()\n",
}


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples():
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))):
        for number, code in enumerate(blocks(page), 1):
            for test in re.findall(r"^def (test_\w+)", code, re.MULTILINE) or [None]:
                yield pytest.param(page, code, test, id=f"{page.stem}-{test or number}")


def write_named_files(page):
    for code in blocks(page):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)


@pytest.mark.parametrize(("page", "code", "test"), list(examples()))
def test_an_example_runs_alone(page, code, test):
    if "onnxscript" in code:
        pytest.importorskip("onnxscript")
    write_named_files(page)
    saved("model.onnx", NOP_RELU)
    saved("optimized.onnx", NO_RELU)
    Path("example.py").write_text(CONTEXT.get(page.name, "") + code)
    arguments = ["-m", "pytest", f"example.py::{test}"] if test else ["example.py"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not test or "1 passed" in done.stdout


def test_the_guide_fuzzes_its_pass():
    write_named_files(GUIDE)
    (fuzz,) = re.findall(r"^equiv (fuzz .*) --time \d+$", GUIDE.read_text(), re.MULTILINE)
    seed = saved("seed.onnx", re.findall(r'TWICE = "(.*)"', GUIDE.read_text())[0])  # so that it fires at once
    assert subprocess.run([*EQUIV, *fuzz.split(), seed, "--no-corpus", "--time", "4"]).returncode == 0
