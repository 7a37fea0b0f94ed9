from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.diff.changes import Diff
from equiv.diff.describe import described, pattern
from equiv.diff.parameters import moved
from equiv.graph.index import Graph
from equiv.graph.model import Model


def graph(body, constants="", opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    return model(f"{header} g (float[N,4] x) => (float[N,4] y) <{constants}> {{ {body} }}", **weights)


def diff(*models):
    return Diff(*(Graph(Model(proto, Path())) for proto in models))


def unproved(*models):
    return [described(change) for change in diff(*models).changes if not change.proof]


def test_the_same_graph_has_no_change():
    assert diff(graph("y = Relu(x)"), graph("y = Relu(x)")).changes == []


@pytest.mark.parametrize(
    "other",
    [
        graph("h = Mul(x, k)  i = Identity(h)  y = LeakyRelu(i)", "float k = {2}"),
        graph("k = Constant<value_float = 2.0>()  h = Mul(x, k)  y = LeakyRelu(h)"),
        graph("h = Mul(x, k)  y = LeakyRelu<alpha = 0.01>(h)", "float k = {2}"),
        graph("h = Mul(x, k)  y = LeakyRelu(h)", "float k = {2}", opset=20),
    ],
)
def test_another_spelling_is_a_change_and_is_proved(other):
    changes = diff(graph("h = Mul(x, k)  y = LeakyRelu(h)", "float k = {2}"), other).changes
    assert changes
    assert all(change.proof for change in changes)


def test_a_name_is_no_change_and_an_edge_is_one():
    assert diff(graph("a = Abs(x)  y = Neg(a)"), graph("b = Abs(x)  y = Neg(b)")).changes == []
    twins = "a = Abs(x)  b = Abs(x)  c = Neg(a)  y = Add(c, %s)"
    assert [change.proof for change in diff(graph(twins % "b"), graph(twins % "a")).changes] == ["the same value"]


def test_each_fusion_is_a_change_of_its_own_and_what_lies_between_is_none():
    weights = {"w": normal(4, 4), "b": normal(4)}
    before = graph("m = MatMul(x, w)  a = Add(m, b)  t = Tanh(a)  n = MatMul(t, w)  y = Add(n, b)", **weights)
    changes = diff(before, graph("a = Gemm(x, w, b)  t = Tanh(a)  y = Gemm(t, w, b)", **weights)).changes
    assert [(pattern(c), c.all_operands, c.place) for c in changes] == [
        ("MatMul, Add → Gemm", ["x"], "a"),
        ("MatMul, Add → Gemm", ["t"], "y"),
    ]


def test_one_element_of_a_weight():
    weight = np.ones((4, 4), np.float32)
    other = weight.copy()
    other[2, 1] += 0.5
    pair = diff(graph("y = MatMul(x, w)", w=weight), graph("y = MatMul(x, w)", w=other))
    (entry,) = moved(pair, *pair.changes)
    assert np.argwhere(entry.elements()).tolist() == [[2, 1]]
    assert str(entry) == "MatMul w: 1 of 16 elements changed from [2, 1] on, by up to 0.5 (the largest was 1)"


IF = "s = ReduceSum<keepdims = 0>(x)  c = Cast<to = 9>(s)  y = If(c) <then_branch = t () => (float[N,4] p) { p = %s(x) }, else_branch = e () => (float[N,4] q) { q = %s(x) }>"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (graph("y = Elu(x)"), graph("y = Elu<alpha = 2.0>(x)")),
        (graph("y = Softmax(x)", opset=11), graph("y = Softmax(x)", opset=13)),
        (graph("a = Abs(x)  y = Sub(a, x)"), graph("a = Abs(x)  y = Sub(x, a)")),
        (graph("y = Add(x, k)", "float k = {0}"), graph("y = Add(x, k)", "float k = {-0.0}")),
        (graph(IF % ("Abs", "Neg")), graph(IF % ("Neg", "Abs"))),
        (graph("y = Identity(x)"), graph("y = Relu(x)")),
        (graph("y = Relu(x)"), graph("y = Identity(x)")),
        (
            graph("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"),
            graph("a = RandomNormalLike(x)  y = Sub(a, a)"),
        ),
    ],
)
def test_what_may_alter_a_value_is_a_region_and_never_proved(before, after):
    (change,) = (change for change in diff(before, after).changes if not change.proof)
    assert change.results == (("y", "y"),)
    assert change.before or change.after


def test_a_removed_node_is_placed_at_its_own_result():
    assert unproved(graph("r = Relu(x)  y = Sin(r)"), graph("y = Sin(x)")) == ["Relu → nothing at 'r'"]


def test_a_region_grows_over_its_readers():
    text = "h = Add(x, k)  s = Softmax(h)  y = Neg(s)"
    pair = diff(graph(text, "float k = {1}"), graph(text, "float k = {2}"))
    grown = pair.grown(*pair.changes, downstream=1)
    assert ([node.op_type for node in grown.before], grown.results) == (["Add", "Softmax"], (("s", "s"),))


def test_a_fold_is_one_change_even_if_it_keeps_the_first_nodes_name():
    original = graph("m = Mul(x, a)  s = Mul(m, b)  y = Relu(s)", "float a = {3}, float b = {7}")
    folded = graph("m = Mul(x, c)  y = Relu(m)", "float c = {21}")
    assert [change.results for change in diff(original, folded).changes if change.results] == [(("s", "m"),)]
