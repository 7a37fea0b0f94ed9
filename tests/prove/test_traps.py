"""Pairs that a careless rule would prove."""

import numpy as np
import pytest
from adversary import is_valid, proof_of
from onnx import TensorProto, helper
from support import model

OLD = '<ir_version: 3, opset_import: ["" : 8]> '
BRANCHES = "If(c) <then_branch = t () => (%s) %s, else_branch = e () => (%s) %s>"


def variants(text, before, after):
    return model(text % before), model(text % after)


def bodies(header, before, after):
    return variants(header + " { %s }", before, after)


def weight_listed_as_an_input_of_its_branch():
    text = OLD + "g (bool c, float[2] x) => (float[2] y) { y = %s }"
    pair = [
        model(text % (BRANCHES % ("float[2] p", "{ p = Mul(x, k) }", "float[2] q", "{ q = Neg(x) }"))) for _ in "ab"
    ]
    for proto, factor in zip(pair, (2, 3), strict=True):
        branch = proto.graph.node[0].attribute[0].g
        branch.initializer.append(helper.make_tensor("k", TensorProto.FLOAT, [1], [factor]))
        branch.input.append(helper.make_tensor_value_info("k", TensorProto.FLOAT, [1]))
    return pair


def sparse_default_dropped():
    pair = bodies("g (float[2] x, float[2] k) => (float[2] y)", "y = Mul(x, k)", "y = Mul(k, x)")
    values, indices = helper.make_tensor("k", 1, [1], [2]), helper.make_tensor("i", 7, [1], [0])
    pair[0].graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    return pair


MASKED = "g (float[2] x, float[2] s, float[2] t) => (float[2] y) <float[2] m = {0, -inf}>"
SIZED = "g (float[N] x) => (int64[1] y) <int64[1] two = {2}>"


def with_a_function(imports, call, function):
    return model(f"<ir_version: 10, opset_import: [{imports}]> {call} {function}")


def with_infinity_at_the_end(body):
    mask = np.zeros(5000, np.float32)
    mask[-1] = -np.inf
    return model(f"g (float[5000] x) => (float[5000] y) {{ {body} }}", m=mask)


