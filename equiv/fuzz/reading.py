"""Turns a small model, whoever made it, into a sketch."""

import re
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace

from onnx import GraphProto, ModelProto, NodeProto, numpy_helper

from equiv.fuzz.analysis import advance, trust_key
from equiv.fuzz.sketch import Input, Sketch, Spelling
from equiv.graph.interpreter import Interpreter
from equiv.graph.signature import inputs
from equiv.graph.walk import all_graphs, constant_tensor, opsets, subgraphs
from equiv.ops import record_of
from equiv.ops.fact import UNKNOWN

_TRIAL_SIZES = (3, 2, 4, 1, 6, 5, 8)
_FIRST_IR_WITH_DEFAULTS = 4
_FALLBACK_OPSET = 17


def read(model: ModelProto) -> Sketch:
    """Nodes that the table cannot judge are taken on trust, for as long as their inputs stay as they are."""
    sketch = _structure(model)
    _choose_sizes(sketch)
    if _nodes_not_understood(sketch):
        _trust(sketch, model)
    return sketch


def _structure(model: ModelProto) -> Sketch:
    graph = model.graph
    versions = opsets(model)
    sketch = Sketch(
        opset=versions.pop("", _FALLBACK_OPSET),
        other_opsets=versions,
        functions=list(model.functions),
        outputs=[output.name for output in graph.output],
        has_value_info=bool(graph.value_info),
        has_node_names=any(node.name for node in graph.node),
        least_ir_version=max(model.ir_version, _FIRST_IR_WITH_DEFAULTS),
        names_used=highest_number(graph),
    )
    ports = {port.name: port for port in inputs(model)}
    for tensor in graph.initializer:
        form = Spelling.INITIALIZER if tensor.HasField("raw_data") else Spelling.TYPED_INITIALIZER
        sketch.set_constant(
            tensor.name, numpy_helper.to_array(tensor), Spelling.DEFAULT if tensor.name in ports else form
        )
    for value in graph.input:
        if value.name in sketch.constants:
            continue
        port = ports[value.name]
        if port.shape is None or port.wrappers:
            sketch.inputs[value.name] = Input(value.type.tensor_type.elem_type, (), value.type.SerializeToString())
        else:
            dims = (sketch.fresh_name("D") if "[" in str(dim) else dim for dim in port.shape)
            sketch.inputs[value.name] = Input(port.elem_type, tuple(dims))
    for node in graph.node:
        if (held := constant_tensor(node)) is not None:
            form = Spelling.NODE if node.attribute[0].name == "value" else Spelling.PLAIN_NODE
            sketch.set_constant(node.output[0], numpy_helper.to_array(held), form)
        else:
            sketch.nodes.append(_undeclared(node))
    used = sketch.read_names().union(sketch.outputs)
    sketch.spare = tuple(name for name in sketch.leaves if name not in used)
    return sketch


def highest_number(graph: GraphProto) -> int:
    """New names end in a number that no old one does."""
    names = []
    for inner in all_graphs(graph):
        names += [value.name for value in inner.input] + [tensor.name for tensor in inner.initializer]
        names += [dim.dim_param for value in inner.input for dim in value.type.tensor_type.shape.dim]
        names += [name for node in inner.node for name in (*node.output, node.domain)]
    return max((int(found[1]) for name in names if (found := re.search(r"(\d{1,9})$", name))), default=0)


def _undeclared(node: NodeProto) -> NodeProto:
    """The node without its name, and without the types in its branches, which an edit could make untrue."""
    node = deepcopy(node)
    node.ClearField("name")
    if record_of(node).branch_taken:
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


def _choose_sizes(sketch: Sketch) -> None:
    """Size the dynamic dimensions so that as many nodes as possible run."""
    symbols = list(dict.fromkeys(dim for value in sketch.inputs.values() for dim in value.dims if isinstance(dim, str)))
    forced = [size for constant in sketch.constants.values() for size in constant.fact.shape if size]
    sketch.sizes = dict.fromkeys(symbols, _TRIAL_SIZES[0])
    for group in [symbols, *([symbol] for symbol in symbols)]:
        if group and _nodes_not_understood(sketch):
            trials = (sketch.sizes | dict.fromkeys(group, size) for size in dict.fromkeys([*_TRIAL_SIZES, *forced]))
            sketch.sizes = min(sketch.sizes, *trials, key=lambda at: _nodes_not_understood(replace(sketch, sizes=at)))


def _trust(sketch: Sketch, model: ModelProto) -> None:
    # A dimension without a name has another one in the sketch, and so is only guessed at.
    point = defaultdict(lambda: _TRIAL_SIZES[0], sketch.sizes)
    known, facts = Interpreter(model).trace(point).facts, sketch.leaf_facts()
    for node in sketch.nodes:
        if not advance(sketch, node, facts):
            results = (known.get(name, UNKNOWN)._replace(raw=None, interval=UNKNOWN.interval) for name in node.output)
            sketch.trusted[trust_key(node, facts)] = tuple(results)
            advance(sketch, node, facts)
