"""Takes one node to each boundary of what its rule covers, and just past it."""

import contextlib
import math
import random
from itertools import chain

import numpy as np
from damage import copied
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper
from support import model, normal

from equiv.fuzz.generate import generate
from equiv.graph.cut import forget_shapes
from equiv.graph.walk import opset, set_attribute
from equiv.ops import record_of
from equiv.ops.call import op, signature
from equiv.ops.cover import NEWEST_VERSION, OLDEST_OPSET, PLAIN, RANKS

TYPES = (*PLAIN, TensorProto.STRING)
_MICROSOFT = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>'
_MOST_ELEMENTS = 2**12  # of an input, so that many axes stay cheap

_BYTES = np.arange(12, dtype=np.uint8).reshape(4, 3)
_SCALE, _ZERO_POINT = np.array(0.5, np.float32), np.array(3, np.uint8)
FUSED = [
    ("float[N,S,4] x", "y = com.microsoft.Gelu(x)", {}),
    ("float[N,S,4] x", "y = com.microsoft.QuickGelu(x)", {}),
    ("float[N,S,4] x", "y = com.microsoft.QuickGelu<alpha = 0.5>(x)", {}),
    ("float[N,S,4] x", "y = com.microsoft.BiasGelu(x, b)", {"b": (4,)}),
    ("float[N,S,4] x", "y = com.microsoft.FastGelu(x, b)", {"b": (4,)}),
    ("float[N,S,4] x", "y = SimplifiedLayerNormalization<epsilon = 0.5>(x, g)", {"g": (4,)}),
    (
        "float[N,S,4] x, float[N,S,4] s",
        "y, , , t = com.microsoft.SkipLayerNormalization<epsilon = 0.5>(x, s, g, b, c)",
        dict.fromkeys("gbc", (4,)),
    ),
    (
        "float[N,4] x, float[N,4] s",
        "y, , , t = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, b)",
        dict.fromkeys("gb", (4,)),
    ),
    ("float[N,2,4] x, float[N,3,4] z", "y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.3>(x, z)", {}),
    (
        "float[S,N,4] x, float[K,N,4] z",
        "y = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, z)",
        {},
    ),
    ("float[2,3,N,4] x, float[3,N,2,K] z", "y = com.microsoft.FusedMatMul<transBatchA = 1, transA = 1>(x, z)", {}),
    (
        "float[N,4] x",
        'y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, beta = 0.5>(x, w, b)',
        {"w": (4, 3), "b": (3,)},
    ),
    (
        "float[4,N] x",
        'y = com.microsoft.FusedGemm<activation = "HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4, transA = 1>(x, w)',
        {"w": (4, 3)},
    ),
    (
        "float[N,2,H] x, float[N,4,H] z",
        'y = com.microsoft.FusedConv<activation = "Relu", group = 2, pads = [1, 1]>(x, w, b, z)',
        {"w": (4, 1, 3), "b": (4,)},
    ),
    (
        "float[N,2,5] x",
        'y = com.microsoft.FusedConv<activation = "Clip", activation_params = [-0.5, 1.0], strides = [2]>(x, w)',
        {"w": (3, 2, 2)},
    ),
    ("float[N,2,5] x", 'y = com.microsoft.FusedConv<activation = "Sigmoid", dilations = [2]>(x, w)', {"w": (3, 2, 2)}),
    ("float[N,3] x", "y = Swish<alpha = 0.7>(x)", {}),
    ("float[N,S,3] x", "y = com.microsoft.Attention<num_heads = 2>(x, w, b)", {"w": (3, 12), "b": (12,)}),
    (
        "float[N,S,3] x, bool[N,S] k, float[1,2,S,S] a",
        "m = Cast<to = 6>(k)  y = com.microsoft.Attention<num_heads = 2, scale = 0.3, mask_filter_value = -2.0, qkv_hidden_sizes = [4, 4, 6]>(x, w, b, m, , a)",
        {"w": (3, 14), "b": (14,)},
    ),
    (
        "float[2,3,4] x",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b, m)",
        {"w": (4, 12), "b": (12,), "m": np.array([3, 3], np.int32)},
    ),
    (
        "float[N,S,4] x, float[N,T,4] k, float[N,T,6] v, bool[N,T] c, float[N,2,S,T] a",
        "m = Cast<to = 6>(c)  y = com.microsoft.MultiHeadAttention<num_heads = 2, mask_filter_value = -2.0>(x, k, v, b, m, a)",
        {"b": (14,)},
    ),
    (
        "float[N,S,4] x, float[N,S,4] k, float[N,S,4] v, float[N,2,P,2] c, float[N,2,P,2] d",
        "y, p, q = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.3>(x, k, v, b, , , c, d)",
        {"b": (12,)},
    ),
    (
        "float[N,S,4] x, float[N,S,4] k, float[N,S,4] v",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, k, v)",
        {},
    ),
    ("float[N,2,S,4] x, float[N,2,T,4] k, float[N,2,T,3] v", "y = Attention<scale = 0.3>(x, k, v)", {}),
    ("float[N,S,4] x, float[N,T,4] k, float[N,T,6] v", "y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, k, v)", {}),
    (
        "float[1] unread",
        "y, n, t = com.microsoft.EmbedLayerNormalization<epsilon = 0.5>(i, s, w, p, e, g, b, m)",
        {"w": (5, 4), "p": (3, 4), "e": (2, 4), "g": (4,), "b": (4,)}
        | {name: np.array([ids], np.int32) for name, ids in (("i", [1, 3]), ("s", [0, 1]), ("m", [1, 1]))},
    ),
    (
        "int32[N,S] i",
        "y, n = com.microsoft.EmbedLayerNormalization(i, , w, p, , g, b)",
        {"w": (5, 4), "p": (3, 4), "g": (4,), "b": (4,)},
    ),
]


