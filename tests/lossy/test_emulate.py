"""The rewrites that make the CPU compute what a converted model declares."""

from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import inputs, outputs
from equiv.lossy import emulate
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session


def parsed(text, **weights):
    return Model(model(text, **weights), Path())


def result_of(source, **feeds):
    return Session(source, Runtime(), "model").run(feeds)["y"]


def test_a_converted_interface_gets_the_originals_types():
    text = "g (TYPE[N] x, int64[N] i) => (TYPE[N] y) { y = Gather(x, i) }"
    original, half = (parsed(text.replace("TYPE", name)) for name in ("float", "float16"))
    adapted = emulate.with_interface_of(original, half)
    assert (inputs(adapted.proto), outputs(adapted.proto)) == (inputs(original.proto), outputs(original.proto))
    assert result_of(adapted, x=np.float32([0.1]), i=np.array([0])) == np.float32(np.float16(0.1))
    assert emulate.with_interface_of(original, original) is original


def test_a_default_becomes_a_constant_unless_it_is_fed():
    source = parsed("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    assert [port.name for port in inputs(emulate.without_defaults(source, ()).proto)] == ["x"]
    assert emulate.without_defaults(source, {"w"}) is source


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(x, x)  y = Sqrt(s)",
        """c = Constant<value = bool {1}>()  y = If(c) <then_branch = a () => (float16[1] p) { s = Mul(x, x)  p = Sqrt(s) },
        else_branch = b () => (float16[1] q) { q = Abs(x) }>""",
    ],
    ids=["plain", "in a branch"],
)
def test_float16_overflows_between_two_nodes(body):
    rounded = emulate.rounded_after_each_node(Graph(parsed(f"g (float16[1] x) => (float16[1] y) {{ {body} }}")))
    assert [result_of(rounded, x=np.float16([size])).item() for size in (200, 300)] == [200, np.inf]


@pytest.mark.parametrize(("opset", "attributes"), [(21, ""), (23, ""), (23, "<precision=1>")])
def test_a_quantizer_divides_as_it_did_before_its_scale_was_widened(opset, attributes):
    source = parsed(
        f"""<ir_version: 10, opset_import: ["" : {opset}]> g (float16[N] x) => (int16[N] y) {{
        y = QuantizeLinear{attributes}(x, s, z) }}""",
        s=np.float16(1 / 5003),
        z=np.int16(0),
    )
    x = normal(500, dtype=np.float16)
    np.testing.assert_array_equal(
        result_of(emulate.rounded_after_each_node(Graph(source)), x=x), result_of(source, x=x)
    )
