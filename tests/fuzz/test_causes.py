"""A fuzz run starts from a rule's forms, passes a reproducer on to its siblings, and counts causes."""

from pathlib import Path

from support import model, run_for_results

from equiv.engine.causes import Symptoms, effect_of, with_causes
from equiv.fuzz.patterns import patterns_of
from equiv.fuzz.transplant import transplanted
from equiv.optimizers.family import Stage
from equiv.verdict import Result, Verdict

SUB_NEG = """
from onnxscript.rewriter.pattern import RewriteRule
rule = RewriteRule(lambda op, a, b: op.Sub(a, op.Neg(b)), lambda op, a, b: op.Add(a, b))
"""


def finding(rule, effect="wrong shapes", operators="Expand, elementwise", oddity=None):
    kinds = frozenset(operators.split(", "))
    return Result(verdict=Verdict.DIFFERENT, culprit=rule, provider="cpu"), Symptoms(oddity, effect, kinds)


def causes(*findings):
    keys = [result.cause for result in with_causes(findings)]
    return [keys.index(key) for key in keys]


def test_like_reproducers_of_one_tool_share_a_cause():
    assert causes(finding("t:a"), finding("t:b"), finding("u:a"), finding("t:c", effect="wrong values")) == [0, 0, 2, 3]


def test_a_rule_s_larger_reproducer_joins_its_smaller_one():
    larger = finding("t:a", operators="Expand, Relu, elementwise")
    assert causes(larger, finding("t:b"), finding("t:c", operators="Pad"), finding("t:a")) == [0, 0, 2, 0]


def test_an_oddity_that_a_tool_overlooks_is_one_cause_in_all_of_its_rules():
    odd = "a weight that is also an input"
    both = finding("t:a", oddity=odd), finding("t:b", "wrong values", "Pad", odd)
    assert causes(*both, finding("t:a")) == [0, 0, 2]


def test_one_failed_assertion_is_one_cause_whatever_the_graph():
    def crash(rule, operators, text):
        message = f"the pass raised RuntimeError: {text} in simplify (tool.py:9)"
        return finding(rule, effect_of(Result(verdict=Verdict.CRASHED, message=message)), operators)

    text = "ir.h:1857: eraseOutput: Assertion `uses.empty()` failed."
    asserted = crash("t:a", "Erf, If", text), crash("t:b", "If, Softmax", text)
    assert causes(*asserted, crash("t:c", "Conv", "bad node"), crash("t:d", "Pad", "bad node")) == [0, 0, 2, 3]


def test_a_reproducer_takes_the_operator_and_the_type_of_a_sibling():
    source, target = (patterns_of([Stage("onnxscript", name)])[0] for name in ("ExpandFirst_Add", "ExpandSecond_And"))
    text = "g (float[3] x, float[3] w) => (float[1,3] y) <int64[2] s = {1, 3}> { e = Expand(x, s)  y = Add(e, w) }"
    found = [proto.graph for proto in transplanted(model(text), source, target)]
    assert [(graph.node[1].op_type, list(graph.node[1].input)) for graph in found] == [
        ("And", ["e", "w"]),
        ("And", ["w", "e"]),
    ]
    assert found[0].input[0].type.tensor_type.elem_type == 9


def test_a_rule_whose_forms_were_not_all_tried_is_inconclusive():
    Path("mine.py").write_text(SUB_NEG)
    flags = "--time", 3, "--providers", "cpu", "--no-corpus", "--jobs", 1, "--examples", 100
    done, (result,) = run_for_results("fuzz", "--passes", "mine.py:rule", *flags)
    assert (done.returncode, result["verdict"]) == (3, "inconclusive") and "raise --time" in result["message"]


def test_the_expand_rules_are_all_refuted_and_shown_as_one():
    rules = [f"onnxscript:Expand{side}_{name}" for side in ("First", "Second") for name in ("Add", "Or", "Less")]
    done, results = run_for_results("fuzz", "--passes", ",".join(rules), "--time", 200, "--providers", "cpu")
    assert {result["verdict"] for result in results} == {"different"}
    assert len({result["cause"] for result in results}) == 1 and "one cause in 6 rules" in done.stdout
