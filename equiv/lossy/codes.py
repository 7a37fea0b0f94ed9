"""Reads what a converted graph declares: the real numbers behind its codes, and the step between two of them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from onnx import NodeProto, TensorProto

from equiv.graph.index import Graph
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, op
from equiv.ops.fact import UNKNOWN
from equiv.ops.grid import RESULT, Grid
from equiv.ops.interval import HALF_PRECISION, REALS, numpy_type
from equiv.ops.rounding import EXACT
from equiv.tolerance import Array, is_float, limits, widened


def grids(node: NodeProto) -> list[Grid]:
    found = attempt(record_of(node).grids, Call(node, [], 1)) or ()
    return [
        grid
        for grid in found
        if operand(node, grid.scale if grid.codes == RESULT else grid.codes) or grid == Grid(RESULT)
    ]


def result_grid(node: NodeProto) -> Grid | None:
    return next((grid for grid in grids(node) if grid.codes == RESULT), None)


def operand(node: NodeProto, slot: int | None) -> str:
    return node.input[slot] if slot is not None and 0 <= slot < len(node.input) else ""


def dtype_of(graph: Graph, name: str) -> int:
    """0 for what is no tensor."""
    fact = graph.facts.get(name, UNKNOWN)
    return 0 if fact.vague and not fact.type_proto.HasField("tensor_type") else fact.dtype


def is_narrow(dtype: int) -> bool:
    """Whether it holds numbers in 16 bits or fewer."""
    return dtype != TensorProto.BOOL and numpy_type(dtype).itemsize <= 2


def widens(graph: Graph, node: NodeProto) -> bool:
    """Whether its result is its first operand's numbers, in a type that holds them."""
    if op(node) == "Cast":
        source, target = (dtype_of(graph, name) for name in (node.input[0], node.output[0]))
        return source in REALS and target in REALS and (source == target or target not in HALF_PRECISION)
    return node.op_type in ("Identity", "DequantizeLinear")


def narrows(graph: Graph, node: NodeProto) -> bool:
    """Whether its result is its first operand's numbers, rounded."""
    if op(node) == "Cast":
        source, target = (dtype_of(graph, name) for name in (node.input[0], node.output[0]))
        return source in REALS and target in HALF_PRECISION and source != target
    return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")


def constant(graph: Graph, name: str) -> Array | None:
    while (maker := graph.makers.get(name)) is not None and op(maker) in ("Cast", "Identity"):
        name = maker.input[0]
    if (tensor := graph.constants.get(name)) is not None and name not in graph.ports:
        return graph.array(name) if tensor.data_type != TensorProto.STRING else None
    return None


