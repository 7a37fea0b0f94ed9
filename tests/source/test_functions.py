"""A plain function as the original, which needs no PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import compared, run, saved

from equiv.source.arguments import arguments_for
from equiv.source.lines import line_in

DIFFERENCE = "g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"
LONGEST = 2500


def test_it_is_called_by_name_where_the_names_match():
    assert compared(lambda b, a: a - b, DIFFERENCE).verdict == "equivalent"
    assert compared(lambda p, q: p - q, DIFFERENCE).verdict == "equivalent"


def test_the_numbers_in_its_code_are_tried_as_sizes():
    result = compared(lambda a, b: a - b if len(a) != LONGEST else a + b, DIFFERENCE, out="out")
    assert (result.verdict, result.private) == ("different", False)
    assert run("replay", result.reproducer).returncode == 1
    script = subprocess.run([sys.executable, Path(result.reproducer, "reproduce.py")], capture_output=True, text=True)
    assert "AssertionError" in script.stderr


def test_a_size_that_only_the_graph_limits_is_a_finding():
    text = "g (float[N] x) => (float[?] y) <float[4] k = {1, 1, 1, 1}, int64[1] z = {0}> { n = Shape(x)  t = Slice(k, z, n)  y = Add(x, t) }"
    assert compared(lambda x: x + 1, text).label == "different (runtime-error)"


def test_a_source_that_refuses_much_is_said_to():
    def picky(a, b):
        assert (a >= 0).all()
        return a - b

    assert any(limit.startswith("the source refused") for limit in compared(picky, DIFFERENCE).limits)


def test_a_function_in_a_file_runs_from_the_command_line():
    Path("ref.py").write_text("def f(a, b):\n    return a - b\n")
    assert run("compare", "ref.py:f", saved("m.onnx", DIFFERENCE)).returncode == 0
    assert "no such file" in run("compare", "gone.py:f", "m.onnx").stderr


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["xs_0", "xs_1"], [0, 1]),
        (["xs_left_eye", "xs_layer_1"], {"left_eye": 0, "layer_1": 1}),
        (["xs_0_a", "xs_0_b", "xs_1_a"], [{"a": 0, "b": 1}, {"a": 2}]),
        (["xs_a_0", "xs_a_1"], {"a": [0, 1]}),
    ],
)
def test_flat_names_make_nested_arguments(names, expected):
    assert arguments_for(lambda xs: None, dict(zip(names, range(3), strict=False))) == ((), {"xs": expected})


def test_a_source_is_the_innermost_line_outside_pytorch_and_never_an_absolute_path():
    frames = (r"C:\Users\me\net.py", 7), ("/opt/env/site-packages/torch/nn/modules/linear.py", 99)
    assert (
        str(line_in("\n".join(f'File "{file}", line {line}, in forward' for file, line in frames), "head"))
        == "net.py:7, in head"
    )


def test_an_export_that_does_not_load_is_invalid():
    assert compared(np.negative, "g (float[N] x) => (float[N] y) { y = Neg(x, x) }").label == "different (invalid)"
