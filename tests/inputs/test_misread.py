"""Input that is easily misread, or passed over."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import RELU, compared, model, normal, saved

from equiv import EquivError
from equiv.graph.load import load, models_in
from equiv.graph.walk import all_tensors


def test_linked_folders_are_walked_once():
    for name in ("models/a.onnx", "models/inner/b.onnx", "store/c.onnx", "beside.onnx"):
        saved(name, RELU)
    for link, target in (
        ("models/one", "../store"),
        ("models/two", "../store"),
        ("models/again", "inner"),
        ("store/loop", "../models"),
    ):
        Path(link).symlink_to(target)
    assert [path.as_posix() for path in models_in(Path("models"))] == [
        "models/a.onnx",
        "models/inner/b.onnx",
        "models/one/c.onnx",
    ]


@pytest.mark.parametrize("kind", ["float16", "float"])
def test_a_bfloat16_sample_is_read_by_its_values(kind):
    text = f"g ({kind}[2] x) => ({kind}[2] y) {{ y = %s(x) }}"
    np.savez("s.npz", x=np.array([-200, 1], ml_dtypes.bfloat16))
    result = compared(text % "Neg", text % "Identity", inputs="s.npz", samples_only=True)
    assert float(result.mismatch.original) == 200


def test_a_sample_of_unnamed_bytes_or_with_an_imaginary_part_is_refused():
    text = "g (uint8[2] x) => (uint8[2] y) { y = Abs(x) }"
    np.savez("s.npz", x=np.array([1, 2], ml_dtypes.float8_e4m3fn))
    with pytest.raises(EquivError, match="bytes of no known type"):
        compared(text, text, inputs="s.npz")
    with pytest.raises(EquivError, match="imaginary"):
        compared(RELU, RELU, inputs=[{"x": np.full((1, 4), 1 + 2j)}])
    assert compared(RELU, RELU, inputs=[{"x": np.full((1, 4), 1 + 0j)}]).verdict == "equivalent"


def test_a_list_of_tensors_in_an_attribute_is_walked(tmp_path):
    proto, weight = model(RELU), normal(100, 100)
    proto.graph.node[0].attribute.append(
        onnx.helper.make_attribute("tables", [onnx.numpy_helper.from_array(weight, "t")])
    )
    onnx.save(proto, "m.onnx", save_as_external_data=True, convert_attribute=True, location="m.data")
    (tensor,) = all_tensors(load("m.onnx", tmp_path).whole())
    assert np.array_equal(onnx.numpy_helper.to_array(tensor), weight)


def test_onnx_runtimes_own_domain_needs_no_import():
    quantizers = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    name = saved("m.onnx", "g (float[N,64] x) => (float[N,32] y) { y = MatMul(x, w) }", w=normal(64, 32))
    quantizer = quantizers.MatMulNBitsQuantizer(name, block_size=32, algo_config=quantizers.RTNWeightOnlyQuantConfig())
    quantizer.process()
    converted = quantizer.model.model
    kept = [entry for entry in converted.opset_import if not entry.domain]
    del converted.opset_import[:]
    converted.opset_import.extend(kept)
    assert compared(name, converted, lossy=True).verdict == "approximate"
