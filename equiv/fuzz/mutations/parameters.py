"""Mutations of what one node does: its operator, attributes and optional parts."""

from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from equiv.fuzz.analysis import advance
from equiv.fuzz.growth import any_operator, available, build, operator_of, rebuild, subject
from equiv.fuzz.mutations.registry import Edit, mutation
from equiv.fuzz.nodes import with_attribute, with_input, with_inputs, with_outputs
from equiv.ops import tensors
from equiv.ops.call import attribute_values, signature
from equiv.ops.dice import Dice
from equiv.ops.record import Generator
from equiv.ops.site import make_node
from equiv.tolerance import Array

OPSETS = range(10, 24)
_AXIS_NAMES = ("axis", "axes", "start", "end")
# Operators that count their axes in the result.
_ADDS_AXES = ("Unsqueeze", "OneHot")


def _runs(edit: Edit, index: int, node: NodeProto) -> bool:
    return advance(edit.sketch, node, edit.visible_at(index) | edit.sketch.leaf_facts())


def _set_if_it_runs(edit: Edit, index: int, node: NodeProto) -> bool:
    if node == edit.sketch.nodes[index] or not _runs(edit, index, node):
        return False
    edit.sketch.nodes[index] = node
    return True


def _donor(edit: Edit, index: int, operator: Generator) -> NodeProto | None:
    """A new node on the same subject, to take a part from."""
    x = subject(edit.sketch, edit.sketch.nodes[index])
    return None if x is None else build(edit.sketch, edit.dice, operator, x, edit.visible_at(index))


@mutation(9, repairs=True)
def other_operator(edit: Edit) -> bool:
    """Another operator of the family, with the same operands and attributes if it can take them."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    relatives = [op for op in available(edit.sketch.opset) if op.family == operator.family and op is not operator]
    if not relatives:
        return False
    relative = edit.dice.pick(relatives) if edit.dice.chance(0.5) else any_operator(edit.dice, relatives)
    swapped = make_node(edit.sketch, relative.name, node.input, node.output, attribute_values(node))
    return _set_if_it_runs(edit, index, swapped) or rebuild(
        edit.sketch, edit.dice, index, relative, edit.visible_at(index)
    )


@mutation(9, repairs=True)
def fresh_parameters(edit: Edit) -> bool:
    """The same operator with everything else drawn anew."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    rebuilt = rebuild(edit.sketch, edit.dice, index, operator, edit.visible_at(index))
    return rebuilt and edit.sketch.nodes[index] != node


@mutation(14, repairs=True)
def other_attribute(edit: Edit) -> bool:
    """One attribute is added, removed or changed."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    formal = signature(operator.name, edit.sketch.opset)
    donor = _donor(edit, index, operator) if formal and formal.attributes else None
    if donor is None:
        return False
    old, new = ({attribute.name: attribute for attribute in each.attribute} for each in (node, donor))
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return any(
        _set_if_it_runs(edit, index, with_attribute(node, name, new.get(name))) for name in edit.dice.shuffled(names)
    )


def _integer_parameters(edit: Edit, node: NodeProto, operator: Generator) -> dict[str, Any]:
    formal = signature(operator.name, edit.sketch.opset)
    values = attribute_values(node)
    found = {a.name: values[a.name] for a in node.attribute if a.type == AttributeProto.INTS or a.name in _AXIS_NAMES}
    for slot, name in enumerate(node.input):
        is_integer = name in edit.sketch.constants and edit.facts[name].dtype in tensors.INTS
        if formal and slot in operator.structural and is_integer:
            found[formal.inputs[slot]] = edit.facts[name].data
    return {name: value for name, value in found.items() if np.size(value)}


def _set_integers(edit: Edit, index: int, name: str, values: Array) -> bool:
    node = edit.sketch.nodes[index]
    formal = signature(node.op_type, edit.sketch.opset)
    if formal is None or name in formal.attributes:
        return _set_if_it_runs(edit, index, with_attribute(node, name, helper.make_attribute(name, values.tolist())))
    slot = formal.inputs.index(name)
    old = edit.sketch.constants[node.input[slot]]
    if np.array_equal(old.fact.data, values):
        return False
    return _set_if_it_runs(edit, index, with_input(node, slot, edit.sketch.add_constant(values, old.form)))


@mutation(7, repairs=True)
def other_axis(edit: Edit) -> bool:
    """An axis is counted from the other end, or becomes another."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    found = {name: value for name, value in _integer_parameters(edit, node, operator).items() if name in _AXIS_NAMES}
    rank = edit.facts[node.output[0] if operator.name in _ADDS_AXES else node.input[0]].rank
    if not found or not rank:
        return False
    name = edit.dice.pick(list(found))
    axes = np.array(found[name])
    place = edit.dice.below(axes.size)
    axis = int(axes.flat[place])
    mirrored = axis - rank if axis >= 0 else axis + rank
    axes.flat[place] = edit.dice.between(-rank, rank - 1) if edit.dice.chance(0.6) else mirrored
    return _set_integers(edit, index, name, axes)


