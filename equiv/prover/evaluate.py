"""Evaluates a graph symbolically. An operator without a meaning, or whose rule declines, is an unknown function."""

import contextlib
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, NodeProto, checker, defs, helper, numpy_helper, shape_inference

from equiv.diff.bodies import Way
from equiv.graph.hashes import attribute_digests, digest, shared_buffers
from equiv.graph.index import Graph
from equiv.graph.transfer import type_from_schema
from equiv.graph.walk import ancestors, constant_tensor, first_result, subgraphs
from equiv.ops import RECORDS, record_of
from equiv.ops.call import Call, attempt, domain_of, op
from equiv.ops.cover import FLAG
from equiv.ops.fact import UNKNOWN, fact_of
from equiv.ops.interval import REALS
from equiv.ops.step import Step
from equiv.prover.constants import count_of, filled, folded, is_of_fills, stored
from equiv.prover.fuel import Fuel
from equiv.prover.inferred import InferredShapes, inferred_shapes
from equiv.prover.ranges import Ranges
from equiv.terms.needs import Idle
from equiv.terms.polynomial import Size
from equiv.terms.sizes import is_spelled_out
from equiv.terms.table import Sizes, Table, TermKind
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import Value, constant

Scope = MutableMapping[str, Value]
Described = tuple[int, Sequence[Size | None] | None]
_SHAPE_DATA = 64  # ONNX's inference reads only short tensors
_REFUSALS = shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError  # of a malformed node


class Place(NamedTuple):
    """Of a tensor. Two subgraphs may use one name."""

    way: Way
    name: str


class Entered(NamedTuple):
    values: Mapping[str, Value]
    needs: Sequence[tuple[Hashable, NodeProto]]


class _Outcome(NamedTuple):
    results: Sequence[Value]
    needs: Sequence[Hashable] = ()
    reason: str | None = None
    is_uncovered: bool = False


@dataclass
class Shared:
    """What the evaluations of both graphs have in common. A node that did not change is worked out once."""

    fuel: Fuel
    table: Table = field(default_factory=Table)
    ranges: Ranges = field(default_factory=Ranges)
    outcomes: dict[Hashable, _Outcome] = field(default_factory=dict)


