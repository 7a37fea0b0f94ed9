import os
import random
import subprocess
import sys

import numpy as np
import onnx
from fuzz.fuzz_support import fault
from onnx import helper, numpy_helper

from equiv.fuzz.explore import Explorer
from equiv.fuzz.generate import generate
from equiv.fuzz.windows import is_small, windows

BURIED_PAIR = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 18]>
    g (float[2,3] x) => (float[2,3] y) { a = Abs(x) b = Erf(a) c = Softmax(b) d = Neg(c) y = Tanh(d) }""")


def has_pair(model, first, second):
    made = {name for node in model.graph.node if node.op_type == first for name in node.output}
    return any(node.op_type == second and made.intersection(node.input) for node in model.graph.node)


def explore(explorer, fires, count):
    proposals = []
    for _ in range(count):
        proposals.append(explorer.propose())
        explorer.record(proposals[-1], fires(proposals[-1]))
    return proposals


def patterns(explorer):
    return [tuple(pattern.operators.elements()) for pattern in explorer.pool.patterns]


def erf_then_softmax(model):
    return has_pair(model, "Erf", "Softmax")


def test_seeds_come_first_and_are_shrunk_to_their_pattern():
    explorer = Explorer(0, [BURIED_PAIR])
    assert explore(explorer, erf_then_softmax, 20)[0] == BURIED_PAIR
    assert patterns(explorer) == [("Erf", "Softmax")]


def test_proposals_concentrate_on_a_known_pattern_and_stay_varied():
    explorer = Explorer(0, [BURIED_PAIR])
    firing = list(filter(erf_then_softmax, explore(explorer, erf_then_softmax, 300)))
    assert len({model.SerializeToString() for model in firing}) > 120
    assert sum(fault(model) is None for model in firing) >= 0.99 * len(firing)


def test_a_missing_precondition_is_found_from_nothing():
    def exponents(model):
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        found = [constants.get(node.input[1]) for node in model.graph.node if node.op_type == "Pow"]
        return [value.item() for value in found if value is not None and value.size == 1 and abs(value - 2) < 0.02]

    explorer = Explorer(0, [])
    batches = (explore(explorer, lambda model: bool(exponents(model)), 1) for _ in range(3000))
    assert any(exponent != 2 for (model,) in batches for exponent in exponents(model))


def test_a_trivial_way_of_firing_does_not_drown_a_rare_one():
    def fires(model):
        return erf_then_softmax(model) or any(node.op_type == "Constant" for node in model.graph.node)

    explorer = Explorer(0, [BURIED_PAIR])
    late = explore(explorer, fires, 900)[600:]
    assert sum("Constant" in pattern for pattern in patterns(explorer)) > 5
    assert sum(map(erf_then_softmax, late)) > 30


def test_the_same_seed_gives_the_same_proposals_in_any_process():
    script = """
import zlib
from equiv.fuzz.explore import Explorer
explorer = Explorer(3, [])
for _ in range(200):
    model = explorer.propose()
    explorer.record(model, any(node.op_type in ("Add", "Reshape") for node in model.graph.node))
    print(zlib.crc32(model.SerializeToString()))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": hash_seed})
        for hash_seed in "12"
    )
    assert first == second


def large_model():
    nodes, weights = [], []
    for layer in range(10):
        weights += [
            numpy_helper.from_array(np.ones((96, 96), np.float32), f"w{layer}"),
            numpy_helper.from_array(np.ones(96, np.float32), f"b{layer}"),
        ]
        nodes += [
            helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"m{layer}"]),
            helper.make_node("Add", [f"m{layer}", f"b{layer}"], [f"a{layer}"]),
            helper.make_node("Relu", [f"a{layer}"], [f"h{layer + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 96]) for name in ("h0", "h10"))
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


def test_windows_are_small_valid_pieces_and_need_no_external_data(tmp_path):
    onnx.save(large_model(), tmp_path / "large.onnx", save_as_external_data=True, size_threshold=0)
    pieces = windows(onnx.load(tmp_path / "large.onnx", load_external_data=False), random.Random(0), count=10)
    assert len(pieces) == 10
    assert all(is_small(piece) and fault(piece) is None for piece in pieces)
    assert any(has_pair(piece, "MatMul", "Add") and piece.graph.initializer for piece in pieces)


def test_a_small_model_is_its_own_window():
    model = generate(random.Random(0))
    assert windows(model, random.Random(0)) == [model]


def test_a_large_seed_is_explored_through_its_windows():
    explorer = Explorer(0, windows(large_model(), random.Random(0)))
    assert all(map(is_small, explore(explorer, lambda model: has_pair(model, "Add", "Relu"), 80)))
    assert ("Add", "Relu") in patterns(explorer)