ROWS = "g (float[N,2] x) => (float[?,?] y) <int64[1] v = {0}, int64 s = {0}, int64[4] p = {0, 1, 2, 0}>"
LINE = "g (float[1,1,L] x) => (float[1,1,?] y) <float[1,1,2] w = {0.5, 0.5}, float[1] u = {1}, float[1] o = {0}>"
LENGTH = "g (bool[N] x) => (int64[1] y) <int64[1] k = {4294967296}, float d = {49}, float r = {0.020408163}>"
SQUARED = "n = Shape(x)  q = Mul(n, n)  "
# A form of a node that its kernel refuses, or reads in another way.
FORMS = {
    "blank axes": bodies("g (float[2,1] x) => (float[2] y)", "y = Squeeze(x)", 'y = Squeeze(x, "")'),
    "scalar axes": bodies(ROWS, "y = ReduceMax(x, v)", "y = ReduceMax(x, s)"),
    "empty axes": bodies(ROWS, "y = Pad(x, p)", "e = Shape<start = 5>(x)  y = Pad(x, p, , e)"),
    "an empty permutation": variants(
        "g (float[3,2] x) => (int64[1] y) <int64[1] s = {-1}> { t = %s(x)  r = Reshape(t, s)  y = ArgMax(r) }",
        "Transpose",
        "Transpose<perm: ints = []>",
    ),
    "a pool over four axes": bodies(
        "g (float[1,1,3,1,2,2] x) => (float[1,1,1,1,1,1] y)",
        "y = GlobalAveragePool(x)",
        "y = AveragePool<kernel_shape = [3, 1, 2, 2]>(x)",
    ),
    "a pool on an empty axis": bodies(
        LINE,
        "y = Conv<pads = [1, 1]>(x, w)",
        "y = AveragePool<kernel_shape = [2], pads = [1, 1], count_include_pad = 1>(x)",
    ),
    "a convolution on an axis short of its window": bodies(
        LINE, "y = AveragePool<kernel_shape = [2]>(x)", "y = Conv(x, w)"
    ),
    "a layer normalization of nothing": bodies(
        LINE,
        "y = InstanceNormalization(x, u, o)",
        "n = Shape<start = 2>(x)  g = Expand(u, n)  y = LayerNormalization(x, g)",
    ),
    "a mean of nothing": bodies(
        ROWS, "y = ReduceMean(x, v)", "t = ReduceSum(x, v)  n = Shape<end = 1>(x)  f = Cast<to = 1>(n)  y = Div(t, f)"
    ),
    "a normalization in its scale's type": variants(
        "g (float16[N,2] x) => (float[N,2] y) <float[2] g = {1, 70000}> { n = SimplifiedLayerNormalization(x, g)  %s }",
        "h = Cast<to = 10>(n)  y = Cast<to = 1>(h)",
        "y = Identity(n)",
    ),
}
# What algebra takes for granted.
PREMISES = {
    "an infinity at the end of a weight": tuple(
        map(with_infinity_at_the_end, ("y = Add(x, m)", "a = Add(x, m)  b = Sub(a, m)  y = Add(b, m)"))
    ),
    "an infinity that a large fold makes": tuple(
        model(f"g (float[5000] x) => (float[5000] y) {{ m = Log(k)  {body} }}", k=np.arange(5000, dtype=np.float32))
        for body in ("y = Add(x, m)", "a = Add(x, m)  b = Sub(a, m)  y = Add(b, m)")
    ),
    "a shared operand that is not finite": variants(
        "g (float[N] x) => (float[N] y) { l = Log(x)  %s }", "y = Exp(l)", "t = Add(l, l)  d = Sub(t, l)  y = Exp(d)"
    ),
    "a rounding trick at a small scale": bodies(
        "g (float[N] x) => (float[N] y) <float a = {0.0000152587890625}, float b = {65536}, float k = {192}>",
        "s = Mul(x, a)  t = Add(s, k)  u = Sub(t, k)  y = Mul(u, b)",
        "y = Identity(x)",
    ),
    "a product of sizes that overflows": bodies(
        LENGTH, SQUARED + "y = Identity(q)", SQUARED + "m = Mul(q, k)  y = Div(m, k)"
    ),
    "a reduction of sizes that overflows": bodies(
        LENGTH, SQUARED + "y = Identity(q)", SQUARED + "c = Concat<axis = 0>(k, q)  m = ReduceProd(c)  y = Div(m, k)"
    ),
    "a rounding that becomes a size": variants(
        LENGTH + " { n = Shape(x)  f = Cast<to = 1>(n)  q = %s  y = Cast<to = 7>(q) }", "Div(f, d)", "Mul(f, r)"
    ),
    "an index that is read from another formula": variants(
        LENGTH
        + " { n = Shape(x)  f = Cast<to = 1>(n)  a = Div(f, d)  b = Mul(f, r)  i = Cast<to = 7>(%s)  c = Ceil(a)  e = Ceil(b)  t = Add(c, e)  o = Expand(t, i)  y = Shape(o) }",
        "a",
        "b",
    ),
    "an index whose name the other branch gives a float": tuple(
        model(
            "g (bool c, float[1] x) => (float[1] y) <float d = {49}, float r = {0.020408163}, float[2] k = {3, 5}> { y = %s }"
            % (
                BRANCHES
                % (
                    "float[1] p",
                    "{ q = " + quotient + "  u = Cast<to = 7>(q)  p = Gather(k, u) }",
                    "float[1] o",
                    "{ u = Sin(x)  o = Cos(u) }",
                )
            )
        )
        for quotient in ("Div(x, d)", "Mul(x, r)")
    ),
    "a function of a fill that depends on the kernel's loop": bodies(
        "g (float[N] x) => (float[N] y)",
        "n = Shape(x)  f = ConstantOfShape(n)  g = Neg(f)  m = Max(f, g)  y = Reciprocal(m)",
        "n = Shape(x)  y = ConstantOfShape<value = float[1] {-inf}>(n)",
    ),
    "a mean of nothing beside another": variants(
        "g (float[N] x) => (float[1] y, float[1] z) { z = ReduceMean(x)  %s }",
        "y = ReduceMean(x)",
        "t = ReduceSum(x)  n = Shape(x)  f = Cast<to = 1>(n)  y = Div(t, f)",
    ),
    "heads in groups": variants(
        '<ir_version: 10, opset_import: ["" : 23]> g (float[1,H,2,2] q, float[1,2,2,2] k) => (float[1,H,2,2] y, int64[1] n) { y = Attention(q, k, k)  n = Shape<start = 1, end = 2>(%s) }',
        "q",
        "k",
    ),
    "a length that goes through float32": bodies(
        "g (uint8[N] x) => (int64[1] y) <float[1] k = {1}>", "r = Resize(x, , k)  y = Shape(r)", "y = Shape(x)"
    ),
}
TURNS = "g (int64 n, bool go, float[3] x) => (float[?,?] y) { y = Loop(n, go) <body = b (int64 i, %s c) => (bool d, float[?] r) { d = Constant<value = bool {1}>()  %s }> }"
POOLED = "g (float[1,16,3,3] x) => (float[1,16,1,1] y) { y = %sGlobalAveragePool(x) }"
# What the runtime makes of opsets, functions and declarations.
RESOLVED = {
    "an opset that only a function imports": (
        model(
            '<ir_version: 10, opset_import: ["" : 12]> g (float[2,2,2] x) => (float[2,2,2] y) { y = LogSoftmax<axis = 0>(x) }'
        ),
        with_a_function(
            '"own" : 1',
            "g (float[2,2,2] x) => (float[2,2,2] y) { y = own.f(x) }",
            '<domain: "own", opset_import: ["" : 13]> f (a) => (b) { b = LogSoftmax<axis = 0>(a) }',
        ),
    ),
    "a function with the name of a kernel": (
        model(POOLED % ""),
        with_a_function(
            '"" : 21, "com.microsoft.nchwc" : 1',
            POOLED % "com.microsoft.nchwc.",
            '<domain: "com.microsoft.nchwc", opset_import: ["" : 21]> GlobalAveragePool (a) => (b) { b = GlobalAveragePool(a) }',
        ),
    ),
    "a length declared in a branch": tuple(
        model(
            "g (bool c, float[N] x) => (float[?] y) { y = %s }"
            % (BRANCHES % (f"{t} p", "{ p = Sin(x) }", f"{t} q", "{ q = Cos(x) }"))
        )
        for t in ("float[N]", "float[2]")
    ),
    "a length declared in a sequence": variants(
        "g (float[N] x) => (float[?] y) <int64 i = {0}%s> { s = SequenceConstruct(x)  e = SequenceAt(s, i)  y = Sin(e) }",
        "",
        ", seq(float[2]) s",
    ),
    "a declaration that rests on another": variants(
        "g (float[N] x) => (float[2] p, float[?] y) %s { p = Cos(x)  s = Sin(x)  y = Abs(s) }", "", "<float[2] s>"
    ),
    "two dimensions named by a question mark": variants(
        "g (%s) => (float[?] y) { a = Sin(x)  b = Sin(z)  y = Concat<axis = 0>(a, b) }",
        "float[N] x, float[M] z",
        'float["?"] x, float["?"] z',
    ),
    "a name like one that equiv makes up": bodies(
        'g (float[?] a, float["a[0]"] b) => (int64 y)', "y = Size(a)", "y = Size(b)"
    ),
    "the declared rank of a loop's condition": tuple(
        model(TURNS.replace("n, go", 'n, ""') % (kind, "s = Shape(c)  k = Size(s)  f = Cast<to = 1>(k)  r = Add(x, f)"))
        for kind in ("bool", "bool[1]")
    ),
    "a stack of no turns behind a fused operator": tuple(
        model('<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> ' + TURNS % ("bool", body))
        for body in (
            "r = com.microsoft.QuickGelu(x)",
            "e = com.microsoft.QuickGelu(x)  s = Shape(x)  a = Abs(s)  r = Reshape(e, a)",
        )
    ),
}
TRAPS = {
    "a pool that pads for itself refuses an empty axis": bodies(
        "g (float[N,2,L] x) => (float[N,2,K] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}>",
        "p = Pad(x, pads)  y = AveragePool<kernel_shape = [3]>(p)",
        "y = AveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = 1>(x)",
    ),
    "a branch's weight that is listed as its input": weight_listed_as_an_input_of_its_branch(),
    "a sparse default dropped": sparse_default_dropped(),
    "a loop's counter returned without a copy": variants(
        "g (int64 n, bool go) => (int64[?] y) { y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, int64 %s) "
        "{ d = Identity(c)  %s }> }",
        ("j", "j = Identity(i)"),
        ("i", ""),
    ),
    "one result returned twice": variants(
        "g (bool c, float[2] x) => (float[2] y, float[2] z) { y, z = "
        + BRANCHES
        % ("float[2] p, float[2] %s", "{ p = Sin(x)  %s }", "float[2] q, float[2] u", "{ q = Neg(x)  u = Abs(x) }")
        + " }",
        ("r", "r = Identity(p)"),
        ("p", ""),
    ),
    "a branch's weight that hides an outer name": variants(
        "g (bool c, float[2] x) => (float[2] y) { k = Neg(x)  y = "
        + BRANCHES % ("float[2] p", "<float[2] %s = {5, 6}> { p = Mul(x, %s) }", "float[2] q", "{ q = Abs(k) }")
        + " }",
        ("w", "w"),
        ("k", "k"),
    ),
    "a slice declared as long as its source": variants(
        "g (float[N] x) => (float[?] y) <int64[1] s = {0}, int64[1] e = {2}%s> { a = Slice(x, s, e)  y = Neg(a) }",
        "",
        ", float[N] a",
    ),
    "two inputs that broadcast declared alike": variants(
        "g (float[N] x, float[M] w) => (float[?] y) <float[%s] a> { a = Neg(w)  y = Add(x, a) }", "M", "N"
    ),
    "a slope that may widen its operand": variants(
        "g (float[N] x) => (float[?] y) <float[2] k = {1, 2}%s> { a = Neg(x)  b = PRelu(a, k)  y = Abs(b) }",
        "",
        ", float[N] b",
    ),
    "the shape of a stack of no turns": variants(
        "g (int64 n, bool go, float[2,3] x) => (float[?,?,?] y) { y = Loop(n, go) <body = b (int64 i, bool c) => "
        "(bool d, float[?,?] r) { d = Identity(c)  %s }> }",
        "s = Shape(x)  a = Abs(s)  r = Reshape(x, a)",
        "r = Identity(x)",
    ),
    "a large element beside one that cancels": bodies(
        "g (float[2] x) => (float[2] y) <float[2] a = {1e6, 1e6}, float[2] b = {-1e6, 0}, float[2] c = {0.2, 1e6}>",
        "p = Mul(x, a)  q = Mul(x, b)  y = Add(p, q)",
        "y = Mul(x, c)",
    ),
    "a large element beside one that rounds": bodies(
        "g (float[2] x) => (float[2] y) <float[2] a = {12582912, 1e7}, float[2] b = {12582912, 0}, float[2] c = {0, 1e7}>",
        "p = Add(x, a)  y = Sub(p, b)",
        "y = Add(x, c)",
    ),
    "a factor taken out of an empty sum": bodies(
        "g (float[N] x) => (float[1] y)",
        "n = Size(x)  f = Cast<to = 1>(n)  d = Div(x, f)  y = ReduceSum(d)",
        "n = Size(x)  f = Cast<to = 1>(n)  d = ReduceSum(x)  y = Div(d, f)",
    ),
    "an infinite mask taken away": bodies(MASKED, "y = Add(x, m)", "a = Add(x, m)  b = Add(a, m)  y = Sub(b, m)"),
    "an infinite mask distributed": bodies(
        MASKED, "d = Sub(s, t)  y = Mul(m, d)", "a = Mul(m, s)  b = Mul(m, t)  y = Sub(a, b)"
    ),
    "a clip that tames a division by zero": bodies(
        "g (float[2] x) => (float[2] y) <float zero = {0}, float low = {-1}, float high = {1}>",
        "d = Div(x, zero)  r = Round(d)  c = Clip(r, low, high)  y = Mul(c, zero)",
        "d = Div(x, zero)  r = Round(d)  y = Mul(r, zero)",
    ),
    "a fused kernel that refuses a scalar": bodies(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> g (float x) => (float y)',
        'y = Gelu<approximate = "tanh">(x)',
        "y = com.microsoft.FastGelu(x)",
    ),
    "a cast that the runtime leaves unwritten": bodies(
        "g () => (float y) <float16 c = {0}>", "y = Cast<to = 1>(c)", "y = Cast<to = 1, saturate = 2>(c)"
    ),
    "a size that does not fit 32 bits": bodies(
        SIZED,
        "n = Shape(x)  m = Mul(n, n)  y = Div(m, two)",
        "n = Shape(x)  m = Mul(n, n)  h = Div(m, two)  c = Cast<to = 6>(h)  y = Cast<to = 7>(c)",
    ),
    "a size that does not fit 64 bits": bodies(
        SIZED,
        "s = Shape(x)  n = Add(s, two)  y = Mul(n, n)",
        "s = Shape(x)  n = Add(s, two)  m = Mul(n, n)  f = Mul(m, m)  y = Div(f, m)",
    ),
    "a size that does not fit float32": bodies(
        "g (float[N] x) => (int64[1] y) <float[1] k = {3}, int64[1] three = {3}>",
        "r = Resize(x, , k)  y = Shape(r)",
        "n = Shape(x)  y = Mul(n, three)",
    ),
    **FORMS,
    **PREMISES,
    **RESOLVED,
}


@pytest.mark.parametrize("pair", TRAPS.values(), ids=TRAPS)
def test_a_trap_is_not_proved(pair):
    assert is_valid(*pair)
    assert proof_of(*pair).claim is None


@pytest.mark.parametrize("name", ["a loop's counter returned without a copy", "one result returned twice"])
def test_a_copy_that_the_runtime_needs_is_not_proved_idle(name):
    assert [found.claim for change, found in proof_of(*TRAPS[name]).changes.items() if change.results] == [None]


def test_half_precision_is_not_exact_across_opsets():
    text = '<ir_version: 8, opset_import: ["" : %d]> g (float16[3] x) => (float16[3] y) <float16 top = {1}> { y = Clip(x, , top) }'
    assert proof_of(*variants(text, 17, 11)).claim == "real"


def test_an_operator_that_gained_a_function_body_is_not_exactly_its_former_self():
    text = (
        '<ir_version: 8, opset_import: ["" : %d]> g (float16[3] x) => (float16[3] y) { y = LeakyRelu<alpha = 0.0>(x) }'
    )
    assert proof_of(*variants(text, 17, 9)).claim == "real"
