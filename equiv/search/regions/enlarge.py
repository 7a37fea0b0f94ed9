"""Gives a region its operands at sizes that the whole model cannot afford."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from equiv.diff.changes import Change
from equiv.graph.interpreter import Point
from equiv.inputs.expand import Example, expand, fits_in_memory
from equiv.inputs.recipe import Recipe
from equiv.oracle.gaps import rms
from equiv.runtime.backend import RuntimeFailure
from equiv.search.pair import Pair
from equiv.tolerance import Feeds, is_float, widened

# Shares of the work for a whole input. For the region, which then also fits in memory; and for one operand, such as a
# mask's sum or the positions.
_FOR_THE_REGION, _FOR_AN_OPERAND = 1 / 10, 1 / 100


def enlarged(pair: Pair, change: Change, point: Point, real: Feeds) -> Feeds | None:
    """An operand is computed where that is cheap, and otherwise drawn at the scale of the `real` one.

    None if one can be neither, or if the region itself costs too much.
    """
    graph, seed, names = pair.diff.graphs[0], pair.task.settings.seed, change.all_operands
    trace, budget = graph.trace_at(point), pair.task.effort.limit_work
    shapes = {name: fact.shape for name in names if (fact := trace.sized(name))}

    def work(positions: Iterable[int]) -> float:
        return sum(trace.work_at.get(at, 0) for at in positions)

    own = (graph.position.get(node.output[0], -1) for node in change.before)
    elements = sum(np.prod(shape, dtype=float) for shape in shapes.values())
    if len(shapes) < len(names) or work(own) > _FOR_THE_REGION * budget or 4 * elements > pair.domain.room.inputs:
        return None
    cheap = [name for name in names if work(graph.upstream([name])) <= _FOR_AN_OPERAND * budget]
    read = {*cheap, *(name for at in graph.upstream(cheap) for name in graph.reads[at])}
    domain = replace(pair.domain, ports=tuple(port for port in pair.domain.ports if port.name in read))
    drawn = [name for name in names if name not in cheap]
    if not fits_in_memory(domain, point) or not all(is_float(real[name].dtype) for name in drawn):
        return None
    try:
        operands = pair.oracle.original.probe(cheap)(expand(Example(Recipe(seed=seed), point), domain, {}))
    except RuntimeFailure:
        return None
    rng = np.random.default_rng(seed)
    for name in drawn:
        scale = np.float32(rms(widened(real[name])) or 1)
        operands[name] = (rng.standard_normal(shapes[name], np.float32) * scale).astype(real[name].dtype)
    return operands
