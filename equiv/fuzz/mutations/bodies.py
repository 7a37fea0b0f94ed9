"""Mutations of what is inside a branch or a body."""

from copy import deepcopy

from onnx import GraphProto, NodeProto, helper, numpy_helper

from equiv.fuzz.control import CONTROL, scope
from equiv.fuzz.mutations.registry import MUTATIONS, Edit, mutation, require
from equiv.fuzz.mutations.stepping import step
from equiv.fuzz.sketch import Input, Sketch, Spelling
from equiv.graph.walk import reads, subgraphs
from equiv.ops.call import op

# These change the model as a whole, or its inputs, which a subgraph does not own.
_OUTER_ONLY = (
    "other_opset other_domain toggle_value_info unused_constant dynamic_dimension empty_dimension low_rank other_rank "
    "other_size other_type input_to_constant"
)


def _opened(edit: Edit) -> tuple[int, NodeProto, GraphProto]:
    """A node that has been copied so that it may change in place, and one of its subgraphs."""
    index = edit.pick(at for at, node in enumerate(edit.sketch.nodes) if op(node) in CONTROL)
    node = edit.sketch.nodes[index] = deepcopy(edit.sketch.nodes[index])
    return index, node, edit.dice.pick(subgraphs(node))


def _as_sketch(edit: Edit, index: int, graph: GraphProto) -> Sketch:
    """The subgraph as a graph of its own, fed with its inputs and with the outer values that the node reads."""
    node = edit.sketch.nodes[index]
    visible = require(scope(edit.sketch, node, graph, edit.visible_at(index)))
    inner = edit.sketch.copy()
    inner.nodes, inner.outputs = list(graph.node), [output.name for output in graph.output]
    inner.inputs, inner.constants, inner.sizes, inner.spare = {}, {}, {}, ()
    for name in (*(value.name for value in graph.input), *reads(node)):
        if name in edit.sketch.constants:
            inner.constants[name] = edit.sketch.constants[name]
        else:
            inner.inputs[name] = Input(visible[name].dtype, visible[name].shape, visible[name].vague)
    for tensor in graph.initializer:
        inner.set_constant(tensor.name, numpy_helper.to_array(tensor), Spelling.INITIALIZER)
    return inner


def _return(sketch: Sketch, node: NodeProto, graph: GraphProto, names: list[str]) -> None:
    """A body gathers any further results, and a branch, which must match the other, leaves them unread."""
    old = [output.name for output in graph.output]
    if len(names) == len(old):
        for output, name in zip(graph.output, names, strict=True):
            output.name = name
        return
    require(set(old) < set(names))
    for name in (name for name in names if name not in old and node.op_type != "If"):
        graph.output.add(name=name)
        node.output.append(sketch.fresh_name())
        sketch.outputs.append(node.output[-1])
        for entry in node.attribute:
            entry.ints.extend([0] * entry.name.startswith("scan_output"))


# Where there is no subgraph this fails at once, so its weight is that of all the others that it stands for.
@mutation(40)
def inside_subgraph(edit: Edit) -> None:
    """One of the other mutations acts on a branch or a body."""
    sketch = edit.sketch
    index, node, graph = _opened(edit)
    before = _as_sketch(edit, index, graph)
    after = require(
        step(before, edit.dice, [entry for name, entry in MUTATIONS.items() if name not in _OUTER_ONLY.split()])
    )
    require(all(before.inputs.get(name, value) == value for name, value in after.inputs.items()))
    sketch.names_used = after.names_used
    stored = [tensor.name for tensor in graph.initializer if tensor.name in after.constants]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(after.nodes)
    graph.initializer.extend(numpy_helper.from_array(after.constants[name].fact.data, name) for name in stored)
    sketch.constants |= {name: constant for name, constant in after.constants.items() if name not in stored}
    for name in (name for name in after.inputs if name not in before.inputs):
        sketch.constants.pop(name, None)
        sketch.inputs[name] = after.inputs[name]
    _return(sketch, node, graph, after.outputs)


@mutation(4)
def constant_into_subgraph(edit: Edit) -> None:
    """A subgraph gets its own copy of an outer constant, as an initializer or as a node."""
    _, _, graph = _opened(edit)
    reader, slot = edit.pick(
        (node, slot) for node in graph.node for slot, name in enumerate(node.input) if name in edit.sketch.constants
    )
    values, name = edit.facts[edit.pick_plain(reader.input[slot])].data, edit.sketch.fresh_name("c")
    reader.input[slot] = name
    if edit.dice.chance(0.5):
        graph.initializer.append(numpy_helper.from_array(values, name))
    else:
        graph.node.insert(0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values)))
