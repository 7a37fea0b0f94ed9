"""Follows a constant in fewer bits through a layer, to the scales and zero points that make real numbers of it.

What is read here is only a guess at what the layer computes. It is used where it comes within half a step of the
original's weight, so a wrong guess cannot excuse a fault: the layer's two results then differ.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from equiv.graph.index import Graph
from equiv.graph.walk import attribute
from equiv.lossy.codes import constant, grids, is_narrow, operand, spread
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.fact import UNKNOWN
from equiv.ops.grid import Grid
from equiv.ops.interval import HALF_PRECISION
from equiv.tolerance import Array, epsilon, is_float, limits, widened

_SINGLE_ROUNDING = 2.0**-22  # relative: four roundings to float32, between a quantizer and the decoding
_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)


@dataclass(frozen=True)
class Stored:
    """A constant in fewer bits."""

    name: str
    array: Array
    bits: int = 0  # of a code, if its bytes hold several

    @property
    def span(self) -> tuple[float, float]:
        return (0, 2**self.bits - 1) if self.bits else limits(self.array.dtype)

    def unpacked(self, array: Array | None = None) -> Array:
        array = self.array if array is None else array
        if not self.bits or array.dtype != np.uint8:
            return array
        parts = [(array >> shift) & (2**self.bits - 1) for shift in range(0, 8, self.bits)]
        return np.stack(parts, -1).reshape(*array.shape[:-1], -1)

    def nudged(self, rng: np.random.Generator) -> Array:
        """With a quarter of the codes one step off, which is half a step in the mean square."""
        codes, (low, high) = self.unpacked(), self.span
        draws = rng.integers(0, 8, codes.shape, np.uint8)
        down, up = (draws == 0) & (codes > low), (draws == 1) & (codes < high)
        if is_float(codes.dtype):
            toward = np.where(up, high, low).astype(codes.dtype)
            return np.asarray(np.where(up | down, np.nextafter(codes, toward), codes), codes.dtype)
        wide = codes if codes.dtype.kind in "iu" else codes.astype(np.int8)
        moved = np.asarray(wide + up - down).astype(codes.dtype)
        if not self.bits:
            return moved
        shifts = np.arange(0, 8, self.bits, dtype=np.uint8)
        return np.asarray(np.bitwise_or.reduce(moved.reshape(*self.array.shape, -1) << shifts, -1))


class Decoding(NamedTuple):
    """(codes - zero) * scale + offset, in arrays that broadcast to the codes."""

    codes: Array
    scale: Array = _ONE
    zero: Array = _ZERO
    offset: Array = _ZERO
    slack: float = _SINGLE_ROUNDING  # relative; a quantizer may round its scale only as it stores it
    parameters: tuple[str, ...] = ()  # constants that plain arithmetic applies, and that are thus no weights


class _Use(NamedTuple):
    node: NodeProto
    slot: int
    rows: int | None  # the axis along which a Gather has picked on the way


class _Parameter(NamedTuple):
    """A constant that reaches a node as it is or moved about."""

    name: str
    values: Array
    rows: int | None


def as_weight(graph: Graph, name: str) -> Stored | None:
    """None unless the constant is a weight in fewer bits."""
    dtype, array = graph.constants[name].data_type, constant(graph, name)
    if array is None or not array.size:
        return None
    if any(use.slot in (grid.scale, grid.zero) for use in _uses(graph, name) for grid in grids(use.node)):
        return None
    stored = Stored(name, array)
    if dtype in HALF_PRECISION:
        return stored
    if on_a_grid := _use_as_codes(graph, name):
        return Stored(name, array, on_a_grid[1].bits) if dtype == TensorProto.UINT8 else stored
    if not is_narrow(dtype) or array.size == 1:
        return None
    return stored if array.ndim > 1 or any(decodings(graph, stored)) else None


def decodings(graph: Graph, stored: Stored) -> Iterator[Decoding]:
    """The ways in which the layer may read the weight, the likeliest first."""
    if graph.constants[stored.name].data_type in HALF_PRECISION:
        yield Decoding(stored.array)
        return
    on_a_grid = _use_as_codes(graph, stored.name)
    is_looked_up = any(use.rows is not None for use in _uses(graph, stored.name))
    for interleaved in (False, True) if is_looked_up else (False,):
        with contextlib.suppress(ValueError, IndexError):  # the scales do not fit the codes in this layout
            if on_a_grid is None:
                yield from _arithmetic(graph, stored.name, None, Decoding(stored.array), interleaved)
                continue
            use, grid = on_a_grid
            if use.rows is None or use.node.op_type != "DequantizeLinear":
                decoding = _by_grid(graph, stored, use.node, grid)
            else:
                decoding = _by_grid_after_lookup(graph, stored, use, grid, interleaved)
            if decoding is None:
                return
            yield decoding
            if use.node.op_type == "DequantizeLinear":
                yield from _arithmetic(graph, use.node.output[0], use.rows, decoding, interleaved)


def _uses(graph: Graph, name: str, rows: int | None = None) -> Iterator[_Use]:
    """The slots that its elements reach, as they are or moved about."""
    for node in graph.readers.get(name, ()):
        for slot in (slot for slot, entry in enumerate(node.input) if entry == name):
            yield _Use(node, slot, rows)
            if slot in record_of(node).carries and node.output[0] != name:
                is_lookup = op(node) == "Gather" and rows is None
                yield from _uses(graph, node.output[0], attribute(node, "axis", 0) if is_lookup else rows)


def _use_as_codes(graph: Graph, name: str) -> tuple[_Use, Grid] | None:
    return next(((use, grid) for use in _uses(graph, name) for grid in grids(use.node) if grid.codes == use.slot), None)


def _by_grid(graph: Graph, stored: Stored, node: NodeProto, grid: Grid) -> Decoding | None:
    if grid.scale is None and grid.zero is None:  # nothing is known of this operator's grid
        return None
    codes = stored.unpacked()
    if grid.length:
        codes = codes.reshape(len(codes), -1)[:, : grid.length]
    scale = _later_scale(graph, node) if grid.scale is None else constant(graph, operand(node, grid.scale))
    middle = np.array(2 ** (stored.bits - 1) if stored.bits else 0, np.uint8)
    zero = constant(graph, operand(node, grid.zero)) if operand(node, grid.zero) else middle
    groups = constant(graph, operand(node, grid.groups))
    if scale is None or zero is None or (groups is None and operand(node, grid.groups)):
        return None
    if stored.bits and zero.ndim and zero.dtype == np.uint8:  # each row is padded to whole bytes
        rows = stored.unpacked(zero.reshape(*codes.shape[:-1], -1))
        zero = rows[..., : scale.size * rows.shape[-1] // rows.size]

    def for_each_code(values: Array) -> Array:
        if groups is None or values.size == 1:
            return spread(values, codes.shape, grid)
        return np.take(values.reshape(len(codes), -1), groups[: codes.shape[1]], axis=1)

    return Decoding(codes, for_each_code(widened(scale)), for_each_code(zero), slack=_slack(scale))


def _later_scale(graph: Graph, node: NodeProto) -> Array | None:
    """Of an integer product: the constant among the factors that its result is then multiplied by."""
    name = node.output[0]
    while len(readers := graph.readers.get(name, [])) == 1 and op(readers[0]) in ("Cast", "Mul"):
        factors = [other for other in readers[0].input if other != name]
        factors += [inner for other in factors if other in graph.makers for inner in graph.makers[other].input]
        for factor in factors:
            scale = constant(graph, factor)
            if scale is not None:
                return scale.reshape(-1) if scale.size == max(scale.shape, default=1) else scale
        name = readers[0].output[0]
    return None


def _by_grid_after_lookup(graph: Graph, stored: Stored, use: _Use, grid: Grid, interleaved: bool) -> Decoding | None:
    scale = _parameter(graph, operand(use.node, grid.scale))
    zero_name = operand(use.node, grid.zero)
    zero = _parameter(graph, zero_name) if zero_name else _Parameter("", _ZERO, None)
    if scale is None or zero is None or use.rows is None:
        return None
    scales, zeros = (_by_row(part, stored.array.shape, use.rows, grid.block, interleaved) for part in (scale, zero))
    return Decoding(stored.array, scales, zeros, slack=_slack(scale.values))


def _arithmetic(graph: Graph, name: str, rows: int | None, so_far: Decoding, interleaved: bool) -> Iterator[Decoding]:
    """After each step with a constant, once there is a scale. Any step may be the original's own."""
    for use in _uses(graph, name, rows):
        operator = op(use.node)
        if operator not in ("Add", "Mul") and (operator not in ("Sub", "Div") or use.slot != 0):
            continue
        parameter = _parameter(graph, use.node.input[1 - use.slot])
        if parameter is None:
            continue
        if use.rows is None:
            values = _broadcast(graph, parameter, use, so_far.codes.shape)
        else:
            values = _by_row(parameter, so_far.codes.shape, use.rows, 0, interleaved)
        decoding = _applied(so_far, operator, values)._replace(
            slack=max(so_far.slack, _slack(parameter.values)), parameters=(*so_far.parameters, parameter.name)
        )
        if decoding.scale is not _ONE:
            yield decoding
        yield from _arithmetic(graph, use.node.output[0], use.rows, decoding, interleaved)
        return


