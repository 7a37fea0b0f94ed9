"""The values worth trying: where a node changes its behaviour, and the graphs' constants."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from equiv.graph.index import Graph
from equiv.graph.walk import all_nodes
from equiv.inputs.domain import Domain
from equiv.inputs.flow import pulled_back
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, op
from equiv.tolerance import Array

_MAX_LANDMARKS = 48  # a tensor of ordinary size holds them all
_FEW = 16  # elements; a larger constant is a weight
_MAX_NODES = 400  # a model's layers repeat, and their constants with them

Aim = tuple[str, Array]  # a tensor, and values for it


def settings_of(call: Call) -> list[Array]:
    """A node's attributes and small constants, as flat arrays."""
    values = [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in call.attributes.values()]
    arrays = [np.array(value) for value in values if isinstance(value, np.ndarray | list | float | int | str)]
    arrays += [
        fact.data
        for fact in call.operands
        if fact.is_constant and (fact.size <= _FEW or fact.dtype == TensorProto.STRING)
    ]
    return [array.astype(object if array.dtype.kind == "U" else array.dtype).ravel() for array in arrays if array.size]


def thresholds(graph: Graph, nodes: Iterable[NodeProto]) -> Iterator[Aim]:
    """Where an operator's rules do not say, any of its settings may be a threshold, or a key, for any operand."""
    for node in all_nodes(nodes):
        record, call = record_of(node), graph.call(node)
        found = list(attempt(record.thresholds, call) or ())
        if record.selective:
            slots = [(at, fact.dtype == TensorProto.STRING) for at, fact in enumerate(call.inputs) if fact]
            found += [(at, v) for at, is_text in slots for v in settings_of(call) if (v.dtype.kind == "O") == is_text]
        yield from ((node.input[slot], np.ravel(values)) for slot, values in found if node.input[slot] in graph.dynamic)


def at_inputs(graph: Graph, aims: Iterable[Aim]) -> Iterator[Aim]:
    return (found for aim in aims for found in pulled_back(graph, *aim) if found[0] in graph.ports and found[1].size)


def keys_that_differ(*graphs: Graph) -> Iterator[Aim]:
    """Of operators that pick by their lists of keys or thresholds, those that stand where the graphs' lists differ."""
    pickers = [[node for node in graph.all_nodes if record_of(node).selective] for graph in graphs]
    old, new = (
        [v for node in nodes for v in settings_of(g.call(node))] for g, nodes in zip(graphs, pickers, strict=True)
    )
    unlike = {len(a): np.zeros(len(a), bool) for a in (*old, *new)}
    for a, b in product(old, new):
        if (len(a), a.dtype) == (len(b), b.dtype) and np.count_nonzero(a != b) <= max(1, len(a) // 2):
            unlike[len(a)] |= a != b
    keys = [a[unlike[len(a)]] for a in (*old, *new)]
    for own, other in ((old, new), (new, old)):
        keys += [a[~np.isin(a, np.concatenate([a[:0], *(b for b in other if b.dtype == a.dtype)]))] for a in own]
    for key, (graph, nodes) in product((key for key in keys if key.size), zip(graphs, pickers, strict=True)):
        yield from at_inputs(graph, [(name, key) for node in nodes for name in node.input if name in graph.live])


def landmarks(domain: Domain, sides: Sequence[tuple[Graph, Sequence[NodeProto]]]) -> dict[str, Array]:
    """For each input, from each graph and the nodes of it that changed, which come first."""
    found: dict[str, dict[Any, None]] = {port.name: {} for port in domain.ports}
    for graph, nodes in [*sides, *((graph, graph.nodes) for graph, _ in sides)]:
        if all(len(values) >= _MAX_LANDMARKS for values in found.values()):
            break
        some = [node for node in nodes if op(node) != "Constant"][:_MAX_NODES]
        aims = list(at_inputs(graph, thresholds(graph, some)))
        constants = [values[:_MAX_LANDMARKS] for node in all_nodes(some) for values in settings_of(graph.call(node))]
        for port in domain.ports:
            arrays = [values[:_MAX_LANDMARKS] for name, values in aims if name == port.name]
            arrays += [] if domain.values[port.name].sets_size else constants
            is_text = port.dtype.kind == "O"
            for values in (values for values in arrays if (values.dtype.kind == "O") == is_text):
                if len(found[port.name]) < _MAX_LANDMARKS:
                    found[port.name] |= dict.fromkeys(
                        values if is_text else filter(math.isfinite, values.astype(float))
                    )
    return {name: np.array(list(values)[:_MAX_LANDMARKS]) for name, values in found.items()}
