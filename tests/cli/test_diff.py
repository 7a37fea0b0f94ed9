import json
from pathlib import Path

import pytest
from support import NO_RELU, RELU, normal, run, saved

LEAKY = "g (float[N,128] x) => (float[N,128] y) { h = MatMul(x, w)  y = LeakyRelu<alpha = %s>(h) }"


def layers(name, layer):
    body = " ".join(layer.format(at=at, next=at + 1) for at in range(12))
    weights = {f"w{at}": normal(8, 8, seed=at) for at in range(12)} | {f"b{at}": normal(8, seed=at) for at in range(12)}
    return saved(name, f"g (float[N,8] t0) => (float[N,8] t12) {{ {body} }}", **weights)


def diff(*arguments):
    done = run("diff", *arguments, "--json", "diff.json")
    return done, json.loads(Path("diff.json").read_text())


def test_changes_with_one_pattern_make_one_group():
    original = layers("a.onnx", "m{at} = MatMul(t{at}, w{at})  t{next} = Add(m{at}, b{at})")
    done, document = diff(original, layers("b.onnx", "t{next} = Gemm(t{at}, w{at}, b{at})"))
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "12 \N{MULTIPLICATION SIGN} MatMul, Add → Gemm  [proved real: Gemm by its definition]",
        "    at t1, t2, t3, ...",
        "12 changes: 12 proved",
        "proved real: equal in exact arithmetic on finite inputs; overflow and lost precision can only be sampled",
    ]
    assert (document["changes"], document["proof"]) == ({"proved": 12, "tested": 0, "open": 0, "different": 0}, "real")
    [group] = document["groups"]
    assert (group["pattern"], group["count"], len(group["tensors"])) == ("MatMul, Add → Gemm", 12, 12)


def test_each_changed_weight_is_named_with_how_far_it_moved():
    weight = normal(128, 128)
    moved = weight.copy()
    moved[3, 4] += 0.5
    done, document = diff(saved("a.onnx", LEAKY % 0.1, w=weight), saved("b.onnx", LEAKY % 0.2, w=moved))
    listed = [line for group in document["groups"] for line in group["parameters"]]
    assert listed[0].startswith("MatMul w: 1 of 16,384 elements changed from [")
    # How far tells much of a weight, so the terminal has it and the file has not.
    assert f"    {listed[0]}, by up to 0.5 " in done.stdout and "by up to" not in listed[0]
    assert listed[1:] == ["LeakyRelu alpha: 0.1 → 0.2"]
    assert f"    {listed[1]}\n" in done.stdout


def test_a_proved_change_is_still_a_change():
    done, document = diff(saved("a.onnx", RELU.replace("Relu", "Identity")), saved("b.onnx", NO_RELU))
    assert (done.returncode, document["changes"]["proved"], document["proof"]) == (1, 1, "exact")
    assert "Identity → nothing  [proved exact: the same value]" in done.stdout


def test_other_names_are_no_change_unless_they_are_the_interface():
    pair = saved("a.onnx", RELU), saved("b.onnx", "g (float[N,4] x) => (float[N,4] z) { s = Relu(x)  z = Neg(s) }")
    assert "outputs y → z" in run("diff", *pair).stdout
    done, document = diff(*pair, "--rename", "y=z")
    assert (done.returncode, done.stdout, document["groups"]) == (0, "no change\n", [])


@pytest.mark.parametrize("body", ["y = Neg(nowhere)", "a = Add(x, y)  y = Neg(a)"])
def test_a_graph_need_not_be_valid(body):
    broken = saved("b.onnx", f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}")
    assert run("diff", saved("a.onnx", NO_RELU), broken).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.onnx"], "absent.onnx: no such file"),
        (["damaged.onnx"], "damaged.onnx: it is truncated"),
        (["corpus:all"], "name one"),
        (["a.onnx", "--rename", "y=q"], "optimized model in --rename: 'q'"),
        (["a.onnx", "--json", "a.onnx"], "a report would overwrite it"),
    ],
)
def test_bad_input_is_exit_2(arguments, cause):
    Path("damaged.onnx").write_bytes(Path(saved("a.onnx", RELU)).read_bytes()[:40])
    done = run("diff", "a.onnx", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_diff_blames_a_broken_original_and_refuses_an_empty_range():
    text = "g (int32[N] x) => (int32[N] y) { y = %s }"
    good, bad = saved("a.onnx", text % "Neg(x)"), saved("b.onnx", text % "Abs(q)")
    assert "the original does not load" in run("diff", bad, good).stdout
    assert "holds no value" in run("diff", good, good, "--range", "x=0.2..0.8").stderr


def test_two_reports_cannot_share_a_file():
    model = saved("a.onnx", "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    done = run("compare", model, model, "--json", "out", "--html", "./out")
    assert (done.returncode, "two reports" in done.stderr) == (2, True)
