import json
from pathlib import Path

import onnxruntime
import pytest
from support import model, operators, program, run, run_script

import equiv
from equiv.diagnose.trials import crash_site
from equiv.graph.model import Model
from equiv.optimizers.apply import apply_here
from equiv.optimizers.family import RulesUnknown, Stage
from equiv.optimizers.ort import OnnxRuntime
from equiv.optimizers.spec import FAMILIES, parse
from equiv.runtime.providers import Runtime

IDENTITY = (
    "g (float[N] x) => (float[N] y) <float one = {1}> { i = Identity(x)  a = Abs(i)  b = Mul(a, one)  y = Neg(b) }"
)
BIAS_GELU = """<ir_version: 8, opset_import: ["" : 17]>
g (float[N,4] x) => (float[N,2] y)
<float[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[2] bias = {1, 2}, float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    h = MatMul(x, w)  t = Add(h, bias)  d = Div(t, root)  e = Erf(d)  p = Add(e, one)  m = Mul(t, p)  y = Mul(m, half)
}"""
INTEGER_DIVISION = """g (int64[N] x, int64[N] z) => (int64[N] y) <int64 one = {1}, int64 two = {2}> {
    i = Neg(z)  a = Abs(x)  b = Add(a, two)  d = Div(one, b)  m = Mul(d, i)  y = Neg(m)
}"""
has_the_division_bug = pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.32."), reason="a later runtime may have fixed DivMulFusion"
)


def checked(text, passes):
    return equiv.check(text, passes, providers="cpu", jobs=1).results


def applied(text, spec):
    return apply_here(parse(spec)[0].stages, Model(model(text), Path.cwd()), Runtime())


def written(text, spec):
    return [node.op_type for node in applied(text, spec).model.proto.graph.node]


class TestSpecs:
    def test_each_leaves_out_the_lossy_and_the_excluded(self):
        labels = {pipeline.label for pipeline in parse("ort:each,-ort:ConvBNFusion")}
        assert {"ort:ConstantFolding", "ort:DivMulFusion"} <= labels
        assert not labels & {"ort:ConvBNFusion", "ort:GeluApproximation", "ort:CastChainElimination", "ort:default"}

    def test_all_gains_no_rule_and_keeps_its_defaults_whole(self):
        pipelines = parse("all,-onnxoptimizer:eliminate_identity")
        assert not any(stage.off for pipeline in pipelines for stage in pipeline.stages)
        assert [p.label for p in pipelines if p.label.startswith(("ort", "onnxir"))] == [
            f"ort:{level}" for level in ("basic", "extended", "default")
        ]

    @pytest.mark.parametrize(
        ("whole", "rule"),
        [("ort:basic", "ort:EliminateIdentity"), ("onnxoptimizer:default", "onnxoptimizer:eliminate_identity")],
    )
    def test_a_default_without_a_rule(self, whole, rule):
        spec = f"{whole},-{rule}"
        assert [pipeline.label for pipeline in parse(spec)] == [spec]
        assert ("Identity" in written(IDENTITY, whole), "Identity" in written(IDENTITY, spec)) == (False, True)

    @pytest.mark.parametrize(
        ("spec", "hint"),
        [
            ("ort:DivMulFusoin", "ort:DivMulFusion"),
            ("each", "ort:each"),
            ("convert:each", "no single rules"),
            ("ort:each+ort:basic", "many items"),
        ],
    )
    def test_a_bad_spec_gets_a_hint(self, spec, hint):
        with pytest.raises(equiv.EquivError, match=hint):
            parse(spec)

    @pytest.mark.parametrize("spec", ["old:each", "old:DivMulFusion", "old:default,-old:DivMulFusion"])
    def test_a_tool_that_hides_its_rules_runs_whole_and_says_so(self, spec, monkeypatch):
        class Old(OnnxRuntime):
            name = "old"

            def rules(self):
                raise RulesUnknown("no list")

            each = rules

        monkeypatch.setitem(FAMILIES, "old", Old())
        (pipeline,) = parse(spec)
        assert pipeline.stages == (Stage("old", "default"),)
        assert "the whole tool ran" in pipeline.notes[0]


