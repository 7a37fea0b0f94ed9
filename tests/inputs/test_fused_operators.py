"""The records of attention and of ONNX Runtime's own operators, held against the runtime."""

from pathlib import Path

import numpy as np
import pytest
from support import model, normal

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.inputs.expand import expand, plan
from equiv.inputs.infer import infer_domain
from equiv.inputs.recipe import Recipe
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.settings import Settings

HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
X, CACHES = "float[B,S,16] x", "float[B,2,P,W] pk, float[B,2,P,W] pv"
GAINS, TABLES = {"g": normal(16), "b": normal(16)}, {"cos": normal(40, 4), "sin": normal(40, 4)}
BYTES = np.arange(16 * 8, dtype=np.uint8)
# Its inputs, the node, its weights, and rules that must be found.
CASES = {
    "GroupQueryAttention": (
        f"{X}, {CACHES}, int32[B] last, int32 all",
        "y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, pk, pv, last, all)",
        {},
        {"W": "= 8"},
    ),
    "MultiHeadAttention": (
        f"{X}, int32[B,T] mask, {CACHES}",
        "y, k, v = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , mask, , pk, pv)",
        {},
        {"W": "= 8", "T": "= S + P"},
    ),
    "Attention": (
        "float[B,S,H] x, int32[B,T] mask, float[2,B,2,P,W] past",
        "y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, mask, past)",
        {"w": normal(16, 48), "b": normal(48)},
        {"H": "= 16", "W": "= 8", "T": "= S + P"},
    ),
    "ONNX's Attention": (
        f"{X}, bool[S,T] mask, {CACHES}",
        "y, k, v = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x, mask, pk, pv)",
        {},
        {"W": "= 8", "T": "= S + P"},
    ),
    "RotaryEmbedding": (
        f"{X}, int64[B,L] at",
        "y = com.microsoft.RotaryEmbedding(x, at, cos, sin)",
        TABLES,
        {"L": "= S"},
    ),
    "ONNX's RotaryEmbedding": (
        f"{X}, int64[B,L] at",
        "y = RotaryEmbedding<num_heads = 2>(x, cos, sin, at)",
        TABLES,
        {"L": "= S"},
    ),
    "RMSNormalization": ("float[B,H] x", "y = RMSNormalization(x, g)", GAINS, {"H": "= 16"}),
    "SkipLayerNormalization": (
        "float[B,S,H] x",
        'y, "", "", sum = com.microsoft.SkipLayerNormalization(x, x, g, b)',
        GAINS,
        {"H": "= 16"},
    ),
    "BiasGelu": ("float[B,H] x", "y = com.microsoft.BiasGelu(x, b)", GAINS, {"H": "= 16"}),
    "EmbedLayerNormalization": (
        "int32[B,S] ids, int32[B,L] mask",
        "y, ones = com.microsoft.EmbedLayerNormalization(ids, , words, places, , g, b, mask)",
        {**GAINS, "words": normal(30, 16), "places": normal(50, 16)},
        {"L": "= S", "S": "1..50"},
    ),
    "MatMulNBits": (
        "float[B,H] x",
        "y = com.microsoft.MatMulNBits<K = 16, N = 16, block_size = 16>(x, w, g)",
        {**GAINS, "w": BYTES.reshape(16, 1, 8)},
        {"H": "= 16"},
    ),
    "GatherBlockQuantized": (
        "int64[B,S] ids",
        "y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, ids, scales)",
        {"w": BYTES.reshape(16, 8), "scales": normal(16, 1)},
        {},
    ),
    "MoE": (
        "float[B,16] x, float[R,4] router",
        "y = com.microsoft.MoE<k = 2>(x, router, up, , down)",
        {"up": normal(4, 32, 16), "down": normal(4, 16, 32)},
        {"R": "= B"},
    ),
}


@pytest.mark.parametrize(("inputs", "node", "weights", "rules"), CASES.values(), ids=CASES)
def test_its_sizes_are_found_and_its_results_have_the_shapes_that_the_runtime_gives(inputs, node, weights, rules):
    results = [name for name in node.partition(" = ")[0].split(", ") if name not in ('""', "ones")]
    declared = ", ".join(f"float[] {name}" for name in results)
    used = {name: value for name, value in weights.items() if f" {name}" in node or f"({name}" in node}
    loaded = Model(model(f"{HEADER} g ({inputs}) => ({declared}) {{ {node} }}", **used), Path())
    domain, session = infer_domain(loaded, Settings()), Session(loaded, Runtime(), "original")
    assert {name: str(domain.sizes[name]) for name in rules} == rules
    for seed, sizes in enumerate(("ones", "small", "unequal", "odd", "large")):
        example = plan(Recipe(sizes=sizes, seed=seed), domain)
        trace = Graph(loaded).trace_at(example.point)
        for name, value in session.run(expand(example, domain, {})).items():
            assert trace.sized(name).shape == value.shape, (name, example.point)
