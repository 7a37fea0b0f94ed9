"""The analysis against ONNX Runtime: no kernel's result leaves the interval claimed for it."""

import math
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest
from equiv.passes._ranges import Ranges

from equiv.ops import RECORDS
from equiv.ops.interval import Interval

RULES = [name for name, record in RECORDS.items() if record.bounds]

CONSTANTS = """float two = {2}, int64[1] one = {1}, int64[1] last = {-1}, int64 axis = {2}, int64[3] ones = {1,1,1},
    int64[6] pads = {0,0,1,0,0,1}, int64[1,1,1] index = {0}, bool[1] yes = {1}, int8 zero = {-3}"""

#: How to call each operator that takes more than one tensor. Two of shape [1,1,N] are at hand, a and b.
CALLS = {
    **{op: f"y = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "CastLike")},
    "Mod": "k = Constant<value_int = 7>()  i = Cast<to = 7>(a)  y = Mod(i, k)",
    **{op: f"y = {op}(a, b)" for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    **{op: f"y = {op}<kernel_shape = [3], pads = [1, 1]>(a)" for op in ("MaxPool", "AveragePool", "LpPool")},
    **{op: f"y = {op}(a, one)" for op in ("Squeeze", "Unsqueeze", "Expand")},
    **{op: f"y = {op}(a, index)" for op in ("Gather", "GatherElements", "GatherND")},
    **{op: f"u = Unsqueeze(a, one)  y = {op}<blocksize = 1>(u)" for op in ("DepthToSpace", "SpaceToDepth")},
    "Sum": "y = Sum(a, b, a)",
    "Pow": "y = Pow(a, two)",
    "Clip": "m = GlobalMaxPool(b)  s = Squeeze(m)  y = Clip(a, s, two)",
    "Concat": "y = Concat<axis = 0>(a, b)",
    "Where": "c = Less(a, b)  y = Where(c, a, b)",
    "Pad": "y = Pad(a, pads, two)",
    "Reshape": "y = Reshape(a, last)",
    "Tile": "y = Tile(a, ones)",
    "Slice": "y = Slice(a, one, last, last)",
    "Split": "u, y = Split<axis = 2, num_outputs = 2>(a)",
    "TopK": "y, i = TopK(a, one)",
    "Compress": "y = Compress<axis = 0>(a, yes)",
    "ReverseSequence": "y = ReverseSequence(a, one)",
    "CumSum": "y = CumSum(a, axis)",
    "Cast": "h = Cast<to = 10>(a)  y = Cast<to = 1>(h)",
    "DequantizeLinear": "q = QuantizeLinear(a, two, zero)  y = DequantizeLinear(q, two, zero)",
}
DOMAINS = [((-3e38, 3e38), (-3e38, 3e38)), ((0, 20), (0.1, 0.7)), ((-20, -0.3), (1e-30, 1e30)), ((-1.7, 0.3), (-7, -3))]


def analysed(nodes, constants=CONSTANTS, inputs="float[1,1,N] x, float[1,1,N] z"):
    model = ir.from_onnx_text(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({inputs}) => (y) <{constants}> {{{nodes}}}'
    )
    return model, Ranges(model)


def samples(rng, lo, hi):
    # Sigmoid and Tanh overshoot between 8 and 18.
    wide = np.logspace(-44, 38, 1000)
    values = np.concatenate([np.linspace(-20, 20, 40_000), wide, -wide, np.linspace(lo, hi, 1000)])
    return rng.permutation(values).astype(np.float32).reshape(1, 1, -1)


@pytest.mark.parametrize("op_type", sorted(RULES))
def test_kernels_stay_inside(op_type):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    rng = np.random.default_rng(0)
    for a, b in DOMAINS:
        bounds = ", ".join(f"float k{n} = {{{bound}}}" for n, bound in enumerate(a + b))
        nodes = "a = Clip(x, k0, k1)  b = Clip(z, k2, k3)  " + CALLS.get(op_type, f"y = {op_type}(a)")
        model, ranges = analysed(nodes, f"{CONSTANTS}, {bounds}")
        output = model.graph.outputs[0]
        claimed, output.dtype = ranges.of(output), ranges.dtype(output)
        session = ort.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
        [y] = session.run(None, {"x": samples(rng, *a), "z": samples(rng, *b)})
        y = y.astype(np.float64)
        assert not ((y < claimed.lo) | (y > claimed.hi)).any(), (a, b, claimed, np.nanmin(y), np.nanmax(y))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Neg(x)", Interval()),
        ("y = Relu(x)", Interval(0, math.inf)),
        ("r = Relu(x)  y = Min(r, two)", Interval(0, 2)),
        ("y = Sqrt(x)", Interval(0, math.inf, nan=True)),
        ("r = Abs(x)  y = Sqrt(r)", Interval(0, math.inf)),
        ("r = Log(x)  m = MatMul(r, z)  y = HardSigmoid(m)", Interval(0, 1, nan=True)),
        ("y = Less(x, z)", Interval(0, 1)),
        ("y = QuantizeLinear(x, two)", Interval(0, 255)),
        ("y = Shape(x)", Interval(0, 2**63 - 1)),
        ("y = Add(zero, zero)", Interval(-6, -6)),
        ("k = Constant<value_ints = [3, -4]>()  y = Identity(k)", Interval(-4, 3)),
        ("k = Constant<value_int = 200>()  y = Cast<to = 3>(k)", Interval(-128, 127)),
        ('y = Constant<value_strings = ["a"]>()', Interval()),
        ("y = Constant<value = float[0] {}>()", Interval()),
    ],
)
def test_exact_intervals(nodes, expected):
    model, ranges = analysed(nodes)
    assert ranges.of(model.graph.outputs[0]) == expected


def test_half_precision_overflows_early():
    model, ranges = analysed("c = Clip(x, two, big)  y = Cast<to = 10>(c)", "float two = {2}, float big = {70000}")
    assert ranges.of(model.graph.outputs[0]).hi == math.inf
