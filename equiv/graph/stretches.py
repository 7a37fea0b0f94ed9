"""Two graphs, cut at matching tensors. A stretch is what computes one tensor from the nearest cuts."""

from collections.abc import Callable, Collection, Sequence

from equiv.graph.align import counterparts
from equiv.graph.hashes import tensor_hashes
from equiv.graph.model import Model
from equiv.graph.signature import renamed
from equiv.graph.walk import ancestors, reads


def aligned(
    original: Model, optimized: Model, fits: Callable[[str, str], bool] = lambda old, new: True
) -> tuple[Model, list[str]]:
    """The optimized model under the original's names, and the names that now match."""
    graphs = original.proto.graph, optimized.proto.graph
    ports = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
    matches = {
        new: old
        for new, old in counterparts(original.proto, optimized.proto).items()
        if (new == old or ports.isdisjoint((new, old))) and fits(old, new)
    }
    return renamed(optimized, {new: old for new, old in matches.items() if new != old}), list(matches.values())


def stretch_ends(model: Model, cuts: Collection[str]) -> list[str]:
    graph = model.proto.graph
    ends = {*cuts, *(value.name for value in graph.output)}
    return [name for node in graph.node for name in node.output if name in ends]


def changed_ends(models: Sequence[Model], cuts: Collection[str]) -> list[str]:
    """Where the stretches that differ end, in the first model's order."""
    before, after = (tensor_hashes(model.proto, cuts) for model in models)
    return [name for name in stretch_ends(models[0], cuts) if before[name] != after.get(name)]


def stretch_entries(models: Sequence[Model], ends: Collection[str], cuts: Collection[str]) -> list[str]:
    """The cuts that the stretches ending at `ends` start from, in either model."""
    graphs = (model.proto.graph for model in models)
    nodes = (graph.node[at] for graph in graphs for at in ancestors(graph.node, ends, cuts))
    return list(dict.fromkeys(name for node in nodes for name in reads(node) if name in cuts))