def test_a_rule_runs_with_the_others_off():
    assert written(IDENTITY, "ort:EliminateIdentity") == ["Abs", "Mul", "Neg"]
    assert written(IDENTITY, "ort:EliminateIdentity+ort:NoopElimination") == ["Abs", "Neg"]


def test_what_the_runtime_does_to_every_model_is_no_match():
    text = "g (float[N] x) => (float[N] y) { c = Constant<value_float = 2.0>()  h = HardSwish(x)  y = Mul(h, c) }"
    assert "Constant" not in written(text, "ort:none")
    assert not applied(text, "ort:ConvBNFusion").matched


@pytest.mark.parametrize(
    ("gelu", "bias_gelu"),
    [("ort:GeluFusionL2", "ort:BiasGeluFusion"), ("ort-transformers:FusionGelu", "ort-transformers:FusionBiasGelu")],
)
def test_a_rule_that_needs_an_enabler_fires_only_where_it_matches(gelu, bias_gelu):
    assert (written(BIAS_GELU, gelu), written(BIAS_GELU, bias_gelu)) == (
        ["MatMul", "Add", "Gelu"],
        ["MatMul", "BiasGelu"],
    )
    assert not applied(BIAS_GELU.replace("Add(h, bias)", "Sub(h, bias)"), bias_gelu).matched


def test_a_fusion_for_a_gpu_is_no_finding_on_the_cpu():
    text = BIAS_GELU.replace("Add(h, bias)", "MatMul(x, w)")
    spec = "ort-transformers:FusionGelu+ort-transformers:FusionGeluApproximation+ort-transformers:FusionGemmFastGelu"
    assert "no kernel for the GemmFastGelu" in applied(text, spec).refusal


@pytest.mark.parametrize(
    "spec",
    [
        "ort:GeluFusionL2+ort:BiasGeluFusion",
        "ort:extended,-ort:BiasGeluFusion",
        "ort-transformers:FusionGelu",
        "ort-transformers:default,-ort-transformers:FusionBiasGelu",
        "onnxoptimizer:default",
        "equiv:default",
    ],
)
def test_a_script_does_what_its_family_does(spec):
    stages = parse(spec)[0].stages
    names = {"model": model(BIAS_GELU)}
    exec(program(FAMILIES[stages[0].family].script(stages, Runtime())), names)
    assert [node.op_type for node in names["model"].graph.node] == written(BIAS_GELU, spec)


@has_the_division_bug
def test_a_whole_tool_is_narrowed_to_the_rule_which_script_and_replay_apply():
    found, without = (checked(INTEGER_DIVISION, spec)[0] for spec in ("ort:default", "ort:default,-ort:DivMulFusion"))
    assert (found.culprit, found.fault, without.fails()) == ("ort:DivMulFusion", "Div Mul", False)
    folder = Path(found.reproducer)
    assert operators(folder / "original.onnx") == ["Div", "Mul"]
    assert run_script(folder).stdout.endswith("DIFFERENT\n")
    assert run("replay", folder).returncode == 1
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["stages"] == [{"family": "ort", "name": "DivMulFusion", "off": []}]
    manifest["stages"] = [{"family": "ort", "name": "default", "off": ["DivMulFusion"]}]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert run("replay", folder).returncode == 0


@pytest.mark.slow
def test_a_lossy_rule_is_blamed_and_its_sound_enabler_is_not():
    (found,) = equiv.check(BIAS_GELU, "ort:GeluApproximation", providers="cpu", jobs=1, strict=True).results
    assert (found.culprit, found.fault) == ("ort:GeluApproximation", "com.microsoft.Gelu")


def test_a_crash_is_told_by_its_place_and_not_its_line():
    def chokes(proto):
        raise KeyError(proto.graph.name)

    assert checked(IDENTITY, chokes)[0].fault == "KeyError in chokes (test_single_rules.py)"
    assert crash_site("the pass died of SIGSEGV") == "SIGSEGV"
    assert crash_site("the pass ran out of time after 2.5 s (--timeout)") == "ran out of time"
    assert crash_site("the pass raised RuntimeError: no such value 'x1'") == "RuntimeError: such value"
