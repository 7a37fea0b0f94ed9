"""What a model holds that may be its owner's secret: its weights, and the texts that describe it.

Shapes, axes and the plain numbers of formulas are part of the graph. docs/reproducers.md draws the line.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from equiv.graph.hashes import digest, tensor_digest
from equiv.graph.index import Graph
from equiv.graph.model import WEIGHT_BYTES, Model, is_external, location, make_external
from equiv.graph.walk import all_attributes, all_tensors
from equiv.graph.weights import elements, place_of, store
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.cover import INDEX_TYPES
from equiv.tolerance import Array, epsilon, is_float, limits

_FEW = 8  # elements: the scales of a Resize, or the pads of an image
_LONGEST_SHAPE = 64
_SMALL_WHOLE = 100
_OF_GELU = (0.044715, math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi), math.pi)
_TEXTS = {"doc_string", "metadata_props", "training_info"}
_FIELDS = {
    AttributeProto.FLOAT: ("f", np.float32),
    AttributeProto.FLOATS: ("floats", np.float32),
    AttributeProto.STRING: ("s", object),
    AttributeProto.STRINGS: ("strings", object),
    AttributeProto.INT: ("i", np.int64),
    AttributeProto.INTS: ("ints", np.int64),
}
_LISTS_OF_MODES = ("activations", "nodes_modes")
_LISTS_OF_LABELS = ("keys_", "values_", "cats_", "classlabels_", "pool_", "int64_vocabulary")


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor, or an attribute that does the work of one. It is part of the model's own proto."""

    name: str
    holder: TensorProto | AttributeProto
    model: Model

    @property
    def key(self) -> str:
        """The same for the same values."""
        own = self.holder
        return tensor_digest(own) if isinstance(own, TensorProto) else digest(self.read().tolist())

    @property
    def is_large(self) -> bool:
        return isinstance(self.holder, TensorProto) and is_external(self.holder)

    def read(self) -> Array:
        if isinstance(own := self.holder, AttributeProto):
            field, dtype = _FIELDS[own.type]
            return np.array(getattr(own, field), dtype)
        return (
            elements(own, place_of(location(own), self.model.folder))
            if is_external(own)
            else numpy_helper.to_array(own)
        )

    def write(self, array: Array) -> None:
        if isinstance(own := self.holder, TensorProto):
            own.CopyFrom(numpy_helper.from_array(array, own.name))
            if len(data := own.raw_data) >= WEIGHT_BYTES:
                make_external(own, store(data, self.model.folder), 0, len(data))
            return
        values, field = (
            [v.encode() if isinstance(v, str) else v for v in array.reshape(-1).tolist()],
            _FIELDS[own.type][0],
        )
        own.ClearField(field)
        getattr(own, field).extend(values) if array.ndim else setattr(own, field, values[0])


def weights_of(model: Model) -> list[Weight]:
    graph = Graph(model)
    names = {tensor_digest(tensor): name for name, tensor in graph.constants.items()}
    data = {tensor_digest(tensor) for name, tensor in graph.constants.items() if not _shapes_the_graph(graph, name)}
    found = []
    for tensor in all_tensors(model.proto):
        if (key := tensor_digest(tensor)) in data or key not in names:
            found.append(Weight(tensor.name or names.get(key, "a constant"), tensor, model))
    for node, entry in all_attributes(model.proto):
        if entry.type in _FIELDS and _holds_data(graph, node, entry):
            found.append(Weight(entry.name, entry, model))
    return [weight for weight in found if not _is_plain_weight(weight)]


def _shapes_the_graph(graph: Graph, name: str) -> bool:
    tensor = graph.constants.get(name)
    if tensor is None or tensor.data_type not in INDEX_TYPES or math.prod(tensor.dims) > _LONGEST_SHAPE:
        return False

    return _is_a_setting(graph, name)


