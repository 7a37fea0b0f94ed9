"""`equiv prove`, on rules whose truth is known."""

import runpy
from pathlib import Path

import pytest
from onnxscript.rewriter.pattern import RewriteRule, RewriteRuleSet
from support import DROP_RELU, ROOT, operators, run, run_for_results, run_script

import equiv
from equiv.testing import assert_rule_holds

FILE = ROOT / "tests/rules/sample_rules.py"
RULES = runpy.run_path(str(FILE))
CONDITIONS = {
    "wrong_sum_add": "wrong unless a and b have one shape, leading 1s aside",
    "wrong_symbols": "wrong if symbolic dimensions may be unequal at run time",
    "wrong_dropout": "wrong if `training_mode` of Dropout is an input",
    "wrong_div_add": "wrong for integer types",
    "wrong_relu_mul": "wrong unless c is a finite constant with no negative element",
    "wrong_at_rank_four": "wrong for signed types, unless x is a finite constant with no negative element",
}
HEADER = "from onnxscript.rewriter.pattern import RewriteRule, RewriteRuleSet\n"


def proved(rule, **options):
    (result,) = equiv.prove(rule, providers="cpu", out=None, **options).results
    return result


@pytest.mark.parametrize(
    "name", ["right_neg_neg", *(pytest.param(f"right_{n}", marks=pytest.mark.slow) for n in ("sub_neg", "sum_add"))]
)
def test_a_right_rule_is_proved_in_every_form(name):
    (result,) = assert_rule_holds(RULES[name], providers="cpu", require_proof=True).results
    assert (result.verdict, result.proof, result.condition) == ("equivalent", "real", None)
    assert result.forms["proved"] == sum(result.forms.values()) > 75
    assert "ranks 0 to" in result.notes[0] and "int64" in result.notes[0] and "opsets 10 to 23" in result.notes[0]


@pytest.mark.long
@pytest.mark.parametrize("name", ["right_where_not", "right_de_morgan", "right_concat"])
def test_more_right_rules_are_proved(name):
    assert assert_rule_holds(RULES[name], providers="cpu").results[0].proof


def test_a_wrong_rule_gets_its_condition_and_a_reproducer():
    done, (result,) = run_for_results("prove", f"{FILE}:wrong_transposes", "--providers", "cpu")
    assert (done.returncode, result["verdict"], result["proof"]) == (1, "different", None)
    assert result["condition"] == "wrong unless `perm` of the first Transpose is its own inverse"
    assert result["condition"] in done.stdout and result["forms"]["different"] and result["forms"]["proved"]
    assert operators(f"{result['reproducer']}/original.onnx") == ["Transpose", "Transpose"]
    assert run_script(result["reproducer"]).returncode == 1


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if "add" in name else pytest.mark.long) for name in CONDITIONS]
)
def test_the_condition_is_the_true_one(name):
    result = proved(RULES[name])
    assert (result.verdict, result.condition) == ("different", CONDITIONS[name])


@pytest.mark.slow
def test_a_rule_that_takes_another_path_on_fixed_sizes_is_refuted_there():
    assert proved(RULES["wrong_if_fixed"]).verdict == "different"


@pytest.mark.slow
def test_the_assertion_shows_the_condition_and_the_graph():
    rule = RewriteRule(lambda op, x: op.Sqrt(x), lambda op, x: op.Abs(x))
    with pytest.raises(AssertionError, match=r"(?s)wrong .*smallest original.*Sqrt"):
        assert_rule_holds(rule, providers="cpu")


def test_what_was_not_covered_is_never_cleared():
    never = RewriteRule(lambda op, x: op.Not(x), lambda op, x: op.Identity(x), lambda context, x: False)
    unknown = RewriteRule(lambda op, x: op.Det(x), lambda op, x: op.Identity(x))
    misspelt = RewriteRule(lambda op, x: op.Rleu(x), lambda op, x: op.Identity(x))
    cases = {
        "did you mean 'Relu'": proved(misspelt),
        "fired on none of the graphs": proved(never),
        "cannot generate Det": proved(unknown),
        "has no pattern": proved(lambda model: model),
        "the time ended": proved(RULES["right_sub_neg"], time=0.3),
    }
    for reason, result in cases.items():
        assert (result.verdict, result.proof) == ("inconclusive", None) and reason in result.message


def test_a_search_that_was_cut_short_gives_no_condition():
    result = proved(RewriteRule(lambda op, x: op.Neg(x), lambda op, x: op.Identity(x)), time=0.3)
    assert (result.verdict, result.condition) == ("different", None) and "the time ended" in result.limits[0]


@pytest.mark.long
def test_a_baseline_excuses_one_fault_of_a_rule_and_no_other():
    def exit_code(replacement, *flags):
        Path("mine.py").write_text(
            f"{HEADER}rule = RewriteRule(lambda op, x: op.Floor(x), lambda op, x: {replacement})"
        )
        done = run("prove", "mine.py", "--providers", "cpu", "--baseline", "known.json", *flags)
        return done.returncode, "no longer fails" in done.stdout

    assert exit_code("op.Ceil(x)", "--update-baseline") == exit_code("op.Ceil(x)") == (0, False)
    assert exit_code("op.Round(x)")[0] == 1
    assert exit_code("op.Neg(op.Ceil(op.Neg(x)))") == (0, True)


def test_a_condition_that_raises_is_traced_to_its_line():
    rule = RewriteRule(lambda op, x: op.Not(x), lambda op, x: op.Identity(x), lambda context, x: x.shape[9])
    result = proved(rule, time=0.3)
    assert result.verdict == "crashed" and "reached from test_prove.py:" in result.message


def test_a_file_and_a_rule_set_stand_for_their_rules():
    Path("mine.py").write_text(
        HEADER + "alone = RewriteRule(lambda op, x: op.Det(x), lambda op, x: x)\n"
        "both = RewriteRuleSet([alone, RewriteRule(lambda op, x: op.Det(x), lambda op, x: x)])\n"
    )
    done, results = run_for_results("prove", "mine.py", "--providers", "cpu")
    assert (done.returncode, [result["pass"] for result in results]) == (3, ["mine.py:alone", "mine.py:both.1"])
    rules = RewriteRuleSet([RewriteRule(lambda op, x: op.Det(x), lambda op, x: x) for _ in "ab"])
    assert [result.pass_ for result in equiv.prove(rules, providers="cpu").results] == ["rule.0", "rule.1"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("plain.py", "defines no onnxscript rule"),
        ("absent.py", "no such file"),
        ("plain.py:drop_relu+plain.py:drop_relu", "takes each rule alone"),
    ],
)
def test_a_bad_spec_is_a_usage_error(spec, message):
    Path("plain.py").write_text(DROP_RELU)
    done = run("prove", spec)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_rules_with_one_mistake_are_one_finding():
    rules = [f"onnxscript:{name}" for name in ("ExpandFirst_Add", "ExpandSecond_Less", "successive_clip_rule")]
    done, results = run_for_results("prove", *rules, "--providers", "cpu")
    first, second, other = (result["cause"] for result in results)
    assert first == second != other
    assert done.stdout.count("reproducer:") == 2 and "2 causes" in done.stdout