class Evaluation:
    def __init__(
        self,
        shared: Shared,
        graph: Graph,
        inputs: Mapping[str, Value],
        settle: Callable[[Place, Value], Value] = lambda place, value: value,
    ) -> None:
        """The readers of a tensor get the value that `settle` gives it."""
        self._shared, self.graph, self._settle = shared, graph, settle
        self.table, self.depth = shared.table, 0
        self._draws: Counter[Hashable] = Counter()
        self.reasons: dict[str, str] = {}  # by a node's result: why it left no trace of its own
        self.uncovered: set[str] = set()  # the results of nodes that their operator's rule does not cover
        self.scopes: list[tuple[GraphProto, Mapping[str, Value]]] = []
        self.values: Scope = dict(inputs)
        self.inner: dict[Way, Entered] = {(): Entered(self.values, [])}  # as each subgraph was last entered
        self._way: Way = ()
        self._scope: Scope = self.values
        self.needs = self._run(graph.proto.graph)

    @property
    def types(self) -> dict[str, set[int]]:
        """Two subgraphs may use one name."""
        found: dict[str, set[int]] = {}
        for name, value in (entry for _, scope in self.scopes for entry in scope.items()):
            found.setdefault(name, set()).add(value.dtype)
        return found

    def at(self, place: Place) -> Value | None:
        """None in a subgraph that never runs."""
        return self.inner[place.way].values.get(place.name) if place.way in self.inner else None

    def ranged(self, call: Call, operands: Sequence[Value | None], *, finite: bool) -> Call:
        return self._shared.ranges.call(
            call, operands, operands[0].dtype if operands and operands[0] else 0, finite=finite
        )

    def standard(self, node: NodeProto, operands: Sequence[Value | None]) -> Sequence[Value]:
        needs = self.table.needs
        outcome = self._node(node, list(operands))
        self.table.needs = [*needs, *outcome.needs]
        return outcome.results

    def enter(self, step: Step, attribute: str, inputs: Sequence[Value]) -> tuple[list[Value], list[Hashable]]:
        graph, outer, needs = step.get(attribute), self._scope, self.table.needs
        names, results = [value.name for value in graph.input], [value.name for value in graph.output]
        weights = {tensor.name for tensor in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
        # Before IR 4, weights follow among the inputs. Of two tensors with one name, ONNX Runtime may take either.
        require([name for name in names if name not in weights] == names[: len(inputs)] and len(names) >= len(inputs))
        require(not any(name in outer for name in weights))
        self._scope = ChainMap(dict(zip(names, inputs, strict=False)), outer)
        repeats = not record_of(step.call.node).branch_taken
        self.depth += repeats
        self._way += ((first_result(step.call.node), attribute),)
        try:
            inner, values = self._run(graph), [self._scope[name] for name in results]
            self.inner[self._way] = Entered(self._scope, inner)
        finally:
            self._scope, self.table.needs, self.depth, self._way = outer, needs, self.depth - repeats, self._way[:-1]
        for at, sharing in shared_buffers(graph).items():
            values[at] = _marked(values[at], ("shared buffer", sharing))
        return values, [need for need, _ in inner]

    def stacked(self, step: Step, name: str, value: Value) -> Value:
        """After no turn at all, a loop's stack of this result has the shape that the runtime inferred for it."""
        match list(self._shapes[name]):
            case [shape] if self._is_inferred_alike(shape, value):
                return _marked(value, ("inferred", shape and tuple(n if isinstance(n, int) else 0 for n in shape)))
        return _marked(value, ("inferred from", self.graph.numbering.own[max(step.call.node.output)]))

    def _is_inferred_alike(self, shape: Sequence[int | str] | None, value: Value) -> bool:
        """The runtime infers through its own operators too, and so may know a size that ONNX does not."""
        if self._is_standard:
            return True
        if shape is None or value.dims is None or len(shape) != value.rank:
            return False
        varies = (not isinstance(size, int) and is_spelled_out(size) for size in value.dims)
        return all(isinstance(said, int) or is_open for said, is_open in zip(shape, varies, strict=True))

    @cached_property
    def _is_standard(self) -> bool:
        return all(defs.has(node.op_type, domain_of(node.domain)) for node in self.graph.all_nodes)

    @cached_property
    def _shapes(self) -> InferredShapes:
        return inferred_shapes(self.graph.proto)

    def _run(self, graph: GraphProto) -> list[tuple[Hashable, NodeProto]]:
        """Returns what the nodes need."""
        scope, fed = self._scope, {value.name for value in graph.input if value.name in self._scope}
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in fed):
            scope[tensor.name] = stored(self.table, tensor, self.graph.model.folder)
        for sparse in graph.sparse_initializer:
            require(sparse.values.name not in fed)
            term = self.table.term(
                TermKind.GIVEN, digest(sparse.SerializeToString(), self.graph.model.folder), (), 0, None
            )
            scope[sparse.values.name] = Value(term, None)
        nodes, needs = list(graph.node), []
        live = set(ancestors(nodes, [value.name for value in graph.output]))
        for at, node in enumerate(nodes):
            outcome = self._node(node, [scope[name] if name else None for name in node.input])
            needs += [(need if at in live else Idle(need), node) for need in outcome.needs]
            for name, value in zip(node.output, outcome.results, strict=True):
                if name:
                    scope[name] = self._settle(Place(self._way, name), value)
                    if scope is self.values and at in live and value.dims is not None:
                        self.table.hold(value.size)
                    self.reasons |= {name: outcome.reason} if outcome.reason else {}
                    self.uncovered.update([name] * outcome.is_uncovered)
        self.scopes.append((graph, scope))
        return needs

    def _node(self, node: NodeProto, operands: list[Value | None]) -> _Outcome:
        self._shared.fuel.spend(4)
        if (tensor := constant_tensor(node)) is not None:
            return _Outcome([stored(self.table, tensor, self.graph.model.folder)])
        covers = record_of(node).covers
        while covers and operands and operands[-1] is None and covers.blank_is_dropped(len(operands) - 1):
            operands.pop()
        call = Call(node, [UNKNOWN if value else None for value in operands], self._opset(node))
        step, self.table.needs = Step(self, call, operands, attribute_digests(call)), []
        key = step.label, *(value.term for value in operands if value)
        if self._is_a_draw(step):
            return self._drawn(step, key)
        if subgraphs(node):
            return self._outcome(step)
        if key not in self._shared.outcomes:
            self._shared.outcomes[key] = self._outcome(step)
            self._shared.ranges.add(call, operands, self._shared.outcomes[key].results)
        return self._shared.outcomes[key]

    def _opset(self, node: NodeProto) -> int:
        domain = domain_of(node.domain)
        # Without an import, a runtime takes whichever version is its newest.
        require(domain in self.graph.opsets or not defs.has(node.op_type, domain))
        return self.graph.opsets.get(domain, 1)

    def _is_a_draw(self, step: Step) -> bool:
        """An operator that nothing is known of may keep a state, too."""
        node = step.call.node
        if (rule := record_of(node).random) is None:
            return step.call.formal is None and op(node) not in RECORDS and not subgraphs(node)
        return attempt(rule, self.ranged(step.call, step.operands, finite=False)) is not False

    def _drawn(self, step: Step, key: Hashable) -> _Outcome:
        """The nth such draw of one graph stands for the nth of the other."""
        self._draws[key] += 1
        values = step.opaque(*self._inferred(step))
        label = self._draws[key], self.depth
        terms = (self.table.term(TermKind.GIVEN, (label, v.term), (), v.dtype, v.term.size) for v in values)
        return _Outcome([Value(term, value.dims) for term, value in zip(terms, values, strict=True)], self.table.needs)

    def _outcome(self, step: Step) -> _Outcome:
        results = [self._plain(value) for value in self._results(step)]
        if any(value.term.is_constant for value in results) or subgraphs(step.call.node):
            has_sizes = record_of(step.call.node).measures or any(_is_sizes(value) for value in step.operands if value)
            reason = "shape arithmetic" if has_sizes else "constants folded" if results[0].term.is_constant else None
            return _Outcome(results, self.table.needs, step.reason or reason)
        with contextlib.suppress(Undecided):
            require(_has_valid_flags(step))
            fold = filled if is_of_fills(step, results) else folded
            return _Outcome(fold(step, results, self._shared.fuel), self.table.needs, "constants folded")
        reason = "shape arithmetic" if _is_sizes(results[0]) else None
        return _Outcome(results, self.table.needs, step.reason or reason, step.is_uncovered)

    def _results(self, step: Step) -> list[Value]:
        record, count = record_of(step.call.node), len(step.call.node.output)
        try:
            require(known(record.covers).holds(step.call, step.operands, step.attributes))
            found = known(record.meaning)(step)
            require(not step.unread)
        except (Undecided, LookupError, ArithmeticError, TypeError, ValueError):  # or the node is malformed
            self.table.needs, step.reason, step.is_uncovered = [], None, record.meaning is not None
            return self._unknown(step)
        results = [found] if isinstance(found, Value) else list(found)
        if len(results) < count:  # such as the statistics of a normalization
            results += step.opaque(*((dtype, None) for dtype, _ in self._inferred(step)), runs=True)[len(results) :]
        return results[:count]

    def _unknown(self, step: Step) -> list[Value]:
        inner, needs = [], {}
        for entry in step.call.node.attribute:
            require(entry.type != AttributeProto.GRAPHS)
            if entry.type == AttributeProto.GRAPH:
                declared = enumerate(value.type.tensor_type for value in entry.g.input)
                variables = [step.variable((at, len(own.shape.dim)), own.elem_type, None) for at, own in declared]
                results, needs[entry.name] = step.enter(entry.name, variables)
                stacks = zip(entry.g.output, results, strict=True)
                inner.append((entry.name, [self.stacked(step, output.name, value) for output, value in stacks]))
        require(all(results for _, results in inner))
        values = step.opaque(*self._inferred(step), inner=[v for _, results in sorted(inner) for v in results])
        for name, some in needs.items():
            step.need_within(values[0].term.operands[0], name, some)
        return values

    def _inferred(self, step: Step) -> list[Described]:
        """ONNX's inference disagrees with the runtime on some shapes, so it counts only where a record says so."""
        call, record = step.call, record_of(step.call.node)
        if record.inferred and call.formal:
            with contextlib.suppress(Undecided, *_REFUSALS):
                return _by_onnx(step)
        typed = Call(call.node, [fact_of(value.dtype) if value else None for value in step.operands], call.opset)
        is_typed = all(value.dtype for value in step.operands if value) and not subgraphs(call.node)
        found: list[Described] = [
            (is_typed and type_from_schema(typed, at), None) for at in range(len(call.node.output))
        ]
        if record.like_first and step.operands and (first := step.operands[0]):
            # Among floats of several types, the result may have the scale's.
            floats = {value.dtype for value in step.operands if value and value.dtype in (0, *REALS)}
            found[0] = first.dtype if floats <= {first.dtype} else found[0][0], first.dims
        return found

    def _plain(self, value: Value) -> Value:
        """A small view of a constant becomes a constant, and all empty tensors of a type are one."""
        if count_of(value) == 0 and value.dtype:
            return Value(self.table.empty(value.dtype), value.dims)
        if value.term.kind is TermKind.VIEW and (array := value.array) is not None:
            return constant(self.table, array, value.dtype, rounded=value.term.operands[0].rounded)
        return value


