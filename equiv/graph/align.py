"""Finds which tensors of two graphs stand for one another, and which nodes a rewrite touched."""

from collections import Counter

from onnx import ModelProto, NodeProto

from equiv.graph.hashes import tensor_hashes
from equiv.graph.signature import inputs
from equiv.graph.walk import all_nodes, dependents, producers
from equiv.ops.call import op


def counterparts(original: ModelProto, optimized: ModelProto) -> dict[str, str]:
    """Optimized name → original name, for computed tensors.

    These are guesses: a correct rewrite may keep a name, or a place in the graph, and change the value.
    """
    live = [dependents(model.graph, [port.name for port in inputs(model)]) for model in (original, optimized)]
    theirs, ours = producers(original.graph.node), producers(optimized.graph.node)
    matched = {port.name: port.name for port in inputs(optimized)}
    matched |= {name: name for name in ours if name in theirs and name in live[0] and name in live[1]}
    taken = set(matched.values())

    def pair(new: str, old: str) -> None:
        if new in ours and old in theirs and new not in matched and old not in taken:
            matched[new] = old
            taken.add(old)

    def operands(node: NodeProto, side: int) -> list[str]:
        return [name for name in node.input if name in live[side]]

    original_hashes, optimized_hashes = tensor_hashes(original), tensor_hashes(optimized)
    by_hash = {original_hashes[name]: name for name in theirs if name in live[0]}
    for name in ours:
        pair(name, by_hash.get(optimized_hashes[name], ""))

    # Forwards: one operator on matched operands. Twins such as Q, K and V are left to the backward sweep.
    keys = [(op(node), *operands(node, 0)) for node in original.graph.node]
    counts = Counter(keys)
    by_key = {key: node for key, node in zip(keys, original.graph.node, strict=True) if counts[key] == 1}
    siblings = Counter((op(node), *operands(node, 1)) for node in optimized.graph.node)
    for node in optimized.graph.node:
        twin = by_key.get((op(node), *(matched.get(name, "") for name in operands(node, 1))))
        if twin is not None and operands(node, 1) and siblings[(op(node), *operands(node, 1))] == 1:
            for new, old in zip(node.output, twin.output, strict=False):
                pair(new, old)

    for node in reversed(optimized.graph.node):
        twin = theirs.get(matched.get(node.output[0], "")) if node.output else None
        if twin is not None and op(twin) == op(node) and len(operands(twin, 0)) == len(operands(node, 1)):
            for new, old in zip(operands(node, 1), operands(twin, 0), strict=True):
                pair(new, old)
    return {new: old for new, old in matched.items() if new in ours}


def touched_nodes(model: ModelProto, other: ModelProto) -> list[NodeProto]:
    """The nodes of `model` that `other` lacks, leaving out those that merely lie downstream of a change."""
    shared = producers(all_nodes(model.graph.node)).keys() & producers(all_nodes(other.graph.node)).keys()
    shared &= dependents(model.graph, [port.name for port in inputs(model)])
    mine, theirs = tensor_hashes(model, shared), set(tensor_hashes(other, shared).values())
    return [node for node in all_nodes(model.graph.node) if any(mine[n] not in theirs for n in node.output if n)]
