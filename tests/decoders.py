"""A decoder with a cache, of any size, in the form that onnxruntime-genai's builder gives."""

import zlib

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def random_weight(name, shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    values *= np.float32(shape[0] ** -0.5)
    return values


def decoder(layers=2, heads=2, width=16, inner=64, words=64, rows=256, store=None, packed=(), **attention):
    """`store` makes an initializer of a name and an array. The layers in `packed` have one projection for three."""
    store = store or (lambda name, array: numpy_helper.from_array(array, name))
    hidden, nodes, weights = heads * width, [], []

    def constant(name, array):
        weights.append(store(name, np.asarray(array)))
        return name

    def node(operator, *operands, outputs=None, **attributes):
        domain, _, name = operator.rpartition(".")
        outputs = outputs or [f"t{len(nodes)}"]
        nodes.append(helper.make_node(name, operands, outputs, domain=domain, **attributes))
        return outputs[0]

    def product(x, name, *shape):
        return node("MatMul", x, constant(name, random_weight(name, shape)), outputs=[f"{name}/out"])

    def normalized(x):
        return node("SimplifiedLayerNormalization", x, "gain", axis=-1, epsilon=1e-5)

    angles = np.outer(np.arange(rows), 1e4 ** -np.linspace(0, 1, width // 2))
    for name, array in (("cos", np.cos(angles)), ("sin", np.sin(angles)), ("gain", np.ones(hidden))):
        constant(name, array.astype(np.float32))
    ones = node("ReduceSum", "attention_mask", constant("axis", [1]), keepdims=0)
    last = node("Cast", node("Sub", ones, constant("one", 1)), to=TensorProto.INT32, outputs=["last"])
    total = node("Cast", node("Gather", node("Shape", "attention_mask"), "one"), to=TensorProto.INT32, outputs=["all"])
    h = node("Gather", constant("table", random_weight("table", (words, hidden))), "input_ids")
    for at in range(layers):
        x = normalized(h)
        if at in packed:
            joined = np.hstack([random_weight(f"{part}{at}", (hidden, hidden)) for part in "qkv"])
            projections = node("MatMul", x, constant(f"qkv{at}", joined)), "", ""
        else:
            projections = [product(x, f"{part}{at}", hidden, hidden) for part in "qkv"]
        attended = node(
            "com.microsoft.GroupQueryAttention",
            *(*projections, f"past_key{at}", f"past_value{at}", last, total, "cos", "sin"),
            outputs=[f"attended{at}", f"present_key{at}", f"present_value{at}"],
            **{"num_heads": heads, "kv_num_heads": heads, "do_rotary": 1, **attention},
        )
        h = node("Add", h, product(attended, f"o{at}", hidden, hidden))
        gate, up = (product(x, f"{part}{at}", hidden, inner) for x in [normalized(h)] for part in ("gate", "up"))
        h = node(
            "Add", h, product(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), f"down{at}", inner, hidden)
        )
    node("MatMul", normalized(h), constant("head", random_weight("head", (hidden, words))), outputs=["logits"])

    def caches(prefix, length):
        names = (f"{prefix}_{part}{at}" for at in range(layers) for part in ("key", "value"))
        return [helper.make_tensor_value_info(name, 1, ["batch", heads, length, "width"]) for name in names]

    lengths = {"input_ids": "seq", "attention_mask": "total"}
    tokens = [helper.make_tensor_value_info(name, 7, ["batch", length]) for name, length in lengths.items()]
    logits = helper.make_tensor_value_info("logits", 1, ["batch", "seq", words])
    graph = helper.make_graph(
        nodes, "decoder", [*tokens, *caches("past", "past")], [logits, *caches("present", "total")], weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def edited(name, edit):
    """A `store` that changes one weight."""
    return lambda own, array: numpy_helper.from_array(edit(array) if own == name else array, own)
