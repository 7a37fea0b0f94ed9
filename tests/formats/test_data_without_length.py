"""External data need not state its length, which then follows from the tensor's shape and type."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support import RELU, compared, model, normal

from equiv import EquivError
from equiv.graph.load import load


def saved_without_lengths(proto, **entries):
    data = bytes(64)
    for tensor in proto.graph.initializer:
        for key, value in {"location": "m.data", "offset": len(data), **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        data += tensor.raw_data
        tensor.data_location = TensorProto.EXTERNAL
        tensor.ClearField("raw_data")
    Path("m.data").write_bytes(data + bytes(7))
    Path("m.onnx").write_bytes(proto.SerializeToString())
    return "m.onnx"


@pytest.mark.parametrize("count", [0, 5, 70_001])
@pytest.mark.parametrize("kind", ["FLOAT", "BFLOAT16", "BOOL", "COMPLEX64", "INT4", "FLOAT4E2M1", "UINT2"])
def test_each_tensor_gets_its_own_bytes(kind, count, tmp_path):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    weights = {"a": (np.arange(count) % 4).astype(dtype), "b": np.ones(3).astype(dtype)}
    loaded = load(saved_without_lengths(model(RELU, **weights)), tmp_path).whole()
    assert [t.raw_data for t in loaded.graph.initializer] == [
        t.raw_data for t in model(RELU, **weights).graph.initializer
    ]


@pytest.mark.parametrize("entries", [{}, {"length": 0}])
def test_such_a_model_equals_its_inline_twin(entries):
    def make():
        return model(
            "g (float[N,80] x) => (float[N,80] y) { p = MatMul(x, w)  y = Add(p, b) }", w=normal(80, 80), b=normal(80)
        )

    assert compared(make(), saved_without_lengths(make(), **entries)).verdict == "equivalent"


def test_a_file_that_is_too_short_or_a_type_without_a_size_is_refused(tmp_path):
    proto = model(RELU, w=normal(4))
    proto.graph.initializer[0].dims[0] = 40
    with pytest.raises(EquivError, match="truncated"):
        load(saved_without_lengths(proto), tmp_path)
    proto = model(RELU, w=normal(4))
    proto.graph.initializer[0].data_type = TensorProto.UNDEFINED
    with pytest.raises(EquivError, match="no length"):
        load(saved_without_lengths(proto), tmp_path)
