"""What is known about a value once every dynamic dimension has a size."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, helper

from equiv.fuzz.tensors import FLOATS, Array, Shape, numpy_type

_TAME_MAGNITUDE = 1e3


class Source(IntEnum):
    """Where known data comes from, firmest first."""

    CONSTANT = 0
    SHAPE = 1
    DEFAULT = 2


class Fact(NamedTuple):
    dtype: int
    shape: Shape
    raw: bytes | None = None
    source: Source = Source.CONSTANT
    # May be NaN or huge on ordinary inputs, so that converting it to an integer is undefined.
    wild: bool = False
    # The serialized type of a value with no one shape: a sequence, or the result of NonZero.
    vague: bytes | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.raw is not None and self.source == Source.CONSTANT

    @property
    def data(self) -> Array:
        if self.raw is None:
            raise ValueError("the value is known only at run time")
        return np.frombuffer(self.raw, numpy_type(self.dtype)).reshape(self.shape)

    @property
    def type_proto(self) -> TypeProto:
        """Shared: copy it before changing it."""
        return _tensor_type(self.dtype, self.shape) if self.vague is None else TypeProto.FromString(self.vague)


@lru_cache(maxsize=4096)
def _tensor_type(dtype: int, shape: Shape) -> TypeProto:
    return helper.make_tensor_type_proto(dtype, shape)


def fact_of_array(array: Array, source: Source = Source.CONSTANT) -> Fact:
    if array.dtype.kind in "OSU":
        return Fact(TensorProto.STRING, array.shape)
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    wild = dtype in FLOATS and not (np.abs(array) < _TAME_MAGNITUDE).all()
    return Fact(dtype, array.shape, array.tobytes(), source, wild)


def fact_of_type(proto: TypeProto) -> Fact:
    tensor = proto.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        return Fact(tensor.elem_type, tuple(dim.dim_value for dim in tensor.shape.dim))
    return Fact(tensor.elem_type, (), vague=proto.SerializeToString())
