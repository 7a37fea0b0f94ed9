"""Holds what the prover's rules say of a graph against a real run of it, node by node."""

import math
from functools import cache
from pathlib import Path

import numpy as np

from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.prover import interface
from equiv.prover.evaluate import Evaluation, Shared
from equiv.prover.fuel import Fuel
from equiv.settings import Settings
from equiv.terms import needs
from equiv.terms.layout import Layout
from equiv.terms.polynomial import as_symbol, substituted, terms_of
from equiv.terms.table import COUNTING, Rows, Seam, Sizes, TermKind, numpy_type
from equiv.terms.undecided import Undecided
from equiv.terms.value import Padding
from equiv.tolerance import is_float

FUNCTIONS = {
    "Add": np.add,
    "Mul": np.multiply,
    "1/": np.reciprocal,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Abs": np.abs,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    ("clamp", True, False): np.maximum,
    ("clamp", False, True): np.minimum,
    ("clamp", True, True): np.clip,
    (">", True): np.greater,
    (">", False): np.greater_equal,
    "Where": np.where,
}
REDUCTIONS = {"sum": np.sum, "product": np.prod, "ReduceMax": np.max, "ReduceMin": np.min}


class Unknown(Exception):
    """The term is opaque, and no tensor of the run has it."""


class Symbolic:
    def __init__(self, proto):
        self.graph, shared = Graph(Model(proto, Path())), Shared(Fuel(10_000))
        self.dims = interface.dimensions(self.graph, Settings())
        self.evaluation = Evaluation(
            shared, self.graph, interface.input_values(shared, self.graph, self.dims, Settings())
        )


