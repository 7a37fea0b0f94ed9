"""What has no effect gets a warning, and advice names what the user can type."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from support import NO_RELU, NOP_RELU, RELU, compared, drop_relu, run, saved

import equiv
from equiv import strategies, testing
from equiv.advice import AS_FLAGS
from equiv.config import Config, find_config
from equiv.engine.diff import diff
from equiv.engine.events import Ignored
from equiv.engine.fuzz import fuzz
from equiv.engine.replay import replay
from equiv.isolation.pool import warm_pool

QUICK = {"providers": "cpu", "out": None, "examples": 1, "diagnose_time": 0}
HUGE = "g (float[100000,100000] x) => (float[100000,100000] y) { y = Relu(x) }"


def warnings_of(function, *arguments, **options):
    with pytest.warns(UserWarning) as caught:
        report = function(*arguments, **QUICK | options)
    assert [(str(entry.message), entry.filename) for entry in caught] == [(text, __file__) for text in report.warnings]
    return "\n".join(report.warnings)


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({"equiv.toml": '[models."other*"]\nexamples = 3'}, {}, "'other*' matches no model"),
        ({"equiv.toml": "strict = true\n[tool.equiv]\nseed = 1"}, {}, "'strict' lies outside"),
        ({"equiv.toml": "seed = 1", "pyproject.toml": "[tool.equiv]\nseed = 2"}, {}, "[tool.equiv] is not read"),
        ({"pyproject.toml": "[project]"}, {"config": "pyproject.toml"}, "no setting for equiv, so `config`"),
        ({"a.toml": ""}, {"config": "a.toml"}, "no setting for equiv"),
        ({}, {"provider_options": {"reference.a": 1}}, "reference is not run"),
        ({}, {"provider_options": {"cpu.threads": 1}}, "cpu has no such option"),
        ({"equiv.toml": "keep-going = true"}, {}, "`keep_going=True` has no effect on `compare`"),
        ({"t.json": ""}, {"tokenizer": "t.json"}, "`tokenizer` has no effect"),
        ({}, {"inputs": {"x": np.ones((1, 4))}, "samples_only": True, "examples": 5}, "`examples` has no effect"),
    ],
)
def test_what_compare_does_not_use(files, options, words):
    for name, text in files.items():
        Path(name).write_text(text)
    assert words in warnings_of(equiv.compare, saved("m.onnx", RELU), RELU, **options)


def test_what_is_used_gets_no_warning():
    Path("pyproject.toml").write_text("[project]\n[tool.other]\n[tool.equiv.models.m]\ntimeout = 99")
    assert equiv.compare(saved("m.onnx", RELU), RELU, **QUICK).warnings == []


def test_what_an_assertion_does_not_use():
    assert "`rename`" in warnings_of(testing.assert_pass_preserves, drop_relu, NOP_RELU, rename={"x": "z"})
    with pytest.warns(UserWarning, match="`examples` has no effect"):
        testing.assert_pass_does_not_fire(drop_relu, NO_RELU, examples=3)


@pytest.mark.slow
def test_a_budget_for_a_pass_that_is_no_conversion():
    text = warnings_of(equiv.check, NOP_RELU, ["convert:fp16", drop_relu], budget={"cosine": 0.5}, jobs=1)
    assert "`budget` has no effect" in text and "drop_relu" in text and "fp16" not in text


@pytest.mark.slow
def test_what_fuzz_and_replay_do_not_use():
    def warned(events):
        return str([AS_FLAGS(event.message) for event in events if isinstance(event, Ignored)])

    config = Config(QUICK | {"inputs": {"x": np.ones((1, 4))}, "time": 0.1})
    assert "--inputs has no effect on `fuzz`" in warned(fuzz(warm_pool(), config, [RELU], drop_relu))
    folder = Path(compared(RELU, NO_RELU, out="out").reproducer)
    Path("a.toml").write_text("seed = 1")
    assert "--config has no effect" in warned(replay(warm_pool(), find_config({"config": "a.toml"}), folder, None))


@pytest.mark.parametrize(
    ("pattern", "model", "matches"),
    [
        ("models/*.onnx", "models/m.onnx", True),
        ("models/*.onnx", "models/a/m.onnx", False),
        ("models/m", "models/m.onnx", True),
        ("**/m.onnx", "m.onnx", True),
        ("**/m.onnx", "../m.onnx", False),
        ("models/**/*.onnx", "models/a/b/m.onnx", True),
        ("models/**", "models/a/b/m.onnx", True),
        ("../*", "../m.onnx", True),
        ("../*", "m.onnx", False),
        ("models\\*.onnx", "models/m.onnx", True),
        ("old [v1]/*", "old [v1]/m.onnx", True),
    ],
)
def test_patterns(pattern, model, matches, monkeypatch):
    Path("run [v2]").mkdir()
    monkeypatch.chdir("run [v2]")
    Path("equiv.toml").write_text(f"[models.'{pattern}']\nexamples = 3")
    assert find_config({}).settings(Path(model)).examples == (3 if matches else None)


def test_diff_keeps_to_the_chosen_outputs():
    text = "g (float[N] x) => (float[N] a, float[N] b) { a = Neg(x)  b = %s(x) }"

    def changes(*outputs):
        return diff(warm_pool(), text % "Relu", text % "Abs", Config({"outputs": outputs}).settings()).groups

    assert (len(changes("a")), len(changes("b"))) == (0, 1)


def test_a_comparison_names_both_models():
    result = compared(saved("a.onnx", RELU), saved("b.onnx", RELU), examples=1)
    assert (result.model, result.optimized) == ("a.onnx", "b.onnx")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: equiv.compare(HUGE, HUGE), "raise it with `max_input_mb`"),
        (lambda: equiv.compare(RELU, RELU, max_input_mb=0), "for `max_input_mb`"),
        (lambda: equiv.check(RELU, drop_relu, samples_only=True), "`samples_only=True` needs .* with `inputs`"),
        (lambda: testing.assert_equivalent(RELU, RELU, lossy=True, atol=1), '`budget="max_abs=X"`'),
        (lambda: testing.assert_pass_preserves(drop_relu, HUGE), "`max_input_mb`"),
        (lambda: strategies.inputs(HUGE), "`max_input_mb`"),
    ],
)
def test_errors_name_keywords(call, words):
    with pytest.raises(equiv.EquivError, match=words) as caught:
        call()
    assert "--" not in str(caught.value)


def test_results_name_keywords_and_leave_a_models_text_alone():
    odd = 'g (float[N,4] "a --lossy b") => (float[N,4] y) { y = Neg("a --lossy b") }'
    expected = (
        """input 'a --lossy b' is gone, and 'x' is new; if it was renamed on purpose, add `rename="a --lossy b=x"`"""
    )
    assert compared(odd, NO_RELU).message == expected
    with pytest.raises(AssertionError) as caught:
        testing.assert_equivalent(saved("my --strict one.onnx", odd), NO_RELU, **QUICK)
    assert all(part in str(caught.value) for part in expected.split("; ")) and "my --strict one.onnx" in str(
        caught.value
    )


def test_what_a_pass_raises_is_left_alone():
    def refuse(model):
        raise ValueError("try --strict instead")

    with pytest.raises(AssertionError, match="try --strict instead"):
        testing.assert_pass_preserves(refuse, RELU, **QUICK)


@pytest.mark.slow
def test_the_command_line_names_flags():
    assert "for --max-input-mb" in run("compare", saved("m.onnx", RELU), "m.onnx", "--max-input-mb", 0).stderr


@pytest.mark.parametrize(("span", "verdict"), [("0..inf", "equivalent"), ("-inf..0", "different")])
def test_a_range_may_be_open_ended(span, verdict):
    assert compared(RELU, NO_RELU, ranges=f"x={span}", examples=30).verdict == verdict


@pytest.mark.parametrize("span", [(0, math.inf), (-math.inf, -2), (-math.inf, math.inf)])
def test_an_open_ended_range_holds_finite_values(span):
    text = "g (float16[9] h, int64[9] i, float[9] f) => (float16[9] y) { y = Neg(h) }"

    @given(strategies.inputs(text, ranges=dict.fromkeys("hif", span), edge_cases=True))
    def stays_inside(feeds):
        assert all((np.isfinite(x) & (span[0] <= x) & (x <= span[1])).all() for x in feeds.values())

    stays_inside()


@pytest.mark.parametrize("span", ["inf", "-inf..-inf", "0..nan"])
def test_a_range_without_numbers_is_refused(span):
    with pytest.raises(equiv.EquivError, match="bad value"):
        compared(RELU, RELU, ranges=f"x={span}")
