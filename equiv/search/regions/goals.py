"""What inputs must reach before a change counts as tested: its size limits, and its changed rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from equiv.diff.changes import Change, Diff
from equiv.diff.parameters import Moved, moved
from equiv.graph.index import Graph
from equiv.graph.walk import all_nodes, ancestors
from equiv.inputs.flow import pulled_back
from equiv.inputs.landmarks import settings_of, thresholds
from equiv.inputs.limits import NO_LIMIT, Limit
from equiv.ops import record_of
from equiv.ops.call import attempt, op
from equiv.tolerance import Array, is_integer

_ORDINARY_SIZE = 4  # the usual inputs pass any smaller limit
_MAX_HINTED_SIZE = 2**20  # beyond the longest contexts; a larger number is no size


class ChangedRows(NamedTuple):
    """Of a table that changed: the tensor that indexes it, and one row of coordinates for each changed place."""

    side: int
    indices: str
    places: Array


class Goals(NamedTuple):
    rows: list[ChangedRows]
    sizes: list[list[dict[str, int]]]  # for each limit, the sizes of which one must run
    sizes_decide: bool  # some size of the inputs flips a condition that follows from shapes
    moves_a_parameter: bool  # of an operator that stayed, by more than rounding
    must_differ: bool  # that parameter acts only on rare operands, so agreement shows only that none came up


def goals_of(diff: Diff, crossings: Callable[[Limit], list[dict[str, int]]], change: Change) -> Goals:
    entries = moved(diff, change)
    rows = list(_changed_rows(diff, change, entries))
    guards = list(filter(None, map(crossings, _guards(diff, change))))
    sizes = list(filter(None, map(crossings, _limits(diff, change, entries, rows))))
    altered = [entry for entry in entries if entry.stayed and not entry.is_rounding]
    rare = [entry for entry in altered if record_of(entry.some.node).selective and not entry.sizes]
    is_alone = _keeps_its_operators(change)  # else a neighbour may be folded into it
    must_differ = bool(rare) and is_alone and not _only_reordered(rare)
    return Goals(rows, [*sizes, *guards], bool(guards), bool(altered), must_differ)


def _keeps_its_operators(change: Change) -> bool:
    return list(map(op, change.before)) == list(map(op, change.after))


def _only_reordered(entries: Sequence[Moved]) -> bool:
    """Whether these lists, such as keys and their values, hold the same rows in another order."""
    sides = [entry.old for entry in entries], [entry.new for entry in entries]
    old, new = (Counter(zip_longest(*(np.ravel(p.read()).tolist() for p in side if p))) for side in sides)
    return len(entries) > 1 and old == new


def _changed_rows(diff: Diff, change: Change, entries: Sequence[Moved]) -> Iterator[ChangedRows]:
    # Where something else was folded into a table, a row that stayed as it was may be the wrong one.
    is_all_that_changed = len(entries) == 1 and _keeps_its_operators(change)
    for side, (graph, nodes) in enumerate(zip(diff.graphs, (change.before, change.after), strict=True)):
        for node in (node for node in all_nodes(nodes) if record_of(node).lookups):
            for table, slot, axes in attempt(record_of(node).lookups, graph.call(node)) or ():
                name, indices = ("".join(node.input[at : at + 1]) for at in (table, slot))
                if indices not in graph.dynamic or name in graph.dynamic or not name or diff.is_shared(side, name):
                    continue
                pairs = (entry for entry in entries if (own := (entry.old, entry.new)[side]) and own.name == name)
                elements = next((entry.elements() for entry in pairs if entry.stayed and is_all_that_changed), None)
                if elements is not None and not side:
                    yield ChangedRows(
                        side, indices, np.argwhere(elements.any(tuple(set(range(elements.ndim)) - set(axes))))
                    )
                elif elements is None and (fact := graph.facts[name]).vague is None:
                    yield ChangedRows(side, indices, np.argwhere(np.ones([fact.shape[axis] for axis in axes])))


def _limits(diff: Diff, change: Change, entries: Sequence[Moved], rows: Sequence[ChangedRows]) -> list[Limit]:
    """The size limits that only one side has, and those that keep inputs from a changed element."""
    sides = [
        list(_declared(graph, nodes)) for graph, nodes in zip(diff.graphs, (change.before, change.after), strict=True)
    ]
    known = [{key for key, _ in side} for side in sides]
    found = [limit for side, other in zip(sides, known[::-1], strict=True) for key, limit in side if key not in other]
    for side, indices, places in rows:
        if indices not in diff.graphs[side].live and places.size:  # positions
            found += [Limit(diff.graphs[side], indices, None, int(row) - 1) for row in (places.min(), places.max())]
    for entry in entries:
        side, some = int(entry.old is None), entry.some
        graph, record = diff.graphs[side], record_of(some.node)
        if record.selective and op(some.node) in map(op, (change.after, change.before)[side]):  # it may be a window
            operands = [name for name in some.node.input if name in graph.dynamic]
            ranks = {name: len(graph.facts[name].type_proto.tensor_type.shape.dim) for name in operands}
            axes = [(name, axis) for name in operands for axis in range(ranks[name] or 1)]
            found += [Limit(graph, name, axis, size) for size in entry.sizes for name, axis in axes]
        if (elements := entry.elements() if some.slot is not None and record.by_position else None) is not None:
            changed = np.flatnonzero(elements.reshape(len(elements), -1).any(axis=1))
            counts = [
                at for table, at in attempt(record.by_position, graph.call(some.node)) or () if table == some.slot
            ]
            ends = dict.fromkeys((*changed[:1], *changed[-1:]))
            found += [Limit(graph, some.node.input[at], None, int(row)) for at in counts for row in ends]
        elif record.limits and some.slot in record.carries and (elements := entry.elements()) is not None:
            last = np.argwhere(elements).max(axis=0, initial=0)  # of a table that is cut to the input's length
            found += [Limit(graph, some.node.output[0], axis, int(size)) for axis, size in enumerate(last)]
    return [limit for limit in found if _ORDINARY_SIZE <= limit.size < NO_LIMIT]


def _guards(diff: Diff, change: Change) -> list[Limit]:
    """The size limits that decide whether the change's subgraphs run."""
    found = []
    for graph, nodes in zip(diff.graphs, (change.before, change.after), strict=True):
        deciders = [n for node in all_nodes(nodes) for at, n in enumerate(node.input) if at in record_of(node).deciders]
        deciding = [graph.all_nodes[at] for at in ancestors(graph.all_nodes, deciders, graph.live)] if deciders else []
        found += [limit for _, limit in _declared(graph, deciding) if limit.size < NO_LIMIT]
    return found


