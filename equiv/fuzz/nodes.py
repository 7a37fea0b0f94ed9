"""Reading and editing nodes. Edits return a copy, since sketches share their nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, GraphProto, NodeProto, defs, helper


class Signature(NamedTuple):
    schema: defs.OpSchema
    inputs: tuple[str, ...]
    attributes: Mapping[str, int]
    optional_inputs: tuple[int, ...]


@cache
def signature(op_type: str, opset: int) -> Signature | None:
    if not defs.has(op_type, opset):
        return None
    schema = defs.get_schema(op_type, opset)
    attributes: dict[str, Any] = schema.attributes
    optional = defs.OpSchema.FormalParameterOption.Optional
    return Signature(
        schema,
        tuple(formal.name for formal in schema.inputs),
        {name: int(attribute.type) for name, attribute in sorted(attributes.items())},
        tuple(slot for slot, formal in enumerate(schema.inputs) if formal.option == optional),
    )


def attribute_values(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes and all those in their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def reads(node: NodeProto) -> Iterator[str]:
    """Every name that the node or its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from reads(inner)
        yield from (output.name for output in graph.output)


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
