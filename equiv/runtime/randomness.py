"""Makes the random operators of two graphs draw alike, and alike on every run."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, defs
from onnx.helper import make_node

from equiv.graph.cut import transparent
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes, attribute, opset, replace_nodes, set_attribute, subgraphs
from equiv.ops import record_of
from equiv.ops.call import attempt, op, signature
from equiv.tolerance import Array

_POOL = 4093  # draws in one stream; a prime, so that tiling it lines up with no axis
_RANGE_OPSET = 11


@dataclass(frozen=True)
class Seeded:
    original: Model
    optimized: Model
    # Tensors of the original's main graph whose draws have no sure counterpart; what follows cannot be compared.
    unmatched: tuple[str, ...] = ()
    # A generator that is left advances with each run, so such a graph is loaded afresh for each.
    stateful: bool = False


def random_nodes(model: Model) -> list[NodeProto]:
    graph = Graph(model)

    def draws(node: NodeProto) -> bool | None:
        # Only a later operand can turn the draws off, and the facts of a long graph take long.
        return attempt(record_of(node).random, graph.call(node, None if node.input[1:] else {}))

    return [node for node in graph.all_nodes if record_of(node).random and draws(node)]


def seeded(original: Model, optimized: Model) -> Seeded:
    """Each random node gets a stream of its own, shared with its counterpart, so a merge of two still shows."""
    models = transparent(original), transparent(optimized)
    if not any(map(random_nodes, models)):
        return Seeded(original, optimized)
    models = models[0].copy(), models[1].copy()
    old, new = random_nodes(models[0]), random_nodes(models[1])
    streams = {node.output[0]: 1 + index for index, node in enumerate(old)}
    partners, unmatched = _partners(old, new)
    if len(partners) < len(new):  # an unrolled loop has a node for each turn, where one stream served them all
        unmatched += tuple(streams.keys() & _results(_inside(models[0], ("Loop", "Scan"))))
    holders = [node for node in models[0].proto.graph.node if not _results(all_nodes([node])).isdisjoint(unmatched)]
    for index, node in enumerate(new):
        _seed(node, streams.get(partners.get(node.output[0], ""), 1 + len(old) + index))
    for node in old:
        _seed(node, streams[node.output[0]])
    if min(opset(model.proto) for model in models) >= _RANGE_OPSET:
        nested = {attribute(node, "seed") for model in models for node in _inside(model, ("If", "Loop", "Scan"))}
        for model in models:
            _replay_draws(model, nested)
    return Seeded(*models, tuple(sorted(_results(holders))), any(map(random_nodes, models)))


def _inside(model: Model, operators: Collection[str]) -> Iterator[NodeProto]:
    for outer in (node for node in all_nodes(model.proto.graph.node) if op(node) in operators):
        yield from all_nodes(node for graph in subgraphs(outer) for node in graph.node)


def _results(nodes: Iterable[NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.output if name}


def _family(node: NodeProto) -> str:
    return op(node).removesuffix("Like")


def _partners(old: list[NodeProto], new: list[NodeProto]) -> tuple[dict[str, str], tuple[str, ...]]:
    families = {node.output[0]: _family(node) for node in old}
    partners = {node.output[0]: node.output[0] for node in new if families.get(node.output[0]) == _family(node)}
    old_rest = [node for node in old if node.output[0] not in partners]
    new_rest = [node for node in new if node.output[0] not in partners]
    for family in set(families.values()):
        before = [node for node in old_rest if _family(node) == family]
        after = [node for node in new_rest if _family(node) == family]
        # With one node left there is no order to get wrong, and nodes that are alike can stand for each other.
        if len(after) == 1 or len({(str(node.attribute), *node.input) for node in before}) == 1:
            partners |= {b.output[0]: a.output[0] for a, b in zip(before, after, strict=False)}
    if len(partners) == len(new):  # the rest was merged or folded away, which the values will show
        return partners, ()
    return partners, tuple(node.output[0] for node in old_rest if node.output[0] not in partners.values())


def _seed(node: NodeProto, stream: int) -> None:
    if attribute(node, "seed") is None:
        seed = int(np.random.default_rng(stream).integers(2**24))
        formal = signature(node.op_type, defs.onnx_opset_version())
        set_attribute(node, "seed", seed if formal and formal.attributes["seed"] == AttributeProto.INT else float(seed))


def _replay_draws(model: Model, nested: Collection[float]) -> None:
    """Replaces generators by stored draws, except those with the seeds that either graph has in a subgraph.

    A loop must draw anew on each turn, and a node that a rewrite lifts out must draw as it did.
    """
    graph = Graph(model)
    nodes: list[NodeProto] = []
    for node in graph.nodes:
        rule = record_of(node).draws
        if (
            rule
            and (dtype := attribute(node, "dtype") or graph.call(node).dtype)
            and attribute(node, "seed") not in nested
        ):
            numbers = np.random.default_rng(abs(int(attribute(node, "seed"))))
            nodes += _stored(node, rule(graph.call(node, {}), numbers, _POOL), dtype)
        else:
            nodes.append(node)
    replace_nodes(model.proto.graph, nodes)


def _stored(node: NodeProto, draws: Array, elem_type: int) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def emit(operator: str, *operands: str, **attributes: Any) -> str:
        nodes.append(make_node(operator, operands, [f"{node.output[0]}/draw{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value: object, dtype: type = np.int64) -> str:
        return emit("Constant", value=onnx.numpy_helper.from_array(np.array(value, dtype)))

    shape = emit("Shape", node.input[0]) if node.input else constant(attribute(node, "shape"))
    # Reshape reads a 0 as "copy", so draw for a shape without zeros, and let broadcasting empty the result.
    padded = emit("Where", emit("Equal", shape, constant(0)), constant(1), shape)
    places = emit("Range", constant(0), emit("ReduceProd", padded, keepdims=0), constant(1))
    flat = emit("Gather", constant(draws, np.float32), emit("Mod", places, constant(_POOL)))
    values = emit("Add", emit("Reshape", flat, padded), emit("ConstantOfShape", shape))
    return [*nodes, make_node("Cast", [values], node.output, to=elem_type)]