def _declared(graph: Graph, nodes: Iterable[NodeProto]) -> Iterator[tuple[object, Limit]]:
    for node in all_nodes(nodes):
        for slot, axis, size in (record_of(node).limits and attempt(record_of(node).limits, graph.call(node))) or ():
            yield (op(node), size), Limit(graph, node.input[slot], axis, size)
        record = record_of(node)
        # A cast to a wide type has a threshold too, which no size reaches.
        reach = _MAX_HINTED_SIZE if record.carries else NO_LIMIT
        aims = () if record.selective else thresholds(graph, [node])
        for tensor, values in (found for aim in aims for found in pulled_back(graph, *aim)):
            is_a_size = tensor not in graph.live and values.dtype.kind in "iuf" and len(set(abs(values))) == 1
            if is_a_size and abs(values[0]) < reach:
                yield (op(node), values[0]), Limit(graph, tensor, None, int(abs(values[0])))


def hinted_sizes(graph: Graph, nodes: Iterable[NodeProto]) -> Iterator[int]:
    """Any whole number in these nodes might be a limit."""
    for node in (node for node in all_nodes(nodes) if op(node) != "Constant"):
        numbers = [values for values in settings_of(graph.call(node)) if is_integer(values.dtype)]
        numbers += [
            values for _, values in thresholds(graph, [node]) if values.dtype.kind in "iuf" and values.size == 1
        ]
        sizes = (abs(float(number)) for values in numbers for number in values[:_ORDINARY_SIZE])
        yield from (int(size) for size in sizes if size.is_integer() and _ORDINARY_SIZE <= size <= _MAX_HINTED_SIZE)
