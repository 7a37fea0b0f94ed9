"""Builds a model's input domain from its graph and from the user's settings."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from equiv.errors import EquivError
from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.signature import Port
from equiv.inputs.domain import Domain, Size, completed
from equiv.inputs.flow import traced_back
from equiv.inputs.roles import Shapes, infer_values
from equiv.inputs.samples import read_samples
from equiv.inputs.sizes import SizeInference
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, cite
from equiv.ops.demands import Extent, Role, Values
from equiv.ops.fact import UNKNOWN, Fact
from equiv.settings import Settings
from equiv.tolerance import is_float, limits

_STATE_NAME = re.compile("past|cache|state", re.IGNORECASE)


def dimension_names(ports: Sequence[Port]) -> list[str]:
    return list(dict.fromkeys(dim for port in ports for dim in port.shape or () if isinstance(dim, str)))


def infer_domain(model: Model, settings: Settings) -> Domain:
    graph = Graph(transparent(model))
    ports, max_bytes = list(graph.ports.values()), settings.max_input_mb * 1e6
    names = dimension_names(ports)
    _require_room(ports, {name: settings.dims.get(name, (1, 1))[0] for name in names}, settings)
    inference = SizeInference(graph.interpreter, names, settings.dims, max_bytes)
    _require_room(ports, inference.smallest, settings)
    values = infer_values(graph, *_symbolic_shapes(graph, inference))
    values |= {
        name: _chosen_range(graph.ports[name], *span) for name, span in settings.ranges.items() if name in values
    }
    states = _state_dimensions(graph)
    sizes = {
        name: replace(size, is_state=name in states and size.free and size.low == 1 and not size.pinned)
        for name, size in inference.sizes.items()
    }
    defaults = {port.name: fact.data for port in ports if (fact := graph.facts[port.name]).raw is not None}
    samples = tuple(sample for given in settings.inputs for sample in read_samples(given, ports, max_bytes))
    conflict = inference.unsolved
    unsolved = f"{cite(conflict.node)} runs: {conflict.demand.text}" if conflict else None
    return Domain(tuple(ports), sizes, values, defaults, samples, max_bytes, inference.work, unsolved)


def input_bytes(port: Port, point: Mapping[str, int]) -> int:
    return port.dtype.itemsize * math.prod(dim if isinstance(dim, int) else point[dim] for dim in port.shape or ())


def _require_room(ports: Sequence[Port], point: Mapping[str, int], settings: Settings) -> None:
    sizes = {port.name: input_bytes(port, point) for port in ports if not port.has_default}
    if sum(sizes.values()) > settings.max_input_mb * 1e6:
        name = max(sizes, key=lambda name: sizes[name])
        raise EquivError(
            f"the smallest inputs take {sum(sizes.values()) / 1e6:,.0f} MB, {sizes[name] / 1e6:,.0f} MB of it in "
            f"{name!r}, and the limit is {settings.max_input_mb:g} MB; raise it with --max-input-mb"
        )


def _chosen_range(port: Port, low: float, high: float) -> Values:
    least, most = limits(port.dtype)
    if max(low, least) > min(high, most) or (not is_float(port.dtype) and math.ceil(low) > high):
        raise EquivError(f"--range {port.name}={low:g}..{high:g} holds no value of type {port.type_name}")
    return Values(Role.RANGE, low, high, low, high, reason="you set it")


def _state_dimensions(graph: Graph) -> set[int | str]:
    """The axes along which a node extends an input, and those that are named as a cache's length."""
    found: set[int | str] = {
        name
        for name in dimension_names(list(graph.ports.values()))
        if _STATE_NAME.search(name.partition("[")[0]) and "[" not in name
    }
    for node in graph.all_nodes:
        for slot, axis in attempt(record_of(node).states, graph.call(node)) or () if record_of(node).states else ():
            sources = traced_back(graph, "".join(node.input[slot : slot + 1]), axis, _same_axis)
            found.update(
                shape[axis]
                for name, _ in sources
                if name in graph.ports and -len(shape := graph.ports[name].shape or ()) <= axis < len(shape)
            )
    return found


def _same_axis(call: Call, slot: int, axis: int) -> int | None:
    """A cache may be cast, or cut to a window, before it is extended."""
    return axis if not slot and record_of(call.node).carries else None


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
