"""Mutations that move nodes into a branch or a function."""

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, helper, numpy_helper

from equiv.fuzz.growth import operator_of
from equiv.fuzz.mutations.registry import Edit, mutation
from equiv.fuzz.nodes import copied, renamed
from equiv.fuzz.sketch import Form
from equiv.graph.walk import reads
from equiv.ops import tensors
from equiv.ops.tensors import BOOL, UINT8


def _branch(edit: Edit, nodes: list[NodeProto], results: list[str]) -> GraphProto:
    names = {name: edit.sketch.fresh_name() for node in nodes for name in node.output if name}
    branch = GraphProto(name=edit.sketch.fresh_name("branch"), node=[renamed(node, names) for node in nodes])
    for name in results:
        branch.output.add(name=names[name])
    return branch


def _stand_in_branch(edit: Edit, index: int, results: list[str]) -> GraphProto:
    """A branch that returns other values of the same shapes: outer ones, or its own initializers."""
    branch = GraphProto(name=edit.sketch.fresh_name("branch"))
    visible = edit.visible_at(index)
    for result in results:
        kind, name = edit.facts[result][:2], edit.sketch.fresh_name()
        source = edit.dice.maybe([other for other, fact in visible.items() if fact[:2] == kind], 0.8)
        if source is None:
            source = edit.sketch.fresh_name("c") if edit.dice.chance(0.7) else name
            branch.initializer.append(numpy_helper.from_array(tensors.ordinary(edit.dice, *kind), source))
        if source != name:
            branch.node.add(op_type="Identity", input=[source], output=[name])
        branch.output.add(name=name)
    return branch


def _condition(edit: Edit) -> str:
    source = edit.dice.pick((Form.INITIALIZER, None, Form.NODE, None, Form.INITIALIZER, None, Form.DEFAULT))
    if source is None:
        return edit.sketch.add_input(BOOL, ())
    return edit.sketch.add_constant(np.array(not edit.dice.chance(0.4)), source)


@mutation(4)
def into_subgraph(edit: Edit) -> bool:
    """A run of nodes moves into a branch of an If, and reads the rest from the outer scope."""
    sketch, dice = edit.sketch, edit.dice
    start = dice.below(len(sketch.nodes))
    stop = dice.between(start + 1, min(start + 3, len(sketch.nodes)))
    moved = sketch.nodes[start:stop]
    needed = {name for node in sketch.nodes[stop:] for name in reads(node)}.union(sketch.outputs)
    results = [name for node in moved for name in node.output if name in needed]
    if not results or not all(map(edit.is_plain, results)) or not all(map(operator_of, moved)):
        return False
    other = _branch(edit, moved, results) if dice.chance(0.25) else _stand_in_branch(edit, start, results)
    then_branch, else_branch = dice.shuffled([_branch(edit, moved, results), other])
    node = helper.make_node("If", [_condition(edit)], results, then_branch=then_branch, else_branch=else_branch)
    sketch.nodes[start:stop] = [node]
    return True


@mutation(2)
def captured_by_subgraph(edit: Edit) -> bool:
    """A value gets a reader that only a walk through subgraphs finds."""
    sketch = edit.sketch
    if not (names := [name for name in (*sketch.results() * 2, *sketch.constants) if edit.is_plain(name)]):
        return False
    result = sketch.fresh_name()
    copy = NodeProto(op_type="Identity", input=[edit.dice.pick(names)], output=[result])
    then_branch, else_branch = (_branch(edit, [copy], [result]) for _ in range(2))
    sketch.nodes.append(
        helper.make_node("If", [_condition(edit)], [result], then_branch=then_branch, else_branch=else_branch)
    )
    sketch.outputs.append(result)
    return True


@mutation(1)
def other_domain(edit: Edit) -> bool:
    """A node becomes a call to a function that has its name and attributes, and negates its result."""
    if not (chosen := edit.known_node()):
        return False
    index, node, _ = chosen
    if not all(map(edit.is_plain, (*node.input, *node.output))) or edit.facts[node.output[0]].dtype == UINT8:
        return False
    sketch = edit.sketch
    inputs = [f"in{slot}" for slot in range(len(node.input))]
    outputs = [f"out{slot}" for slot in range(len(node.output))]
    inner = NodeProto(op_type=node.op_type, input=inputs, output=["plain", *outputs[1:]], attribute=node.attribute)
    negation = "Not" if edit.facts[node.output[0]].dtype == BOOL else "Neg"
    call = copied(node)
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
    sketch.nodes[index] = call
    return True
