import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import RELU, compared, normal, saved

from equiv.advice import Flag
from equiv.config import find_config
from equiv.errors import EquivError
from equiv.graph.load import load
from equiv.inputs.infer import infer_domain

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "the", "cat", "sat"]
TABLES = {"words": normal(40, 4), "types": normal(2, 4), "places": normal(20, 4)}
ENCODER = """g (int64[{0}] {1}, int64[{0}] {2}, int64[{0}] {3}, int64[{0}] attention_mask) => (float[{0},4] y) {{
    w = Gather(words, {1})  t = Gather(types, {2})  p = Gather(places, {3})  y = Sum(w, t, p) }}"""
NAMES = ("input_ids", "token_type_ids", "position_ids")
DECODER = """g (int64[B,S] input_ids, float[B,P,4] past, bool[1] use_cache_branch, float[B] heat)
    => (float[B,T,4] y, float[B,T,4] present) { w = Gather(words, input_ids)  present = Concat<axis=1>(past, w)
    y = Where(use_cache_branch, present, present) }"""


@pytest.fixture(autouse=True)
def tokenizer():
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_id": 3, "pad_type_id": 0, "pad_token": "[PAD]"}
    spec = {
        "version": "1.0",
        "added_tokens": [],
        "padding": padding,
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "direction": "Right", "stride": 0},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    Path("tokenizer.json").write_text(json.dumps(spec))


def domain_of(text, prompts=b"the cat sat\n", tables=TABLES, **options):
    Path("prompts.txt").write_bytes(prompts)
    path = Path(saved("model.onnx", text, **tables))
    domain = infer_domain(load(path, Path.cwd()), find_config({"inputs": "prompts.txt", **options}).settings(path))
    session = onnxruntime.InferenceSession(path)
    for sample in domain.samples:
        session.run(None, sample)
    return domain


def lists(domain):
    return [{name: value.tolist() for name, value in sample.items()} for sample in domain.samples]


@pytest.mark.parametrize("names", [NAMES, ("c", "a", "b")])
def test_a_prompt_is_a_whole_feed_of_its_own_length(names):
    rows = [[1, 4, 5, 6, 2]], [[0] * 5], [[0, 1, 2, 3, 4]], [[1] * 5]
    assert lists(domain_of(ENCODER.format("B,S", *names))) == [dict(zip([*names, "attention_mask"], rows, strict=True))]


@pytest.mark.parametrize(("shape", "dims"), [("2,7", {}), ("B,S", {"B": 2, "S": 7})])
def test_a_fixed_size_is_padded(shape, dims):
    (sample,) = lists(domain_of(ENCODER.format(shape, *NAMES), dims=dims))
    assert sample["input_ids"] == [[1, 4, 5, 6, 2, 3, 3]] * 2
    assert sample["attention_mask"] == [[1, 1, 1, 1, 1, 0, 0]] * 2


def test_a_long_prompt_is_cut_with_a_note():
    domain = domain_of(ENCODER.format("B,S", *NAMES), b"the\n\n" + b"cat " * 50)
    assert lists(domain)[1]["input_ids"] == [[1, *[5] * 18, 2]]
    result = compared("model.onnx", "model.onnx", inputs="prompts.txt", samples_only=True)
    assert result.examples == 2
    assert "prompts.txt: 1 prompt cut to the limit of 20 tokens, the first on line 3" in result.notes


def test_a_decoder_starts_on_an_empty_cache():
    domain = domain_of(DECODER)
    (sample,) = domain.samples
    assert (sample["past"].shape, sample["use_cache_branch"].tolist()) == ((1, 0, 4), [False])
    assert "nothing of heat" in domain.sample_notes[0]


def test_a_file_from_windows_reads_like_a_clean_one():
    text = ENCODER.format("B,S", *NAMES)
    assert lists(domain_of(text, b"\xef\xbb\xbfthe cat\r\n\r\n \r\nsat")) == lists(domain_of(text, b"the cat\nsat\n"))


def test_a_configured_tokenizer_is_found_from_the_file():
    Path("project").mkdir()
    Path("tokenizer.json").rename("project/words.json")
    Path("project/equiv.toml").write_text('tokenizer = "words.json"')
    assert len(domain_of(DECODER, config="project/equiv.toml").samples) == 1
    with pytest.raises(EquivError, match=str(Flag.TOKENIZER)):
        domain_of(DECODER)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prompts": b"\n \n"}, "no prompt"),
        ({"prompts": "the".encode("utf-16")}, "UTF-8"),
        ({"prompts": b"the " * 600_000, "max_input_mb": 1}, str(Flag.MAX_INPUT_MB)),
        ({"tokenizer": "prompts.txt"}, "as a tokenizer.json"),
        ({"tables": {"words": np.ones((5, 4), np.float32)}}, "line 1: it has token 6"),
        ({"text": RELU}, "an input of token ids"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(keywords, message):
    with pytest.raises(EquivError, match=message):
        domain_of(**{"text": DECODER, **keywords})


def test_without_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(EquivError, match="pip install tokenizers"):
        domain_of(DECODER)
