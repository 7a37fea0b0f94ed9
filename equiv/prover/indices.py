"""Finds the tensors whose rounding may end up in a size, an index or the choice of a branch.

Equality in exact arithmetic says nothing of those: 41 / 41 is 1, and 41 * (1 / 41) is cut down to 0.
"""

from collections.abc import Iterator, Mapping, Set

from onnx import NodeProto

from equiv.graph.index import Graph
from equiv.graph.transfer import TYPE_NAMES
from equiv.graph.walk import subgraphs
from equiv.ops import record_of
from equiv.ops.call import domain_of, signature
from equiv.ops.cover import INDEX_TYPES


def before_an_index(graph: Graph, types: Mapping[str, Set[int]]) -> set[str]:
    """`types` has 0 for a type that is not known. A name that two subgraphs use stands for both tensors."""
    sources: dict[str, list[str]] = {}
    pending: list[str] = []
    for node in graph.all_nodes:
        pending += _turned_into_an_index(graph, node, types)
        for name, operands in _sources(node):
            sources.setdefault(name, []).extend(operands)
    found = set()
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            pending += sources.get(name, ())
    return found


def _turned_into_an_index(graph: Graph, node: NodeProto, types: Mapping[str, Set[int]]) -> Iterator[str]:
    record = record_of(node)
    if record.measures:
        return
    bodies = subgraphs(node)
    # A quantized operator's integers are sums of steps, and a subgraph's come from its own nodes.
    makes_one = any(dtype in INDEX_TYPES for name in node.output for dtype in types.get(name, ())) and not (
        record.grids or bodies
    )
    for slot, name in enumerate(node.input):
        is_a_size_cut_off = record.steps and name in graph.dynamic and name not in graph.live
        is_one = 0 in types.get(name, ()) and _takes_only_indices(graph, node, slot)
        if makes_one or is_one or is_a_size_cut_off or slot in (*record.sized_by, *record.deciders):
            yield name
    if record.counts_to is not None:
        yield from (value.name for body in bodies for value in body.output[:1])  # whether to go on


def _takes_only_indices(graph: Graph, node: NodeProto, slot: int) -> bool:
    domain = domain_of(node.domain)
    formal = signature(node.op_type, graph.opsets.get(domain, 1), domain)
    types = formal.schema.inputs[slot].types if formal and slot < len(formal.inputs) else ()
    return bool(types) and all(TYPE_NAMES.get(name) in INDEX_TYPES for name in types)


def _sources(node: NodeProto) -> Iterator[tuple[str, list[str]]]:
    """For each tensor that the node sets, those whose values it follows from."""
    record, bodies = record_of(node), subgraphs(node)
    if record.branch_taken:
        for body in bodies:
            yield from ((name, [value.name]) for name, value in zip(node.output, body.output, strict=False))
    elif record.counts_to is not None and len(bodies) == 1:
        (body,), starts = bodies, [*node.input[1:], *[""] * len(node.output)]
        ends = [[value.name, start] for value, start in zip(body.output, starts, strict=False)]
        yield from zip((value.name for value in body.input[1:]), ends, strict=False)
        yield from zip(node.output, ends[1:], strict=False)
    elif not record.measures:
        operands = [*node.input, *(value.name for body in bodies for value in body.output)]
        variables = (value.name for body in bodies for value in body.input)
        yield from ((name, operands) for name in (*node.output, *variables))