# Those that the fuzzer does not make either, and whose rules give no definition that NumPy could follow.
OTHERS = [
    (
        "float[N,4] x",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)",
        {"w": _BYTES, "s": _SCALE, "z": _ZERO_POINT, "b": (3,)},
    ),
    (
        "uint8[N,4] x",
        "y = com.microsoft.MatMulIntegerToFloat(x, w, s, t, z, u, b)",
        {"w": _BYTES, "s": _SCALE, "t": (3,), "z": _ZERO_POINT, "u": _ZERO_POINT, "b": (3,)},
    ),
    (
        "uint8[N,4,5] x",
        "y = QLinearConv(x, s, z, w, s, z, s, z)",
        {"w": _BYTES.reshape(1, 4, 3), "s": _SCALE, "z": _ZERO_POINT},
    ),
    (
        "float[N,16] x",
        "y = com.microsoft.MatMulNBits<K = 16, N = 3, bits = 4, block_size = 16>(x, w, s)",
        {"w": np.resize(_BYTES, (3, 1, 8)), "s": (3,)},
    ),
    (
        "float[1,2,16] x, float[1,2,8] k",
        "y, p, q = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, k, k, , , n, t)",
        {"n": np.array([1], np.int32), "t": np.array(2, np.int32)},
    ),
    (
        "bool c, float[N] x",
        "y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) }, else_branch = e () => (float[?] b) { b = Abs(x) }>",
        {},
    ),
    (
        "float[N] x",
        "y = Loop(n, go, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) { d = Identity(c)  w = Neg(v) }>",
        {"n": np.array(2), "go": np.array(True)},
    ),
    (
        "float[3] s, float[N,3] x",
        "y = Scan<num_scan_inputs = 1, body = b (float[3] v, float[3] r) => (float[3] w) { w = Add(v, r) }>(s, x)",
        {},
    ),
]


def fused(inputs, body, weights):
    """A weight is given by its shape, or as it is."""
    arrays = {
        name: normal(*given, seed=at) if isinstance(given, tuple) else given
        for at, (name, given) in enumerate(weights.items())
    }
    proto = model(f"{_MICROSOFT} g ({inputs}) => (float y) {{ {body} }}", **arrays)
    proto.graph.output[0].ClearField("type")
    return proto


def usual_forms(name, count):
    """Graphs whose last node is that operator, as the fuzzer makes them."""
    for seed in range(count):
        with contextlib.suppress(ValueError):
            proto = generate(random.Random(f"{name} {seed}"), operators=[name], max_nodes=1)
            nodes = [node for node in proto.graph.node if op(node) != "Constant"]
            if nodes and op(nodes[-1]) == name:
                for value in proto.graph.output:
                    value.ClearField("type")
                yield proto


def boundary_forms(proto, at=-1):
    """The graph with one thing about a node changed. Most do not load."""
    proto = copied(proto)
    forget_shapes(proto)
    kinds = (_other_shapes, _left_out, _other_types, _other_attributes, _other_opsets, _open_sizes)
    return chain.from_iterable(kind(proto, proto.graph.node[at].output) for kind in kinds)


def _variant(proto, outputs):
    proto = copied(proto)
    return proto, next(node for node in proto.graph.node if node.output == outputs)


def _holders(proto, name):
    """The input and the tensors that give an operand its type and shape."""
    held = (e.t for n in proto.graph.node if op(n) == "Constant" and n.output[0] == name for e in n.attribute)
    tensors = [*(t for t in proto.graph.initializer if t.name == name), *(t for t in held if t.data_type)]
    return [value.type.tensor_type for value in proto.graph.input if value.name == name], tensors


def _shape_of(proto, name):
    inputs, tensors = _holders(proto, name)
    shapes = [*(list(t.dims) for t in tensors), *([d.dim_param or d.dim_value for d in i.shape.dim] for i in inputs)]
    return next(iter(shapes), None)


