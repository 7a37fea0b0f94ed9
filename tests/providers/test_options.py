"""What each provider is started with. Only OpenVINO's can be run without a GPU, in test_openvino.py."""

import json
import os
import sys
from dataclasses import replace

import pytest
from support import RELU, model

import equiv
from equiv.graph.model import Model
from equiv.options import with_options
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.own_ort import session_options
from equiv.runtime.providers import CPU, Runtime, listed
from equiv.runtime.selection import wanted
from equiv.runtime.session import Session
from equiv.settings import Settings

FULL = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


def chosen(name, *options):
    return wanted(listed(), with_options(Settings(), {"providers": name, "provider_options": list(options)}))[0]


def load_config(*options):
    return json.loads(chosen("openvino", *(f"openvino.{option}" for option in options)).options["load_config"])


@pytest.mark.parametrize(
    ("device", "config"),
    [
        ("CPU", {"CPU": FULL}),
        ("GPU.1", {"GPU": FULL}),
        ("HETERO:GPU,CPU", {"GPU": FULL, "CPU": FULL}),
        ("AUTO", {"AUTO": FULL}),
        ("NPU", {"NPU": {"EXECUTION_MODE_HINT": "ACCURACY"}}),
    ],
)
def test_each_openvino_device_gets_its_best_precision(device, config):
    assert load_config(f"device_type={device}") == config


def test_the_users_load_config_is_merged_with_the_defaults():
    assert load_config('load_config={"CPU": {"NUM_STREAMS": "1"}}') == {"CPU": FULL | {"NUM_STREAMS": "1"}}


def test_no_default_overrides_the_precision_that_the_user_chose():
    rest, half = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}, {"INFERENCE_PRECISION_HINT": "f16"}
    mine = f"load_config={json.dumps({'GPU': half})}"
    assert load_config("device_type=AUTO:GPU,CPU", mine) == {"GPU": rest | half, "CPU": rest}
    assert load_config("device_type=GPU", "precision=FP16") == {"GPU": rest}


@pytest.mark.parametrize("text", ["config.json", "[]", '{"NUM_STREAMS": "1"}'])
def test_a_load_config_of_another_form_is_an_error(text):
    with pytest.raises(equiv.EquivError, match="load_config must be JSON"):
        load_config(f"load_config={text}")


def test_cudnn_does_not_choose_by_timing():
    assert chosen("cuda").options["cudnn_conv_algo_search"] == "HEURISTIC"


def test_tensorrt_has_no_tf32_and_falls_back_to_cuda_on_its_device():
    tensorrt = chosen("tensorrt", "tensorrt.device_id=1", "cuda.gpu_mem_limit=9")
    assert tensorrt.environment == {"NVIDIA_TF32_OVERRIDE": "0"}
    assert tensorrt.chain[1:] == [
        ("CUDAExecutionProvider", {**chosen("cuda").options, "gpu_mem_limit": "9", "device_id": "1"})
    ]
    assert not chosen("tensorrt", "cuda.use_tf32=1").environment


@pytest.mark.parametrize(("options", "entry"), [((), "1"), (("directml.ep.dml.disable_graph_fusion=0",), "0")])
def test_directml_does_not_fuse_unless_the_user_says_so(options, entry, tmp_path):
    directml = chosen("directml", *options)
    given = session_options(Model(model(RELU), tmp_path), Runtime(directml))
    assert (given.get_session_config_entry("ep.dml.disable_graph_fusion"), directml.options) == (entry, {})


def test_a_variable_is_set_unless_the_user_has_set_it(monkeypatch, tmp_path):
    monkeypatch.setenv("EQUIV_TEST_MINE", "mine")
    monkeypatch.setenv("EQUIV_TEST_UNSET", "")
    monkeypatch.delenv("EQUIV_TEST_UNSET")  # so that it is removed afterwards
    provider = replace(CPU, environment={"EQUIV_TEST_MINE": "0", "EQUIV_TEST_UNSET": "0"})
    Session(Model(model(RELU), tmp_path), Runtime(provider), "original")
    assert (os.environ["EQUIV_TEST_MINE"], os.environ["EQUIV_TEST_UNSET"]) == ("mine", "0")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_fallback_that_does_not_start_is_a_failure(tmp_path):
    provider = replace(CPU, fallback=chosen("directml" if sys.platform != "win32" else "coreml"))
    with pytest.raises(RuntimeFailure, match=provider.fallback.full_name):
        Session(Model(model(RELU), tmp_path), Runtime(provider), "original")
