"""Calls ONNX Runtime's quantizers, with as few copies of the weights in memory as each allows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from equiv.advice import Flag
from equiv.graph.index import Graph
from equiv.graph.load import fetch_external_data
from equiv.graph.model import Model, is_external, location, make_external, make_inline
from equiv.graph.walk import all_nodes, all_tensors, opset, replace_nodes
from equiv.graph.weights import place_of
from equiv.ops.call import op
from equiv.optimizers.family import CannotApply
from equiv.tolerance import Array, Feeds

_FIRST_QUANTIZED_OPSET = 10
_CHUNK = 2**20  # elements, whose copies take a few megabytes


class _Reader:
    """A `CalibrationDataReader`."""

    def __init__(self, feeds: Sequence[Feeds]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def to_dynamic_int8(model: Model, kept: Collection[str], scratch: Path) -> Model:
    from onnxruntime.quantization import quantize_dynamic

    # It splits a Gemm, and renames the product, before it looks at the names.
    excluded = [name + suffix for name in kept for suffix in ("", "_MatMul")]
    return _through_files(partial(quantize_dynamic, nodes_to_exclude=excluded), model, scratch)


def to_static_int8(model: Model, kept: Collection[str], scratch: Path, calibration: Sequence[Feeds]) -> Model:
    from onnxruntime.quantization import CalibraterBase, quantize_static

    inputs = {value.name for value in model.proto.graph.input}
    required = inputs - {tensor.name for tensor in model.proto.graph.initializer}
    fitted = ({name: value for name, value in feeds.items() if name in inputs} for feeds in calibration)
    usable = [feeds for feeds in fitted if feeds and required <= feeds.keys()]
    if not usable:
        raise CannotApply(f"there is no input to calibrate on; give samples that the model accepts with {Flag.INPUTS}")
    quantize = partial(quantize_static, calibration_data_reader=_Reader(usable), nodes_to_exclude=list(kept))
    with _replaced(CalibraterBase, "create_inference_session", _open_lean_session):
        return _through_files(quantize, model, scratch)


def to_int4(model: Model, kept: Collection[str]) -> Model:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    proto = model.proto
    _split_gemms(Graph(model), kept)
    products = [node for node in all_nodes(proto.graph.node) if node.op_type == "MatMul" and node.name not in kept]
    operands = {node.input[1] for node in products}
    for tensor in all_tensors(proto):
        if is_external(tensor) and tensor.name in operands:  # it reads no other weight
            make_inline(tensor, place_of(location(tensor), model.folder).mapped().tobytes())
    quantizer = MatMulNBitsQuantizer(proto, nodes_to_exclude=list(kept))
    quantizer.process()
    return Model(quantizer.model.model, model.folder)


def _split_gemms(graph: Graph, kept: Collection[str]) -> None:
    """The 4-bit quantizer reads only MatMul, and many exports, GPT-2's among them, have Gemm for every layer."""
    nodes, weights = [], {tensor.name: tensor for tensor in graph.proto.graph.initializer}
    for node in graph.nodes:
        call, name = graph.call(node), node.output[0]
        is_plain = op(node) == "Gemm" and [call.get(key) for key in ("alpha", "beta", "transA")] == [1, 1, 0]
        if not is_plain or node.name in kept or (weight := node.input[1]) not in weights:
            nodes.append(node)
            continue
        if call.get("transB"):
            turned = onnx.numpy_helper.from_array(np.transpose(graph.array(weight)), weight := f"{name}/weight")  # type: ignore[arg-type]
            graph.proto.graph.initializer.append(turned)
        bias = list(filter(None, node.input[2:]))
        product = f"{name}/product" if bias else name
        nodes.append(make_node("MatMul", [node.input[0], weight], [product], f"{node.name or name}/MatMul"))
        nodes += [make_node("Add", [product, *bias], [name])] * len(bias)
    replace_nodes(graph.proto.graph, nodes)


def _through_files(quantize: Callable[..., None], model: Model, scratch: Path) -> Model:
    """Given a file with external data, a quantizer infers shapes without copying the weights."""
    if (version := opset(model.proto)) < _FIRST_QUANTIZED_OPSET:
        raise CannotApply(f"int8 needs opset {_FIRST_QUANTIZED_OPSET} or later, and the model has {version}")
    source, target = scratch / "float32.onnx", scratch / "quantized.onnx"
    with (scratch / "weights").open("wb") as data:
        for tensor in filter(is_external, all_tensors(model.proto)):
            place = place_of(location(tensor), model.folder)
            make_external(tensor, "weights", data.tell(), place.length)
            data.write(place.mapped().data)
    source.write_bytes(model.proto.SerializeToString())
    with _rounding_in_chunks():
        quantize(source, target, use_external_data_format=True)
    proto = onnx.load(target, load_external_data=False)
    fetch_external_data(all_tensors(proto), target, model.folder, copy=True)
    return Model(proto, model.folder)


def _open_lean_session(calibrator: Any) -> None:
    """The calibrator's own session logs, and holds on to the memory of every run."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    calibrator.infer_session = ort.InferenceSession(calibrator.augmented_model_path, options, ["CPUExecutionProvider"])


def _rounding_in_chunks() -> AbstractContextManager[None]:
    """The quantizers' rounding makes several copies of a weight, and an embedding can be half of a model."""
    from onnxruntime.quantization import quant_utils

    whole = quant_utils.quantize_nparray

    def chunked(kind: int, values: Array, scale: Any, zero_point: Any, *args: Any, **kwargs: Any) -> Any:
        if np.ndim(values) != 1 or len(values) <= _CHUNK or np.size(scale) > 1:
            return whole(kind, values, scale, zero_point, *args, **kwargs)
        parts = np.array_split(values, len(values) // _CHUNK + 1)
        return np.concatenate([whole(kind, part, scale, zero_point, *args, **kwargs) for part in parts])

    return _replaced(quant_utils, "quantize_nparray", chunked)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    saved = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, saved)