def _is_a_setting(graph: Graph, name: str) -> bool:
    """Whether all that it does is to bound an operator, or to take part in arithmetic on sizes."""

    def holds_for(node: NodeProto) -> bool:
        record, slot = record_of(node), list(node.input).index(name)
        if (slot in record.accepts and record.carries and slot not in record.carries) or (
            record.generator and slot in record.generator.structural
        ):
            return True
        results = (result for result in node.output if result)
        return all(
            result not in graph.live and (result in graph.dynamic or _is_a_setting(graph, result)) for result in results
        )

    return name not in graph.outputs and all(map(holds_for, graph.readers.get(name, ())))


def _holds_data(graph: Graph, node: NodeProto | None, entry: AttributeProto) -> bool:
    if node is not None and op(node) == "Constant":
        return not _shapes_the_graph(graph, "".join(node.output[:1]))
    calls_a_function = node is None or any(
        (own.domain, own.name) == (node.domain, node.op_type) for own in graph.proto.functions
    )
    if entry.name.startswith("default_") or (calls_a_function and entry.type == AttributeProto.FLOAT):
        return True
    is_a_list = entry.type in (AttributeProto.FLOATS, AttributeProto.STRINGS) and entry.name not in _LISTS_OF_MODES
    return is_a_list or (entry.type == AttributeProto.INTS and entry.name.startswith(_LISTS_OF_LABELS))


def _is_plain_weight(weight: Weight) -> bool:
    try:
        return is_plain(weight.read())
    except (ValueError, TypeError, KeyError):  # a broken pass can leave a tensor without its data
        return False


def is_plain(array: Array) -> bool:
    """Whether it holds a few plain numbers, or one such number throughout."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "Oc":
        return not flat.any() if flat.dtype.kind == "c" else not any(flat.tolist())
    some = flat if flat.size <= _FEW else flat[:1]
    is_uniform = flat.size <= _FEW or all(part.tobytes() == some.tobytes() * len(part) for part in (flat[:_FEW], flat))
    return is_uniform and all(is_a_plain_number(number, flat.dtype) for number in some.astype(np.float64).tolist())


def is_a_plain_number(number: float, dtype: np.dtype[np.generic]) -> bool:
    """One of two digits, or a root or an inverse of a small whole number, or a limit of its type."""
    size = abs(number)
    if not is_float(dtype):
        return size < _SMALL_WHOLE or (
            size >= min(limits(dtype)[1], 2**31 - 1) and number in (*map(float, limits(dtype)), 2**31 - 1)
        )
    if not 0 < size < 0.99 * limits(dtype)[1]:
        return True
    nearest = [float(f"{size:.2g}"), 2.0 ** round(math.log2(size)), *_OF_GELU]
    for power in (2, -2, -1) if 2**-8 < size < 2**8 else ():
        nearest += [whole ** (1 / power) for whole in [round(size**power)] if 0 < whole <= 256]
    return any(math.isclose(size, known, rel_tol=epsilon(dtype)) for known in nearest)


def descriptions_of(message: Message) -> Iterator[str]:
    """Its doc strings and metadata, which exporters fill with paths and source lines."""
    for part in _parts(message):
        yield from filter(
            None,
            [
                getattr(part, "doc_string", ""),
                *(text for e in getattr(part, "metadata_props", ()) for text in (e.key, e.value)),
            ],
        )


def without_descriptions(model: Model) -> Model:
    model = model.copy()
    for part in _parts(model.proto):
        for name in _TEXTS.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(name)
    return model


def without_values(model: Model) -> Model:
    """For showing. Equal weights still look equal."""
    model = without_descriptions(model)
    for weight in weights_of(model):
        if isinstance(own := weight.holder, TensorProto):
            key = weight.key
            own.ClearField("string_data")
            make_external(own, key, 0, 0)
        else:
            array, key = weight.read(), weight.key
            held = TensorProto(data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape)
            make_external(held, key, 0, 0)
            own.CopyFrom(helper.make_attribute("value" if own.name.startswith("value_") else own.name, held))
    return model


def _parts(message: Message) -> Iterator[Message]:
    pending = [message]
    while pending:
        yield (part := pending.pop())
        for field, value in () if isinstance(part, TensorProto) else part.ListFields():
            if field.message_type and field.name not in ("type", "metadata_props"):
                pending += [value] if isinstance(value, Message) else value
