import onnxruntime as ort
import pytest
from support import NOP_RELU, RELU, drop_relu, run, saved

import equiv
from equiv.options import with_options
from equiv.runtime.providers import listed
from equiv.runtime.selection import wanted
from equiv.settings import Settings


def test_each_named_provider_gets_a_result_and_a_finding_says_where_it_shows():
    results = equiv.check(RELU, drop_relu, providers="CPU,reference").results
    assert [(result.provider, result.verdict) for result in results] == [
        ("cpu", "different"),
        ("reference", "different"),
    ]
    assert results[0].shows_on == ("cpu", "reference")
    assert "every provider" in results[0].notes[-1]


def test_all_leaves_out_azure_and_the_reference():
    assert not {"azure", "reference"} & {provider.name for provider in wanted(listed(), Settings())}


def test_reduced_precision_is_off_unless_the_user_turns_it_on():
    def options(**given):
        return wanted(listed(), with_options(Settings(), {"providers": "cuda", **given}))[0].options

    assert options()["use_tf32"] == "0"
    assert (
        options(provider_options=["cuda.use_tf32=1"])["use_tf32"]
        == options(provider_options={"cuda": {"use_tf32": True}})["use_tf32"]
        == "1"
    )


@pytest.mark.skipif("CUDAExecutionProvider" in ort.get_available_providers(), reason="CUDA is installed")
def test_an_absent_provider_is_exit_2_and_says_what_to_install():
    done = run("check", saved("m.onnx", NOP_RELU), "--providers", "cuda", "--passes", "eliminate_nop_relu")
    assert (done.returncode, "onnxruntime-gpu" in done.stderr) == (2, True)


def test_a_provider_that_cannot_run_the_original_is_skipped_while_another_decides():
    text = '<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }'
    report = equiv.compare(text, text, providers="cpu,reference")
    assert ([result.verdict for result in report.results], report.exit_code) == (["equivalent", "skipped"], 0)


def test_a_custom_operator_library_that_does_not_load_is_an_error():
    with pytest.raises(equiv.EquivError, match="custom_ops"):
        equiv.compare(RELU, RELU, custom_ops=saved("not_a_library.so", RELU))


def test_across_providers_the_gradient_needs_far_less_than_0_3():
    (result,) = equiv.check(
        "corpus:field/convtranspose_gradient", providers="reference", cross_provider=True, examples=2
    ).results
    assert (result.verdict, result.measurement.run_to_run) == ("equivalent", 0)
    assert result.measurement.unit_scale_atol < 0.01
