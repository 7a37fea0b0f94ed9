"""Checks the shapes that the optimized graph declares. A runtime's optimizer and its memory planner believe them."""

from collections.abc import Collection, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from onnx import ValueInfoProto

from equiv.graph.index import Graph
from equiv.graph.signature import tensor_type
from equiv.graph.walk import all_graphs
from equiv.prover.evaluate import Evaluation
from equiv.prover.inferred import InferredShapes, inferred_shapes
from equiv.terms.needs import Broadcast, Equal, follows
from equiv.terms.polynomial import Size, alone, as_symbol
from equiv.terms.sizes import are_one_together, is_spelled_out
from equiv.terms.value import Value

INHERITED = "the shapes that the original declares are true"


class _Declaration(NamedTuple):
    """Of one axis, or of the rank."""

    info: ValueInfoProto
    axis: int | None
    about: Hashable  # the size, or what stands for it where the prover does not know the rank
    said: int | str  # a name says that all which bear it are equal, be it only "?"
    is_read: bool  # so that the runtime plans with it, as it does not with an output that is merely returned

    def as_in(self, inferred: InferredShapes) -> int | str | None:
        """What ONNX's inference says in its place."""
        match list(inferred[self.info.name]):
            case [tuple(shape)] if len(shape) == len(tensor_type(self.info).shape.dim):
                return len(shape) if self.axis is None else shape[self.axis]
        return None


class Annotations:
    """A declaration holds if the prover or ONNX's inference derives it from the original's inputs.

    Failing that, one that the original makes too is assumed, unless it is plainly false.
    """

    def __init__(self, old: Evaluation, new: Evaluation, facts: Collection[Hashable]) -> None:
        self._graphs, self._facts = (old.graph, new.graph), facts
        self._inherited = {(entry.about, entry.said, entry.is_read) for entry in _declarations(old)}
        self.assumes = False
        self.problem = next(self._unconfirmed(list(_declarations(new))), None)

    def _unconfirmed(self, declarations: list[_Declaration]) -> Iterator[str]:
        bearers: dict[str, _Declaration] = {}  # the first of each name; one that the original names so, if any
        for entry in sorted(declarations, key=lambda entry: (not entry.is_read, not self._is_inherited(entry))):
            first = bearers.setdefault(entry.said, entry) if isinstance(entry.said, str) else None
            if not self._holds(entry, first):
                shape = [dim.dim_param or dim.dim_value or "?" for dim in tensor_type(entry.info).shape.dim]
                yield f"it declares {entry.info.name!r} as {shape}, which cannot be confirmed"

    def _holds(self, entry: _Declaration, first: _Declaration | None) -> bool:
        other = first.about if first else entry.said
        if self._are_equal(entry.about, other) or (self._is_inherited(entry) and not entry.is_read):
            return True
        if _is_bare(entry.about) and _is_bare(other):
            return False
        # Inference assumes more than the runtime does, as of PRelu, so it names no size that the prover can.
        can_tell = first and all(isinstance(size, Size) and is_spelled_out(size) for size in (entry.about, other))
        expected = first.as_in(self._inferred) if first else entry.said
        if not can_tell and expected is not None and entry.as_in(self._inferred) == expected:
            return True
        is_assumed = self._is_inherited(entry) and (first is None or self._is_inherited(first))
        self.assumes |= is_assumed
        return is_assumed

    def _is_inherited(self, entry: _Declaration) -> bool:
        return any((entry.about, entry.said, is_read) in self._inherited for is_read in (True, entry.is_read))

    def _are_equal(self, a: Hashable, b: Hashable) -> bool:
        if a == b or not (isinstance(a, Size) and isinstance(b, Size)):
            return a == b
        both = frozenset((a, b))
        return follows(Equal(both), self._facts) or (are_one_together(a, b) and follows(Broadcast(both), self._facts))

    @cached_property
    def _inferred(self) -> InferredShapes:
        """From the original's inputs alone, so that no declaration is evidence for itself."""
        old, new = self._graphs
        proto = new.model.copy().proto
        for graph in all_graphs(proto.graph):
            del graph.value_info[:]
            for info in (*graph.input, *graph.output):
                _declare(info, None)
        for info in proto.graph.input:
            _declare(info, old.ports[info.name].shape if info.name in old.ports else None)
        return inferred_shapes(proto, data_prop=True)


def _declare(info: ValueInfoProto, shape: tuple[int | str, ...] | None) -> None:
    tensor = tensor_type(info)
    if tensor.HasField("shape"):
        tensor.ClearField("shape")
        if shape is not None:
            tensor.shape.SetInParent()
            for size in shape:
                tensor.shape.dim.add(**{"dim_value" if isinstance(size, int) else "dim_param": size})


def _is_bare(size: Hashable) -> bool:
    """Whether it is a number or an input's dimension. Two such are equal only by chance."""
    symbol = as_symbol(size) if isinstance(size, Size) else None
    return isinstance(size, int) or (symbol is not None and not symbol.arguments and is_spelled_out(alone(symbol)))


def _declarations(evaluation: Evaluation) -> Iterator[_Declaration]:
    returned = _merely_returned(evaluation.graph)
    for graph, scope in reversed(evaluation.scopes):  # the main graph first, and its inputs name the sizes
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.name in scope and tensor_type(info).HasField("shape"):
                is_read = scope is not evaluation.values or info.name not in returned
                yield from (_Declaration(info, *claim, is_read) for claim in _claims(info, scope[info.name]))


def _merely_returned(graph: Graph) -> set[str]:
    return set(graph.outputs).difference(graph.ports, *graph.reads)


def _claims(info: ValueInfoProto, value: Value) -> Iterator[tuple[int | None, Hashable, int | str]]:
    dims = tensor_type(info).shape.dim
    is_known = value.dims is not None and len(value.dims) == len(dims)
    if not is_known:
        yield None, (value, None), len(dims)
    for axis, dim in enumerate(dims):
        if dim.dim_param or (dim.HasField("dim_value") and dim.dim_value >= 0):
            yield axis, value.shape[axis] if is_known else (value, axis), dim.dim_param or dim.dim_value
