"""Guesses which tensors of two graphs stand for one another."""

from collections import Counter

from onnx import NodeProto

from equiv.graph.index import Graph
from equiv.ops.call import op


def counterparts(original: Graph, optimized: Graph) -> dict[str, str]:
    """Optimized name → original name, for tensors that follow from the inputs.

    These are guesses: a correct rewrite may keep a name, or a place in the graph, and change the value.
    """
    matched = {name: name for name in optimized.ports}
    taken = set(matched)

    def pair(new: str, old: str) -> None:
        computed = new in optimized.position and old in original.position
        if (
            computed
            and new in optimized.dynamic
            and old in original.dynamic
            and new not in matched
            and old not in taken
        ):
            matched[new] = old
            taken.add(old)

    def operands(graph: Graph, node: NodeProto) -> list[str]:
        return [name for name in node.input if name in graph.dynamic]

    by_number = {original.numbering.own[name]: name for name in original.position}
    for name in optimized.position:
        pair(name, _end_of_a_fold(name, original, optimized))
    for name in optimized.position:
        pair(name, by_number.get(optimized.numbering.own[name], ""))

    # Forwards: one operator on matched operands. Twins such as Q, K and V are left to the backward sweep.
    keys = [(op(node), *operands(original, node)) for node in original.nodes]
    counts, siblings = Counter(keys), Counter((op(node), *operands(optimized, node)) for node in optimized.nodes)
    by_key = {key: node for key, node in zip(keys, original.nodes, strict=True) if counts[key] == 1}
    for node in optimized.nodes:
        own = operands(optimized, node)
        twin = by_key.get((op(node), *(matched.get(name, "") for name in own)))
        if twin is not None and own and siblings[(op(node), *own)] == 1:
            for new, old in zip(node.output, twin.output, strict=False):
                pair(new, old)

    for node in reversed(optimized.nodes):
        twin = original.makers.get(matched.get(node.output[0], "")) if node.output else None
        if (
            twin is not None
            and op(twin) == op(node)
            and len(operands(original, twin)) == len(operands(optimized, node))
        ):
            for new, old in zip(operands(optimized, node), operands(original, twin), strict=True):
                pair(new, old)
    return {new: old for new, old in matched.items() if new in optimized.position}


def _end_of_a_fold(name: str, original: Graph, optimized: Graph) -> str:
    """A node that took in the ones after it may keep its own name, as a Conv does with a BatchNormalization."""
    end = name
    while end not in original.outputs and len(readers := original.readers.get(end, ())) == 1:
        reader = next(iter(readers))
        is_gone = len(reader.output) == 1 and reader.output[0] not in optimized.position
        if not is_gone or not original.dynamic.isdisjoint(set(reader.input) - {end}):
            break
        end = reader.output[0]
    if end == name or name not in original.position or end not in original.position:
        return name

    def parameters(graph: Graph) -> list[str | None]:
        return [graph.numbering.own.get(own) for own in graph.makers[name].input if own not in graph.dynamic]

    old, new = ([op(node) for node in g.readers.get(own, ())] for g, own in ((original, end), (optimized, name)))
    return end if sorted(old) == sorted(new) and parameters(original) != parameters(optimized) else name
