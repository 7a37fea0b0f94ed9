"""Edits of nodes. They return a copy, since sketches share their nodes."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Literal

from onnx import NodeProto

from equiv.graph.walk import all_nodes, subgraphs


def with_slot(node: NodeProto, side: Literal["input", "output"], slot: int, name: str) -> NodeProto:
    """An empty name leaves the slot out."""
    node = deepcopy(node)
    names = getattr(node, side)
    names.extend([""] * (slot + 1 - len(names)))
    names[slot] = name
    while names and not names[-1]:
        names.pop()
    return node


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """The node with the values that it reads and writes renamed, in its subgraphs too."""
    node = deepcopy(node)
    for inner in all_nodes([node]):
        for side in (inner.input, inner.output):
            side[:] = [names.get(name, name) for name in side]
        for output in (output for graph in subgraphs(inner) for output in graph.output):
            output.name = names.get(output.name, output.name)
    return node
