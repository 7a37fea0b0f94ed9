import itertools

import onnx_ir as ir
import pytest
from equiv.passes.merge_transposes import MergeTransposes

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves


def graph(nodes, outputs=""):
    return f"""
    <ir_version: 10, opset_import: ["" : 21, "other" : 1]>
    g (float[2,3,4] x) => (float[?,?,?] y {outputs}) {{ {nodes} }}"""


def operators_after(text):
    return [node.op_type for node in MergeTransposes()(ir.from_onnx_text(text)).model.graph]


PERMS = ["", *(f"<perm = {list(perm)}>" for perm in itertools.permutations(range(3)))]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(PERMS, PERMS)))
def test_merges_every_pair(first, second):
    assert_pass_preserves(MergeTransposes(), graph(f"t = Transpose{first}(x)  y = Transpose{second}(t)"))


def test_a_chain_becomes_one():
    text = graph("a = Transpose(x)  b = Transpose<perm = [1, 2, 0]>(a)  y = Transpose<perm = [1, 2, 0]>(b)")
    assert_pass_preserves(MergeTransposes(), text)
    assert operators_after(text) == ["Transpose"]


def test_a_pair_that_cancels_disappears():
    assert operators_after(graph("a = Transpose(x)  b = Transpose(a)  y = Neg(b)")) == ["Neg"]


def test_the_first_stays_for_its_other_reader():
    text = graph("t = Transpose(x)  y = Transpose<perm = [1, 0, 2]>(t)", outputs=", float[4,3,2] t")
    assert_pass_preserves(MergeTransposes(), text)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Transpose(x)",
        "a = Transpose(x)  b = Softmax(a)  y = Transpose(b)",
        "t = other.Transpose(x)  y = Transpose(t)",
        "t = Transpose(x)  y = other.Transpose(t)",
    ],
)
def test_refuses(nodes):
    assert_pass_does_not_fire(MergeTransposes(), graph(nodes))


def test_refuses_to_cancel_packed_integers():
    text = graph("t = Transpose(x)  y = Transpose(t)").replace("float", "int4")
    assert_pass_does_not_fire(MergeTransposes(), text)


@pytest.mark.parametrize("perm", ["[1, 0]", "[0, 0, 1]", "[-1, 0, 1]", "[3, 0, 1]"])
def test_refuses_a_malformed_perm(perm):
    model = ir.from_onnx_text(graph(f"t = Transpose<perm = [1, 0, 2]>(x)  y = Transpose<perm = {perm}>(t)"))
    assert not MergeTransposes()(model).modified
