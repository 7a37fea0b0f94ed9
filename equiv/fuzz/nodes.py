"""Edits of nodes. They return a copy, since sketches share their nodes."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, NodeProto

from equiv.graph.walk import subgraphs


def copied(node: NodeProto) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def _without_trailing_gaps(names: Sequence[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def with_inputs(node: NodeProto, names: Sequence[str]) -> NodeProto:
    copy = copied(node)
    copy.input[:] = _without_trailing_gaps(names)
    return copy


def with_input(node: NodeProto, slot: int, name: str) -> NodeProto:
    names = [*node.input, *[""] * (slot + 1 - len(node.input))]
    names[slot] = name
    return with_inputs(node, names)


def with_outputs(node: NodeProto, names: Sequence[str]) -> NodeProto:
    copy = copied(node)
    copy.output[:] = _without_trailing_gaps(names)
    return copy


def with_attribute(node: NodeProto, name: str, attribute: AttributeProto | None) -> NodeProto:
    copy = copied(node)
    del copy.attribute[:]
    copy.attribute.extend(kept for kept in node.attribute if kept.name != name)
    if attribute is not None:
        copy.attribute.append(attribute)
    return copy


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """The node with the values that it reads and writes renamed, in its subgraphs too."""
    copy = copied(node)
    _rename(copy, names)
    return copy


def _rename(node: NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for graph in subgraphs(node):
        for inner in graph.node:
            _rename(inner, names)
        for output in graph.output:
            output.name = names.get(output.name, output.name)
