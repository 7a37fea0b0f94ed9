"""Builds a model's input domain from its graph and from the user's settings."""

import math
from collections.abc import Mapping, Sequence

from equiv.errors import EquivError
from equiv.graph.cut import inlined
from equiv.graph.model import Model
from equiv.graph.signature import Port, inputs
from equiv.inputs.domain import Domain, Extent, Role, Size, Values, cite, completed
from equiv.inputs.flow import Flow
from equiv.inputs.roles import Shapes, infer_values
from equiv.inputs.samples import read_samples
from equiv.inputs.sizes import SizeInference
from equiv.inputs.trace import Tracer
from equiv.settings import Settings
from equiv.tolerance import is_float, limits


def dimension_names(ports: Sequence[Port]) -> list[str]:
    return list(dict.fromkeys(dim for port in ports for dim in port.shape or () if isinstance(dim, str)))


def infer_domain(model: Model, settings: Settings) -> Domain:
    proto = inlined(model).proto
    ports, max_bytes = inputs(proto), settings.max_input_mb * 1e6
    names = dimension_names(ports)
    _require_room(ports, {name: settings.dims.get(name, (1, 1))[0] for name in names}, settings)
    tracer, flow = Tracer(proto), Flow(proto.graph)
    inference = SizeInference(tracer, names, settings.dims, max_bytes)
    _require_room(ports, inference.smallest, settings)
    shapes = _symbolic_shapes(tracer, inference)
    values = {
        port.name: _chosen_range(port, *settings.ranges[port.name])
        if port.name in settings.ranges
        else infer_values(port, flow, shapes)
        for port in ports
    }
    defaults = {port.name: flow.constants[port.name] for port in ports if port.name in flow.constants}
    samples = tuple(sample for given in settings.inputs for sample in read_samples(given, ports, max_bytes))
    conflict = inference.unsolved
    unsolved = f"{cite(conflict.node)} runs: {conflict.demand.text}" if conflict else None
    return Domain(tuple(ports), inference.sizes, values, defaults, samples, max_bytes, inference.work, unsolved)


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
    return Values(Role.RANGE, low, high, reason="you set it")


def _symbolic_shapes(tracer: Tracer, inference: SizeInference) -> Shapes:
    """Compares two traces: an axis that stays is a number, and one that moves with a dimension is that dimension."""
    first = completed(inference.point, inference.sizes)
    moved = {name: _next_value(size, first[name], rank) for rank, (name, size) in enumerate(inference.sizes.items())}
    second = completed(moved, inference.sizes)
    traces = tracer.trace(first), tracer.trace(second)

    def extent(a: int, b: int) -> Extent:
        return a if a == b else next((name for name in first if (first[name], second[name]) == (a, b)), None)

    def shape(name: str) -> tuple[Extent, ...] | None:
        a, b = (trace.known.get(name) for trace in traces)
        if a is None or b is None or len(a.shape) != len(b.shape):
            return None
        return tuple(map(extent, a.shape, b.shape))

    return shape


def _next_value(size: Size, value: int, rank: int) -> int:
    above = size.nearest(value + size.step * (1 + rank))
    return above if above != value else size.nearest(size.low)
