"""Model files as users really have them."""

import os
from pathlib import Path

import onnx
import pytest
from support import NOP_RELU, RELU, model, normal, run, run_for_results, saved

import equiv

WEIGHTED = "g (float[N,128] x) => (float[N,128] y) { h = MatMul(x, w)  a = Abs(h)  y = Relu(a) }"
QUICK = ("--passes", "eliminate_nop_relu", "--providers", "cpu", "--examples", "5")


def with_external_data(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model(WEIGHTED, w=normal(128, 128)), path, save_as_external_data=True, location="weights.data")


def truncated(path):
    path.write_bytes(model(RELU).SerializeToString()[:40])


def without_its_data(path):
    with_external_data(path)
    Path("weights.data").unlink()


def with_data_elsewhere(path):
    with_external_data("other/m.onnx")
    Path("here").mkdir()
    path.symlink_to("other/m.onnx")
    Path("weights.data").symlink_to("/etc/passwd")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.touch(), "empty"),
        (truncated, "truncated"),
        (lambda path: path.write_text("<!DOCTYPE html>\n<html></html>"), "web page"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"), "Git LFS"),
        (without_its_data, "'weights.data' is missing"),
        (with_data_elsewhere, "outside the model's folder"),
    ],
)
def test_an_unreadable_model_is_exit_2_with_its_cause(make, cause):
    make(Path("bad.onnx"))
    done = run("check", "bad.onnx", *QUICK)
    assert done.returncode == 2
    assert "bad.onnx" in done.stderr
    assert cause in done.stderr


def test_external_data_may_not_climb_out_of_the_folder():
    with_external_data("m.onnx")
    proto = onnx.load("m.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../weights.data"
    Path("inner").mkdir()
    Path("inner/m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(equiv.EquivError, match="outside"):
        equiv.compare("inner/m.onnx", "m.onnx")


def test_a_hugging_face_cache_checks_like_any_other_folder():
    with_external_data("blobs/m.onnx")
    Path("blobs/m.onnx").rename("blobs/aaa")
    Path("blobs/weights.data").rename("blobs/bbb")
    Path("snapshots/1/onnx").mkdir(parents=True)
    Path("snapshots/1/onnx/model.onnx").symlink_to("../../../blobs/aaa")
    Path("snapshots/1/onnx/weights.data").symlink_to("../../../blobs/bbb")
    report = equiv.check(
        "snapshots/1/onnx/model.onnx", "eliminate_nop_relu,onnxoptimizer:default,ort:basic", providers="cpu", examples=5
    )
    assert (report.ok, report.results[0].verdict) == (True, "equivalent")


def test_one_unreadable_model_does_not_stop_a_folder():
    saved("my mod\xe8les/b \xe9.onnx", NOP_RELU)
    Path("my mod\xe8les/a.onnx").touch()
    Path("my mod\xe8les/c.onnxtxt").write_text("# saved on Windows\n" + NOP_RELU, encoding="utf-8-sig", newline="\r\n")
    done, results = run_for_results("check", "my mod\xe8les", *QUICK)
    assert (done.returncode, [result["verdict"] for result in results]) == (2, ["equivalent"] * 2)


def test_an_opset_newer_than_the_runtime_is_skipped_with_both_named():
    saved("new.onnx", '<ir_version: 10, opset_import: ["" : 99]>' + NOP_RELU)
    done, results = run_for_results("check", "new.onnx", *QUICK)
    assert (done.returncode, results[0]["verdict"]) == (3, "skipped")
    assert "uses opset 99" in done.stdout
    assert "loads up to opset" in done.stdout


def test_before_ir_4_initializers_listed_as_inputs_are_constants():
    text = '<ir_version: 3, opset_import: ["" : 9]> g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {1, 2}> { t = Identity(x)  y = Add(t, k) }'
    assert equiv.check(text, "eliminate_identity", providers="cpu").results[0].verdict == "equivalent"


@pytest.mark.skipif(os.name != "posix", reason="needs a memory limit")
def test_an_input_too_large_is_refused_under_a_memory_cap():
    import resource

    saved("huge.onnx", "g (float[100000,100000,100] x) => (float[100000,100000,100] y) { y = Relu(x) }")
    done = run("check", "huge.onnx", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2))
    assert done.returncode == 2
    assert "'x'" in done.stderr
    assert "--max-input-mb" in done.stderr


def test_a_report_never_overwrites_a_model():
    before = Path(saved("m.onnx", RELU)).read_bytes()
    assert run("check", "m.onnx", "--json", "m.onnx").returncode == 2
    assert Path("m.onnx").read_bytes() == before
