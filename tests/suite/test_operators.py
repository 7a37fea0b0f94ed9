"""Which unknown operators excuse a rewrite, and which are its mistake."""

from pathlib import Path

import pytest
from support import model

from equiv.graph.model import Model
from equiv.runtime.providers import Runtime
from equiv.suite.operators import unrunnable_operators
from equiv.suite.reasons import Reason


def with_node(node):
    header = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1, "my.domain" : 1]>'
    return Model(model(f"{header} g (float[1,2,2,2] x, float[2] k) => (float[1,2,2,2] y) {{ y = {node} }}"), Path())


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("my.domain.Relu(x)", Reason.PLACEHOLDER),
        ("ReluPlus(x)", Reason.PLACEHOLDER),
        ("com.microsoft.GroupNorm<groups = 1, activation = 0>(x, k, k)", Reason.NO_KERNEL),
        ("com.microsoft.GroupNorm(x)", None),
        ("not.imported.Relu(x)", None),
        ("Gelu(x)", None),
        ("FusedMatMul(x, x)", None),
        ("Matmul(x, x)", None),
        ("Mull(x, x)", None),
        ("LayerNorm(x, k)", None),
        ("Abs(x)", None),
    ],
)
def test_only_what_was_never_meant_to_run_here_is_excused(node, reason):
    found = unrunnable_operators(with_node("Relu(x)"), with_node(node), Runtime())
    assert (found and found[0]) == reason
