"""Finds the nodes whose rounding is the same in both graphs, and so cannot be what separates them."""

from equiv.graph.walk import all_nodes, ancestors, dependents, reads
from equiv.oracle.side import Side


def shared_tensors(side: Side, other: Side) -> set[str]:
    """The tensors of `side` that `other` computes alike, and that it does not also compute around.

    A fusion may keep a node for a second consumer, and still redo its work in another order for the first.
    """
    graph, theirs = side.flat.proto.graph, set(other.hashes.values())
    own_entries, their_entries = _entries(side, other), _entries(other, side)
    alike = {name for name, value in side.hashes.items() if value in theirs}
    stop = {name for name in alike if side.hashes[name] in their_entries}
    entries = {name for name in alike if side.hashes[name] in own_entries}
    nodes = list(all_nodes(graph.node))

    def leading_to(names: set[str], stop: set[str]) -> set[str]:
        return {name for position in ancestors(nodes, names, stop) for name in nodes[position].output}

    restarts = stop - entries  # only the other graph's changed nodes read these
    bypassed = leading_to(entries - stop, stop)
    if restarts:
        bypassed |= (dependents(graph, restarts, through_shapes=False) - restarts) & leading_to(entries, restarts)
    return alike - bypassed


def _entries(side: Side, other: Side) -> set[str]:
    """The hashes of the tensors that both compute alike, and that this side's changed nodes read."""
    theirs = set(other.hashes.values())
    nodes = all_nodes(side.flat.proto.graph.node)
    changed = (node for node in nodes if any(side.hashes[name] not in theirs for name in node.output if name))
    return {side.hashes.get(name, "") for node in changed for name in reads(node)} & theirs
