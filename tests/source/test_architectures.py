"""Stock exports of real architectures pass, and a wrong translation is blamed on its stage and its module."""

import pytest

import equiv

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]
NAMES = [
    pytest.param(name, marks=() if name == "llama" else pytest.mark.long)
    for name in ("bert", "distilbert", "gpt2", "llama", "t5", "whisper", "vit", "resnet", "convnext", "mobilenet")
]


def checked(name, how, **more):
    import architectures

    module, args, kwargs, options = getattr(architectures, how)(architectures.built(name))
    return equiv.check_export(module, args, kwargs, providers="cpu", **options, **more)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("how", ["for_dynamo", pytest.param("for_tracing", marks=pytest.mark.long)])
def test_a_stock_export_passes(name, how):
    report = checked(name, how)
    if (name, how) == ("whisper", "for_tracing"):
        assert "aten::diff" in report.results[0].message  # which that exporter lacks
    else:
        assert (report.exit_code, report.results[0].changes["tested"] > 10) == (0, True)


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_translation_is_blamed_on_its_module(name):
    import architectures

    own = architectures.built(name)
    (result,) = checked(
        name, "for_dynamo", custom_translation_table=architectures.wrong_translation(own.operator)
    ).results
    assert (result.verdict, result.stage, own.where in result.source.module) == ("different", "translation", True)


def test_a_cache_is_made_of_inputs_that_bear_its_name():
    import torch
    from architectures import built

    own = built("llama")
    caches = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    names = ["input_ids", "attention_mask", *(f"past_key_values.{name}" for name in caches)]
    options = {"input_names": names, "output_names": ["logits", *(f"present.{name}" for name in caches)]}
    program = torch.onnx.export(own.module, (), kwargs=own.inputs, dynamic_shapes=own.axes, verbose=False, **options)
    report = equiv.compare(own.module.model, program, providers="cpu", examples=20)
    assert (report.exit_code, report.results[0].changes["tested"] > 10) == (0, True)