def _nudged(dice: Dice, values: Array) -> Array:
    place, other = dice.below(values.size), dice.below(values.size)
    number = int(values.flat[place])
    if place != other and dice.chance(0.35):
        values.flat[place], values.flat[other] = values.flat[other], number
    else:
        number = number if abs(number) < 1000 else 2
        values.flat[place] = dice.pick((number + 1, number - 1, number + 1, 0, 1, -1, -number))
    return values


@mutation(10, repairs=True)
def nudge_integers(edit: Edit) -> bool:
    """One entry of a permutation, shape, padding or list of indices moves a little."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    found = _integer_parameters(edit, node, operator)
    if not found:
        return False
    name = edit.dice.pick(list(found))
    return any(_set_integers(edit, index, name, _nudged(edit.dice, np.array(found[name]))) for _ in range(3))


@mutation(4)
def nudge_float_attribute(edit: Edit) -> bool:
    nodes = enumerate(edit.sketch.nodes)
    found = [
        (i, a) for i, node in nodes for a in node.attribute if a.type == AttributeProto.FLOAT and operator_of(node)
    ]
    if not found:
        return False
    index, attribute = edit.dice.pick(found)
    number = tensors.near(edit.dice, attribute.f)
    if attribute.name == "epsilon":
        number = abs(number)
    changed = with_attribute(edit.sketch.nodes[index], attribute.name, helper.make_attribute(attribute.name, number))
    return _set_if_it_runs(edit, index, changed)


@mutation(6, repairs=True)
def optional_input(edit: Edit) -> bool:
    """An optional input appears or goes."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    formal = signature(operator.name, edit.sketch.opset)
    if formal is None or not formal.optional_inputs:
        return False
    slot = edit.dice.pick(formal.optional_inputs)
    if any(node.input[slot : slot + 1]):
        return _set_if_it_runs(edit, index, with_input(node, slot, ""))
    donors = filter(None, (_donor(edit, index, operator) for _ in range(4)))
    offers = (donor.input[slot] for donor in donors if any(donor.input[slot : slot + 1]))
    return any(_set_if_it_runs(edit, index, with_input(node, slot, name)) for name in offers)


@mutation(4)
def optional_output(edit: Edit) -> bool:
    """An optional output appears or goes."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    formal = signature(operator.name, edit.sketch.opset)
    if formal is None or len(formal.schema.outputs) <= formal.schema.min_output:
        return False
    slot = edit.dice.between(formal.schema.min_output, len(formal.schema.outputs) - 1)
    names = [*node.output, *[""] * (slot + 1 - len(node.output))]
    old, names[slot] = names[slot], "" if names[slot] else edit.sketch.fresh_name()
    edit.sketch.outputs = [name for name in (*edit.sketch.outputs, names[slot]) if name and name != old]
    return _set_if_it_runs(edit, index, with_outputs(node, names))


@mutation(4, repairs=True)
def swap_operands(edit: Edit) -> bool:
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    slots = [slot for slot, name in enumerate(node.input) if name and slot not in operator.structural]
    if len(slots) < 2:
        return False
    first, second = edit.dice.sample(slots, 2)
    names = list(node.input)
    names[first], names[second] = names[second], names[first]
    return _set_if_it_runs(edit, index, with_inputs(node, names))


def _respelled(edit: Edit, node: NodeProto, old_opset: int) -> NodeProto:
    """The node with its parameters moved between attributes and inputs, as the sketch's opset has them."""
    old, new = signature(node.op_type, old_opset), signature(node.op_type, edit.sketch.opset)
    if old is None or new is None or node.domain or (old.inputs, old.attributes) == (new.inputs, new.attributes):
        return node
    parameters = attribute_values(node)
    for name, value in parameters.items():
        if isinstance(value, float) and name not in new.attributes:
            parameters[name] = tensors.converted(value, edit.facts[node.input[0]].dtype)
    if len(old.inputs) == len(new.inputs):
        return make_node(edit.sketch, node.op_type, node.input, node.output, parameters)
    for formal, name in zip(old.inputs[1:], node.input[1:], strict=False):
        if name and (formal in new.inputs or edit.facts[name].raw is not None):
            parameters[formal] = name if formal in new.inputs else edit.facts[name].data
    return make_node(edit.sketch, node.op_type, node.input[:1], node.output, parameters)


@mutation(5, repairs=True)
def other_opset(edit: Edit) -> bool:
    """The meaning may change with the opset, as Softmax's does at 13."""
    sketch = edit.sketch
    if sketch.functions or sketch.trusted:
        return False
    old, sketch.opset = sketch.opset, edit.dice.pick([opset for opset in OPSETS if opset != sketch.opset])
    sketch.nodes = [_respelled(edit, node, old) for node in sketch.nodes]
    return True
