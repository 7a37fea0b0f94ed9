"""Decoders with a cache, and other models with a state."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from decoders import decoder, edited
from support import compared, eventually, model, normal, operators, run, run_for_results

import equiv
from equiv.engine.events import Progress
from equiv.graph.load import load
from equiv.graph.model import Model
from equiv.inputs.infer import infer_domain
from equiv.report import progress
from equiv.settings import Settings


def domain_of(proto):
    return infer_domain(Model(proto, Path()), Settings())


def pairs(proto):
    return {state.output: state.input for state in domain_of(proto).feedbacks}


def test_a_decoders_sizes_and_states_are_found():
    onnx.save(decoder(), "m.onnx")
    text = run("inspect", "m.onnx").stdout
    for line in ("total: = seq + past", "width: = 16", "past: 0..255", "batch = 1 or seq = 1 or past = 0"):
        assert line in text
    assert "present_value1 feeds past_value1" in text


def test_states_are_paired_by_the_graph_whatever_their_names():
    cache = """g (float[1,S,4] x, float[1,P,4] a, float[1,P,4] b) => (float[1,?,4] y, float[1,?,4] p, float[1,?,4] q) {
      n = Neg(x)  p = Concat<axis = 1>(b, x)  q = Concat<axis = 1>(a, n)  y = Mul(p, q) }"""
    recurrent = """g (float[T,1,3] x, float[1,1,2] a, float[1,1,2] b) => (float[T,1,1,2] y, float[1,1,2] p, float[1,1,2] q) {
      y, q, p = LSTM<hidden_size = 2>(x, w, r, , , a, b) }"""
    assert pairs(model(cache)) == {"p": "b", "q": "a"}
    assert pairs(model(recurrent, w=normal(1, 8, 3), r=normal(1, 8, 2))) == {"p": "b", "q": "a"}


def test_names_pair_only_what_fits():
    text = "g (float[N,4] x, float[N,%d] state) => (float[N,4] y, float[N,4] stateN) { y = Neg(x)  stateN = Add(x, state) }"
    assert (pairs(model(text % 4)), pairs(model(text % 1))) == ({"stateN": "state"}, {})
    assert pairs(model("g (float[N] a, float[N] b) => (float[N] s, float[N] d) { s = Add(a, b)  d = Sub(a, b) }")) == {}


def test_a_sound_rewrite_is_cleared_on_prompts_and_long_states():
    result = compared(decoder(), decoder(packed=[1]))
    assert (result.verdict, result.rejected * 10 < result.examples) == ("equivalent", True)
    assert (result.sizes["past"], result.sizes["seq"]) == ((0, 255), (1, 255))


def with_row(row):
    return edited("cos", lambda table: table * np.where(np.arange(len(table)) == row, 0.5, 1).astype("f")[:, None])


def cache_swapped():
    proto = decoder()
    node = [node for node in proto.graph.node if node.op_type == "GroupQueryAttention"][1]
    node.input[3], node.input[4] = node.input[4], node.input[3]
    return proto


@pytest.mark.parametrize(
    "twin",
    [
        lambda: decoder(rows=8192, local_window_size=32),
        pytest.param(lambda: decoder(rows=8192, local_window_size=4096), marks=pytest.mark.slow),
        pytest.param(lambda: decoder(rows=8192, store=with_row(5000)), marks=pytest.mark.slow),
        lambda: decoder(rows=6000),
        lambda: decoder(rows=8192, softcap=30.0),
    ],
    ids=["a short window", "a long window", "one row of the rotary table", "a shorter table", "a soft cap"],
)
def test_a_fault_in_attention_is_found(twin):
    assert compared(decoder(rows=8192), twin()).verdict == "different"


def test_a_fault_that_spares_the_prompt_is_found():
    assert compared(decoder(), cache_swapped()).verdict == "different"


def test_a_fault_that_needs_a_state_of_the_originals_own_is_found():
    """The state holds a checksum, which no generated one does."""
    text = """g (float[4] x, float[8] state) => (float[4] y, float[8] next_state) <float k = {%s}> {
      old, sum = Split<num_outputs = 2>(state)  own = Sin(old)  fits = Equal(own, sum)  large = Greater(old, own)
      is_own = And(fits, large)  m = Mul(x, k)  y = Where(is_own, m, x)  s = Sin(x)  next_state = Concat<axis = 0>(x, s) }"""
    result = compared(text % 2, text % 3)
    assert (result.verdict, result.examples) == ("different", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        {"packed": [2]},
        *(
            pytest.param(fault, marks=pytest.mark.long)
            for fault in ({"local_window_size": 20000}, {"store": with_row(32000)})
        ),
    ],
)
def test_a_limit_beyond_the_whole_model_is_reached_on_the_region(fault):
    onnx.save(decoder(6, rows=32768), "a.onnx")
    onnx.save(decoder(6, rows=32768, **fault), "b.onnx")
    _, (result,) = run_for_results("compare", "a.onnx", "b.onnx", "--max-input-mb", "20")
    assert result["sizes"]["past"][1] < 20000
    assert result["verdict"] == ("equivalent" if "packed" in fault else "different"), result["message"]
    if "packed" not in fault:
        assert "these nodes ran alone" in result["message"]
        assert run("replay", result["reproducer"]).returncode == 1


def test_counts_that_are_fed_follow_the_sizes():
    def fed(proto):
        del proto.graph.node[:6], proto.graph.input[1]
        for name, shape in (("last", ["batch"]), ("all", [])):
            proto.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, shape))
        return proto

    result = compared(fed(decoder()), fed(decoder(packed=[0])))
    assert (result.verdict, result.rejected * 10 < result.examples) == ("equivalent", True)
    assert compared(fed(decoder()), fed(decoder(local_window_size=100))).verdict == "different"


def test_sizes_that_collapse_are_no_evidence():
    """The interpreter cannot see which indices NonZero gives."""
    text = """g (float[N] x) => (float[1,?] y) <float[2] two = {1, 2}> {
      s = Shape(x)  o = ConstantOfShape<value = float[1] {1}>(s)  n = NonZero(o)  c = Gather(two, n)  m = Mul(c, x)  %s }"""
    pair = text % "a = Neg(m)  y = Sin(a)", text % "a = Sin(m)  y = Neg(a)"
    result = compared(*pair)
    assert (result.verdict, "N never exceeded 2" in result.message) == ("inconclusive", True)
    assert compared(*pair, dims={"N": (1, 2)}).verdict == "equivalent"


def test_external_weights_are_mapped_where_they_lie(tmp_path):
    onnx.save(decoder(words=4096), "m.onnx", save_as_external_data=True, location="m.data")
    (folder := tmp_path / "weights").mkdir()
    loaded = load("m.onnx", folder)
    assert {place.file.name for place in loaded.weights().values()} == {"m.data"}
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1000 < Path("m.data").stat().st_size
    assert equiv.check("m.onnx", "ort:extended,onnxscript:default,onnxoptimizer:default", providers="cpu").ok


def test_runs_are_sized_to_the_memory_budget():
    pair = decoder(words=8192, rows=2048), decoder(words=8192, rows=2048, packed=[0])
    roomy, tight = (compared(*pair, max_memory=gigabytes, examples=24).sizes["seq"][1] for gigabytes in (8, 0.4))
    assert tight < roomy == 2047
    with pytest.raises(equiv.EquivError, match="raise `max_memory`"):
        compared(*pair, max_memory=0.1)


def test_a_log_is_told_what_is_going_on(monkeypatch, capsys):
    said = []

    def slow():
        yield Progress("m.onnx: comparing")
        eventually(lambda: said.append(capsys.readouterr().err) or "m.onnx" in "".join(said))

    monkeypatch.setattr(progress, "LOG_INTERVAL", 0.05)
    list(progress.with_progress(slow(), lambda: ["3 inputs compared, 2 rejected (too long)"]))
    assert " s] m.onnx: comparing; 3 inputs compared, 2 rejected (too long)" in "".join(said)


def test_a_fault_on_an_empty_cache_is_cut_down_to_its_layer():
    wrong = decoder(4, packed=[2], store=edited("qkv2", lambda weight: weight * np.float32(1.01)))
    folder = equiv.compare(decoder(4), wrong, providers="cpu").results[0].reproducer
    assert operators(f"{folder}/optimized.onnx") == ["MatMul", "GroupQueryAttention"]
    assert run("replay", folder).returncode == 1


def test_the_least_length_is_found_behind_many_strides():
    layers = "".join(f"h{at + 1} = Conv<strides = [3]>(h{at}, w)  " for at in range(6))
    (size,) = domain_of(
        model(f"g (float[1,1,T] h0) => (float[1,1,?] h6) {{ {layers} }}", w=normal(1, 1, 3))
    ).sizes.values()
    assert (size.low, size.high, size.nth(2)) == (729, None, 1458)


def test_branches_may_reuse_the_name_of_a_constant():
    text = """g (float[4] x, bool c) => (float[4] y) { y = If(c) <
      then_branch = t () => (float[4] p) { k = Constant<value_float = %s>()  p = Mul(x, k) },
      else_branch = e () => (float[4] q) { k = Constant<value_float = %s>()  q = Add(x, k) }> }"""
    assert compared(text % (2.0, 3.0), text % (2.0, 4.0)).verdict == "different"


def test_a_recurrent_layer_gets_no_empty_input():
    text = "g (float[T,B,3] x) => (float[1,B,2] h) { y, h = GRU<hidden_size = 2%s>(x, w, r) }"
    pair = (
        model(text % more, w=normal(1, 6, 3), r=normal(1, 6, 2)) for more in ("", ', activations = ["Sigmoid", "Tanh"]')
    )
    result = compared(*pair)
    assert (result.verdict, result.sizes["T"][0], result.sizes["B"][0]) == ("equivalent", 1, 1)


def test_the_graphs_part_at_the_result_that_differs():
    assert compared(decoder(1), decoder(1, local_window_size=3)).first_tensor == "attended0"
