"""Single rules of onnxscript, onnx-ir, onnxslim and onnxsim."""

import random
import re
import subprocess
import sys

import onnx
import pytest
from support import model, program

from equiv.fuzz.patterns import seeds_from_pattern
from equiv.graph.hashes import structure
from equiv.graph.model import Model
from equiv.ops.dice import Dice
from equiv.optimizers import onnxslim
from equiv.optimizers.family import DEFAULT, NO_RULE, RulesUnknown, Stage
from equiv.optimizers.spec import FAMILIES
from equiv.runtime.providers import Runtime

TOOLS = ("onnxir", "onnxscript", "onnxsim", "onnxslim")
DEAD_NODE = "g (float[2] x) => (float[2] y) { dead = Abs(x)  y = Neg(x) }"
TRANSPOSES = """g (float[2,3,4] x) => (float[4,2,3] y) {
    a = Transpose<perm=[1,0,2]>(x)  b = Transpose<perm=[2,1,0]>(a)  y = Neg(b) }"""
IDENTITY = "g (float[2] x) => (float[2] y) { a = Identity(x)  y = Neg(a) }"
SUM = "g (float[2] x) => (float[2] y) <float[2] a = {1,2}> { b = Add(a, a)  y = Mul(x, b) }"
SAME_SHAPE = "g (float[N,2] x) => (float[N,2] y) { s = Shape(x)  r = Reshape(x, s)  y = Neg(r) }"
ATTENTION = """g (float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v) => (float[1,2,3,4] y) <float s = {0.5}> {
    t = Transpose<perm=[0,1,3,2]>(k)  a = MatMul(q, t)  b = Mul(a, s)  w = Softmax<axis=-1>(b)  y = MatMul(w, v) }"""
# A rule, a model, and the operator of which it leaves fewer.
MATCHES = [
    ("onnxir", "IdentityEliminationPass", IDENTITY, "Identity"),
    ("onnxscript", "transpose_transpose_rule", TRANSPOSES, "Transpose"),
    ("onnxscript", "fold_identity", IDENTITY, "Identity"),
    ("onnxscript", "fold_constants", SUM, "Add"),
    ("onnxscript", "fold_reshape", SAME_SHAPE, "Reshape"),
    ("onnxscript", "ort.SDPA", ATTENTION, "Softmax"),
    ("onnxsim", "fuse_consecutive_transposes", TRANSPOSES, "Transpose"),
    ("onnxsim", "constant_folding", SUM, "Add"),
    ("onnxsim", "neg_to_mul", IDENTITY, "Neg"),
    ("onnxslim", "EliminationTranspose", TRANSPOSES, "Transpose"),
    ("onnxslim", "constant_folding", SUM, "Add"),
]
each_match = pytest.mark.parametrize(
    ("family", "rule", "text", "operator"), MATCHES, ids=[f"{family}:{rule}" for family, rule, *_ in MATCHES]
)


@pytest.fixture
def held(tmp_path):
    return lambda text: Model(model(text), tmp_path)


def applied(original, *stages):
    return FAMILIES[stages[0].family].apply(original, stages, Runtime())


def scripted(original, *stages):
    variables = {"model": original.whole()}
    exec(program(FAMILIES[stages[0].family].script(stages, Runtime())), variables)
    return variables["model"]


def count(held_model, operator):
    return sum(node.op_type == operator for node in held_model.proto.graph.node)


@pytest.mark.parametrize("name", TOOLS)
def test_every_switch_is_a_rule_that_a_spec_can_name(name, held):
    family = FAMILIES[name]
    rules, switches = family.rules(), family.switches(held(IDENTITY), Stage(name, DEFAULT), Runtime())
    assert switches and len(set(switches)) == len(switches)
    assert {*switches, *family.each()} <= set(rules)
    assert all(re.fullmatch(r"[\w.]+", rule) for rule in rules)
    assert not {DEFAULT, NO_RULE, "each", "all", "unnamed_rules"} & set(rules)
    assert all("not in each" in rules[rule] for rule in set(rules) - set(family.each()))


