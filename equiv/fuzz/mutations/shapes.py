"""Mutations of the shapes and types that flow through a graph."""

import numpy as np
from onnx import helper

from equiv.fuzz.finishing import is_free
from equiv.fuzz.mutations.registry import Edit, mutation
from equiv.fuzz.nodes import with_attribute
from equiv.fuzz.sketch import Dims, Input
from equiv.ops import tensors
from equiv.ops.call import attribute_values
from equiv.ops.tensors import ANY, INTS, WIDE

_SYMBOLS = ("N", "M", "K", "L")


def _dims(edit: Edit, name: str) -> Dims:
    return edit.sketch.inputs[name].dims if name in edit.sketch.inputs else edit.facts[name].shape


def _reshape_leaf(edit: Edit, name: str, dims: Dims) -> bool:
    """A constant keeps its values, repeated or cut short, so that a special one stays special."""
    if dims == _dims(edit, name):
        return False
    if name in edit.sketch.inputs:
        edit.sketch.inputs[name] = Input(edit.facts[name].dtype, dims)
    else:
        shape = [edit.sketch.sizes[dim] if isinstance(dim, str) else dim for dim in dims]
        edit.sketch.set_constant(name, np.resize(edit.facts[name].data, shape))
    return True


def _leaf_axes(edit: Edit, names: list[str]) -> list[tuple[str, int]]:
    return [(name, axis) for name in names for axis, dim in enumerate(_dims(edit, name)) if isinstance(dim, int)]


def _replace_dim(edit: Edit, names: list[str], name: str, axis: int, new: int | str) -> bool:
    """Change one dimension, and perhaps those of the same size in other leaves, which are likely tied to it."""
    dims = _dims(edit, name)
    if edit.dice.chance(0.6):
        for other in names:
            if other != name and (dims[axis] != 1 or _dims(edit, other) == dims):
                others = list(_dims(edit, other))
                tied = [place for place, dim in enumerate(others) if dim == dims[axis]]
                if tied:
                    aligned = axis + len(others) - len(dims)
                    others[aligned if aligned in tied else tied[0]] = new
                    _reshape_leaf(edit, other, tuple(others))
    return _reshape_leaf(edit, name, (*dims[:axis], new, *dims[axis + 1 :]))


@mutation(9)
def broadcast(edit: Edit) -> bool:
    """One operand of several takes another shape that broadcasts with its neighbours."""
    leaves = edit.data_leaves()
    uses = [(node, name) for node in edit.sketch.nodes if len(node.input) > 1 for name in node.input if name in leaves]
    if not uses:
        return False
    node, name = edit.dice.pick(uses)
    result = edit.facts[node.output[0]].shape if node.output[0] else ()
    dims = _dims(edit, name)
    shapes = (*(tensors.broadcastable(edit.dice, result) for _ in range(2)), (1, *dims), dims[1:], dims[:-1])
    return _reshape_leaf(edit, name, edit.dice.pick(shapes))


@mutation(5)
def other_broadcast_axis(edit: Edit) -> bool:
    """A vector of per-channel values, say, lies along another axis that it happens to fit."""
    vectors = [name for name in edit.data_leaves() if 1 < edit.facts[name].size in edit.facts[name].shape]
    options = []
    for node in edit.sketch.nodes:
        result = edit.facts[node.output[0]].shape if node.output[0] and len(node.input) > 1 else ()
        for name in (name for name in node.input if name in vectors):
            length = edit.facts[name].size
            fitting = [ones for ones, size in enumerate(reversed(result)) if size in (1, length)]
            options += [(name, (length, *[1] * ones)) for ones in fitting]
    options = [(name, dims) for name, dims in options if dims != _dims(edit, name)]
    return bool(options) and _reshape_leaf(edit, *edit.dice.pick(options))


@mutation(3, repairs=True)
def low_rank(edit: Edit) -> bool:
    """An input becomes a scalar or a vector."""
    if not (names := [name for name in edit.data_leaves() if name in edit.sketch.inputs]):
        return False
    name = edit.dice.pick(names)
    return _reshape_leaf(edit, name, edit.dice.pick(((), _dims(edit, name)[-1:] or (1,))))


@mutation(5, repairs=True)
def other_rank(edit: Edit) -> bool:
    if not (names := [name for name in edit.data_leaves() if name in edit.sketch.inputs]):
        return False
    name = edit.dice.pick(names)
    dims, size = _dims(edit, name), edit.dice.pick((2, 1, 3))
    options = [(size, *dims), (*dims, size), dims[1:], dims[:-1]]
    return _reshape_leaf(edit, name, edit.dice.pick(options if len(dims) < 5 else options[2:]))


@mutation(7, repairs=True)
def other_size(edit: Edit) -> bool:
    leaves = edit.data_leaves()
    if not (places := _leaf_axes(edit, leaves)):
        return False
    name, axis = edit.dice.pick(places)
    size = edit.dice.pick((1, tensors.small_size(edit.dice), edit.dice.pick(edit.facts[name].shape) or 2, 4))
    return _replace_dim(edit, leaves, name, axis, size)


@mutation(2, repairs=True)
def empty_dimension(edit: Edit) -> bool:
    leaves = edit.data_leaves()
    places = _leaf_axes(edit, leaves)
    return bool(places) and _replace_dim(edit, leaves, *edit.dice.pick(places), 0)


@mutation(5)
def dynamic_dimension(edit: Edit) -> bool:
    sketch = edit.sketch
    inputs = [name for name in edit.data_leaves() if name in sketch.inputs]
    places = _leaf_axes(edit, inputs)
    symbol = next((symbol for symbol in _SYMBOLS if symbol not in sketch.sizes), None)
    if not places or symbol is None:
        return False
    name, axis = edit.dice.pick(places) if edit.dice.chance(0.6) else places[0]
    sketch.sizes[symbol] = edit.facts[name].shape[axis]
    return _replace_dim(edit, inputs, name, axis, symbol) and is_free(sketch, symbol, edit.facts)


@mutation(6, repairs=True)
def other_type(edit: Edit) -> bool:
    """Every tensor of one type takes another."""
    sketch = edit.sketch
    if not (leaves := edit.data_leaves()):
        return False
    old = edit.facts[edit.dice.pick(leaves)].dtype
    new = edit.dice.pick([dtype for dtype in (*ANY, *WIDE, *INTS) if dtype != old])
    for name in leaves:
        if edit.facts[name].dtype != old:
            continue
        if name in sketch.inputs:
            sketch.inputs[name] = sketch.inputs[name]._replace(dtype=new)
        else:
            sketch.set_constant(name, tensors.converted(edit.facts[name].data, new))
    for index, node in enumerate(sketch.nodes):
        if node.op_type == "Cast" and attribute_values(node).get("to") == old and edit.dice.chance(0.7):
            sketch.nodes[index] = with_attribute(node, "to", helper.make_attribute("to", new))
    return True


@mutation(1)
def toggle_value_info(edit: Edit) -> bool:
    edit.sketch.has_value_info ^= True
    return len(edit.sketch.results()) > len(edit.sketch.outputs)
