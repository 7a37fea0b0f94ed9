"""Turns a sketch into a model."""

from functools import cache, lru_cache

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
    shape_inference,
)

from equiv.fuzz.analysis import Facts
from equiv.fuzz.sketch import NODE_FORMS, Constant, Form, Input, Sketch
from equiv.graph.walk import reads, subgraphs
from equiv.ops.fact import Fact
from equiv.ops.tensors import ANY, FLOAT, INT64

_FIRST_IR_WITH_FUNCTIONS = 8
_FIRST_OPSET_WITH_PLAIN_CONSTANTS = 12


def write(sketch: Sketch, facts: Facts) -> ModelProto | None:
    """None if ONNX's inference rejects the model, or the rank of an output cannot be told."""
    model = ModelProto(ir_version=_ir_version(sketch))
    model.opset_import.add(domain="", version=sketch.opset)
    for domain, version in sketch.other_opsets.items():
        model.opset_import.add(domain=domain, version=version)
    model.functions.extend(sketch.functions)
    _write_graph(sketch, model.graph)

    defaults = [name for name, constant in sketch.constants.items() if constant.form is Form.DEFAULT]
    if sketch.sizes or defaults or any(subgraphs(node) for node in sketch.nodes):
        # The facts hold for one size of each dimension and one value of each default. Declared types hold for all.
        try:
            model = shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except shape_inference.InferenceError:
            return None
        _declare_ranks(model.graph, facts)
    else:
        _declare_facts(model.graph, facts, sketch.has_value_info)
    if not sketch.has_value_info:
        del model.graph.value_info[:]
    model.graph.initializer.extend(_tensor(name, sketch.constants[name]) for name in defaults)
    return model if all(_is_declared(output.type) for output in model.graph.output) else None


@cache
def _least_ir_version(opset: int) -> int:
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)


def _ir_version(sketch: Sketch) -> int:
    return max(
        _least_ir_version(sketch.opset), sketch.least_ir_version, _FIRST_IR_WITH_FUNCTIONS * bool(sketch.functions)
    )


def _write_graph(sketch: Sketch, graph: GraphProto) -> None:
    graph.name = "fuzzed"
    graph.input.extend(ValueInfoProto(name=name, type=_input_type(value)) for name, value in sketch.inputs.items())
    as_nodes = {}
    for name, constant in sketch.constants.items():
        if constant.form is Form.DEFAULT:
            graph.input.append(ValueInfoProto(name=name, type=constant.fact.type_proto))
        elif constant.form in NODE_FORMS:
            as_nodes[name] = _constant_node(name, constant, sketch.opset)
        else:
            graph.initializer.append(_tensor(name, constant))
    for node in sketch.nodes:
        if as_nodes:
            # Exporters put a Constant just before its first reader.
            graph.node.extend([as_nodes.pop(name) for name in dict.fromkeys(reads(node)) if name in as_nodes])
        graph.node.append(node)
    graph.node.extend(as_nodes.values())
    if sketch.has_node_names:
        for index, node in enumerate(graph.node):
            node.name = f"node{index}"
    for name in sketch.outputs:
        output = graph.output.add(name=name)
        if name in sketch.inputs:
            output.type.CopyFrom(_input_type(sketch.inputs[name]))
        elif name in sketch.constants:
            output.type.CopyFrom(sketch.constants[name].fact.type_proto)


@lru_cache(maxsize=1024)
def _input_type(value: Input) -> TypeProto:
    if value.vague is not None:
        return Fact(value.dtype, (), vague=value.vague).type_proto
    return helper.make_tensor_type_proto(value.dtype, value.dims)


def _tensor(name: str, constant: Constant) -> TensorProto:
    fact = constant.fact
    if constant.form is Form.TYPED_INITIALIZER and fact.dtype in ANY:
        return helper.make_tensor(name, fact.dtype, fact.shape, fact.data.ravel())
    return numpy_helper.from_array(fact.data, name)


def _constant_node(name: str, constant: Constant, opset: int) -> NodeProto:
    node = NodeProto(op_type="Constant", output=[name])
    fact = constant.fact
    is_recent = opset >= _FIRST_OPSET_WITH_PLAIN_CONSTANTS and fact.size > 0
    if constant.form is Form.PLAIN_NODE and is_recent and fact.dtype in (FLOAT, INT64) and fact.rank < 2:
        attribute = ("value_float" if fact.dtype == FLOAT else "value_int") + "s" * fact.rank
        node.attribute.append(helper.make_attribute(attribute, fact.data.tolist()))
    elif constant.form is Form.SPARSE_NODE and is_recent and fact.dtype == FLOAT and fact.rank and fact.data.any():
        places = np.flatnonzero(fact.data).astype(np.int64)
        values, indices = numpy_helper.from_array(fact.data.ravel()[places], name), numpy_helper.from_array(places)
        node.attribute.append(
            helper.make_attribute("sparse_value", helper.make_sparse_tensor(values, indices, fact.shape))
        )
    else:
        node.attribute.add(name="value", type=AttributeProto.TENSOR, t=_tensor("", constant))
    return node


def _declare_facts(graph: GraphProto, facts: Facts, has_value_info: bool) -> None:
    for output in graph.output:
        output.type.CopyFrom(facts[output.name].type_proto)
    if has_value_info:
        outputs = {output.name for output in graph.output}
        names = [name for node in graph.node for name in node.output if name and name not in outputs]
        graph.value_info.extend(
            ValueInfoProto(name=name, type=facts[name].type_proto) for name in names if facts[name].vague is None
        )


def _declare_ranks(graph: GraphProto, facts: Facts) -> None:
    for output in graph.output:
        if not _is_declared(output.type):
            output.type.CopyFrom(_rank_only(facts[output.name]))


def _rank_only(fact: Fact) -> TypeProto:
    proto = TypeProto()
    proto.CopyFrom(fact.type_proto)
    for dim in proto.tensor_type.shape.dim:
        dim.Clear()
    return proto


def _is_declared(proto: TypeProto) -> bool:
    kind = proto.WhichOneof("value")
    return kind is not None and (kind != "tensor_type" or proto.tensor_type.HasField("shape"))