def _applied(decoding: Decoding, operator: str, values: Array) -> Decoding:
    if operator in ("Mul", "Div"):
        factor = values if operator == "Mul" else 1 / values
        offset = decoding.offset * factor if decoding.offset.any() else _ZERO
        return decoding._replace(scale=decoding.scale * factor, offset=offset)
    term = values if operator == "Add" else -values
    if decoding.scale is _ONE:
        return decoding._replace(zero=decoding.zero - term)
    return decoding._replace(offset=decoding.offset + term)


def _parameter(graph: Graph, name: str) -> _Parameter | None:
    rows = None
    while name not in graph.constants:
        maker = graph.makers.get(name)
        if maker is None:
            return None
        if op(maker) == "Gather" and rows is None:
            rows = attribute(maker, "axis", 0)
        elif record_of(maker).carries != (0,) or record_of(maker).picks:
            return None
        name = maker.input[0]
    values = constant(graph, name)
    return None if values is None else _Parameter(name, values, rows)


def _broadcast(graph: Graph, parameter: _Parameter, use: _Use, shape: tuple[int, ...]) -> Array:
    """For each code of a whole weight, which may have been reshaped into blocks."""
    values = parameter.values.astype(np.float32)
    if values.size == 1:
        return values.reshape(())
    own, result = (graph.facts.get(name, UNKNOWN) for name in (use.node.input[1 - use.slot], use.node.output[0]))
    return np.broadcast_to(values.reshape(own.shape), result.shape).reshape(shape)


