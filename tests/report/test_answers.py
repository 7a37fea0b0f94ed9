"""A finding says what differs, on which input, where, and what to do next."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import NOP_RELU, compared, normal, operators, run, run_for_results, saved

import equiv
from equiv.advice import AS_FLAGS, AS_KEYWORDS, Flag
from equiv.inputs.portrait import portrait
from equiv.options import OPTIONS, flag_of
from equiv.report.html import write_html

GELU = "g (float[N,4] x) => (float[N,4] y) { y = Gelu%s(x) }"
RELU = "g (float[%s] %s) => (float[%s] y%s) { r = Relu(%s)  y = Neg(r) }"
ATTENTION = """g (float[B,S,8] x, int64[B,S] attention_mask) => (float[B,S,8] y) <int64[1] axis = {1}> {
    t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  m = Cast<to = 9>(attention_mask)  u = Unsqueeze(m, axis)
    z = Where(u, s, penalty)  p = Softmax(z)  y = MatMul(p, x) }"""


def relu(shape="batch,seq", name="x", more=""):
    return RELU % (shape, name, shape, more, name)


def test_the_four_answers_come_in_order_and_the_measurements_only_on_request():
    pair = saved("a.onnx", GELU % ""), saved("b.onnx", GELU % '<approximate = "tanh">')
    done, (result,) = run_for_results("compare", *pair, "--providers", "cpu")
    assert re.findall(r"^    (\w+):", done.stdout, re.MULTILINE) == ["what", "input", "where", "next"]
    assert "x: float32[1, 4] = [[" in done.stdout and "Gelu approximate: 'none' → 'tanh'" in done.stdout
    assert "gap" not in done.stdout and result["measurement"]["gap"] and result["advice"] in done.stdout
    assert "the largest gap is" in run("compare", *pair, "--providers", "cpu", "--verbose").stdout


@pytest.mark.parametrize(
    "other",
    [relu("1,8"), relu(name='"the input"'), relu(more=", float[batch,seq] r")],
    ids=["static", "renamed", "output"],
)
def test_the_flags_for_an_interface_that_changed_on_purpose_can_be_pasted(other):
    command = "compare", saved("a.onnx", relu()), saved("b.onnx", other), "--providers", "cpu"
    done = run(*command)
    assert done.stdout.startswith("different (interface)") and "Relu" not in done.stdout
    assert run(*command, *shlex.split(re.search(r"on purpose, add (.*)", done.stdout)[1])).returncode == 0


def test_a_fully_masked_row_is_named():
    pair = (saved(f"{at}.onnx", ATTENTION, penalty=np.float32(p)) for at, p in enumerate((-1e4, -np.inf)))
    assert "row 0 is fully masked" in compared(*pair).input[0]


def test_a_sample_is_described_and_never_quoted():
    sample = {"x": np.array([[-1.2345, np.nan]], np.float32)}
    result = compared(relu(), relu().replace("Relu", "Abs"), inputs=[sample], samples_only=True)
    assert result.input == ("x: float32[1, 2], holds NaN",)


def test_a_large_input_is_outlined():
    arrays = {"few": np.eye(1, 99, 7), "flat": np.ones(99), "wide": np.arange(99), "none": np.ones((0, 3))}
    assert [line.partition("], ")[2] for line in portrait(arrays, (), may_quote=True)] == [
        "all zeros but [0, 7] = 1.0",
        "all 1.0",
        "from 0 to 98",
        "empty",
    ]


def test_a_cleared_result_is_one_line_and_an_assumption_is_said_once():
    flags = "--passes", "eliminate_nop_relu,equiv:default", "--providers", "cpu", "--range", "x=0..1"
    lines = run("check", saved("m.onnx", NOP_RELU), *flags).stdout.splitlines()
    assert [line.split()[0] for line in lines if line] == ["equivalent", "equivalent", "assuming", "2"]


def test_a_drift_says_what_it_assumed():
    text = "g (float[N,4] x) => (float[N,4] y) <float c = {1e5}> { %s }"
    pair = (
        saved("a.onnx", text % "d = Sub(x, c)  y = Mul(d, d)"),
        saved(
            "b.onnx", text % "p = Mul(x, x)  q = Mul(x, c)  r = Mul(c, c)  u = Sub(p, q)  z = Sub(r, q)  y = Add(u, z)"
        ),
    )
    done = run("compare", *pair, "--providers", "cpu", "--range", "x=99999..100001")
    assert (done.returncode, done.stdout.split()[0]) == (0, "drift")
    assert "assuming that" in done.stdout


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_has_both_spellings(name):
    assert AS_FLAGS(f"{flag_of(name)}") in OPTIONS[name].usage
    assert AS_KEYWORDS(f"{flag_of(name)}").strip("`").removesuffix("=True") == name


def test_a_value_is_spelled_for_its_entry_point():
    advice = Flag.DIM.set_to("x[0]=1")
    assert (AS_FLAGS(advice), AS_KEYWORDS(advice)) == ("--dim 'x[0]=1'", '`dims="x[0]=1"`')


def test_the_page_of_an_overflow_agrees_with_its_verdict_and_draws_no_cast_of_ours():
    model = saved(
        "m.onnx",
        "g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  q = Mul(h, h)  y = Sqrt(q) }",
        w=normal(64, 64) * 3,
    )
    report = equiv.check(model, "convert:fp16", providers="cpu", out="kept")
    write_html(report, Path("page.html"))
    page, (result,) = Path("page.html").read_text(), report.results
    finding = page[page.index("card finding") : page.index('id="precision"')]
    assert "Cast" in operators(f"{result.reproducer}/optimized.onnx") and "Cast" not in finding
    assert "overflows" in finding and "1e+30" not in page and "0 beyond rounding" not in page
    assert result.layers[0].sqnr is None


def test_diff_writes_markdown_and_a_page():
    hostile = onnx.load(saved("b.onnx", GELU % '<approximate = "tanh">'))
    onnx.save(hostile, "<b>.onnx")
    done = run("diff", saved("a.onnx", GELU % ""), "<b>.onnx", "--markdown", "d.md", "--html", "d.html")
    page = Path("d.html").read_text()
    assert done.returncode == 1 and "Gelu approximate: 'none' → 'tanh'" in Path("d.md").read_text()
    assert page.count('<svg class="graph') == 2 and "&lt;b&gt;.onnx" in page
