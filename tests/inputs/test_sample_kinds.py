import base64
import io
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader
from support import NO_RELU, RELU, compared, model, normal

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.graph.index import Graph
from equiv.graph.load import load
from equiv.inputs.infer import infer_domain
from equiv.options import with_options
from equiv.settings import Settings
from equiv.testing import assert_equivalent

SUB = "g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"
POLYGRAPHY = Path(__file__).parent / "polygraphy"


def samples(text, inputs, **options):
    domain = infer_domain(load(text, Path.cwd()), with_options(Settings(), {"inputs": inputs, **options}))
    return [{name: value.tolist() for name, value in sample.items()} for sample in domain.samples]


def write(**files):
    for name, values in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"{name}.npy", np.array(values, np.float32))


def as_polygraphy(array, save=np.save, **keywords):
    save(buffer := io.BytesIO(), array, **keywords)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


class TestPolygraphy:
    @pytest.mark.parametrize("name", ["feeds.json", "iterations"])
    def test_files_that_it_wrote(self, name):
        assert samples(SUB, POLYGRAPHY / name) == [{"a": [1, 2], "b": [3, 4]}, {"a": [5], "b": [6]}]

    def test_earlier_encodings(self):
        np.savez(buffer := io.BytesIO(), np.ones(1))
        latin = {
            "array": buffer.getvalue().decode("latin-1"),
            "__polygraphy_encoded_ndarray": "polygraphy_serialized_json_type",
        }
        Path("in.json").write_text(json.dumps([{"a": latin, "b": as_polygraphy(np.zeros(1), np.savez)}]))
        assert samples(SUB, "in.json") == [{"a": [1], "b": [0]}]

    @pytest.mark.parametrize(
        ("document", "message"),
        [
            ([], "no sample"),
            ([1], "a list of feeds"),
            ({"lst": [], "polygraphy_class": "RunResults"}, "a list of feeds"),
            ([{"a": {"tensor": "", "polygraphy_class": "Tensor"}}], "PyTorch"),
            ([{"a": {"array": "?", "polygraphy_class": "ndarray"}}], "cannot read"),
            (
                [{"a": {"array": base64.b64encode(pickle.dumps([1])).decode(), "polygraphy_class": "ndarray"}}],
                "pickles",
            ),
            ([{"a": as_polygraphy(np.array([{}]), allow_pickle=True)}], "pickles"),
            ([{"a": as_polygraphy(np.ones(1))}], "lacks the input 'b'"),
            ([{"a": as_polygraphy(np.zeros(10**6), np.savez_compressed)}], str(Flag.MAX_INPUT_MB)),
        ],
    )
    def test_refusals(self, document, message):
        Path("in.json").write_text(json.dumps(document))
        with pytest.raises(EquivError, match=message):
            samples(SUB, "in.json", max_input_mb=1)


class TestOneFileForEachInput:
    def test_a_folder_folders_of_folders_and_loose_files(self):
        write(**{"s/1/a": [1], "s/1/b": [2], "s/2/a": [3], "s/2/b": [4]})
        both = [{"a": [1], "b": [2]}, {"a": [3], "b": [4]}]
        assert samples(SUB, "s/1") == samples(SUB, ["s/1/b.npy", "s/1/a.npy"]) == both[:1]
        assert samples(SUB, "s") == samples(SUB, ["s/1/a.npy", "s/2/a.npy", "s/1/b.npy", "s/2/b.npy"]) == both

    @pytest.mark.parametrize("stems", [("in_a_0", "onnx__B"), ("in%2Fa%3A0", "onnx%3A%3AB"), ("input_0", "input_1")])
    def test_names_that_no_file_can_have(self, stems):
        write(**{f"s/{stems[0]}": [1], f"s/{stems[1]}": [2]})
        text = 'g (float[N] "in/a:0", float[N] "onnx::B") => (float[N] y) { y = Sub("in/a:0", "onnx::B") }'
        assert samples(text, "s") == [{"in/a:0": [1], "onnx::B": [2]}]

    def test_each_file_is_still_a_sample_of_a_lone_input(self):
        write(**{"s/x": [1], "s/z": [2], "s/expected/y": [3]})
        Path("s/settings.json").write_text("{}")
        assert samples("g (float[N] x) => (float[N] y) { y = Neg(x) }", "s") == [{"x": [1]}, {"x": [2]}]

    def test_an_input_with_a_default(self):
        write(**{"s/a": [1], "s/b": [2]})
        assert samples(model(SUB, b=np.ones(1, np.float32)), "s") == [{"a": [1], "b": [2]}]

    @pytest.mark.parametrize(
        ("files", "message"),
        [
            ({"s/a": [1]}, "lacks the input 'b'"),
            ({"s/a": [1], "s/bb": [1]}, "bb.npy .* did you mean 'b'"),
            ({"s/a": np.ones(300_000), "s/b": np.ones(300_000)}, str(Flag.MAX_INPUT_MB)),
        ],
    )
    def test_refusals(self, files, message):
        write(**files)
        with pytest.raises(EquivError, match=message):
            samples(SUB, "s", max_input_mb=1)


class Reader(CalibrationDataReader):
    def __init__(self, count):
        self.feeds = ({"x": abs(normal(2, 4, seed=seed))} for seed in range(count))

    def get_next(self):
        return next(self.feeds, None)


class TestIterables:
    def test_a_generator_and_a_reader_are_read_once(self):
        assert compared(RELU, NO_RELU, inputs=Reader(3).feeds, samples_only=True).examples == 3
        reader = Reader(5)
        report = assert_equivalent(RELU, NO_RELU, inputs=reader, samples_only=True, providers="cpu")
        assert report.results[0].examples == 5
        with pytest.raises(EquivError, match="read before"):
            compared(RELU, NO_RELU, inputs=reader)

    def test_a_loader_may_reuse_its_buffer(self):
        def loader(buffer):
            for value in (1, 2):
                buffer[:] = value
                yield {"a": buffer, "b": buffer}

        assert samples(SUB, loader(np.zeros(1))) == [{"a": [1], "b": [1]}, {"a": [2], "b": [2]}]

    def test_limits(self):
        with pytest.raises(EquivError, match="islice"):
            samples(SUB, itertools.repeat({"a": 1}))
        with pytest.raises(EquivError, match=str(Flag.MAX_INPUT_MB)):
            samples(SUB, iter([{"a": np.ones(10**6), "b": np.ones(10**6)}]), max_input_mb=1)


def test_input_bytes_follow_the_type():
    text = "g (int64[N] a, uint8[N] b, float16[N] c) => (int64[N] y) { y = Neg(a) }"
    assert Graph(load(text, Path.cwd())).trace_at({"N": 10}).input_bytes == 10 * (8 + 1 + 2)
