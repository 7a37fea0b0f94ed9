"""Marked values go into a model and its samples, and must come out only in a reproducer that is private."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from support import model, run, run_for_results, saved

import equiv
from equiv.engine.withholding import quoted
from equiv.graph.model import Model
from equiv.report import html, machine, markdown
from equiv.report.discretion import discreet

SECRET = "secret_project/net.py"
LAYERS = {
    "gemm": ("Gemm<transB = 1>(%s, %s)", (4, 4)),
    "bias": ("Add(%s, %s)", (4,)),
    "scale": ("Mul(%s, %s)", ()),
    "floor": ("Max(%s, %s)", (1,)),
}


def marked(rng, shape):
    return np.asarray(rng.uniform(1, 9, shape) * rng.choice((-1, 1), shape), np.float32)


def traces(array):
    """How its elements would look in a file: as bytes, and as the first digits of a text."""
    return [
        trace
        for value in array.flat
        for trace in (value.tobytes(), (-value).tobytes(), f"{abs(value):.8f}"[:7].encode())
    ]


def contents(file):
    if file.suffix != ".npz":
        return file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def leaks(folder, needles):
    return {file for file in Path(folder).rglob("*") if file.is_file() and any(n in contents(file) for n in needles)}


def with_reports(report, folder):
    for write, name in (
        (machine.write_json, "r.json"),
        (machine.write_junit, "r.xml"),
        (html.write_html, "r.html"),
        (markdown.write_markdown, "r.md"),
    ):
        write(discreet(report), folder / name)
    return report.results[0]


def drop_the_last(proto):
    node = proto.graph.node[-2]
    node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))


def negate_a_weight(proto):
    tensor = proto.graph.initializer[-1]
    tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name))


def quote_a_weight(proto):
    raise ValueError(f"cannot take {onnx.numpy_helper.to_array(proto.graph.initializer[0])} from {proto.doc_string}")


def double_a_weight(proto):
    tensor = proto.graph.initializer[0]
    tensor.CopyFrom(onnx.numpy_helper.from_array(2 * onnx.numpy_helper.to_array(tensor), tensor.name))


def shows(fault, proto):
    """One floor may lie above another, and then hides what is done to that one."""
    if fault is quote_a_weight:
        return True
    fault(wrong := onnx.ModelProto.FromString(proto.SerializeToString()))
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=(4096, 4)) * 10 ** rng.uniform(-1, 3, (4096, 1)), np.float32)
    return not np.array_equal(*(ReferenceEvaluator(own).run(None, {"x0": x})[0] for own in (proto, wrong)))


def check_that_nothing_leaks(folder, kinds, fault, is_a_pass, has_samples, seconds, seed):
    rng = np.random.default_rng(seed)
    weights = {f"w{at}": marked(rng, LAYERS[kind][1]) for at, kind in enumerate(kinds)}
    body = "  ".join(f"x{at + 1} = {LAYERS[kind][0] % (f'x{at}', f'w{at}')}" for at, kind in enumerate(kinds))
    proto = model(f"g (float[N,4] x0) => (float[N,4] y) {{ {body}  y = Neg(x{len(kinds)}) }}", **weights)
    for part in (proto, proto.graph, *proto.graph.node, *proto.graph.initializer, *proto.graph.input):
        part.doc_string = SECRET
        part.metadata_props.add(key="source", value=SECRET)
    sample = marked(rng, (2, 4))
    options = {
        "providers": "cpu",
        "out": folder / "out",
        "diagnose_time": seconds,
        "inputs": [{"x0": sample}] if has_samples else None,
    }
    if is_a_pass or fault is quote_a_weight:
        report = equiv.check(proto, fault, jobs=1, **options)
    else:
        fault(wrong := onnx.ModelProto.FromString(proto.SerializeToString()))
        report = equiv.compare(proto, wrong, **options)
    result = with_reports(report, folder)
    found = leaks(
        folder, [SECRET.encode(), *(trace for array in (sample, *weights.values()) for trace in traces(array))]
    )
    assert result.fails() == shows(fault, proto)
    assert {file.parent for file in found} <= ({Path(result.reproducer)} if result.private else set())
    return result


CASES = {
    "kinds": st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=4),
    "fault": st.sampled_from([drop_the_last, negate_a_weight, quote_a_weight, double_a_weight]),
    "is_a_pass": st.booleans(),
    "has_samples": st.booleans(),
    "seconds": st.sampled_from([0, 20]),
    "seed": st.integers(0, 2**16),
}


@pytest.mark.parametrize(
    "examples", [pytest.param(6, marks=pytest.mark.slow), pytest.param(400, marks=pytest.mark.long)]
)
def test_marked_values_stay_in_private_reproducers(tmp_path_factory, examples):
    @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=["generate"])
    @given(**CASES)
    def check(**case):
        check_that_nothing_leaks(tmp_path_factory.mktemp("run"), **case)

    check()


@pytest.mark.parametrize(
    ("fault", "is_private"), [(drop_the_last, False), (negate_a_weight, False), (double_a_weight, True)]
)
def test_a_pair_is_private_only_if_it_must_be(tmp_path, fault, is_private):
    result = check_that_nothing_leaks(tmp_path, ["gemm"], fault, False, True, 20, 0)
    assert result.private == is_private
    assert run("replay", result.reproducer).returncode == 1


def test_a_fault_that_needs_one_real_weight_keeps_only_that_and_says_so_first():
    rng = np.random.default_rng(1)
    weights = {"w": marked(rng, (4,)), "v": marked(rng, (4,))}
    name = saved("m.onnx", "g (float[4] x) => (float[4] y) { a = Mul(x, w)  y = Add(a, v) }", **weights)
    Path("p.py").write_text(
        f"def run(m):\n    if len(m.graph.node) > 1 and any(t.raw_data == {weights['w'].tobytes()!r} for t in m.graph.initializer):\n"
        "        m.graph.node[1].op_type = 'Sub'\n"
    )
    done, (result,) = run_for_results("check", name, "--passes", "p.py:run", "--providers", "cpu")
    folder = Path(result["reproducer"])
    assert result["private"] and done.stdout.splitlines()[1].strip().startswith("private:")
    assert re.match(r"\*\*Private.*the weight 'w'`\.\n", (folder / "report.md").read_text())
    assert leaks(folder, traces(weights["w"])) and not leaks(".equiv", traces(weights["v"]))


@pytest.mark.parametrize("keeps", [False, True])
def test_a_prompt_is_quoted_only_with_keep_data(keeps):
    text, mark = "g (string[N] x) => (string[N] y) { y = StringConcat(%s) }", np.array(["an unreleased name"], object)
    np.savez("s.npz", x=np.array(["a private diagnosis"]))
    pair = saved("a.onnx", text % "x, k", k=mark), saved("b.onnx", text % "k, x", k=mark)
    run(
        "compare",
        *pair,
        "--inputs",
        "s.npz",
        "--out",
        "o/r",
        "--json",
        "o/r.json",
        "--html",
        "o/r.html",
        *["--keep-data"] * keeps,
    )
    needles = [
        words.encode(code) for words in ("private diagnosis", "unreleased name") for code in ("utf-8", "utf-32-le")
    ]
    assert bool(leaks("o", needles)) == json.loads(Path("o/r.json").read_text())["results"][0]["private"] == keeps


def test_a_token_id_that_the_runtime_complains_of_is_withheld(tmp_path):
    text = "g (int64[N] ids) => (float[N] y) { y = Gather(table, ids) }"
    pair = (model(text, table=np.linspace(0, 1, rows, dtype=np.float32)) for rows in (40000, 30000))
    report = equiv.compare(
        *pair, providers="cpu", out=tmp_path / "out", inputs=[{"ids": np.array([31337])}], samples_only=True
    )
    result = with_reports(report, tmp_path)
    assert "31337" in result.message
    assert {file.parent for file in leaks(tmp_path, [b"31337"])} <= (
        {Path(result.reproducer)} if result.private else set()
    )


@pytest.mark.parametrize(
    "making",
    [
        "q = Constant<value = int32[2] {731942, 582617}>()  w = Cast<to = 1>(q)",
        "w = Cast<to = 1>(k)",
        "w = Constant<value_floats = [731942.0, 582617.0]>()",
    ],
)
def test_a_weight_in_another_form_is_one_too(tmp_path, making):
    text = "g (float[2] x) => (float[2] y) <int64[2] k = {731942, 582617}> { %s  y = %s(x, w) }"
    result = with_reports(
        equiv.compare(text % (making, "Add"), text % (making, "Sub"), providers="cpu", out=tmp_path / "out"), tmp_path
    )
    assert (result.private, leaks(tmp_path, [b"731942", b"582617"])) == (False, set())


def test_the_changes_that_diff_writes_quote_no_weight():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {%s, 0.5}> { y = Mul(x, w) }"
    done = run("diff", saved("a.onnx", text % 1.234567), saved("b.onnx", text % 2), "--json", "d.json")
    assert "1.234567" in done.stdout and "1.2345" not in Path("d.json").read_text()


def test_a_floor_under_another_is_no_fault(tmp_path):
    case = {"fault": negate_a_weight, "is_a_pass": False, "has_samples": False, "seconds": 0, "seed": 0}
    assert not check_that_nothing_leaks(tmp_path, ["bias", "gemm", "floor", "floor"], **case).fails()


def test_an_operators_name_is_not_withheld_for_standing_in_metadata():
    proto = model("g (float[4] x) => (float[4] y) { y = Softmax(x) }")
    proto.graph.node[0].metadata_props.add(key="rule", value="Softmax")
    proto.graph.node[0].metadata_props.add(key="scope", value="secret.layer")
    assert quoted(["Softmax fails in secret.layer"], [], [Model(proto, Path())]) == ("secret.layer",)


def test_replay_keeps_a_private_input_out_of_its_reports():
    text = "g (int64[1] x) => (bool[1] y) <int64 m = {1000003}, int64 r = {%d}> { k = Mod(x, m)  y = Equal(k, r) }"
    np.savez("s.npz", x=np.array([48151623]))
    pair = saved("a.onnx", text % (48151623 % 1000003)), saved("b.onnx", text % -1)
    _, (result,) = run_for_results("compare", *pair, "--inputs", "s.npz", "--samples-only", "--keep-data")
    _, (again,) = run_for_results("replay", result["reproducer"])
    assert again["private"] and again["verdict"] == "different" and "48151623" not in json.dumps(again)


def test_a_fuzzed_finding_quotes_no_weight_of_the_seed():
    seed = saved(
        "seed.onnx", "g (float[3] x) => (float[3] y) { y = Add(x, w) }", w=np.float32([1.414213, 1.732051, 2.645751])
    )
    Path("sub.py").write_text(
        "def run(model):\n    for n in model.graph.node:\n        n.op_type = n.op_type.replace('Add', 'Sub')\n"
    )
    done, results = run_for_results(
        "fuzz", seed, "--no-corpus", "--passes", "sub.py:run", "--time", "20", "--providers", "cpu"
    )
    assert done.returncode == 1 and not re.search("414213|732051|645751", json.dumps(results))
