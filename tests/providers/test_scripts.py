"""A reproducer's script runs on the provider that showed the fault, or says that it cannot."""

import json
import textwrap
from pathlib import Path

import onnxruntime as ort
import pytest
from support import NO_RELU, RELU, run_script

import equiv
from equiv.diagnose.script import Check, script_beside_files
from equiv.runtime.providers import Provider, Runtime, listed


@pytest.fixture
def run_on():
    """Runs the script of one fault as it is written for a provider."""
    folder = Path(equiv.compare(RELU, NO_RELU, providers="cpu", diagnose_time=0).results[0].reproducer)

    def run(provider, ending=""):
        check = Check("values", Runtime(provider), allowed=0, output_types=frozenset({"float"}))
        code = script_beside_files(check, json.loads((folder / "manifest.json").read_text())["inputs"], None).text()
        (folder / "reproduce.py").write_text(f"try:\n{textwrap.indent(code, ' ')}finally:\n {ending or 'pass'}")
        return run_script(folder)

    return run


def known(name):
    return next(provider for provider in listed() if provider.name == name)


@pytest.mark.skipif("CUDAExecutionProvider" in ort.get_available_providers(), reason="CUDA is installed")
def test_it_does_not_fall_back_to_the_cpu(run_on):
    done = run_on(known("cuda"))
    assert (done.returncode, "CUDAExecutionProvider did not start" in done.stderr) == (2, True)


def test_a_plugin_that_is_not_installed_is_not_the_fault(run_on):
    done = run_on(Provider("new", "NewExecutionProvider", plugin="onnxruntime_ep_not_installed"))
    assert (done.returncode, "NewExecutionProvider did not start" in done.stderr) == (2, True)


def test_it_sets_the_variables_and_the_session_entries(run_on, monkeypatch):
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    settings = {"environment": known("tensorrt").environment, "session_entries": known("directml").session_entries}
    entry = "load(model).get_session_options().get_session_config_entry('ep.dml.disable_graph_fusion')"
    ending = f"print(os.environ['NVIDIA_TF32_OVERRIDE'], {entry})"
    done = run_on(Provider("stranger", "CPUExecutionProvider", **settings), ending)
    assert (done.returncode, done.stdout.splitlines()[-2:]) == (1, ["DIFFERENT", "0 1"]), done.stderr


@pytest.mark.cuda
def test_it_finds_the_nvidia_libraries_that_pip_installs():
    text = "g (float[1,2,5,5] x, float[2,2,3,3] w) => (float[1,2,3,3] y) { c = Conv(x, w)  y = %s(c) }"
    (result,) = equiv.compare(text % "Relu", text % "Abs", providers="cuda").results
    done = run_script(result.reproducer)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (1, ["DIFFERENT"]), done.stderr


@pytest.mark.slow
def test_it_loads_the_custom_operators_or_says_that_they_are_gone():
    from onnxruntime_extensions import get_library_path

    Path("ops.so").symlink_to(get_library_path())
    text = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.contrib" : 1]>
        g (float[4] x) => (float[4] y) { %s = ai.onnx.contrib.NegPos(x) }"""
    (result,) = equiv.compare(text % "y, z", text % "z, y", providers="cpu", custom_ops="ops.so").results
    done = run_script(result.reproducer)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (1, ["DIFFERENT"]), done.stderr
    Path("ops.so").unlink()
    done = run_script(result.reproducer)
    assert (done.returncode, "custom operators not found" in done.stderr) == (2, True)