def test_quantizers_stay_out_of_each():
    assert not [name for name in FAMILIES["onnxsim"].each() if re.search("quant|prun|gguf", name)]


@each_match
def test_a_rule_fires_alone_and_silently_and_its_script_agrees(family, rule, text, operator, held, capfd):
    original, stage = held(text), Stage(family, rule)
    result = applied(original, stage)
    assert count(result, operator) < count(original, operator)
    assert count(applied(original, Stage(family, NO_RULE)), operator) == count(original, operator)
    assert capfd.readouterr() == ("", "")
    assert structure(scripted(original, stage)) == structure(result.proto)


@pytest.mark.parametrize(("family", "rule"), [match[:2] for match in MATCHES if match[1] != "neg_to_mul"])
def test_what_the_wrapper_does_is_not_firing(family, rule, held):
    original = held(DEAD_NODE)
    assert applied(original, Stage(family, rule)) is original


@pytest.mark.parametrize("name", TOOLS)
def test_switches_turn_the_default_off_and_leave_no_trace(name, held):
    original, default = held(IDENTITY), Stage(name, DEFAULT)
    bare = Stage(name, DEFAULT, off=frozenset(FAMILIES[name].switches(original, default, Runtime())))
    assert structure(applied(original, bare).proto) == structure(applied(original, Stage(name, NO_RULE)).proto)
    assert structure(scripted(original, bare)) == structure(applied(original, bare).proto)
    result = applied(original, default)
    assert count(result, "Identity") == 0
    assert structure(scripted(original, default)) == structure(result.proto)


def test_a_commuted_rule_has_one_name_and_adjacent_rules_run_together(held):
    original = held("g (float[2] x) => (float[2] y) <float z = {0}> { a = Add(z, x)  b = Add(a, z)  y = Neg(b) }")
    result = applied(original, Stage("onnxscript", "add_0_rule"), Stage("onnxscript", "fold_identity"))
    assert [node.op_type for node in result.proto.graph.node] == ["Neg"]


def test_a_fusion_leaves_no_operator_of_its_private_domain(held):
    result = applied(held(ATTENTION), Stage("onnxscript", "ort.SDPA"))
    assert {node.domain for node in result.proto.graph.node} == {"", "com.microsoft"}


def test_without_the_private_api_only_the_whole_tool_is_offered(held, monkeypatch):
    family, original = onnxslim.OnnxSlim(), held(IDENTITY)
    monkeypatch.delattr("onnxslim.core.pattern.registry.DEFAULT_FUSION_PATTERNS")
    with pytest.raises(RulesUnknown, match="onnxslim"):
        family.rules()
    assert family.switches(original, Stage("onnxslim", DEFAULT), Runtime()) == []
    assert "slim(model)" in family.script([Stage("onnxslim", DEFAULT)], Runtime()).body


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("onnxscript", 30), ("onnxslim", 12)])
def test_scripts_agree_on_the_seeds_of_the_default_rules(name, least, tmp_path):
    agreed = 0
    for stage in (Stage(name, rule) for rule in FAMILIES[name].defaults()):
        dice, patterns = Dice(random.Random(0)), FAMILIES[name].patterns(stage)
        seeds = (seed for pattern in patterns for _ in range(20) for seed in seeds_from_pattern(pattern, dice, 1, 15))
        for original in (Model(seed, tmp_path) for seed in seeds):
            try:
                result = applied(original, stage)
            except Exception:  # a fault of the tool
                continue
            if result is not original:
                assert structure(scripted(original, stage)) == structure(result.proto), stage
                agreed += 1
                break
    assert agreed >= least


@pytest.mark.slow
def test_a_script_needs_only_its_tool(held, tmp_path):
    original, stage = held(ATTENTION), Stage("onnxscript", "ort.SDPA")
    onnx.save(original.proto, tmp_path / "m.onnx")
    script = program(FAMILIES["onnxscript"].script([stage], Runtime()))
    assert "equiv" not in script
    code = f"import onnx\nmodel = onnx.load('m.onnx')\n{script}\nonnx.save(model, 'm.onnx')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)
    assert structure(onnx.load(tmp_path / "m.onnx")) == structure(applied(original, stage).proto)
