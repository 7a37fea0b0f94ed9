"""Mutations of which nodes there are, and of who reads what."""

from onnx import NodeProto

from equiv.fuzz.growth import any_operator, available, build, next_operator, operator_of, subject
from equiv.fuzz.mutations.registry import Edit, mutation
from equiv.fuzz.nodes import renamed, with_input
from equiv.ops import tensors

# Readers that let a wrong value, shape or type through to an output.
_OBSERVERS = ("Neg", "Identity", "Shape", "Add", "Abs", "Not")


def _reader(edit: Edit, name: str, index: int, *, observe: bool) -> NodeProto | None:
    """A new node that reads `name`, to go at `index`."""
    operators = [operator for operator in available(edit.sketch.opset) if operator.accepts(edit.facts[name])]
    if observe:
        operators = [operator for operator in operators if operator.name in _OBSERVERS]
    if not operators:
        return None
    producer = edit.sketch.producer(name)
    previous = operator_of(producer) if producer is not None else None
    operator = any_operator(edit.dice, operators) if observe else next_operator(edit.dice, operators, previous)
    node = build(edit.sketch, edit.dice, operator, name, edit.visible_at(index))
    return node if node is not None and name in node.input else None


def _intermediates(edit: Edit) -> list[str]:
    return [name for name in edit.sketch.results() if name not in edit.sketch.outputs and edit.is_plain(name)]


@mutation(5)
def second_consumer(edit: Edit) -> bool:
    """An intermediate or a weight gets another reader."""
    sketch = edit.sketch
    read = sketch.read_names()
    names = [name for name in (*sketch.results() * 3, *sketch.constants) if name in read and edit.is_plain(name)]
    node = _reader(edit, edit.dice.pick(names), len(sketch.nodes), observe=edit.dice.chance(0.7)) if names else None
    if node is None:
        return False
    sketch.nodes.append(node)
    sketch.outputs += node.output
    return True


@mutation(4)
def intermediate_output(edit: Edit) -> bool:
    if not (names := _intermediates(edit)):
        return False
    edit.sketch.outputs.insert(edit.dice.below(len(edit.sketch.outputs) + 1), edit.dice.pick(names))
    return True


@mutation(8, repairs=True)
def insert_node(edit: Edit) -> bool:
    """A node goes between a value and all that read it."""
    sketch = edit.sketch
    names = [name for name in (*sketch.inputs, *sketch.results()) if edit.is_plain(name)]
    if not names:
        return False
    name = edit.dice.pick(names)
    index = sketch.position_after(name)
    node = _reader(edit, name, index, observe=edit.dice.chance(0.3))
    if node is None:
        return False
    sketch.redirect(name, node.output[0], index)
    sketch.nodes.insert(index, node)
    sketch.expose_loose_ends(list(node.output))
    return True


@mutation(4, repairs=True)
def delete_node(edit: Edit) -> bool:
    sketch = edit.sketch
    if len(sketch.nodes) < 2:
        return False
    index = edit.dice.below(len(sketch.nodes))
    node = sketch.nodes[index]
    x = subject(sketch, node)
    if x is None:
        return False
    sketch.remove_node(index, {name: x for name in node.output if name})
    return True


@mutation(3)
def duplicate_node(edit: Edit) -> bool:
    """Siblings on the same input: exact copies, or copies with constants of their own."""
    if not (chosen := edit.known_node()):
        return False
    index, node, _ = chosen
    sketch, dice = edit.sketch, edit.dice
    style = dice.pick(("shared", "equal", "other"))
    weights = edit.data_constants()
    for _ in range(dice.pick((1, 1, 2))):
        names = {name: sketch.fresh_name() for name in node.output if name}
        results = list(names.values())
        for name in node.input:
            if style != "shared" and name in sketch.constants and edit.is_plain(name):
                fact, form = sketch.constants[name]
                is_redrawn = style == "other" and name in weights
                names[name] = sketch.add_constant(tensors.ordinary(dice, *fact[:2]) if is_redrawn else fact.data, form)
        sketch.nodes.insert(index + 1, renamed(node, names))
        sketch.outputs += results
    return True


@mutation(2)
def merge_outputs(edit: Edit) -> bool:
    """Outputs become intermediates: many passes leave outputs alone."""
    sketch = edit.sketch
    last = sketch.outputs[-1]
    alike = [name for name in sketch.outputs if edit.is_plain(name) and edit.facts[name][:2] == edit.facts[last][:2]]
    if len(alike) < 2:
        return False
    op_type = "Xor" if edit.facts[last].dtype == tensors.BOOL else edit.dice.pick(("Add", "Mul", "Sub"))
    merged = alike[0]
    for name in alike[1:]:
        sketch.nodes.append(NodeProto(op_type=op_type, input=[merged, name], output=[sketch.fresh_name()]))
        merged = sketch.nodes[-1].output[0]
    sketch.outputs = [*(name for name in sketch.outputs if name not in alike), merged]
    return True


@mutation(3, repairs=True)
def other_operand(edit: Edit) -> bool:
    """One input of a node becomes another value of the same type and shape, or a new input."""
    if not (chosen := edit.known_node()):
        return False
    index, node, operator = chosen
    slots = [slot for slot, name in enumerate(node.input) if edit.is_plain(name) and slot not in operator.structural]
    if not slots:
        return False
    slot = edit.dice.pick(slots)
    old = node.input[slot]
    kind = edit.facts[old][:2]
    alike = [name for name, fact in edit.visible_at(index).items() if fact[:2] == kind and name != old]
    new = edit.dice.maybe(alike, 0.7) or edit.sketch.add_input(*kind)
    edit.sketch.nodes[index] = with_input(node, slot, new)
    if edit.sketch.producer(old) is not None:
        edit.sketch.expose_loose_ends([old])
    return True


@mutation(1)
def dead_node(edit: Edit) -> bool:
    names = [name for name in (*edit.sketch.inputs, *edit.sketch.results()) if edit.is_plain(name)]
    node = _reader(edit, edit.dice.pick(names), len(edit.sketch.nodes), observe=False) if names else None
    if node is not None:
        edit.sketch.nodes.append(node)
    return node is not None
