"""A user's own runtime."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run, run_for_results, saved

import equiv

MODEL = "g (float[N,4] x) => (float[N,4] y) { a = Exp(x)  b = Abs(a)  c = Softsign(b)  y = Neg(c) }"
PRODUCT = "g (int8[N,4] a, int8[N,4] b) => (int8[N,4] y) { y = Mul(a, b) }"


def backend(name):
    return f"{ROOT / 'tests' / 'backends.py'}:{name}"


def across(name, model=MODEL, **options):
    (result,) = equiv.check(model, providers=backend(name), cross_provider=True, jobs=1, **options).results
    return result


def script_status(result):
    return subprocess.run([sys.executable, Path(result.reproducer, "reproduce.py")], capture_output=True).returncode


def test_a_refused_batch_is_a_finding_and_costs_no_other_providers_result():
    providers = f"{backend('SmallBatches')},reference"
    done, results = run_for_results("check", saved("m.onnx", MODEL), "--cross-provider", "--providers", providers)
    assert (done.returncode, [r["kind"] for r in results]) == (1, ["runtime-error", None])
    assert results[0]["input_shapes"]["x"][0] > 4
    assert "reference" in results[0]["split"]["cpu"]

    replayed = run("replay", results[0]["reproducer"])
    assert (replayed.returncode, "--providers" in replayed.stderr) == (2, True)


@pytest.mark.slow
class TestFaults:
    def test_a_sound_one_is_cleared(self):
        result = across("Sound")
        assert (result.verdict, result.against) == ("equivalent", "cpu")

    @pytest.mark.parametrize("name", ["Segfaults", "SegfaultsOnLoading"])
    def test_a_death_is_pinned_on_its_operator(self, name):
        result = across(name)
        assert (result.label, result.fault) == ("different (runtime-error)", "Softsign")
        assert "SIGSEGV" in result.message
        assert script_status(result) < 0

    def test_a_hang_is_a_finding(self):
        result = across("Hangs", timeout=3, diagnose_time=0, out=None)
        assert (result.label, "ran out of time" in result.message) == ("different (runtime-error)", True)

    def test_a_missing_operator_is_skipped_by_name_and_is_no_exit_0(self):
        report = equiv.check(MODEL, providers=["reference", backend("LacksAnOperator")], cross_provider=True)
        assert [result.verdict for result in report.results] == ["equivalent", "skipped"]
        assert (report.results[1].fault, report.exit_code) == ("Softsign", 3)

    def test_a_fault_of_two_operators_names_both(self):
        result = across("WrongFusion")
        assert (result.culprit.rpartition(":")[2], script_status(result)) == ("Abs+Softsign", 1)

    def test_a_fault_after_an_earlier_input_comes_with_that_input(self):
        result = across("RemembersAnEmptyInput")
        assert (result.label, result.fault) == ("different (values)", "Softsign")
        assert [list(shapes.values()) for shapes in result.earlier_inputs] == [[(0, 4)]]
        assert json.loads(Path(result.reproducer, "manifest.json").read_text())["format"] == 3
        assert script_status(result) == 1
        assert run("replay", result.reproducer, "--providers", result.provider).returncode == 1
        assert run("replay", result.reproducer, "--providers", backend("Sound")).returncode == 0

    @pytest.mark.parametrize(
        ("name", "model"),
        [
            ("WrongAtFirst", MODEL),
            ("WrongScale", "g (float[N,4] a, float[4,4] b) => (float[N,4] y) { y = MatMul(a, b) }"),
            ("CompilesTilesWrongly", MODEL.replace("N,4", "N,L")),
        ],
    )
    def test_a_fault_is_not_spent_on_a_trial_or_taken_for_its_precision(self, name, model):
        assert across(name, model, out=None, diagnose_time=0).label == "different (values)"

    def test_an_input_with_a_default_is_fed(self):
        scaled = "g (float[N] x, float t) => (float[N] y) <float t = {1}> { y = Mul(x, t) }"
        assert equiv.compare(scaled, scaled.replace("Mul", "Div"), providers=backend("Sound"), out=None).exit_code == 1

    def test_a_configured_backend_and_its_baseline_hold_from_any_folder(self):
        shutil.copy(ROOT / "tests" / "backends.py", ".")
        Path("equiv.toml").write_text(
            'providers = ["backends.py:WrongFusion"]\ncross-provider = true\ndiagnose-time = 0'
        )
        assert run("check", saved("sub/m.onnx", MODEL), "--baseline", "b.json", "--update-baseline").returncode == 0
        assert run("check", "m.onnx", "--baseline", "../b.json", cwd="sub").returncode == 0
        assert "backends.py:WrongFusion" in {entry.strip('",') for entry in Path("b.json").read_text().split()}

    def test_an_option_that_it_does_not_take_is_an_error(self):
        with pytest.raises(equiv.EquivError, match="speed"):
            across("SegfaultsOnLoading", provider_options={f"{backend('SegfaultsOnLoading')}.speed": "1"})

    def test_options_reach_it(self):
        options = {f"{backend('WrongOnRequest')}.mode": "fast"}
        assert across("WrongOnRequest", provider_options=options, out=None).verdict == "different"

    def test_an_overflow_of_integers_is_left_open_and_no_more(self):
        assert across("Saturates", PRODUCT, out=None).label == "drift (edge)"
        always = {"a": (100, 120), "b": (100, 120)}
        assert across("Saturates", PRODUCT, ranges=always, out=None).verdict == "inconclusive"
        assert across("SaturatesEarly", PRODUCT, out=None).verdict == "different"

    def test_a_pair_is_not_cleared_on_a_runtime_that_refuses_its_inputs(self):
        without_abs = MODEL.replace("Abs", "Identity")
        assert equiv.compare(MODEL, without_abs, providers=backend("Sound")).exit_code == 0
        assert equiv.compare(MODEL, without_abs, providers=backend("SmallBatches")).exit_code == 3

    def test_a_wrong_pair_on_it_gets_a_script(self):
        (result,) = equiv.compare(MODEL, MODEL.replace("Neg", "Identity"), providers=backend("Sound")).results
        assert (result.verdict, script_status(result)) == ("different", 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nowhere.py:X", "no such file"), ("backend.py", "backend.py:NAME"), ("cpu@nowhere", "no Python at")],
)
def test_a_name_that_leads_nowhere_is_explained(name, cause):
    from equiv.runtime.selection import every_provider, wanted
    from equiv.settings import Settings

    with pytest.raises(equiv.EquivError, match=cause):
        wanted(every_provider(), Settings(providers=(name,)))
