import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import (
    DROP_RELU,
    NO_RELU,
    RELU,
    drop_relu,
    model,
    normal,
    operators,
    pasted_script,
    run,
    run_alone,
    run_script,
)

import equiv
from equiv.graph.model import Model
from equiv.graph.signature import renamed


def chain(middle="Relu", scale=1.0):
    steps = ["Tanh", "Neg", "Sin"] * 8
    steps[13] = middle
    body = " ".join(f"t{at + 1} = {name}(t{at})" for at, name in enumerate(steps))
    return model(
        f"g (float[N,16] x) => (float[N,16] t24) {{ t0 = MatMul(x, w)  {body} }}", w=normal(16, 16) * np.float32(scale)
    )


def test_a_long_graph_is_cut_to_the_node_at_fault():
    result = equiv.check(chain(), drop_relu, providers="cpu").results[0]
    assert (result.first_tensor, operators(f"{result.reproducer}/original.onnx")) == ("t14", ["Relu"])
    assert {name: array.tolist() for name, array in np.load(f"{result.reproducer}/inputs.npz").items()} == {
        "t13": [[-1]]
    }
    assert run_script(result.reproducer).stdout.endswith("DIFFERENT\n")


def test_compare_cuts_both_graphs():
    result = equiv.compare(chain(), chain("Abs"), providers="cpu").results[0]
    assert [operators(f"{result.reproducer}/{name}.onnx") for name in ("original", "optimized")] == [["Relu"], ["Abs"]]


def test_a_tensor_that_rightly_changed_its_value_is_not_blamed():
    text = "g (float[N] x) => (float[N] y) <float a = {%s}, float b = {%s}> { h = Mul(x, a)  g = Mul(h, b)  s = Sin(g)  y = %s(s) }"
    assert equiv.compare(text % (2, 3, "Relu"), text % (3, 2, "Abs"), providers="cpu").results[0].first_tensor == "y"


def test_a_crash_is_reduced_too():
    def chokes_on_relu(proto):
        assert all(node.op_type != "Relu" for node in proto.graph.node)

    result = equiv.check(chain(), chokes_on_relu, providers="cpu").results[0]
    assert (result.verdict, operators(f"{result.reproducer}/original.onnx")) == ("crashed", ["Relu"])
    assert not Path(result.reproducer, "optimized.onnx").exists()


def test_when_time_ends_the_best_so_far_is_kept():
    result = equiv.check(chain(), drop_relu, providers="cpu", diagnose_time=0).results[0]
    assert (result.culprit, len(operators(f"{result.reproducer}/original.onnx"))) == ("drop_relu", 25)
    assert "`diagnose_time`" in result.notes[0]


@pytest.mark.slow
def test_replay_after_a_move_imports_a_users_pass_only_when_it_is_named():
    Path("mine.py").write_text(DROP_RELU)
    shutil.move(equiv.check(RELU, "mine.py:drop_relu", providers="cpu").results[0].reproducer, "moved")
    Path("mine.py").write_text("open('imported', 'w')\ndef drop_relu(model): pass")
    assert (run("replay", "moved").returncode, Path("imported").exists()) == (1, False)
    assert run("replay", "moved", "--passes", "mine.py:drop_relu").returncode == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "inputs.npz").write_text("x"), "damaged"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "optimized.onnx").unlink(), "no such file"),
        (lambda folder: (folder / "manifest.json").write_text(json.dumps({"format": 99})), "newer"),
    ],
)
def test_a_damaged_or_newer_folder_is_exit_2(damage, cause):
    folder = Path(equiv.compare(RELU, NO_RELU, providers="cpu").results[0].reproducer)
    damage(folder)
    done = run("replay", folder)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "name", ["<script>alert(1)</script>", "[/red]", "../../x", "'\"```\nimport os; os.mkdir('ran')#\x1b[31m"]
)
def test_a_hostile_name_stays_text(name):
    for file, text in (("a.onnx", RELU), ("b.onnx", NO_RELU)):
        proto = renamed(Model(model(text), Path()), {"x": f"{name}in", "y": name}).proto
        Path(file).write_bytes(proto.SerializeToString())
    done = run("compare", "a.onnx", "b.onnx", "--providers", "cpu", "--diagnose-time", "0")
    assert (done.returncode, "\x1b" in done.stdout, name[:4] in done.stdout) == (1, False, True)
    (folder,) = Path(".equiv").glob("a-cpu-*")
    script = run_script(folder)
    assert (script.stdout.endswith("DIFFERENT\n"), "\x1b" in script.stdout, Path("ran").exists()) == (
        True,
        False,
        False,
    )
    assert "\x1b" not in (folder / "report.md").read_text()
    assert run_alone(pasted_script(folder).replace("sys.exit(not agree)", "print(os.listdir())")).stdout.endswith(
        "DIFFERENT\n['reproduce.py']\n"
    )
