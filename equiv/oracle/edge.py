"""Recognises the inputs and runs at the edge of floating point, where a gap is a warning and no failure."""

import math
from collections.abc import Collection

import numpy as np
from onnx import TensorProto, ValueInfoProto
from onnx.helper import make_node, tensor_dtype_to_np_dtype

from equiv.graph.cut import extract
from equiv.graph.walk import constant_tensors, small_constants
from equiv.ops.call import op
from equiv.oracle.exact import FLOATS
from equiv.oracle.gaps import leaves
from equiv.oracle.side import Side
from equiv.runtime.session import RuntimeFailure, Session
from equiv.tolerance import Feeds, is_float, is_integer, limits, widened

_OVERFLOW_EARLY = ("Exp", "Sinh", "Cosh", "Cast")  # from operands far below the root of the largest value
_PEAK, _POISON = "equiv/peak/", "equiv/poison/"


def edge_of_input(feeds: Feeds, asked_for_empty: Collection[str]) -> str | None:
    """What makes this input an edge case, if anything does."""
    for name, value in feeds.items():
        for array in leaves({name: value}).values():
            if not array.size:
                if name not in asked_for_empty:
                    return "an empty input"
            elif is_float(array.dtype):
                sizes = np.abs(widened(array))
                peak = float(sizes.max())
                if array.itemsize >= 4 and ((sizes > 0) & (sizes < np.finfo(array.dtype).tiny)).any() and peak < 1:
                    return "a subnormal input"
                if not math.isfinite(peak):
                    return "NaN or Inf in the input"
                if peak > limits(array.dtype)[1] / 2 and array.dtype.itemsize > 1:
                    return "an input at the limit of its type"
            elif (
                is_integer(array.dtype)
                and array.dtype.itemsize >= 4
                and np.abs(widened(array)).max() > limits(array.dtype)[1] / 2
            ):
                return "an input at the limit of its type"
    return None


def without_negative_zeros(feeds: Feeds) -> Feeds | None:
    """None if there is none to remove."""
    cleaned = {}
    for name, value in feeds.items():
        if isinstance(value, np.ndarray) and is_float(value.dtype):
            wide = widened(value)
            if ((wide == 0) & np.signbit(wide)).any():
                cleaned[name] = np.asarray(wide + 0.0).astype(value.dtype)
    return feeds | cleaned if cleaned else None


class OverflowProbe:
    """Tells whether some node turned finite operands, one of them huge, into Inf or NaN."""

    def __init__(self, side: Side) -> None:
        self._side = side
        model = side.flat.copy()
        graph = model.proto.graph
        self._nodes = [node for node in side.flat.proto.graph.node if op(node) != "Constant"]
        weights = constant_tensors(graph).keys() - small_constants(graph).keys()
        used = dict.fromkeys(name for node in self._nodes for name in (*node.input, *node.output))
        self._watched = [name for name in used if side.types.get(name) in FLOATS and name not in weights]
        for name in self._watched:
            wide, zero = f"equiv/wide/{name}", f"equiv/zero/{name}"
            to = TensorProto.DOUBLE if side.types[name] == TensorProto.DOUBLE else TensorProto.FLOAT
            graph.node.extend(
                [
                    make_node("Cast", [name], [wide], to=to),
                    make_node("Abs", [wide], [f"{wide}/abs"]),
                    make_node("ReduceMax", [f"{wide}/abs"], [_PEAK + name], keepdims=0),
                    make_node("Sub", [wide, wide], [zero]),  # NaN unless finite
                    make_node("ReduceSum", [zero], [_POISON + name], keepdims=0),
                ]
            )
        outputs = [prefix + name for name in self._watched for prefix in (_PEAK, _POISON)]
        graph.output.extend(ValueInfoProto(name=name) for name in outputs)
        try:
            self._session = Session(extract(model, outputs), side.runtime, "overflow probe", lean=True)
        except RuntimeFailure:
            self._watched = []

    def overflowing_operator(self, feeds: Feeds) -> str | None:
        try:
            seen = self._session.run(feeds) if self._watched else {}
        except RuntimeFailure:
            return None

        def poisoned(name: str) -> bool:
            return bool(np.isnan(seen.get(_POISON + name, 0)))

        def huge(name: str) -> bool:
            if _PEAK + name not in seen:
                return False
            largest = limits(np.dtype(tensor_dtype_to_np_dtype(self._side.types[name])))[1]
            return bool(seen[_PEAK + name] >= math.sqrt(largest))

        for node in self._nodes:
            spoilt = any(map(poisoned, node.output)) and not any(map(poisoned, node.input))
            if spoilt and (op(node) in _OVERFLOW_EARLY or any(map(huge, node.input))):
                return op(node)
        return None
