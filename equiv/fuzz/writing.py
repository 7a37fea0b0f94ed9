"""Turns a sketch into a model."""

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper, shape_inference

from equiv.fuzz.analysis import Facts, advance, trust_key
from equiv.fuzz.control import CONTROL, scope
from equiv.fuzz.sketch import NODE_FORMS, Constant, Sketch, Spelling
from equiv.graph.walk import all_nodes, reads, subgraphs
from equiv.ops.call import MICROSOFT, op
from equiv.ops.fact import Fact
from equiv.ops.tensors import ANY, FLOAT, INT64

_FIRST_OPSET_WITH_PLAIN_CONSTANTS = 12


def write(sketch: Sketch, facts: Facts) -> ModelProto | None:
    """None if ONNX's inference rejects the model, or the rank of an output cannot be told."""
    used = {node.domain: 1 for node in all_nodes(sketch.nodes) if node.domain == MICROSOFT}
    imports = [helper.make_opsetid(*entry) for entry in ({"": sketch.opset} | used | sketch.other_opsets).items()]
    ir_version = max(helper.find_min_ir_version_for(imports[:1], ignore_unknown=True), sketch.least_ir_version)
    model = ModelProto(ir_version=ir_version, opset_import=imports, functions=sketch.functions)
    _write_graph(sketch, model.graph)
    for node in model.graph.node:
        _declare_subgraphs(sketch, node, facts)

    defaults = [name for name, constant in sketch.constants.items() if constant.form is Spelling.DEFAULT]
    if not sketch.is_static or any(subgraphs(node) for node in sketch.nodes):
        # The facts hold for one size of each dimension and one value of each default. Declared types hold for all.
        try:
            model = shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except shape_inference.InferenceError:
            return None
        for output in filter(_lacks_rank, model.graph.output):
            _declare(output, facts[output.name], with_sizes=False)
    else:
        _declare_facts(model.graph, facts)
    if not sketch.has_value_info:
        del model.graph.value_info[:]
    model.graph.initializer.extend(_tensor(name, sketch.constants[name]) for name in defaults)
    return None if any(map(_lacks_rank, model.graph.output)) else model


def _write_graph(sketch: Sketch, graph: GraphProto) -> None:
    graph.name = "fuzzed"
    types = {name: constant.fact.type_proto for name, constant in sketch.constants.items()}
    for name, (dtype, dims, vague) in sketch.inputs.items():
        types[name] = helper.make_tensor_type_proto(dtype, dims) if vague is None else sketch.leaf_fact(name).type_proto
        graph.input.add(name=name, type=types[name])
    for name in sketch.outputs:
        graph.output.add(name=name, type=types.get(name))
    as_nodes = {}
    for name, constant in sketch.constants.items():
        if constant.form is Spelling.DEFAULT:
            graph.input.add(name=name, type=types[name])
        elif constant.form in NODE_FORMS:
            as_nodes[name] = _constant_node(name, constant, sketch.opset)
        else:
            graph.initializer.append(_tensor(name, constant))
    for node in sketch.nodes:
        # Exporters put a Constant just before its first reader.
        graph.node.extend([as_nodes.pop(name) for name in dict.fromkeys(reads(node)) if name in as_nodes])
        graph.node.append(node)
    graph.node.extend(as_nodes.values())
    if sketch.has_node_names:
        for index, node in enumerate(graph.node):
            node.name = f"node{index}"


def _tensor(name: str, constant: Constant) -> TensorProto:
    fact = constant.fact
    if constant.form is Spelling.TYPED_INITIALIZER and fact.dtype in ANY:
        return helper.make_tensor(name, fact.dtype, fact.shape, fact.data.ravel())
    return numpy_helper.from_array(fact.data, name)


def _constant_node(name: str, constant: Constant, opset: int) -> NodeProto:
    fact = constant.fact
    is_recent = opset >= _FIRST_OPSET_WITH_PLAIN_CONSTANTS and fact.size > 0
    if constant.form is Spelling.PLAIN_NODE and is_recent and fact.dtype in (FLOAT, INT64) and fact.rank < 2:
        attribute = ("value_float" if fact.dtype == FLOAT else "value_int") + "s" * fact.rank
        return helper.make_node("Constant", [], [name], **{attribute: fact.data.tolist()})
    if constant.form is Spelling.SPARSE_NODE and is_recent and fact.dtype == FLOAT and fact.rank and fact.data.any():
        places = np.flatnonzero(fact.data).astype(np.int64)
        values, indices = numpy_helper.from_array(fact.data.ravel()[places], name), numpy_helper.from_array(places)
        sparse = helper.make_sparse_tensor(values, indices, fact.shape)
        return helper.make_node("Constant", [], [name], sparse_value=sparse)
    return helper.make_node("Constant", [], [name], value=_tensor("", constant))


def _declare(value: ValueInfoProto, fact: Fact, *, with_sizes: bool) -> None:
    value.type.CopyFrom(fact.type_proto)
    for dim in () if with_sizes else value.type.tensor_type.shape.dim:
        dim.Clear()


def _declare_subgraphs(sketch: Sketch, node: NodeProto, facts: Facts) -> None:
    """Inference cannot tell the shapes of a body's inputs. A trusted node keeps the types that it came with."""
    if op(node) not in CONTROL or (sketch.trusted and trust_key(node, facts) in sketch.trusted):
        return
    for graph in subgraphs(node):
        inner = scope(sketch, node, graph, facts) or {}
        for child in graph.node:
            if not advance(sketch, child, inner):
                return
            _declare_subgraphs(sketch, child, inner)
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            _declare(value, inner[value.name], with_sizes=sketch.is_static)


def _declare_facts(graph: GraphProto, facts: Facts) -> None:
    outputs = {output.name for output in graph.output}
    for output in graph.output:
        output.type.CopyFrom(facts[output.name].type_proto)
    for name in (name for node in graph.node for name in node.output):
        if name and name not in outputs and facts[name].vague is None:
            graph.value_info.add(name=name, type=facts[name].type_proto)


def _lacks_rank(value: ValueInfoProto) -> bool:
    return value.type.WhichOneof("value") in (None, "tensor_type") and not value.type.tensor_type.HasField("shape")
