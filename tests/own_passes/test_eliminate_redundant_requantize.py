import pytest
from equiv.passes.eliminate_redundant_requantize import EliminateRedundantRequantize

from equiv.testing import assert_pass_does_not_fire, assert_pass_preserves

PER_TENSOR = "float s = {0.3}, int8 z = {-5}"
PER_AXIS = "float[2] s = {0.3, 7}, int8[2] z = {-5, 100}"


def graph(constants=PER_TENSOR, down="(x, s, z)", up="(t, s, z)", x="int8", y=None, inputs="", outputs="", opset=21):
    return f"""
    <ir_version: 10, opset_import: ["" : {opset}, "other" : 1]>
    g ({x}[2,2,200] x {inputs}) => ({y or x}[2,2,200] y {outputs}) <{constants}> {{
        t = DequantizeLinear{down}
        y = QuantizeLinear{up}
    }}"""


REDUNDANT = {
    "per tensor": graph(),
    "opset 10": graph(opset=10),
    "equal copies": graph(PER_TENSOR + ", float s2 = {0.3}, int8 z2 = {-5}", up="(t, s2, z2)"),
    "per axis": graph(PER_AXIS, up="<axis = 1>(t, s, z)"),
    "uint8 without zero points": graph(down="(x, s)", up="(t, s)", x="uint8"),
    "omitted zero point is zero": graph("float s = {0.3}, int8 z = {0}", down="(x, s)"),
    "output_dtype": graph(down="(x, s)", up="<output_dtype = 3>(t, s)"),
    "uint16": graph("float s = {0.3}, uint16 z = {65535}", x="uint16"),
    "values have another reader": graph(outputs=", float[2,2,200] t"),
    "type known only from the producer": graph(down="(q, s, z)", x="float", y="int8").replace(
        "t = ", "q = QuantizeLinear(x, s, z)  t = "
    ),
}

REFUSALS = {
    "other scale": graph(PER_TENSOR + ", float s2 = {0.30001}", up="(t, s2, z)"),
    "other zero point": graph(PER_TENSOR + ", int8 z2 = {-4}", up="(t, s, z2)"),
    "other type": graph("float s = {0.3}, int8 z = {5}, uint8 z2 = {5}", up="(t, s, z2)", y="uint8"),
    "int8 comes back as uint8": graph(down="(x, s)", up="(t, s)", y="uint8"),
    "other axis": graph(PER_AXIS, up="<axis = 0>(t, s, z)"),
    "scale is a default": graph(inputs=", float s"),
    "zero point is a default": graph(inputs=", int8 z"),
    "zero scale": graph("float s = {0}, int8 z = {0}"),
    "negative scale": graph("float s = {-1}, int8 z = {0}"),
    "tiny scale": graph("float s = {1e-38}, int8 z = {0}"),
    "huge scale": graph("float s = {1e37}, int8 z = {0}"),
    "half precision": graph("float16 s = {13517}, int16 z = {0}", x="int16"),
    "half-precision division": graph(up="<precision = 10>(t, s, z)", opset=23),
    "half-precision values": graph(down="<output_dtype = 10>(x, s, z)", opset=23),
    "4 bits": graph(down="(x, s)", up="<output_dtype = 22>(t, s)", x="int4"),
    "blocked": graph(
        "float[2,2,1] s = {1, 2, 3, 4}",
        down="<axis = 2, block_size = 200>(x, s)",
        up="<axis = 2, block_size = 200>(t, s)",
        x="uint8",
    ),
    "DequantizeLinear of another domain": graph().replace("= Dequantize", "= other.Dequantize"),
    "QuantizeLinear of another domain": graph().replace("= Quantize", "= other.Quantize"),
    "the opposite order": f"""
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[N] x) => (float[N] y) <{PER_TENSOR}> {{
            q = QuantizeLinear(x, s, z)
            y = DequantizeLinear(q, s, z)
        }}""",
}


@pytest.mark.parametrize("case", REDUNDANT)
def test_fires(case):
    assert_pass_preserves(EliminateRedundantRequantize(), REDUNDANT[case])


@pytest.mark.parametrize("case", REFUSALS)
def test_refuses(case):
    assert_pass_does_not_fire(EliminateRedundantRequantize(), REFUSALS[case])
