"""When the outputs could not have shown a fault, the verdict is never `equivalent`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import compared, model, normal

SATURATED = """g (float[N,4] x) => (float[N,4] y) <float k = {%s}, float far = {100}> {
  t = Tanh(x)  h = %s(t, k)  s = Add(h, far)  y = Tanh(s) }"""


def test_a_fault_behind_a_saturated_output_is_not_cleared():
    assert compared(SATURATED % (2, "Mul"), SATURATED % (3, "Mul")).verdict == "inconclusive"


def test_a_sound_rewrite_behind_it_is_cleared_locally():
    result = compared(SATURATED % (2, "Mul"), SATURATED % (0.5, "Div"))
    assert (result.verdict, result.region_runs > 0) == ("equivalent", True)


def test_an_output_that_is_always_nan_is_no_evidence():
    text = "g (float[N] x) => (float[N] y) <float k = {%s}> { a = Abs(x)  b = Sub(k, a)  y = Log(b) }"
    assert compared(text % -1, text % -2).verdict == "inconclusive"


def test_a_graph_that_is_constant_by_design_is_decided():
    original = "g (float[2,3] x) => (int64[2] y) { y = Shape(x) }"
    folded = "g (float[2,3] x) => (int64[2] y) { y = Constant<value_ints = [2, %d]>() }"
    assert [compared(original, folded % size).verdict for size in (3, 4)] == ["equivalent", "different"]


def test_a_changed_branch_that_no_input_reaches_is_reported():
    text = """g (float[4] x) => (float[4] y) <float never = {-1}, float k = {%s}> {
      m = ReduceMax<keepdims = 0>(x)  a = Abs(m)  gap = Sub(a, m)  c = Less(gap, never)
      y = If(c) <then_branch = t () => (float[4] p) { p = Mul(x, k) }, else_branch = e () => (float[4] q) { q = Neg(x) }> }"""
    result = compared(text % 2, text % 3)
    assert result.verdict == "inconclusive"
    assert "then side of If" in result.message
    plainly = text.replace("Less(gap", "Less(a")  # here the ranges show that no input gets there
    assert compared(plainly % 2, plainly % 3).verdict == "equivalent"


NESTED = """g (float[4] x) => (float[4] y) <float limit = {%s}, float zero = {0}, float k = {%s}> {
  m = ReduceMax<keepdims = 0>(x)  c = Greater(m, zero)
  y = If(c) <else_branch = e () => (float[4] q) { q = Neg(x) }, then_branch = t () => (float[4] p) {
    d = Less(m, limit)
    p = If(d) <then_branch = u () => (float[4] r) { r = %s }, else_branch = v () => (float[4] s) { s = Abs(x) }> }> }"""
LOOP = """g (float[4] x) => (float[4] y) <float limit = {%s}, int64 twice = {2}, float k = {%s}> {
  m = ReduceMax<keepdims = 0>(x)  a = Abs(m)  gap = Sub(a, m)  c = Less(gap, limit)
  y = Loop(twice, c, x) <body = b (int64 i, bool go, float[4] h) => (bool on, float[4] r) { on = Identity(go)  r = %s }> }"""


@pytest.mark.parametrize(("text", "place"), [(NESTED, "then side of If"), (LOOP, "body of Loop")])
def test_a_change_in_a_nested_branch_or_a_loop_is_cleared_only_if_an_input_got_there(text, place):
    unreached = compared(text % (-1, 2, "Mul(x, k)"), text % (-1, 3, "Mul(x, k)"), proofs=False)
    assert unreached.verdict == "inconclusive"
    assert place in unreached.message
    assert compared(text % (5, 2, "Mul(x, k)"), text % (5, 2, "Add(x, x)"), proofs=False).verdict == "equivalent"


def test_a_changed_branch_is_not_lost_among_many():
    def text(doubled, last, never="h = Sub(a, m)  never = Less(h, zero)"):
        steps = (
            f"y{at} = If({'never' if at == 35 else 'c'}) <then_branch = t () => (float[4] p{at}) {{ p{at} = {last if at == 35 else doubled} }},"
            f" else_branch = e () => (float[4] q{at}) {{ q{at} = Neg(x) }}>"
            for at in range(36)
        )
        return f"""g (float[4] x) => (float[4] y) <float zero = {{0}}, float two = {{2}}> {{
          m = ReduceMax<keepdims = 0>(x)  c = Less(m, zero)  a = Abs(m)  {never}
          {" ".join(steps)}  y = Max({", ".join(f"y{at}" for at in range(36))}) }}"""

    result = compared(text("Mul(x, two)", "Sin(x)"), text("Add(x, x)", "Cos(x)"))
    assert (result.verdict, "then side of If 'y35'" in result.message) == ("inconclusive", True)
    plainly = "never = Less(a, zero)"  # here the ranges show that no input gets there
    assert (
        compared(text("Mul(x, two)", "Sin(x)", plainly), text("Add(x, x)", "Cos(x)", plainly)).verdict == "equivalent"
    )


def quantized_chain(first_scale=0.3, fold=False):
    """Requantizing again and again turns rounding into noise of whole steps."""
    body, weights = ["h0 = MatMul(x, w)" if fold else "p = MatMul(x, w)  h0 = Mul(p, k)"], {}
    for layer in range(12):
        body.append(
            f"q{layer}, s{layer}, z{layer} = DynamicQuantizeLinear(h{layer})"
            f" i{layer} = MatMulInteger(q{layer}, w{layer}, z{layer})  f{layer} = Cast<to = 1>(i{layer})"
            f" m{layer} = Mul(f{layer}, s{layer})  n{layer} = Mul(m{layer}, unit)  h{layer + 1} = Sin(n{layer})"
        )
        weights[f"w{layer}"] = (normal(256, 256, seed=layer) * 30).astype(np.int8)
    weight, scale = normal(256, 256, seed=99), np.float32(first_scale)
    weights |= {"w": weight * scale} if fold else {"w": weight, "k": scale}
    text = f"g (float[64,256] x) => (float[64,256] h12) <float unit = {{0.003}}> {{ {' '.join(body)} }}"
    return model(text, **weights)


def test_where_noise_drowns_the_outputs_the_changed_nodes_are_checked_locally():
    options = {"examples": 3}
    sound = compared(quantized_chain(), quantized_chain(fold=True), **options)
    assert (sound.verdict, sound.region_runs > 0) == ("equivalent", True)
    assert compared(quantized_chain(), quantized_chain(0.3001, fold=True), **options).verdict == "different"


@pytest.mark.slow
def test_a_model_with_a_constant_output_is_never_cleared_against_a_wrong_twin():
    original = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    twin = onnx.ModelProto.FromString(original.SerializeToString())
    [node for node in twin.graph.node if node.op_type == "Relu"][20].op_type = "Sigmoid"
    assert compared(original, twin, examples=3).verdict in ("different", "inconclusive")


def test_a_tensor_that_keeps_its_name_and_changes_its_shape_is_no_place_to_cut():
    text = """g (float[2,6] x) => (float[12] y) <int64[2] inner = {%s}, int64[1] flat = {12}, float k = {%s}> {
      r = Reshape(x, inner)  s = Sin(r)  f = Reshape(s, flat)  m = Mul(f, k)  y = Sub(m, m) }"""
    result = compared(text % ("3, 4", 2), text % ("4, 3", 2), proofs=False)
    assert (result.verdict, result.region_runs > 0) == ("equivalent", True)
