"""Rewrites a converted model so that the CPU computes what it declares, behind the original's interface."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node

from equiv.graph.index import Graph
from equiv.graph.model import Model, is_external, location, make_external
from equiv.graph.signature import inputs, renamed
from equiv.graph.walk import attribute, constant_tensor, opset, replace_nodes, set_attribute, subgraphs
from equiv.graph.weights import place_of, store
from equiv.lossy.codes import dtype_of, grids, operand
from equiv.ops import record_of
from equiv.ops.call import MICROSOFT, op
from equiv.ops.grid import Grid
from equiv.ops.interval import HALF_PRECISION, REALS
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session

WIDENED = "/for/"  # in the name of a half-precision operand's float32 copy
_UNROUNDED = "/unrounded"
# They cannot round, and run in any type. A table is not worth widening for the few rows that are read.
_LEFT_ALONE = ("Cast", "CastLike", "Constant", "Gather", "Identity")
_FIRST_OPSET_WITH_PRECISION = 23
# The slots of the kernel's left factor and of its right ones. Only uint8 on the left by int8 on the right saturates.
_BYTE_PRODUCTS: dict[str, tuple[int, tuple[int, ...]]] = {
    "MatMulInteger": (0, (1,)),
    "ConvInteger": (1, (0,)),  # it multiplies the weight by the image
    "QLinearMatMul": (0, (3,)),
    "QLinearConv": (0, (3,)),
    f"{MICROSOFT}.QLinearConv": (0, (3,)),
    f"{MICROSOFT}.QGemm": (0, (3,)),
    f"{MICROSOFT}.MatMulIntegerToFloat": (0, (1,)),
    f"{MICROSOFT}.DynamicQuantizeMatMul": (0, (1,)),
    f"{MICROSOFT}.QAttention": (0, (1,)),
    f"{MICROSOFT}.DynamicQuantizeLSTM": (0, (1, 2)),
}
_SHIFT = 128  # from int8 to uint8, which flips the top bit
_SATURATION_PROBE = """<ir_version: 8, opset_import: ["" : 13]> g (uint8[1,2] a) => (int32[1,1] y)
<int8[2,1] b = {127, 127}> { y = MatMulInteger(a, b) }"""


def with_interface_of(original: Model, optimized: Model) -> Model:
    """With a Cast behind each input, and before each output, that has only changed its float type."""
    old, new = original.proto.graph, optimized.proto.graph
    wanted = {value.name: value.type.tensor_type.elem_type for value in (*old.input, *old.output)}
    stored = {tensor.name for tensor in new.initializer}
    types = {value.name: value.type.tensor_type.elem_type for value in (*new.input, *new.output)}
    changed = [name for name, dtype in types.items() if wanted.get(name) in set(REALS) - {dtype} and dtype in REALS]
    fed = {value.name for value in new.input}
    names = {f"{name}/converted": name for name in changed if name not in stored & fed}
    if not names:
        return optimized
    model = renamed(optimized, {name: inner for inner, name in names.items()})
    graph, first, last = model.proto.graph, list[NodeProto](), list[NodeProto]()
    for value in (value for value in (*graph.input, *graph.output) if value.name in names):
        inner, name = value.name, names[value.name]
        if name not in fed:
            last.append(make_node("Cast", [inner], [name], to=wanted[name]))
        elif all(inner not in node.output for node in first):
            first.append(make_node("Cast", [name], [inner], to=types[name]))
        value.name, value.type.tensor_type.elem_type = name, wanted[name]
    replace_nodes(graph, [*first, *graph.node, *last])
    return model


def without_defaults(model: Model, fed: Collection[str]) -> Model:
    """An input with a default becomes a constant, as a converter takes it, unless it is `fed`."""
    stored = {tensor.name for tensor in model.proto.graph.initializer}
    needed = {port.name for port in inputs(model.proto) if not port.has_default or port.name in fed}
    if all(value.name in needed for value in model.proto.graph.input) and model.proto.ir_version >= 4:
        return model
    model = model.copy()
    kept = GraphProto(input=[v for v in model.proto.graph.input if v.name in needed or v.name not in stored])
    del model.proto.graph.input[:]
    model.proto.graph.input.extend(kept.input)
    model.proto.ir_version = max(4, model.proto.ir_version)
    return model


def rounded_after_each_node(source: Graph) -> Model:
    """Each half-precision node computes in float32, and its result is rounded.

    Left to itself, ONNX Runtime's CPU stays in float32 from one node to the next, which hides overflows, and it has
    next to no kernels for bfloat16.
    """
    model = source.model.copy()

    def wrapped(node: NodeProto) -> list[NodeProto]:
        types = {name: dtype_of(source, name) for name in (*node.input, *node.output) if name}
        halves = [name for name in dict.fromkeys(node.input) if types.get(name) in HALF_PRECISION]
        if not halves or op(node) in _LEFT_ALONE or record_of(node).measures or subgraphs(node) or 0 in types.values():
            return [node]
        wide = {name: f"{name}{WIDENED}{max(node.output)}" for name in halves}
        results = {name: f"{name}{_UNROUNDED}" for name in node.output if types.get(name) in HALF_PRECISION}
        if _divides_in_float16(source, node):  # which its widened scale would no longer say
            set_attribute(node, "precision", TensorProto.FLOAT16)
        node.input[:] = [wide.get(name, name) for name in node.input]
        node.output[:] = [results.get(name, name) for name in node.output]
        return [
            *(make_node("Cast", [name], [copy], to=TensorProto.FLOAT) for name, copy in wide.items()),
            node,
            *(make_node("Cast", [exact], [name], to=types[name]) for name, exact in results.items()),
        ]

    for graph in _innermost_first(model.proto.graph):
        replace_nodes(graph, [entry for node in graph.node for entry in wrapped(node)])
    return model


def as_declared(layer: Model) -> Model:
    """For showing: without the Casts of `rounded_after_each_node`, and those that join a layer to float32 ports."""
    model = layer.copy()
    graph = model.proto.graph
    casts = [node for node in graph.node if op(node) == "Cast"]
    # The tensors that go, each with the one that takes its place.
    gone = {node.output[0]: node.input[0] for node in casts if WIDENED in node.output[0]}
    gone |= {node.input[0]: node.output[0] for node in casts if _UNROUNDED in node.input[0]}
    half = next((attribute(node, "to") for node in casts if attribute(node, "to") in HALF_PRECISION), None)
    if not (gone and half):
        return layer
    ports = {value.name: value for value in (*graph.input, *graph.output)}
    for node in (node for node in casts if node.input[0] not in gone and node.output[0] not in gone):
        for port, inner in ((node.input[0], node.output[0]), (node.output[0], node.input[0])):
            if port in ports and inner not in ports and inner not in gone:
                gone[inner], ports[port].type.tensor_type.elem_type = port, half

    def standing_for(name: str) -> str:
        return standing_for(gone[name]) if name in gone else name

    for node in graph.node:
        node.input[:], node.output[:] = list(map(standing_for, node.input)), list(map(standing_for, node.output))
    replace_nodes(graph, [node for node in graph.node if op(node) != "Cast" or node.input != node.output])
    return model


def _divides_in_float16(graph: Graph, node: NodeProto) -> bool:
    if op(node) != "QuantizeLinear" or opset(graph.proto) < _FIRST_OPSET_WITH_PRECISION:
        return False
    return not attribute(node, "precision") and dtype_of(graph, node.input[1]) == TensorProto.FLOAT16


def _innermost_first(graph: GraphProto) -> list[GraphProto]:
    return [*(inner for node in graph.node for part in subgraphs(node) for inner in _innermost_first(part)), graph]


@cache
def saturates() -> bool:
    """Whether products of uint8 and int8 overflow 16 bits in the kernel, as on an x86 processor without VNNI."""
    probe = Session(Model(onnx.parser.parse_model(_SATURATION_PROBE), Path()), Runtime(), "probe of the kernels")
    return bool(probe.run({"a": np.full((1, 2), 255, np.uint8)})["y"].item() != 2 * 255 * 127)


def with_unsigned_weights(source: Graph) -> Model:
    """The same numbers, with the int8 factor of each product that saturates shifted to uint8, which never does."""
    model = source.model.copy()
    _Shifter(source).rewrite(model.proto.graph, {})
    return model


class _Shifter:
    def __init__(self, source: Graph) -> None:
        self._source = source
        self._count = 0

    def rewrite(self, graph: GraphProto, outer: Mapping[str, TensorProto]) -> None:
        """`outer` are the constants of the graphs around it."""
        constants = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
        for value in graph.input:
            constants.pop(value.name, None)
        nodes, shifted = list[NodeProto](), dict[str, str]()
        for node in graph.node:
            for inner in subgraphs(node):
                self.rewrite(inner, constants)
            if (tensor := constant_tensor(node)) is not None:
                constants[node.output[0]] = tensor
            for grid in _saturating(self._source, node):
                self._give_a_zero(node, grid, constants)
                for slot in (slot for slot in (grid.codes, grid.zero) if slot is not None):
                    name = node.input[slot]
                    if name not in shifted:
                        nodes += self._shift(name, constants.get(name))
                        shifted[name] = nodes[-1].output[0]
                    node.input[slot] = shifted[name]
            nodes.append(node)
        replace_nodes(graph, nodes)

    def _give_a_zero(self, node: NodeProto, grid: Grid, constants: dict[str, TensorProto]) -> None:
        if grid.zero is None or operand(node, grid.zero):
            return
        scale = constants.get(operand(node, grid.scale))  # some kernels want the two in one shape
        zero = numpy_helper.from_array(np.zeros(() if scale is None else tuple(scale.dims), np.int8))
        name = self._fresh("zero")
        constants[name] = zero
        node.input.extend([""] * (grid.zero + 1 - len(node.input)))
        node.input[grid.zero] = name

    def _shift(self, name: str, tensor: TensorProto | None) -> list[NodeProto]:
        """A constant stays one, so that it is still found to be a weight or a zero point, and packed."""
        if tensor is not None:
            return [make_node("Constant", [], [self._fresh(name)], value=self._shifted_constant(tensor))]
        wide, shift, moved, result = (self._fresh(name) for _ in range(4))
        return [
            make_node("Cast", [name], [wide], to=TensorProto.INT32),
            make_node("Constant", [], [shift], value=numpy_helper.from_array(np.array(_SHIFT, np.int32))),
            make_node("Add", [wide, shift], [moved]),
            make_node("Cast", [moved], [result], to=TensorProto.UINT8),
        ]

    def _shifted_constant(self, tensor: TensorProto) -> TensorProto:
        if not is_external(tensor):
            return numpy_helper.from_array(np.asarray(numpy_helper.to_array(tensor).view(np.uint8) ^ _SHIFT))
        folder = self._source.model.folder
        data = place_of(location(tensor), folder).mapped() ^ _SHIFT
        shifted = TensorProto(data_type=TensorProto.UINT8, dims=tensor.dims)
        make_external(shifted, store(data.data, folder), 0, data.size)
        return shifted

    def _fresh(self, name: str) -> str:
        self._count += 1
        return f"{name}/unsigned{self._count}"


def _saturating(graph: Graph, node: NodeProto) -> list[Grid]:
    """The grids of its int8 operands that the kernel multiplies by uint8."""
    if op(node) not in _BYTE_PRODUCTS:
        return []
    left, right = _BYTE_PRODUCTS[op(node)]
    if dtype_of(graph, operand(node, left)) not in (TensorProto.UINT8, *REALS):  # floats are quantized to uint8
        return []
    return [g for g in grids(node) if g.codes in right and dtype_of(graph, node.input[g.codes]) == TensorProto.INT8]