def _by_row(parameter: _Parameter, shape: tuple[int, ...], rows: int, block: int, interleaved: bool) -> Array:
    """For each code of a table. A parameter that is not looked up itself is the same for every row."""
    values = parameter.values.astype(np.float32)
    if values.size == 1:
        return values.reshape(())
    table = values[np.newaxis] if parameter.rows is None else np.moveaxis(values, parameter.rows, 0)
    count, row = shape[rows], [size for axis, size in enumerate(shape) if axis != rows % len(shape)]
    sizes = [count, *row]
    if table.ndim != len(sizes):
        table, sizes = table.reshape(len(table), -1), [count, math.prod(row)]
    for axis, size in enumerate(sizes):
        table = _stretched(table, axis, size, block, interleaved)
    return np.moveaxis(np.broadcast_to(table, sizes).reshape(count, *row), 0, rows)


def _stretched(table: Array, axis: int, size: int, block: int, interleaved: bool) -> Array:
    """With an entry for each of `size` codes along the axis, where it has one for each block."""
    blocks = table.shape[axis]
    if blocks in (1, size):
        return table
    if interleaved:
        return np.asarray(np.take(table, np.arange(size) % blocks, axis))
    if not block or math.ceil(size / block) != blocks:
        # A short last block leaves the length open. Powers of two are the custom.
        block = size // blocks if size % blocks == 0 else 2 ** max(0, math.ceil(math.log2(size / blocks)))
    return np.asarray(np.take(table, np.arange(size) // block, axis))


def _slack(parameter: Array) -> float:
    return max(epsilon(parameter.dtype) / 2, _SINGLE_ROUNDING) if is_float(parameter.dtype) else _SINGLE_ROUNDING