class Concrete:
    """The terms of an evaluation, at one point and with the tensors of one run."""

    def __init__(self, symbolic, point, tensors):
        self._evaluation, self._tensors = symbolic.evaluation, tensors
        self._symbols = {as_symbol(size): point[name] for name, size in symbolic.dims.items()}
        self._held = {}
        self.elements = cache(self._elements)

    def number(self, size):
        found = substituted(size, self._symbols)
        if not isinstance(found, int):
            raise Unknown
        return found

    def holds(self, need):
        """None if it cannot be told."""
        try:
            match need:
                case needs.Idle(inner) | needs.Precaution(_, inner):
                    return self.holds(inner)
                case needs.Equal(sizes):
                    return len(set(map(self.number, sizes))) == 1
                case needs.Broadcast(sizes):
                    return len(set(map(self.number, sizes)) - {1}) <= 1
                case needs.NotNegative(size):
                    return self.number(size) >= 0
                case needs.ZeroOnlyWith(size, other):
                    return self.number(size) != 0 or list(map(self.number, other)) == [0]
        except (Unknown, Undecided):
            pass
        return None

    def violations(self, *, bitwise):
        """What the run contradicts. Yields None for each node whose values could be checked and hold."""
        broken = [(need, node) for need, node in self._evaluation.needs if self.holds(need) is False]
        # ONNX Runtime lets an empty operand of Concat have any shape, which the specification and the proofs do not.
        if any(
            node.op_type == "Concat" and not all(np.size(self._tensors.get(name, 0)) for name in node.input)
            for _, node in broken
        ):
            return
        if any(needs.is_a_precaution(need.need if isinstance(need, needs.Idle) else need) for need, _ in broken):
            return  # no rule covers such sizes
        for name, value in self._evaluation.values.items():
            actual = self._tensors.get(name)
            if not isinstance(actual, np.ndarray):
                continue
            if value.dtype and numpy_type(value.dtype) != actual.dtype:
                yield f"{name} is {actual.dtype}, and not {numpy_type(value.dtype)}"
                return
            if value.dims is None:
                continue
            for size, extent in zip(value.dims, actual.shape, strict=False):
                for symbol in (s for monomial in terms_of(size) for s in monomial):
                    if symbol is as_symbol(size) and not symbol.function:
                        self._symbols.setdefault(symbol, extent)
            try:
                shape = tuple(map(self.number, value.dims))
                if shape != actual.shape:
                    yield f"{name} is {actual.shape}, and not {shape}"
                    return
                term = value.term
                is_exact = term in self._held or not (term.definition or term.kind is TermKind.MAP)
                predicted = self.elements(term, actual.size).reshape(shape)
                yield (
                    None
                    if agree(actual, predicted, bitwise=bitwise and is_exact)
                    else f"{name} is {actual}, and not {predicted}"
                )
            except Unknown:
                pass
            self._held[value.term] = actual.reshape(-1)
            self.elements.cache_clear()
        for need, node in self._evaluation.needs:
            inner = need.need if isinstance(need, needs.Idle) else need
            if not isinstance(inner, needs.Precaution) and self.holds(need) is False:
                yield f"{node.op_type} ran, though it should fail {need}"

    def _elements(self, term, count):
        if not count:
            return np.zeros(0)
        if term.read:
            flat = np.array(list(map(self.number, term.label))) if isinstance(term.label, Sizes) else term.read()
            return np.broadcast_to(flat, count)
        if term in self._held:
            return self._held[term]
        if term.definition:
            return self.elements(term.definition, count)
        label, operands = term.label, term.operands
        if label == COUNTING:
            return np.arange(count)
        if isinstance(label, Layout):
            index = np.array(self.number(label.offset))
            for extent, stride in label.axes:
                index = index[..., None] + np.arange(self.number(extent)) * self.number(stride)
            return self.elements(operands[0], self.number(operands[0].size))[index.reshape(-1)]
        if isinstance(label, Seam):
            widths = [self.number(extent * label.inner) for extent in label.extents]
            rows = count // sum(widths)
            parts = [
                self.elements(part, rows * width).reshape(rows, width)
                for part, width in zip(operands, widths, strict=True)
                if width
            ]
            return np.concatenate(parts, 1).reshape(-1)
        if isinstance(label, Padding):
            shape = list(map(self.number, label.shape))
            inner, fill = self.elements(operands[0], math.prod(shape)), self.elements(operands[1], 1)
            inner = inner.astype(fill.dtype) if not inner.size else inner
            return np.pad(
                inner.reshape(shape), list(zip(label.before, label.after, strict=True)), constant_values=fill[0]
            ).reshape(-1)
        if isinstance(label, Rows) and ((length := self.number(label.length)) or label.function == "sum"):
            return REDUCTIONS[label.function](
                _wide(self.elements(operands[0], count * length)).reshape(count, length), axis=1
            )
        if term.kind is TermKind.MAP and label in FUNCTIONS:
            return FUNCTIONS[label](*(_wide(self.elements(operand, count)) for operand in operands))
        if term.kind is TermKind.MAP and label[0] == "share":
            return 1 / self.elements(operands[0], count)
        if term.kind is TermKind.MAP and label[0] == "Cast" and isinstance(operands[0].label, Sizes):
            return self.elements(operands[0], count).astype(float)
        raise Unknown


def _wide(array):
    return array.astype(float) if is_float(array.dtype) else array


def agree(actual, predicted, *, bitwise):
    if not is_float(actual.dtype):
        return np.array_equal(actual, predicted.astype(actual.dtype))
    # ONNX Runtime keeps float32 between float16 nodes.
    if bitwise and actual.itemsize > 2:
        return np.array_equal(actual, predicted, equal_nan=True) and np.array_equal(
            np.signbit(actual[actual == 0]), np.signbit(predicted[actual == 0])
        )
    tolerance = 0.02 if actual.itemsize == 2 else 1e-3
    actual, predicted = _wide(actual), _wide(predicted)
    usable = np.isfinite(actual) & np.isfinite(predicted) & (abs(predicted) < 1e4)
    return np.allclose(actual[usable], predicted[usable], tolerance, tolerance * abs(predicted[usable]).max(initial=1))
