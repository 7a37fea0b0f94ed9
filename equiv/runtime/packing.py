"""Spares a session its own copy of the weights, where that changes no kernel.

ONNX Runtime repacks constant weights as it loads them, which is faster to run but takes time and memory. Its switch
against that also changes what some operators compute: MatMulNBits rounds its activations to int8 only if packed.
So the switch is left alone, and weights for which packing only reorders a sum are listed as inputs with a default,
which the runtime keeps mapped from their file.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto
from onnx.helper import make_tensor_value_info

from equiv.graph.model import Model, is_external
from equiv.graph.walk import all_graphs
from equiv.ops.call import MICROSOFT, op

LARGE_BYTES = 200e6  # above this, a copy for each session costs more than packing gains
# A test shows for each that it computes the same with a float32 weight that is no constant. A noisy copy takes Abs of
# each weight of a product.
INDIFFERENT = frozenset(
    {"MatMul", "Gemm", f"{MICROSOFT}.FusedMatMul", f"{MICROSOFT}.FusedGemm", "Gather", "Transpose", "Abs"}
)
# The standard operators that copy a weight, and those of the runtime's own that do not.
_PACKING = ("MatMul", "Gemm", "ConvTranspose", "LSTM", "GRU", "MatMulInteger", "QLinearMatMul", "QLinearConv")
_ONLY_READING = (f"{MICROSOFT}.GatherBlockQuantized", f"{MICROSOFT}.DequantizeLinear")
_FIRST_IR_WITH_DEFAULTS = 4


class _Weight(NamedTuple):
    name: str
    tensor: TensorProto
    readers: list[NodeProto]
    has_own_name: bool  # sibling subgraphs may each define one name

    @property
    def may_be_spared(self) -> bool:
        operators = {op(node) for node in self.readers}
        return self.has_own_name and self.tensor.data_type == TensorProto.FLOAT and operators <= INDIFFERENT

    @property
    def packed_bytes(self) -> int:
        length = next(int(entry.value) for entry in self.tensor.external_data if entry.key == "length")
        return length * sum(map(self._is_packed_by, self.readers))

    def _is_packed_by(self, node: NodeProto) -> bool:
        if op(node) in INDIFFERENT and self.tensor.data_type != TensorProto.FLOAT:
            return False
        is_standard = op(node) == node.op_type
        return op(node) in _PACKING if is_standard else op(node) not in _ONLY_READING


def spared_weights(model: Model) -> dict[str, TensorProto]:
    """The weights that may stay unpacked."""
    return {weight.name: weight.tensor for weight in _weights(model) if weight.may_be_spared}


def packed_bytes(model: Model) -> int:
    """About what a session on the CPU holds in copies of the weights, if it is not lean."""
    is_large = model.size() > LARGE_BYTES
    return sum(weight.packed_bytes for weight in _weights(model) if not (is_large and weight.may_be_spared))


def with_defaults(model: Model, weights: Mapping[str, TensorProto]) -> Model:
    """The model with these weights, wherever they are defined, as inputs that default to them."""
    if not weights:
        return model
    model = model.copy()
    top = model.proto.graph
    for graph in list(all_graphs(top)):
        if model.proto.ir_version < _FIRST_IR_WITH_DEFAULTS:  # where the listed ones are constants all the same
            _drop_inputs(graph, {tensor.name for tensor in graph.initializer})
        drop_constants(graph, weights)
    for name, tensor in weights.items():
        top.initializer.append(tensor)
        top.initializer[-1].name = name
        top.input.append(make_tensor_value_info(name, tensor.data_type, tensor.dims))
    model.proto.ir_version = max(model.proto.ir_version, _FIRST_IR_WITH_DEFAULTS)
    return model


def drop_constants(graph: GraphProto, names: Collection[str]) -> None:
    """In place, so that references to its subgraphs stay good."""
    for at, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and node.output[0] in names:
            del graph.node[at]
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in names:
            del graph.initializer[at]


def _drop_inputs(graph: GraphProto, names: Collection[str]) -> None:
    for at, value in reversed(list(enumerate(graph.input))):
        if value.name in names:
            del graph.input[at]


def _weights(model: Model) -> Iterator[_Weight]:
    """The mapped tensors that nodes read, and that the runtime takes for constants."""
    if not model.weight_bytes:
        return
    constants, readers, definitions = list[tuple[str, TensorProto]](), defaultdict(list), list[str]()
    for graph in all_graphs(model.proto.graph):
        inputs = {value.name for value in graph.input}
        defaults = inputs if model.proto.ir_version >= _FIRST_IR_WITH_DEFAULTS else set()
        constants += [(tensor.name, tensor) for tensor in graph.initializer if tensor.name not in defaults]
        definitions += inputs | {tensor.name for tensor in graph.initializer}
        for node in graph.node:
            definitions += node.output
            for name in node.input:
                readers[name].append(node)
            if op(node) == "Constant":
                constants += [(node.output[0], entry.t) for entry in node.attribute if entry.name == "value"]
    counts = Counter(definitions)
    for name, tensor in constants:
        if is_external(tensor) and name in readers:
            yield _Weight(name, tensor, readers[name], counts[name] == 1)
