"""Builds a model's input domain from its graph and from the user's settings."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.interpreter import Point
from equiv.graph.model import Model
from equiv.graph.signature import Port, outputs
from equiv.inputs.domain import Alternatives, Domain, Feedback, Room, Size, completed, input_bytes
from equiv.inputs.roles import Shapes, infer_values
from equiv.inputs.samples import with_samples
from equiv.inputs.sizes import SizeInference
from equiv.inputs.specials import attention_masks
from equiv.inputs.states import feedbacks, state_dimensions
from equiv.ops import record_of
from equiv.ops.call import attempt, cite
from equiv.ops.demands import Extent, Role, Values
from equiv.ops.fact import UNKNOWN, Fact
from equiv.settings import Settings
from equiv.tolerance import is_float, limits


def dimension_names(ports: Sequence[Port]) -> list[str]:
    return list(dict.fromkeys(dim for port in ports for dim in port.shape or () if isinstance(dim, str)))


def infer_domain(model: Model, settings: Settings, run_bytes: float = math.inf) -> Domain:
    """One comparison is to take no more than `run_bytes`, unless the user's sizes or the smallest ones do."""
    graph = Graph(transparent(model))
    ports, room = list(graph.ports.values()), Room(settings.max_input_mb * 1e6, run_bytes)
    names = dimension_names(ports)
    _require_room(ports, {name: settings.dims.get(name, (1, 1))[0] for name in names}, settings)
    inference = SizeInference(graph.interpreter, names, settings.dims, room)
    _require_room(ports, inference.smallest, settings)
    facts, shapes = _symbolic_shapes(graph, inference)
    values = infer_values(graph, facts, shapes)
    masks = tuple(attention_masks(graph, values))
    values |= {
        name: _chosen_range(graph.ports[name], *span) for name, span in settings.ranges.items() if name in values
    }
    lengths = state_dimensions(graph)
    sizes = {
        name: replace(size, is_state=name in lengths and size.free and size.low == 1 and not size.pinned)
        for name, size in inference.sizes.items()
    }
    states = feedbacks(graph, shapes, lengths)
    steps = _step_dimensions(graph, inference.point, sizes, states)
    never_empty, alternatives = _restricted(graph, shapes, sizes)
    sizes = {
        name: replace(size, is_step=name in steps, never_empty=name in never_empty) for name, size in sizes.items()
    }
    defaults = {port.name: fact.data for port in ports if (fact := graph.facts[port.name]).raw is not None}
    conflict = inference.unsolved
    unsolved = f"{cite(conflict.node)} runs: {conflict.demand.text}" if conflict else None
    domain = Domain(
        tuple(ports),
        sizes,
        values,
        defaults,
        room=room,
        work=inference.work,
        unsolved=unsolved,
        least_bytes=inference.least_bytes,
        most_bytes=inference.most_bytes,
        feedbacks=tuple(states),
        alternatives=tuple(alternatives),
        attention_masks=masks,
    )
    return with_samples(domain, settings, outputs(graph.proto))


def _require_room(ports: Sequence[Port], point: Mapping[str, int], settings: Settings) -> None:
    sizes = {port.name: input_bytes(port, point) for port in ports if not port.has_default}
    if sum(sizes.values()) > settings.max_input_mb * 1e6:
        name = max(sizes, key=lambda name: sizes[name])
        raise EquivError(
            f"the smallest inputs take {sum(sizes.values()) / 1e6:,.0f} MB, {sizes[name] / 1e6:,.0f} MB of it in "
            f"{name!r}, and the limit is {settings.max_input_mb:g} MB; raise it with {Flag.MAX_INPUT_MB}"
        )


def _chosen_range(port: Port, low: float, high: float) -> Values:
    least, most = limits(port.dtype)
    least, most = max(low, least), min(high, most)
    if least > most or (not is_float(port.dtype) and math.ceil(least) > most):
        raise EquivError(f"{Flag.RANGE} {port.name}={low:g}..{high:g} holds no value of type {port.type_name}")
    # An open end stops at the type's last finite value, as it does in a proof.
    ends = least if math.isinf(low) else low, most if math.isinf(high) else high
    return Values(Role.RANGE, low, high, *ends, reason="you set it")


def _restricted(graph: Graph, shapes: Shapes, sizes: Mapping[str, Size]) -> tuple[set[Extent], list[Alternatives]]:
    """The dimensions that some node cannot take empty, and those of which it needs one at a certain size."""
    never_empty: set[Extent] = set()
    found: dict[object, Alternatives] = {}
    for node in (node for node in graph.nodes if record_of(node).never_empty or record_of(node).one_of):
        record, call = record_of(node), graph.call(node)
        dims = partial(lambda names, slot: shapes(names[slot]), node.input)
        never_empty.update(attempt(record.never_empty, call, dims) or ())
        options = attempt(record.one_of, call, dims) or ()
        legal = {
            name: size
            for name, size in options
            if isinstance(name, str) and (sizes[name].nearest(size) == size or (sizes[name].is_state and not size))
        }
        if legal and all(extent != size for extent, size in options):
            found.setdefault(tuple(legal.items()), Alternatives(legal, f"{cite(node)} needs that"))
    return never_empty, list(found.values())


def _step_dimensions(graph: Graph, point: Point, sizes: Mapping[str, Size], states: Sequence[Feedback]) -> set[str]:
    """Those that a cache grows with."""

    def growth(changes: Point) -> list[object]:
        trace = graph.trace_at(completed({**point, **changes}, sizes))
        ends = ((trace.sized(state.output), trace.sized(state.input)) for state in states)
        return [new and old and tuple(map(operator.sub, new.shape, old.shape)) for new, old in ends]

    free = [name for name, size in sizes.items() if size.free and not size.is_state and states]
    found = {name for name in free if growth({name: _next_value(sizes[name], point[name], 0)}) != growth({})}
    # Where the shapes cannot be followed, an exporter may have spelled the sum out.
    declared = (str(dim) for port in outputs(graph.proto) for dim in port.shape or () if "+" in str(dim))
    return found or {term.strip() for dim in declared for term in dim.split("+")}.intersection(free)


def _symbolic_shapes(graph: Graph, inference: SizeInference) -> tuple[dict[str, Fact], Shapes]:
    """Compares two traces: an axis that stays is a number, and one that moves with a dimension is that dimension."""
    first = completed(inference.point, inference.sizes)
    moved = {name: _next_value(size, first[name], rank) for rank, (name, size) in enumerate(inference.sizes.items())}
    second = completed(moved, inference.sizes)
    traces = graph.trace_at(first), graph.trace_at(second)

    def extent(a: int, b: int) -> Extent:
        return a if a == b else next((name for name in first if (first[name], second[name]) == (a, b)), None)

    def shape(name: str) -> tuple[Extent, ...]:
        a, b = (trace.sized(name) for trace in traces)
        if a is None or b is None or a.rank != b.rank:
            dims = graph.facts.get(name, UNKNOWN).type_proto.tensor_type.shape.dim
            return tuple(dim.dim_value or (dim.dim_param if dim.dim_param in first else None) for dim in dims)
        return tuple(map(extent, a.shape, b.shape))

    return graph.facts | traces[0].facts, shape


def _next_value(size: Size, value: int, rank: int) -> int:
    above = size.nearest(value + size.step * (1 + rank))
    return above if above != value else size.nearest(size.low)
