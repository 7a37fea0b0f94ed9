"""Mutations of what one node does: its operator, attributes and optional parts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from equiv.fuzz.analysis import advance, operator_of
from equiv.fuzz.growth import any_operator, available, build, rebuild, subject
from equiv.fuzz.mutations.registry import Edit, mutation, require
from equiv.fuzz.nodes import with_slot
from equiv.ops import tensors
from equiv.ops.call import attribute_values, op, signature
from equiv.ops.dice import Dice
from equiv.ops.record import Generator
from equiv.ops.site import make_node
from equiv.tolerance import Array

OPSETS = range(10, 24)
_AXIS_NAMES = ("axis", "axes", "start", "end")
# Operators that count their axes in the result.
_ADDS_AXES = ("Unsqueeze", "OneHot")
# No size, index or stride of a small graph needs more, and a kernel may trip over more.
_FAR = 1024


def _runs(edit: Edit, index: int, node: NodeProto) -> bool:
    return advance(edit.sketch, node, edit.visible_at(index) | edit.sketch.leaf_facts())


def _replace(edit: Edit, index: int, candidates: Iterable[NodeProto]) -> None:
    """Put the first candidate that is new and would run at `index`."""
    fitting = (node for node in candidates if node != edit.sketch.nodes[index] and _runs(edit, index, node))
    edit.sketch.nodes[index] = require(next(fitting, None))


def _donor(edit: Edit, index: int, operator: Generator) -> NodeProto | None:
    """A new node on the same subject, to take a part from."""
    x = require(subject(edit.sketch, edit.sketch.nodes[index]))
    return build(edit.sketch, edit.dice, operator, x, edit.visible_at(index))


def with_parameter(edit: Edit, node: NodeProto, name: str, value: Any) -> NodeProto:
    """An attribute takes the value, or goes for None. An input becomes a new constant in the form of the old one."""
    values = attribute_values(node)
    constant = edit.sketch.constants.get(dict(zip(edit.formal(node).inputs, node.input, strict=False)).get(name, ""))
    old: Any = constant.fact.data if constant else values.get(name)
    if np.array_equal(value, old):
        return node
    values[name] = edit.sketch.add_constant(value, constant.form) if constant else value
    return make_node(edit.sketch, op(node), node.input, node.output, values)


@mutation(9, repairs=True)
def other_operator(edit: Edit) -> None:
    """Another operator of the family, with the same operands and attributes if it can take them."""
    index, node, operator = edit.pick_node()
    others = (other for other in available(edit.sketch.opset) if other is not operator)
    family = require([other for other in others if other.family == operator.family])
    relative = edit.dice.pick(family) if edit.dice.chance(0.5) else any_operator(edit.dice, family)
    swapped = make_node(edit.sketch, relative.name, node.input, node.output, attribute_values(node))
    if _runs(edit, index, swapped):
        edit.sketch.nodes[index] = swapped
    else:
        require(rebuild(edit.sketch, edit.dice, index, relative, edit.visible_at(index)))


@mutation(9, repairs=True)
def fresh_parameters(edit: Edit) -> None:
    """The same operator with everything else drawn anew."""
    index, node, operator = edit.pick_node()
    rebuild(edit.sketch, edit.dice, index, operator, edit.visible_at(index))
    require(edit.sketch.nodes[index] != node)


@mutation(14, repairs=True)
def other_attribute(edit: Edit) -> None:
    """One attribute is added, removed or changed."""
    index, node, operator = edit.pick_node()
    require(edit.formal(node).attributes)
    old, new = attribute_values(node), attribute_values(require(_donor(edit, index, operator)))
    names = edit.dice.shuffled([name for name in old | new if old.get(name) != new.get(name)])
    _replace(edit, index, (with_parameter(edit, node, name, new.get(name)) for name in names))


def _integer_parameters(edit: Edit, node: NodeProto, operator: Generator) -> dict[str, Array]:
    values = attribute_values(node)
    found = {a.name: values[a.name] for a in node.attribute if a.type == AttributeProto.INTS or a.name in _AXIS_NAMES}
    for slot, name in enumerate(node.input):
        if slot in operator.structural and name in edit.sketch.constants and edit.facts[name].dtype in tensors.INTS:
            found[edit.formal(node).inputs[slot]] = edit.facts[name].data
    return {name: np.array(value) for name, value in found.items() if np.size(value)}


@mutation(7, repairs=True)
def other_axis(edit: Edit) -> None:
    """An axis is counted from the other end, or becomes another."""
    index, node, operator = edit.pick_node()
    name, axes = edit.pick(item for item in _integer_parameters(edit, node, operator).items() if item[0] in _AXIS_NAMES)
    rank = require(edit.facts[node.output[0] if operator.name in _ADDS_AXES else node.input[0]].rank)
    place = edit.dice.below(axes.size)
    axis = int(axes.flat[place])
    mirrored = axis - rank if axis >= 0 else axis + rank
    axes.flat[place] = edit.dice.between(-rank, rank - 1) if edit.dice.chance(0.6) else mirrored
    _replace(edit, index, [with_parameter(edit, node, name, axes)])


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
def nudge_integers(edit: Edit) -> None:
    """One entry of a permutation, shape, padding or list of indices moves a little."""
    index, node, operator = edit.pick_node()
    name, values = edit.pick(_integer_parameters(edit, node, operator).items())
    _replace(edit, index, (with_parameter(edit, node, name, _nudged(edit.dice, values.copy())) for _ in range(3)))


@mutation(4)
def nudge_float_attribute(edit: Edit) -> None:
    known = [(index, node) for index, node in enumerate(edit.sketch.nodes) if operator_of(node)]
    index, attribute = edit.pick((i, a) for i, node in known for a in node.attribute if a.type == AttributeProto.FLOAT)
    number = tensors.near(edit.dice, attribute.f)
    if attribute.name == "epsilon":
        number = abs(number)
    edit.sketch.nodes[index] = with_parameter(edit, edit.sketch.nodes[index], attribute.name, number)


@mutation(12, repairs=True)
def hinted_number(edit: Edit) -> None:
    """An operand, a float attribute or one entry of a list of integers takes a hinted number."""
    dice = edit.dice
    require(dice.hinted_numbers)
    index, node, operator = edit.pick_node()
    operands = edit.data(*(name for name in node.input if name in edit.sketch.constants))
    floats = [name for name, kind in edit.formal(node).attributes.items() if kind == AttributeProto.FLOAT]
    integers = _integer_parameters(edit, node, operator)
    place, name = edit.pick((place, name) for place in (operands, floats, integers) for name in place)
    if place is operands:
        edit.sketch.set_constant(name, tensors.hinted(dice, *edit.facts[name][:2]))
        return
    if place is floats:
        value = tensors.hinted(dice, tensors.FLOAT, ())
        require(np.isfinite(value) and (value >= 0 or name != "epsilon"))
    else:
        value = integers[name]
        value.flat[dice.below(value.size)] = np.clip(tensors.hinted(dice, tensors.INT32, ()), -_FAR, _FAR)
    _replace(edit, index, [with_parameter(edit, node, name, value)])


@mutation(6, repairs=True)
def optional_input(edit: Edit) -> None:
    """An optional input appears or goes."""
    index, node, operator = edit.pick_node()
    slot = edit.pick(edit.formal(node).optional_inputs)
    donors = filter(None, (_donor(edit, index, operator) for _ in range(4)))
    offers = (name for donor in donors for name in donor.input[slot : slot + 1] if name)
    names = [""] if any(node.input[slot : slot + 1]) else offers
    _replace(edit, index, (with_slot(node, "input", slot, name) for name in names))


@mutation(4)
def optional_output(edit: Edit) -> None:
    """An optional output appears or goes."""
    index, node, _ = edit.pick_node()
    schema = edit.formal(node).schema
    slot = edit.pick(range(schema.min_output, len(schema.outputs)))
    old = node.output[slot : slot + 1]
    new = "" if any(old) else edit.sketch.fresh_name()
    edit.sketch.outputs = [name for name in (*edit.sketch.outputs, new) if name and name not in old]
    edit.sketch.nodes[index] = with_slot(node, "output", slot, new)


@mutation(4, repairs=True)
def swap_operands(edit: Edit) -> None:
    index, node, operator = edit.pick_node()
    slots = [slot for slot, name in enumerate(node.input) if name and slot not in operator.structural]
    require(len(slots) > 1)
    first, second = edit.dice.sample(slots, 2)
    halfway = with_slot(node, "input", first, node.input[second])
    _replace(edit, index, [with_slot(halfway, "input", second, node.input[first])])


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
def other_opset(edit: Edit) -> None:
    """The meaning may change with the opset, as Softmax's does at 13."""
    sketch = edit.sketch
    require(not sketch.functions and not sketch.trusted)
    set_opset(edit, edit.dice.pick([opset for opset in OPSETS if opset != sketch.opset]))


def set_opset(edit: Edit, opset: int) -> None:
    sketch = edit.sketch
    old, sketch.opset = sketch.opset, opset
    sketch.nodes = [_respelled(edit, node, old) for node in sketch.nodes]
