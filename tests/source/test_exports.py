import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, run, run_for_results

import equiv
from equiv.testing import assert_export_preserves

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def nets(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/source")
    return pytest.importorskip("nets")


def only(report):
    (result,) = report.results
    return result


def is_at(result, nets, mark):
    return (result.source.file, result.source.line) == ("nets.py", nets.line_of(mark))


def script_fails(result):
    done = subprocess.run([sys.executable, Path(result.reproducer, "reproduce.py")], capture_output=True, text=True)
    return "AssertionError" in done.stderr


def test_a_fault_that_the_outputs_damp_shows_at_its_operator(nets, torch):
    export = nets.traced(nets.seeded(nets.Damped, "tanh"), torch.randn(2, 6), x={0: "N"})
    result = only(equiv.compare(nets.seeded(nets.Damped), export, providers="cpu"))
    assert (result.verdict, result.changes["different"], result.private) == ("different", 1, False)
    assert is_at(result, nets, "activation") and result.fault.startswith("aten.gelu →")
    assert script_fails(result)
    done, (replayed,) = run_for_results("replay", result.reproducer)
    assert (done.returncode, replayed["source"]["line"]) == (1, result.source.line)


@pytest.mark.parametrize(("kind", "mark"), [("Windowed", "long inputs"), ("Frozen", "table")])
def test_sizes_come_from_the_module(nets, torch, kind, mark):
    module = nets.seeded(getattr(nets, kind))
    result = only(equiv.compare(module, nets.traced(module, torch.randn(9, 3), x={0: "N"}), providers="cpu"))
    assert result.verdict == "different" and is_at(result, nets, mark)


def test_the_module_says_what_a_repeated_index_does(nets, torch):
    args = torch.randn(6), torch.randn(4), torch.tensor([0, 2, 5, 1])
    export = nets.traced(nets.Histogram(), *args, counts={}, weights={}, bins={})
    result = only(equiv.compare(nets.Histogram(), export, providers="cpu"))
    assert result.verdict == "different" and is_at(result, nets, "repeats")


def test_nested_and_keyword_arguments_are_called_by_name(nets, torch):
    kwargs = {"extras": {"shift_by": torch.randn(3)}, "scale": torch.randn(3)}
    program = torch.onnx.export(nets.Nested(), ([torch.randn(3), torch.randn(3)],), kwargs=kwargs, verbose=False)
    assert only(equiv.compare(nets.Nested(), program, providers="cpu")).verdict == "equivalent"
    assert_export_preserves(nets.Nested(), ([torch.randn(3), torch.randn(3)],), kwargs, providers="cpu")


def test_a_fault_of_capture(nets, torch):
    result = only(equiv.check_export(nets.KnowsItIsExported(), (torch.randn(4, 3),), providers="cpu"))
    assert result.stage == "capture" and is_at(result, nets, "captured") and script_fails(result)
    assert run("replay", result.reproducer).returncode == 1


def test_a_fault_of_decomposition(nets, torch, monkeypatch):
    from torch.onnx._internal.exporter import _decomp

    table = _decomp.create_onnx_friendly_decomposition_table
    wrong = {torch.ops.aten.mish.default: lambda x: x * torch.sigmoid(x)}
    monkeypatch.setattr(_decomp, "create_onnx_friendly_decomposition_table", lambda *given: {**table(*given), **wrong})
    result = only(equiv.check_export(nets.Swish(), (torch.randn(4, 3),), providers="cpu"))
    assert result.stage == "decomposition" and is_at(result, nets, "decomposed")


def test_a_fault_of_translation(nets, torch):
    from architectures import wrong_translation

    with pytest.raises(AssertionError, match=rf"stage: translation\s+source: nets.py:{nets.line_of('activation')}"):
        assert_export_preserves(
            nets.seeded(nets.Damped), torch.randn(2, 6), custom_translation_table=wrong_translation("gelu")
        )


def test_a_fault_of_optimization_goes_on_to_its_rule(nets, torch):
    result = only(equiv.check_export(nets.Offset(), (torch.randn(4, 3),), providers="cpu"))
    assert (result.stage, result.culprit.startswith("onnxscript:add_0")) == ("optimization", True)
    assert is_at(result, nets, "epsilon")


def test_a_fault_of_the_runtime_goes_on_to_its_rule(nets, torch):
    from onnxscript import opset20 as op

    def plain(a, b, rounding_mode: str | None = None):
        return op.Div(a, b)

    args, table = (torch.tensor([2, 3, 1]), torch.tensor([7, 8, 9])), {torch.ops.aten.div.Tensor_mode: plain}
    result = only(equiv.check_export(nets.Divides(), args, providers="cpu", custom_translation_table=table))
    assert (result.stage, result.culprit) == ("runtime", "ort:DivMulFusion")


def test_an_export_that_raises_names_its_stage(torch):
    class Branches(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    result = only(equiv.check_export(Branches(), (torch.randn(3),)))
    assert (result.verdict, result.stage) == ("crashed", "capture")


def test_a_mistake_in_the_call_is_no_fault_of_the_exporter(nets, torch):
    for arguments, words in (
        ((), "does not run on the example"),
        (((torch.randn(2, 6),), "m.onnx"), "leave out the file"),
    ):
        with pytest.raises(equiv.EquivError, match=words):
            equiv.check_export(nets.seeded(nets.Damped), *arguments)


def test_the_bound_of_a_dimension_is_kept_to(nets, torch):
    shapes = ({0: torch.export.Dim("N", max=1000)},)
    result = only(
        equiv.check_export(nets.seeded(nets.Windowed), (torch.randn(9, 3),), dynamic_shapes=shapes, providers="cpu")
    )
    assert (result.verdict, result.sizes["N"][1]) == ("equivalent", 1000)


def test_other_weights_are_pointed_out(nets, torch):
    export = nets.traced(nets.seeded(nets.Damped), torch.randn(2, 6), x={0: "N"})
    assert "same ones?" in " ".join(only(equiv.compare(nets.Damped().eval(), export, providers="cpu")).notes)


def test_the_report_holds_a_script_that_needs_no_file(torch):
    pool = torch.nn.AvgPool2d(2, divisor_override=3)  # which PyTorch 2.13 exports without its divisor
    result = only(equiv.check_export(pool, (torch.randn(1, 1, 6, 6),), providers="cpu"))
    script = Path(result.reproducer, "report.md").read_text().split("```python")[1].split("```")[0]
    assert ("divisor_override=3" in script, len(script.splitlines()) < 25) == (True, True)
    with pytest.raises(AssertionError, match="not close"):
        exec(script, {"__name__": __name__})


@pytest.mark.parametrize(
    ("function", "verdicts"),
    [
        (lambda x: x * 2 if min(x.shape[2:]) > 70 else x + 1, ["different"]),
        (lambda x: x * 2 if 61 < x.max() < 63 else x + 1, ["different"]),
        (lambda x: x.topk(2, dim=1).indices, ["equivalent", "drift"]),
        (
            lambda x: sys.modules["torch"].nn.functional.interpolate(x, (13, 19), mode="bilinear"),
            ["equivalent", "drift"],
        ),
    ],
    ids=["two sizes", "a value", "ties", "coordinates"],
)
def test_the_module_is_the_authority(nets, torch, function, verdicts):
    export = nets.traced(module := nets.Formula(function), torch.randn(1, 4, 6, 6), x={2: "H", 3: "W"})
    assert only(equiv.compare(module, export, providers="cpu", out=None)).verdict in verdicts


def test_the_results_of_two_modules_are_matched_by_name_and_include_numbers(nets, torch):
    def verdict(function):
        original = nets.Formula(lambda x: {"a": x.relu(), "b": x.sum().item()})
        return only(equiv.compare(original, nets.Formula(function), inputs={"x": torch.randn(3)}, out=None)).verdict

    assert verdict(lambda x: {"b": x.sum().item(), "a": x.relu()}) == "equivalent"
    assert verdict(lambda x: {"a": x.relu(), "b": 0.0}) == "different"


def test_two_onnx_models_get_a_source_too(nets, torch):
    right = torch.onnx.export(nets.seeded(nets.Convolution), (torch.randn(1, 2, 6, 6),), verbose=False).model_proto
    wrong = onnx.ModelProto.FromString(right.SerializeToString())
    next(node for node in wrong.graph.node if node.op_type == "Relu").op_type = "Abs"
    for name, proto in (("a.onnx", right), ("b.onnx", wrong)):
        onnx.save(proto, name)
    done, (result,) = run_for_results("compare", "a.onnx", "b.onnx", "--html", "r.html", "--markdown", "r.md")
    assert result["source"] == {"file": "nets.py", "line": nets.line_of("rectifier"), "module": ""}
    assert all(
        f"nets.py:{nets.line_of('rectifier')}" in text
        for text in (done.stdout, Path("r.html").read_text(), Path("r.md").read_text())
    )


def test_a_wrong_fx_pass_is_different_and_a_right_fusion_is_cleared(nets, torch):
    from torch.fx.experimental.optimization import fuse

    module, options = nets.seeded(nets.Convolution), {"inputs": {"image": torch.randn(2, 2, 8, 8)}}
    right = only(equiv.compare(module, fuse(module), **options))
    assert (right.verdict, right.changes["tested"] > 2, right.sizes["image[2]"][1] > 8) == ("equivalent", True, True)
    wrong = torch.fx.symbolic_trace(module)
    next(node for node in wrong.graph.nodes if node.target is torch.relu).target = torch.nn.functional.leaky_relu
    wrong.recompile()
    result = only(equiv.compare(module, wrong, **options))
    assert result.verdict == "different" and is_at(result, nets, "rectifier") and script_fails(result)
    with pytest.raises(equiv.EquivError, match="give an example"):
        equiv.compare(module, wrong)


def test_a_compiled_module_is_compared_at_its_outputs(nets, torch):
    module = nets.seeded(nets.Damped)
    report = equiv.compare(
        module, torch.compile(module, backend="aot_eager"), inputs={"x": torch.randn(2, 6)}, examples=20
    )
    assert report.exit_code == 0


def test_from_the_command_line(nets, torch):
    Path("model.py").write_text(
        f"import sys\nsys.path.append({str(ROOT / 'tests/source')!r})\nimport nets\n"
        "def right():\n    return nets.seeded(nets.Damped)\n"
        "class Hangs(nets.Damped):\n    def forward(self, x):\n        while True: pass\n"
    )
    example = (torch.randn(2, 6),)
    onnx.save(nets.traced(nets.seeded(nets.Damped, "tanh"), *example, x={0: "N"}), "wrong.onnx")
    torch.export.save(torch.export.export(nets.seeded(nets.Damped), example), "right.pt2")
    for original in ("model.py:right", "right.pt2"):
        done, (result,) = run_for_results("compare", original, "wrong.onnx", "--providers", "cpu", "--dim", "N=2")
        assert (done.returncode, result["source"]["line"]) == (1, nets.line_of("activation"))
    assert run("compare", "model.py:right", "right.pt2").returncode == 0
    done = run("compare", "model.py:Hangs", "wrong.onnx", "--providers", "cpu", "--timeout", "8")
    assert (done.returncode, "ran out of time" in done.stdout) == (3, True)


def test_a_reproducer_runs_only_operators_on_tensors(nets, torch):
    export = nets.traced(nets.seeded(nets.Damped, "tanh"), torch.randn(2, 6), x={0: "N"})
    folder = Path(only(equiv.compare(nets.seeded(nets.Damped), export, providers="cpu")).reproducer)
    program = json.loads((folder / "original.json").read_text())
    program["steps"][0] |= {"operator": "aten.from_file.default", "args": ["made", True, 4]}
    (folder / "original.json").write_text(json.dumps(program))
    assert (run("replay", folder).returncode, Path("made").exists()) == (3, False)


@pytest.mark.parametrize("method", ["predict", "predict_proba", None])
def test_a_pipeline_of_scikit_learn_against_its_export(method):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    right, other = (
        make_pipeline(StandardScaler(), LogisticRegression()).fit(x, np.array(list("abc"))[x[:, columns].argmax(1)])
        for columns in ([0, 1, 2], [0, 1, 3])
    )
    source = getattr(right, method) if method else right
    assert equiv.compare(source, to_onnx(right, x[:1]), providers="cpu").exit_code == 0
    result = only(equiv.compare(source, to_onnx(other, x[:1]), providers="cpu"))
    assert (result.verdict, run("replay", result.reproducer).returncode, script_fails(result)) == ("different", 1, True)
