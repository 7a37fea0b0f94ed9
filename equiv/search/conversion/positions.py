"""Watches the whole numbers of a conversion, such as positions, of which a narrow type may merge neighbours."""

import numpy as np

from equiv.graph.walk import attribute, dependents
from equiv.inputs.limits import Limit
from equiv.inputs.text_feeds import position_inputs
from equiv.lossy.layer import LayerPair
from equiv.ops import record_of
from equiv.ops.call import op
from equiv.ops.demands import Role
from equiv.ops.fact import UNKNOWN
from equiv.ops.interval import HALF_PRECISION, REALS, numpy_type
from equiv.search.pair import Pair
from equiv.tolerance import Array, epsilon, is_integer, widened

_NEIGHBOURS = 4  # past the last number that is held exactly; among so many, two round to one


class Positions:
    def __init__(self, pair: Pair) -> None:
        self._graph, self._crossings, domain = pair.oracle.original.graph, pair.crossings, pair.domain
        body = self._graph.proto.graph
        self._from_positions = dependents(body, position_inputs(domain), through_shapes=False)
        # Anything else that an input holds is a signal, which a conversion is meant to round.
        counting = {
            name for name, values in domain.values.items() if values.role in (Role.MASK, Role.INDEX, Role.LENGTH)
        }
        counting.update(port.name for port in domain.ports if is_integer(port.dtype) and "mask" in port.name.lower())
        signals = [name for name in self._graph.ports if name not in counting and name not in self._from_positions]
        self._from_signals = dependents(body, signals, through_shapes=False)

    def are_in(self, name: str) -> bool:
        """Whether a tensor of the original holds counts or indices as floats."""
        fact = self._graph.facts.get(name, UNKNOWN)
        return fact.whole and fact.dtype in REALS and name in self._graph.dynamic and name not in self._from_signals

    def first_to_merge(self, layer: LayerPair) -> dict[str, set[int]]:
        """For a layer that makes floats of one whole operand: the numbers to give it, if the model can."""
        casts = (attribute(node, "to") for node in layer.after.proto.graph.node if op(node) == "Cast")
        exact = min((int(2 / epsilon(numpy_type(dtype))) for dtype in casts if dtype in HALF_PRECISION), default=0)
        if not exact or len(layer.operands) != 1 or not any(map(self.are_in, layer.span.results)):
            return {}
        (operand,), numbers = layer.operands, range(exact + 1, exact + 1 + _NEIGHBOURS)
        fact = self._graph.facts.get(operand, UNKNOWN)
        if not fact.whole or fact.interval.hi < numbers[-1]:
            return {}
        is_given = operand in self._from_positions or self._is_an_index(operand)
        is_reached = is_given or self._crossings(Limit(self._graph, operand, None, numbers[-1] - 1))
        return {operand: set(numbers)} if is_reached else {}

    def _is_an_index(self, name: str) -> bool:
        """Whether it holds an input's values as they are, so that its range is no mere bound."""
        while name in self._graph.position and 0 in record_of(self._graph.makers[name]).carries:
            name = self._graph.makers[name].input[0]
        return name in self._graph.premises


def merged(exact: Array, result: Array) -> tuple[float, float] | None:
    """Two numbers that differ in `exact`, and not in `result`."""
    if exact.shape != result.shape:
        return None
    numbers, places = np.unique(widened(exact), return_index=True)
    rounded = widened(result).reshape(-1)[places]
    alike = np.flatnonzero((rounded[1:] == rounded[:-1]) & (np.diff(numbers) >= 1) & np.isfinite(rounded[1:]))
    return (float(numbers[alike[0]]), float(numbers[alike[0] + 1])) if alike.size else None
