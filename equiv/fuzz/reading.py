"""Turns a small model, whoever made it, into a sketch."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    checker,
    helper,
    numpy_helper,
    shape_inference,
)

from equiv.fuzz.analysis import Facts, advance, inferred, trust_key
from equiv.fuzz.facts import Fact, fact_of_array, fact_of_type
from equiv.fuzz.nodes import copied, signature, subgraphs
from equiv.fuzz.sketch import Constant, Form, Input, Sketch

_PLAIN_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}
_TRIAL_SIZES = (3, 2, 4, 1, 6, 5, 8)
_FIRST_IR_WITH_DEFAULTS = 4
_FALLBACK_OPSET = 17


def read(model: ModelProto) -> Sketch:
    """Nodes that the table cannot judge are taken on trust, for as long as their inputs stay as they are."""
    sketch = read_structure(model)
    failures = _choose_sizes(sketch)
    if failures:
        _trust(sketch, model)
    return sketch


def read_structure(model: ModelProto) -> Sketch:
    graph = model.graph
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
    sketch = Sketch(
        opset=opsets.pop("", _FALLBACK_OPSET),
        other_opsets=opsets,
        functions=list(model.functions),
        outputs=[output.name for output in graph.output],
        has_value_info=bool(graph.value_info),
        has_node_names=any(node.name for node in graph.node),
        least_ir_version=max(model.ir_version, _FIRST_IR_WITH_DEFAULTS),
        # New names end in a number that no old one does.
        names_used=max(
            (int(found[1]) for name in _names(graph) if (found := re.search(r"(\d{1,9})$", name))), default=0
        ),
    )
    overridable = {value.name for value in graph.input} if model.ir_version >= _FIRST_IR_WITH_DEFAULTS else set()
    for tensor in graph.initializer:
        stored = Form.INITIALIZER if tensor.HasField("raw_data") else Form.TYPED_INITIALIZER
        _add_tensor(sketch, tensor.name, tensor, Form.DEFAULT if tensor.name in overridable else stored)
    for value in graph.input:
        if value.name not in sketch.constants:
            sketch.inputs[value.name] = _input(sketch, value)
    for node in graph.node:
        if not _add_constant_node(sketch, node):
            sketch.nodes.append(_undeclared(node))
    used = sketch.read_names().union(sketch.outputs)
    sketch.spare = tuple(name for name in (*sketch.inputs, *sketch.constants) if name not in used)
    return sketch


def _names(graph: GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    yield from (tensor.name for tensor in graph.initializer)
    yield from (dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim)
    for node in graph.node:
        yield from node.output
        yield node.domain
        for subgraph in subgraphs(node):
            yield from _names(subgraph)


def _add_tensor(sketch: Sketch, name: str, tensor: TensorProto, form: Form) -> None:
    if tensor.data_type == TensorProto.STRING:
        sketch.constants[name] = Constant(Fact(tensor.data_type, tuple(tensor.dims)), form, tensor)
    else:
        sketch.set_constant(name, numpy_helper.to_array(tensor), form)


def _add_constant_node(sketch: Sketch, node: NodeProto) -> bool:
    if node.op_type != "Constant" or node.domain:
        return False
    name, attribute = node.output[0], node.attribute[0]
    if attribute.name == "value":
        _add_tensor(sketch, name, attribute.t, Form.NODE)
    elif attribute.name in _PLAIN_TYPES:
        array = np.array(helper.get_attribute_value(attribute), _PLAIN_TYPES[attribute.name])
        sketch.constants[name] = Constant(fact_of_array(array), Form.PLAIN_NODE)
    return name in sketch.constants


def _input(sketch: Sketch, value: ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return Input(tensor.elem_type, (), value.type.SerializeToString())
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or sketch.fresh_name("D")
        for dim in tensor.shape.dim
    ]
    return Input(tensor.elem_type, tuple(dims))


def _undeclared(node: NodeProto) -> NodeProto:
    """The node without its name, and without the types in its branches, which an edit could make untrue."""
    node = copied(node)
    node.ClearField("name")
    if node.op_type == "If":
        for branch in subgraphs(node):
            del branch.value_info[:]
            for output in branch.output:
                output.ClearField("type")
            for inner in branch.node:
                inner.CopyFrom(_undeclared(inner))
    return node


def _nodes_not_understood(sketch: Sketch) -> int:
    facts = sketch.leaf_facts()
    return sum(not advance(sketch, node, facts) for node in sketch.nodes)


def _choose_sizes(sketch: Sketch) -> int:
    """Size the dynamic dimensions so that as many nodes as possible run; returns how many do not."""
    symbols = list(dict.fromkeys(dim for value in sketch.inputs.values() for dim in value.dims if isinstance(dim, str)))
    forced = [size for constant in sketch.constants.values() for size in constant.fact.shape if size]
    sizes = list(dict.fromkeys([*_TRIAL_SIZES, *forced]))
    sketch.sizes = best = dict.fromkeys(symbols, sizes[0])
    fewest = _nodes_not_understood(sketch)
    for group in [symbols, *([symbol] for symbol in symbols)] if symbols else []:
        for size in sizes:
            if not fewest:
                break
            sketch.sizes = best | dict.fromkeys(group, size)
            failures = _nodes_not_understood(sketch)
            if failures < fewest:
                best, fewest = sketch.sizes, failures
    sketch.sizes = best
    return fewest


def _trust(sketch: Sketch, model: ModelProto) -> None:
    with contextlib.suppress(shape_inference.InferenceError):
        model = shape_inference.infer_shapes(model)
    declared = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
    facts = sketch.leaf_facts()
    for node in sketch.nodes:
        if advance(sketch, node, facts):
            continue
        results = _inferred_results(sketch, node, facts) or [_sized(sketch, declared.get(name)) for name in node.output]
        sketch.trusted[trust_key(node, facts)] = tuple(fact._replace(wild=True) for fact in results)
        advance(sketch, node, facts)


def _inferred_results(sketch: Sketch, node: NodeProto, facts: Facts) -> list[Fact] | None:
    formal = signature(node.op_type, sketch.opset)
    if formal is None or node.domain or subgraphs(node):
        return None
    inputs = [facts.get(name) for name in node.input]
    if any(fact is not None and fact.vague is not None for fact in inputs):
        return None
    try:
        results = inferred(
            node, formal, inputs, [slot for slot, fact in enumerate(inputs) if fact and fact.raw is not None]
        )
    except (KeyError, ValueError, checker.ValidationError, shape_inference.InferenceError):
        return None
    return results if all(fact.vague is None for fact in results) else None


def _sized(sketch: Sketch, declared: TypeProto | None) -> Fact:
    proto = TypeProto()
    proto.CopyFrom(declared or proto)
    for dim in proto.tensor_type.shape.dim:
        if dim.dim_param in sketch.sizes:
            dim.dim_value = sketch.sizes[dim.dim_param]
    return fact_of_type(proto)
