import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import DROP_RELU, NO_RELU, NOP_RELU, RELU, run, run_for_results, saved

import equiv
from equiv.config import find_config
from equiv.optimizers.spec import parse

QUANTIZED = """g (float[N,4] x) => (float[N,4] y) <float s = {0.3}, int8 z = {%d}> {
  q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Relu(d) }"""


def test_help_imports_neither_numpy_nor_onnx():
    done = subprocess.run(
        [sys.executable, "-P", "-X", "importtime", "-m", "equiv", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx"}


def test_the_listing_commands():
    assert run("--version").stdout.startswith("equiv, version ")
    assert "equiv:eliminate_nop_relu" in run("passes").stdout
    assert "CPUExecutionProvider" in run("providers").stdout
    assert "corpus:own/nop_relu_quantized" in run("corpus", "own").stdout
    saved("m.onnx", "g (int64[N] i) => (float[N] y) <float[3] t = {1, 2, 3}> { y = Gather(t, i) }")
    assert "index -3..2  (Gather 'y' indexes 't', which has 3 rows)" in run("inspect", "m.onnx").stdout


def test_the_quantized_relu():
    report = equiv.check([QUANTIZED % -128, QUANTIZED % -127], "eliminate_nop_relu", providers="cpu")
    assert [result.verdict for result in report.results] == ["equivalent", "unchanged"]


def test_a_failure_in_the_terminal_and_in_each_report():
    Path("mine.py").write_text(DROP_RELU)
    arguments = (
        "check",
        saved("m.onnx", RELU),
        "--passes",
        "mine.py:drop_relu,eliminate_nop_clip",
        "--providers",
        "CPUExecutionProvider",
    )
    done, results = run_for_results(*arguments, "--junit", "junit.xml")
    assert done.returncode == 1
    assert "\x1b" not in done.stdout
    for words in ("different (values)", "y[0, ", "1.0 in the optimized model", "x: float32[1, 4] = [[", "1 unchanged"):
        assert words in done.stdout
    fixed = {
        "model": "m.onnx",
        "pass": "mine.py:drop_relu",
        "provider": "cpu",
        "verdict": "different",
        "kind": "values",
    }
    assert results[0] | fixed == results[0]
    assert (results[0]["culprit"], Path(results[0]["reproducer"]).is_dir()) == ("mine.py:drop_relu", True)
    assert [results[1][key] for key in ("verdict", "kind", "examples", "culprit", "reproducer")] == [
        "unchanged",
        None,
        0,
        None,
        None,
    ]
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["2", "1", "1"]


@pytest.mark.slow
def test_a_baseline_excuses_known_findings_and_reports_fixed_ones():
    pair = saved("a.onnx", RELU), saved("b.onnx", NO_RELU)
    flags = "--providers", "cpu", "--baseline", "known.json"
    assert run("compare", *pair, *flags, "--update-baseline").returncode == 0
    assert run("compare", *pair, *flags).returncode == 0
    assert run("compare", *reversed(pair), *flags).returncode == 1
    assert "no longer fails" not in run("compare", "a.onnx", "a.onnx", *flags).stdout  # another pair
    saved("b.onnx", RELU)
    assert "no longer fails" in run("compare", *pair, *flags).stdout


class TestSpecs:
    def labels(self, spec):
        return [pipeline.label for pipeline in parse(spec)]

    def test_all_leaves_out_what_is_not_meant_to_preserve(self):
        labels = self.labels("all,-ort:default")
        assert {"equiv:eliminate_nop_relu", "onnxoptimizer:default", "onnxslim:default", "ort:basic"} <= set(labels)
        assert not {"ort:default", "onnxoptimizer:split_init"} & set(labels)

    def test_a_bare_name_and_a_pipeline(self):
        (pipeline,) = parse(" eliminate_nop_relu + eliminate_identity ,")
        assert list(map(str, pipeline.stages)) == ["equiv:eliminate_nop_relu", "onnxoptimizer:eliminate_identity"]

    @pytest.mark.parametrize(
        ("spec", "hint"),
        [
            ("eliminate_nop_rleu", "eliminate_nop_relu"),
            ("ort:basci", "ort:basic"),
            ("onnxslmi:default", "onnxslim:default"),
            ("absent.py:f", "no such file"),
        ],
    )
    def test_an_unknown_name_gets_the_nearest(self, spec, hint):
        with pytest.raises(equiv.EquivError, match=hint):
            parse(spec)


@pytest.mark.parametrize("family", ["equiv", "onnxoptimizer", "ort", "onnxslim", "onnxsim", "onnxscript"])
def test_each_family_fires_and_is_cleared(family):
    text = "g (float[2,3] x) => (float[2,3] y) { a = Transpose<perm = [1, 0]>(x)  b = Transpose<perm = [1, 0]>(a)  i = Identity(b)  y = Neg(i) }"
    assert equiv.check(text, f"{family}:default", providers="cpu", jobs=1).results[0].verdict == "equivalent"


def test_a_users_onnx_ir_pass_and_a_script_without_a_main_guard():
    Path("script.py").write_text(
        "import equiv\nprint('started')\n"
        f"print(equiv.check({NOP_RELU!r}, 'equiv.passes.eliminate_nop_relu:EliminateNopRelu', providers='cpu').results[0].verdict)"
    )
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout.split() == [
        "started",
        "equivalent",
    ]


class TestConfiguration:
    def test_a_models_table_beats_the_shared_one_and_flags_beat_both(self):
        Path("pyproject.toml").write_text(
            '[tool.equiv]\nexamples = 7\ntimeout = 9\n[tool.equiv.models."m*.onnx"]\nexamples = 8\ndim = {N = "1..3", K = 2}\n'
        )
        settings = find_config({"dim": ["K=5"]}).settings(Path("models/m1.onnx"))
        assert (settings.examples, settings.timeout, settings.dims) == (8, 9, {"N": (1, 3), "K": (5, 5)})
        assert find_config({}).settings(Path("other.onnx")).examples == 7

    def test_a_models_table_may_leave_out_the_suffix(self):
        Path("equiv.toml").write_text("[models.encoder]\nexamples = 8\n")
        assert find_config({}).settings(Path("models/encoder.onnx")).examples == 8

    def test_it_reaches_the_command_line(self):
        Path("equiv.toml").write_text('examples = 7\nproviders = "cpu"\n', encoding="utf-8-sig")
        assert run("compare", saved("a.onnx", RELU), "a.onnx", "--json", "r.json").returncode == 0
        assert json.loads(Path("r.json").read_text())["results"][0]["examples"] == 7

    @pytest.mark.parametrize(
        ("text", "hint"),
        [
            ("exmaples = 3", "'examples'"),
            ("examples = -1", "whole number"),
            ("version = 2", "upgrade"),
            ("[models.m.onnx]\natol = 1", "quote"),
            ("=", "TOML"),
        ],
    )
    def test_a_mistake_names_the_file_and_the_cause(self, text, hint):
        Path("equiv.toml").write_text(text)
        with pytest.raises(equiv.EquivError, match=f"equiv.toml.*{hint}"):
            find_config({})