def _set(proto, name, shape=None, dtype=None):
    inputs, tensors = _holders(proto, name)
    for declared in inputs:
        like = helper.make_tensor_type_proto(
            dtype or declared.elem_type, _shape_of(proto, name) if shape is None else shape
        )
        declared.CopyFrom(like.tensor_type)
    for tensor in tensors:
        array = numpy_helper.to_array(tensor)
        array = array if shape is None else np.resize(array, shape)
        if dtype == TensorProto.STRING:
            array = np.array([str(item) for item in array.flat], object).reshape(array.shape)
        elif dtype:
            with np.errstate(all="ignore"):
                array = array.astype(helper.tensor_dtype_to_np_dtype(dtype))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _other_shapes(proto, outputs):
    """Scalars, empty operands, one axis more or fewer, and as many axes as any rule takes and one more."""
    for name in dict.fromkeys(_variant(proto, outputs)[1].input):
        if (shape := _shape_of(proto, name)) is None:
            continue
        resized = ([*shape[:axis], size, *shape[axis + 1 :]] for axis in range(len(shape)) for size in (0, 1))
        padded = ([1] * (rank - len(shape)) + shape for rank in (RANKS[-1], RANKS.stop))
        for other in ([], [0], [1], shape[1:], [1, *shape], [*shape, 1], [*shape, 2], *resized, *padded):
            if other != shape and math.prod(size for size in other if isinstance(size, int)) <= _MOST_ELEMENTS:
                variant = copied(proto)
                _set(variant, name, other)
                yield variant


def _left_out(proto, outputs):
    """Each operand blank, each tail of them dropped, and blank ones added."""
    given = list(_variant(proto, outputs)[1].input)
    blanked = ([*given[:at], "", *given[at + 1 :]] for at in range(1, len(given)))
    for names in (*blanked, *(given[:at] for at in range(1, len(given))), *(given + [""] * n for n in (1, 2, 3))):
        variant, node = _variant(proto, outputs)
        node.input[:] = names
        yield variant


def _other_types(proto, outputs):
    """All operands of one type in each other type, and each operand alone."""
    by_type = {}
    for name in dict.fromkeys(_variant(proto, outputs)[1].input):
        inputs, tensors = _holders(proto, name)
        for dtype in {*(declared.elem_type for declared in inputs), *(tensor.data_type for tensor in tensors)}:
            by_type.setdefault(dtype, []).append(name)
    for own, names in by_type.items():
        for chosen in (names, *([name] for name in names if len(names) > 1)):
            for dtype in (dtype for dtype in TYPES if own not in (dtype, TensorProto.STRING)):
                variant = copied(proto)
                for name in chosen:
                    _set(variant, name, dtype=dtype)
                yield variant


def _other_attributes(proto, outputs):
    node = _variant(proto, outputs)[1]
    formal, covers = signature(op(node), opset(proto)), record_of(node).covers
    given = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    rank = len(_shape_of(proto, node.input[0]) or ()) if node.input else 0
    for name, kind in formal.attributes.items() if formal else ():
        listed = covers.attributes.get(name) if covers else None
        for value in _edge_values(kind, given.get(name), listed if isinstance(listed, tuple) else (), rank):
            variant, other = _variant(proto, outputs)
            set_attribute(other, name, 0)
            other.attribute[-1].CopyFrom(helper.make_attribute(name, value, attr_type=kind))
            yield variant


def _edge_values(kind, given, listed, rank):
    if kind == AttributeProto.INT:
        return dict.fromkeys([*listed, -rank - 1, -rank, -1, 0, 1, 2, rank - 1, rank])
    if kind == AttributeProto.FLOAT:
        return [0.0, -1.0, 1.0, math.inf, math.nan]
    if kind == AttributeProto.INTS:
        some = given or [1] * max(rank - 2, 1)
        return [[], some[1:], [*some, 1], *([*some[:-1], last] for last in (-1, 0, some[-1] + 1, some[-1] + 3))]
    return [*listed, "", "other"] if kind == AttributeProto.STRING else []


def _other_opsets(proto, outputs):
    """Where each version of the operator begins and ends."""
    node = _variant(proto, outputs)[1]
    starts = {s.since_version for s in defs.get_all_schemas_with_history() if (s.name, s.domain) == (op(node), "")}
    for version in sorted({OLDEST_OPSET - 1, OLDEST_OPSET, NEWEST_VERSION, *starts, *(start - 1 for start in starts)}):
        if version >= OLDEST_OPSET - 1:
            variant = copied(proto)
            for entry in variant.opset_import:
                entry.version = entry.version if entry.domain else version
            yield variant


def _open_sizes(proto, outputs):
    """One axis of an input at any size, so that runs take it to 0, to 1, and to just short of a window."""
    defaults = {tensor.name for tensor in proto.graph.initializer}
    for name in (name for name in _variant(proto, outputs)[1].input if name not in defaults):
        shape = _shape_of(proto, name) if _holders(proto, name)[0] else None
        for axis, size in enumerate(shape or ()):
            if isinstance(size, int) and size:
                variant = copied(proto)
                _set(variant, name, [*shape[:axis], f"D{size}a", *shape[axis + 1 :]])
                yield variant
