import runpy
from pathlib import Path

import pytest
from support import DROP_RELU, ROOT, model, operators, run_for_results, run_script

import equiv

TEN = ROOT / "tests/fuzz/ten_passes.py"
PASSES = runpy.run_path(str(TEN))
RULES, QUICK = list(PASSES["RULES"]), ("Transpose", "LeakyRelu", "Flatten")


def fuzz(spec, seconds, *flags):
    return run_for_results("fuzz", "--passes", spec, "--time", seconds, "--providers", "cpu", *flags)


def test_a_wrong_pass_is_found_from_nothing_and_reduced():
    Path("mine.py").write_text(DROP_RELU)
    done, (result,) = fuzz("mine.py:drop_relu", 60, "--no-corpus")
    assert (done.returncode, result["culprit"], operators(f"{result['reproducer']}/original.onnx")) == (
        1,
        "mine.py:drop_relu",
        ["Relu"],
    )
    assert result["graphs"] >= result["fired"] >= 1
    assert run_script(result["reproducer"]).returncode == 1


def test_a_pass_that_never_fires_is_inconclusive():
    Path("mine.py").write_text("def identity(model): return model")
    done, (result,) = fuzz("mine.py:identity", 2)
    assert (done.returncode, result["verdict"], result["fired"], result["graphs"] > 0) == (3, "inconclusive", 0, True)


# For each rule, a body on which its precondition fails, and one on which it holds.
BODIES = {
    "Transpose": ("t = Transpose<perm = [1, 0]>(x)  y = Transpose<perm = %s>(t)", "[0, 1]", "[1, 0]"),
    "Mul": ("k = Constant<value = float%s>()  y = Mul(x, k)", "[2, 1, 1] {1, 1}", " {1}"),
    "Pow": ("k = Constant<value = float {%s}>()  y = Pow(x, k)", "2.2", "2"),
    "LeakyRelu": ("y = LeakyRelu%s(x)", "", "<alpha = 0.0>"),
    "Cast": ("t = Cast<to = %s>(x)  y = Cast<to = 1>(t)", "6", "1"),
    "Log": ("t = Softmax<axis = %s>(x)  y = Log(t)", "0", "1"),
    "Gemm": ("y = Gemm<alpha = %s>(x, x)", "2.0", "1.0"),
    "MaxPool": (
        "k = Constant<value = int64[1] {0}>()  u = Unsqueeze(x, k)  y = MaxPool<kernel_shape = [1], strides = [%s]>(u)",
        "2",
        "1",
    ),
    "Sub": ("k = Constant<value = float {0}>()  y = Sub(%s)", "k, x", "x, k"),
    "Flatten": ("y = Flatten<axis = %s>(x)", "0", "1"),
}


AT_THE_EDGE = {"LeakyRelu": "drift (edge)", "MaxPool": "drift (edge)"}  # a zero's sign, and -Inf


def verdict(the_pass, body):
    proto = model(f"g (float[3,3] x) => (float y) {{ {body} }}")
    for node in [node for node in proto.graph.node if node.op_type == "Constant"]:
        proto.graph.initializer.append(node.attribute[0].t)
        proto.graph.initializer[-1].name = node.output[0]
        proto.graph.node.remove(node)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return equiv.check(proto, PASSES[the_pass], providers="cpu", out=None, diagnose_time=0).results[0].label


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.slow
def test_each_rule_is_wrong_only_without_its_precondition(rule):
    body, fails, holds = BODIES[rule]
    assert verdict(f"wrong_{rule}", body % fails).startswith("different")
    assert verdict(f"right_{rule}", body % holds) == AT_THE_EDGE.get(rule, "equivalent")


@pytest.mark.parametrize(
    "rule", [pytest.param(rule, marks=pytest.mark.slow if rule in QUICK else pytest.mark.long) for rule in RULES]
)
def test_a_pass_that_lacks_a_precondition_is_caught(rule):
    _, (result,) = fuzz(f"{TEN}:wrong_{rule}", 200)
    assert result["verdict"] == "different"


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param("equiv:all", marks=pytest.mark.slow),
        *(pytest.param(f"{TEN}:right_{rule}", marks=pytest.mark.long, id=rule) for rule in RULES),
    ],
)
def test_its_corrected_form_and_our_own_passes_are_not(spec):
    done, results = fuzz(spec, 20)
    assert done.returncode != 1, done.stdout
    assert sum(result["fired"] for result in results)
