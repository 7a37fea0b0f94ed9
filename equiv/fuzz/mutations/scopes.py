"""Mutations that move nodes into a branch or a function."""

from copy import deepcopy

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from equiv.fuzz.analysis import GENERATORS, TAKE_ANY_SHAPE, operator_of
from equiv.fuzz.growth import build
from equiv.fuzz.mutations.registry import Edit, mutation, require
from equiv.fuzz.nodes import renamed
from equiv.fuzz.sketch import Spelling
from equiv.graph.walk import reads
from equiv.ops import tensors
from equiv.ops.tensors import BOOL, UINT8

_FIRST_IR_WITH_FUNCTIONS = 8
_RESIZING = ("Concat", "Slice", "Transpose", "Pad", "Tile", "ReduceMax")


def branch(edit: Edit, nodes: list[NodeProto], results: list[str]) -> GraphProto:
    names = {name: edit.sketch.fresh_name() for node in nodes for name in node.output if name}
    outputs = [ValueInfoProto(name=names[name]) for name in results]
    body = [renamed(node, names) for node in nodes]
    return GraphProto(name=edit.sketch.fresh_name("branch"), node=body, output=outputs)


def _stand_in_branch(edit: Edit, index: int, results: list[str]) -> GraphProto:
    """A branch that returns other values of the same shapes: outer ones, or its own initializers."""
    graph = GraphProto(name=edit.sketch.fresh_name("branch"))
    visible = edit.visible_at(index)
    for result in results:
        kind, name = edit.facts[result][:2], edit.sketch.fresh_name()
        source = edit.dice.maybe([other for other, fact in visible.items() if fact[:2] == kind], 0.8)
        if source is None:
            source = edit.sketch.fresh_name("c") if edit.dice.chance(0.7) else name
            graph.initializer.append(numpy_helper.from_array(tensors.ordinary(edit.dice, *kind), source))
        if source != name:
            graph.node.add(op_type="Identity", input=[source], output=[name])
        graph.output.add(name=name)
    return graph


def condition(edit: Edit) -> str:
    form = edit.dice.pick(
        (Spelling.INITIALIZER, None, Spelling.NODE, None, Spelling.INITIALIZER, None, Spelling.DEFAULT)
    )
    if form is None:
        return edit.sketch.add_input(BOOL, ())
    return edit.sketch.add_constant(np.array(not edit.dice.chance(0.4)), form)


def if_node(edit: Edit, results: list[str], branches: list[GraphProto]) -> NodeProto:
    return helper.make_node("If", [condition(edit)], results, then_branch=branches[0], else_branch=branches[1])


def movable_run(edit: Edit) -> tuple[slice, list[str]]:
    """A few nodes in a row, or now and then all, so that a long pattern moves whole; and the results still needed."""
    sketch, dice = edit.sketch, edit.dice
    start = dice.below(len(sketch.nodes))
    stop = dice.between(start + 1, min(start + 3, len(sketch.nodes)))
    if dice.chance(0.25):
        start, stop = 0, len(sketch.nodes)
    moved = sketch.nodes[start:stop]
    needed = {name for node in sketch.nodes[stop:] for name in reads(node)}.union(sketch.outputs)
    results = [name for node in moved for name in node.output if name in needed]
    require(results and all(map(edit.is_plain, results)) and all(map(operator_of, moved)))
    return slice(start, stop), results


@mutation(4, brings="If")
def into_subgraph(edit: Edit) -> None:
    """A run of nodes moves into a branch of an If, and reads the rest from the outer scope."""
    place, results = movable_run(edit)
    moved, dice = edit.sketch.nodes[place], edit.dice
    other = branch(edit, moved, results) if dice.chance(0.25) else _stand_in_branch(edit, place.start, results)
    edit.sketch.nodes[place] = [if_node(edit, results, dice.shuffled([branch(edit, moved, results), other]))]


@mutation(2, brings="If")
def unequal_branches(edit: Edit) -> None:
    """An If gives a value in one of two shapes, which a pass that trusts either branch then gets wrong."""
    sketch, dice = edit.sketch, edit.dice
    x, result = edit.pick_plain(*sketch.results(), *sketch.inputs), sketch.fresh_name()
    facts = dict(edit.facts)
    resized = require(build(sketch, dice, GENERATORS[dice.pick(_RESIZING)], x, facts))
    require(facts[resized.output[0]].shape != facts[x].shape)
    same = NodeProto(op_type="Identity", input=[x], output=[result])
    branches = [branch(edit, [node], node.output[:1]) for node in (same, resized)]
    sketch.nodes.append(if_node(edit, [result], dice.shuffled(branches)))
    if reader := dice.maybe(TAKE_ANY_SHAPE, 0.7):
        sketch.nodes.append(NodeProto(op_type=reader, input=[result], output=[sketch.fresh_name()]))
    sketch.outputs += sketch.nodes[-1].output


@mutation(2)
def captured_by_subgraph(edit: Edit) -> None:
    """A value gets a reader that only a walk through subgraphs finds."""
    sketch = edit.sketch
    name, result = edit.pick_plain(*sketch.results() * 2, *sketch.constants), sketch.fresh_name()
    copy = NodeProto(op_type="Identity", input=[name], output=[result])
    sketch.nodes.append(if_node(edit, [result], [branch(edit, [copy], [result]) for _ in range(2)]))
    sketch.outputs.append(result)


@mutation(1)
def other_domain(edit: Edit) -> None:
    """A node becomes a call to a function that has its name and attributes, and negates its result."""
    index, node, _ = edit.pick_node()
    require(not node.domain)
    require(all(map(edit.is_plain, (*node.input, *node.output))) and edit.facts[node.output[0]].dtype != UINT8)
    sketch = edit.sketch
    inputs = [f"in{slot}" for slot in range(len(node.input))]
    outputs = [f"out{slot}" for slot in range(len(node.output))]
    inner = NodeProto(op_type=node.op_type, input=inputs, output=["plain", *outputs[1:]], attribute=node.attribute)
    negation = "Not" if edit.facts[node.output[0]].dtype == BOOL else "Neg"
    call = sketch.nodes[index] = deepcopy(node)
    call.domain = sketch.fresh_name("custom")
    function = FunctionProto(
        domain=call.domain,
        name=node.op_type,
        input=inputs,
        output=outputs,
        attribute=[attribute.name for attribute in node.attribute],
        node=[inner, NodeProto(op_type=negation, input=["plain"], output=outputs[:1])],
        opset_import=[helper.make_opsetid("", sketch.opset)],
    )
    sketch.functions.append(function)
    sketch.other_opsets[call.domain] = 1
    sketch.least_ir_version = max(sketch.least_ir_version, _FIRST_IR_WITH_FUNCTIONS)
