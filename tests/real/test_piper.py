"""A model whose output's length follows from its data, so that noise often changes its shape."""

import pytest

import equiv

pytestmark = [pytest.mark.real, pytest.mark.long]


def test_a_noisy_run_of_another_shape_is_not_taken_for_one_without_noise():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    (result,) = equiv.check(path, "ort:extended", providers="cpu", examples=10, out=None).results
    assert result.verdict == "equivalent", result.message