def _marked(value: Value, mark: Hashable) -> Value:
    """Equal only to an equal value with the same mark."""
    return Value(value.table.term(TermKind.NODE, mark, [value.term], value.dtype, value.term.size), value.dims)


def _has_valid_flags(step: Step) -> bool:
    """Otherwise a kernel may leave its result unwritten, so that one run of it says nothing of the next."""
    covers = record_of(step.call.node).covers
    flags = [name for name, values in (covers.attributes.items() if covers else ()) if values is FLAG]
    return all(step.call.attributes.get(name, 0) in FLAG for name in flags)


def _is_sizes(value: Value) -> bool:
    return isinstance(value.term.label, Sizes)


def _by_onnx(step: Step) -> list[Described]:
    call, names = step.call, dict[Size, str]()
    types, data = {}, {}
    for name, value in zip(call.node.input, step.operands, strict=False):
        if value:
            require(value.dtype)
            dims = [size if isinstance(size, int) else names.setdefault(size, f"d{len(names)}") for size in value.shape]
            types[name] = helper.make_tensor_type_proto(value.dtype, dims)
            if value.term.is_constant and (array := value.array) is not None and array.size <= _SHAPE_DATA:
                data[name] = numpy_helper.from_array(array)
    assert call.formal
    imports = [helper.make_opsetid(domain, call.opset) for domain in {call.node.domain, domain_of(call.node.domain)}]
    found = shape_inference.infer_node_outputs(call.formal.schema, call.node, types, data, opset_imports=imports)
    sizes: dict[str, Size] = {name: size for size, name in names.items()}
    described: list[Described] = []
    for name in call.node.output:
        tensor = found[name].tensor_type if name in found else None
        shape = None
        if tensor and tensor.HasField("shape"):
            shape = [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in tensor.shape.dim]
        described.append((tensor.elem_type if tensor else 0, shape))
    return described
