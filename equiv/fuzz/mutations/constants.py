"""Mutations of a constant's value, and of how the model supplies it."""

import numpy as np

from equiv.fuzz.limits import near_limit, takes_limits
from equiv.fuzz.mutations.registry import Edit, mutation
from equiv.fuzz.nodes import renamed
from equiv.fuzz.sketch import Input, Spelling
from equiv.graph.walk import all_nodes, reads
from equiv.ops import tensors
from equiv.ops.call import op
from equiv.ops.site import make_node
from equiv.ops.tensors import FLOATS, INT64, INTS

_FORMS = (Spelling.INITIALIZER, Spelling.TYPED_INITIALIZER, Spelling.NODE, Spelling.PLAIN_NODE, Spelling.SPARSE_NODE)
_FORM_WEIGHTS = (10, 8, 16, 16, 1)


@mutation(8)
def other_values(edit: Edit) -> None:
    """A constant becomes a special value, or stops being one."""
    name = edit.pick(edit.data(*edit.sketch.constants))
    edit.sketch.set_constant(name, tensors.constant_values(edit.dice, *edit.facts[name][:2], special_share=0.65))


@mutation(8)
def near_value(edit: Edit) -> None:
    """A constant moves a little, as a whole or in one element."""
    name = edit.pick(name for name, (fact, _) in edit.sketch.constants.items() if fact.dtype in FLOATS and fact.size)
    values = edit.facts[name].data.copy()
    nudge = tensors.near(edit.dice, 0)
    if edit.dice.chance(0.3):
        values.flat[edit.dice.below(values.size)] += nudge
    else:
        values += nudge
    edit.sketch.set_constant(name, values)


@mutation(4)
def one_odd_element(edit: Edit) -> None:
    """Catches a pass that looks only at the first element, or at the sum."""
    name = edit.pick(name for name in edit.data(*edit.sketch.constants) if edit.facts[name].size > 1)
    values = edit.facts[name].data.copy()
    values.flat[edit.dice.between(1, values.size - 1)] = tensors.constant_values(edit.dice, edit.facts[name].dtype, ())
    edit.sketch.set_constant(name, values)


@mutation(4, repairs=True)
def integer_limit(edit: Edit) -> None:
    """An integer operand, or a bound of a slice, comes to an end of int32 or int64."""
    readers = [node for node in all_nodes(edit.sketch.nodes) if takes_limits(op(node))]
    bounds = [name for node in readers if node.op_type == "Slice" for name in node.input[1:3]]
    operands = edit.data(*(name for node in readers for name in node.input))
    known = (name for name in (*bounds, *operands) if name in edit.sketch.constants)
    name = edit.pick(name for name in known if edit.facts[name].dtype in INTS and edit.facts[name].size)
    values = edit.facts[name].data.copy()
    values.flat[edit.dice.below(values.size)] = near_limit(edit.dice, edit.facts[name].dtype)
    edit.sketch.set_constant(name, values)


@mutation(3)
def constant_to_input(edit: Edit) -> None:
    name = edit.pick(edit.data(*edit.sketch.constants))
    fact = edit.sketch.constants.pop(name).fact
    edit.sketch.inputs[name] = Input(fact.dtype, fact.shape)


@mutation(3)
def constant_to_default(edit: Edit) -> None:
    name = edit.pick_plain(*edit.sketch.constants)
    edit.sketch.set_constant(name, edit.facts[name].data, Spelling.DEFAULT)


@mutation(2)
def input_to_constant(edit: Edit) -> None:
    name = edit.pick(edit.data(*edit.sketch.inputs))
    del edit.sketch.inputs[name]
    edit.sketch.set_constant(name, tensors.constant_values(edit.dice, *edit.facts[name][:2], special_share=0.3))


@mutation(4)
def other_constant_form(edit: Edit) -> None:
    name = edit.pick_plain(*edit.sketch.constants)
    edit.sketch.set_constant(name, edit.facts[name].data, edit.dice.weighted(_FORMS, _FORM_WEIGHTS))


@mutation(1)
def unused_constant(edit: Edit) -> None:
    values = tensors.constant_values(edit.dice, tensors.FLOAT, tensors.small_shape(edit.dice, edit.dice.below(3)))
    form = edit.dice.pick((Spelling.INITIALIZER, Spelling.NODE, Spelling.DEFAULT))
    edit.sketch.spare += (edit.sketch.add_constant(values, form),)


@mutation(2)
def computed_constant(edit: Edit) -> None:
    """A list of integers is assembled at run time, from dimensions where it can be, as exporters write shapes."""
    sketch, dice = edit.sketch, edit.dice
    vectors = [name for name, (fact, _) in sketch.constants.items() if fact[:2] == (INT64, (fact.size,)) and fact.size]
    index, name = edit.pick(
        (at, name) for at, node in enumerate(sketch.nodes) for name in reads(node) if name in vectors
    )
    reader, numbers = sketch.nodes[index], edit.facts[name].data.tolist()
    measured = reader.input[0]
    shape = list(edit.facts[measured].shape)
    added = []

    def emit(op_type: str, *inputs: str, **parameters: object) -> str:
        added.append(make_node(sketch, op_type, inputs, [sketch.fresh_name()], parameters))
        return str(added[-1].output[0])

    if numbers == shape and dice.chance(0.6):
        result = emit("Shape", measured)
    else:
        shared = [place for place, number in enumerate(numbers) if number in shape]
        place = dice.pick(shared) if shared and dice.chance(0.7) else None
        if place is None:
            cut = dice.below(len(numbers))
            before, middle, after = numbers[:cut], [], numbers[cut:]
        else:
            axis = place if shape[place : place + 1] == [numbers[place]] else shape.index(numbers[place])
            middle = [emit("Gather", emit("Shape", measured), indices=[axis])]
            before, after = numbers[:place], numbers[place + 1 :]
        head, tail = ([sketch.add_constant(np.array(part, np.int64))] if part else [] for part in (before, after))
        result = emit("Concat", *head, *middle, *tail, axis=0)
    sketch.nodes[index : index + 1] = [*added, renamed(reader, {name: result})]