def spread(values: Array, shape: tuple[int, ...], grid: Grid) -> Array:
    """Scales or zeros, one for each code."""
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    axis = grid.axis % len(shape)
    if grid.block:
        blocks = values.reshape(*shape[:axis], -1, *shape[axis + 1 :])
        return np.asarray(np.take(blocks, np.arange(shape[axis]) // grid.block, axis))
    if values.ndim == 1:
        values = np.expand_dims(values, tuple(range(1, len(shape) - axis)))
    return np.broadcast_to(values, shape)


def half_step(values: Array, dtype: np.dtype[Any]) -> Array:
    """The most that rounding these values to the type moves them."""
    if not is_float(dtype):
        return np.full((), 0.5, np.float32)
    info = ml_dtypes.finfo(dtype)
    # frexp's exponent is one above the value's own, so a step is eps / 2 times that power of two.
    exponent = np.frexp(np.maximum(np.abs(values), np.float32(info.smallest_normal)))[1]
    return np.asarray(np.ldexp(np.float32(info.eps) / 4, exponent))


@dataclass(frozen=True)
class Encoding:
    """How a tensor stands for real numbers: as floats, or as codes on the grid of `node`'s result."""

    dtype: int
    node: NodeProto | None = None
    grid: Grid | None = None
    truncates: bool = False  # a kernel that knows of no grid has computed with the codes, as Resize does

    @classmethod
    def of(cls, graph: Graph, name: str) -> "Encoding | None":
        """None unless it is a float, or codes on a grid that no input moves."""
        dtype, maker = dtype_of(graph, name), graph.makers.get(name)
        if dtype in REALS:
            return cls(dtype)
        moved = truncates = False
        while maker is not None and maker.input and dtype_of(graph, maker.output[0]) == dtype:
            if grid := result_grid(maker):
                scale, zero = (constant(graph, operand(maker, slot)) for slot in (grid.scale, grid.zero))
                if scale is None or (zero is None and operand(maker, grid.zero)):
                    return None
                if moved and scale.size > 1:  # its channels may no longer lie along the grid's axis
                    return None
                return cls(dtype, maker, grid, truncates)
            truncates |= record_of(maker).rounding != EXACT
            maker, moved = graph.makers.get(maker.input[0]), True
        return None

    @property
    def operands(self) -> list[str]:
        """Its scale and its zero."""
        return (
            [operand(self.node, slot) for slot in (self.grid.scale, self.grid.zero)] if self.node and self.grid else []
        )

    def affine(self, graph: Graph, shape: tuple[int, ...]) -> tuple[Array, Array]:
        def each(name: str) -> Array:
            values = np.asarray(constant(graph, name) if name else 0, np.float32)
            return spread(values, shape, self.grid) if self.grid and values.size > 1 else values.reshape(())

        return each(self.operands[0]), each(self.operands[1])

    def decoded(self, graph: Graph, codes: Array) -> Array:
        if not self.grid:
            return widened(codes)
        scale, zero = self.affine(graph, codes.shape)
        return np.asarray((codes.astype(np.float32) - zero) * scale)

    def rounding(self, graph: Graph, values: Array) -> tuple[Array, Array]:
        """The values within its range if it clips by design, and the most that it then moves each."""
        dtype = numpy_type(self.dtype)
        if not self.grid:
            return values, half_step(values, dtype)
        scale, zero = self.affine(graph, values.shape)
        ends = [(np.float32(end) - zero) * scale for end in limits(dtype)]
        clipped = np.clip(values, np.minimum(*ends), np.maximum(*ends))
        moved = half_step(clipped / scale if is_float(dtype) else clipped, dtype) * np.abs(scale)
        if self.truncates:
            moved = 2 * moved
        if self.node and self.node.op_type == "QuantizeLinear":
            moved = moved + division_error(graph, self.node, clipped, scale)
        return clipped, moved


def division_error(graph: Graph, quantizer: NodeProto, values: Array, scale: Array) -> Array:
    """The most that a QuantizeLinear moves each value by dividing in half precision, before it rounds to a code."""
    grid = result_grid(quantizer)
    precision = grid and (grid.precision or dtype_of(graph, operand(quantizer, grid.scale)))
    if precision not in HALF_PRECISION:
        return np.zeros((), np.float32)
    dtype, size = numpy_type(precision), np.abs(scale).astype(np.float32)
    with np.errstate(all="ignore"):
        divisor = size.astype(dtype).astype(np.float32)
        quotient = np.abs(values) / divisor
        of_the_operands = half_step(values, dtype) * (size / divisor) + quotient * np.abs(size - divisor)
        error = of_the_operands + half_step(quotient, dtype) * size
    # A scale that the type cannot hold at all is a fault, and no rounding.
    return np.where((divisor > 0) & np.isfinite(divisor), error, np.float32(0))


def misread(graph: Graph, node: NodeProto) -> Iterator[str]:
    """The codes that the node takes with another scale or zero than they were written with."""

    def differ(*names: str) -> bool:
        a, b = (constant(graph, name) if name else np.zeros(()) for name in names)
        return a is not None and b is not None and a.size == b.size and bool((a.ravel() != b.ravel()).any())

    for grid in grids(node):
        written = Encoding.of(graph, operand(node, grid.codes))
        read = (operand(node, slot) for slot in (grid.scale, grid.zero))
        if written and grid.scale is not None and any(map(differ, written.operands, read)):
            yield operand(node, grid.codes)


def has_fewer_bits(original: Graph, optimized: Graph) -> bool:
    return bool(_narrowness(optimized) - _narrowness(original))


def _narrowness(graph: Graph) -> Counter[object]:
    """How many codes it stores of each type, on how many grids it rounds, and how much of it is half precision."""
    found: Counter[object] = Counter()
    for node in graph.all_nodes:
        for grid in grids(node):
            codes = graph.facts.get(operand(node, grid.codes), UNKNOWN)
            if grid.codes == RESULT:
                found["rounds"] += 1
            elif operand(node, grid.codes) not in graph.live:
                found[codes.dtype, grid.bits, codes.shape] = 1
    for name, tensor in graph.constants.items():
        if is_narrow(tensor.data_type) and name in graph.readers:
            found[tensor.data_type] = 1
    types = [dtype_of(graph, name) for name in graph.live]
    reals = sum(dtype in REALS for dtype in types)
    # In tenths, so that a rewrite of a mixed model does not count.
    return found + Counter({dtype: math.ceil(10 * types.count(dtype) / max(reals, 1)) for dtype in HALF_PRECISION})
