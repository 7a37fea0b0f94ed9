"""What a release wrote must open in every later one. Never regenerate these samples; add a folder for a new version."""

import json
import shutil

import pytest
from support import ROOT, run, run_for_results

FOLDERS = sorted((ROOT / "tests/formats").glob("v*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """A folder holds only the formats that changed, and is laid over the earlier ones."""
    for folder in FOLDERS[: FOLDERS.index(request.param) + 1]:
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "report.json").read_text())


@pytest.mark.parametrize("stored", [folder for folder in FOLDERS if (folder / "reproducer").exists()], indirect=True)
def test_the_reproducer_replays(stored):
    done, (result,) = run_for_results("replay", "reproducer")
    assert (done.returncode, result["culprit"]) == (1, stored["results"][0]["culprit"])


def test_the_reproducer_of_a_function_replays():
    done, (result,) = run_for_results("replay", FOLDERS[2] / "of_a_function")
    assert (done.returncode, result["verdict"]) == (1, "different")


def test_the_reproducer_with_an_earlier_input_replays():
    backend = f"{ROOT / 'tests' / 'backends.py'}:RemembersAnEmptyInput"
    done, (result,) = run_for_results("replay", FOLDERS[2] / "after_an_input", "--providers", backend, "--examples", 1)
    assert (done.returncode, result["fault"]) == (1, "Softsign")


@pytest.mark.torch
def test_the_reproducer_of_a_module_replays():
    done, (result,) = run_for_results("replay", FOLDERS[2] / "of_a_module")
    assert (done.returncode, result["fault"], result["source"]["file"]) == (
        1,
        "aten.avg_pool2d → AveragePool",
        "net.py",
    )


def test_the_configuration_and_the_baseline_apply_and_the_report_keeps_its_fields(stored):
    done, (result,) = run_for_results(
        "check", "model.onnxtxt", "--passes", "fuse_pad_into_pool", "--baseline", "baseline.json"
    )
    assert (done.returncode, result["known"]) == (0, True)
    old = stored["results"][0]
    for field in (old, old["mismatch"], old["measurement"]):
        assert field.keys() <= result.keys() | result["mismatch"].keys() | result["measurement"].keys()
    assert all(result[key] == old[key] for key in ("model", "pass", "provider", "verdict", "kind", "culprit"))
    assert "7 inputs" in run("compare", "model.onnxtxt", "model.onnxtxt").stdout
