"""Mutations of the shapes and types that flow through a graph."""

import numpy as np

from equiv.fuzz.finishing import is_free
from equiv.fuzz.mutations.parameters import with_parameter
from equiv.fuzz.mutations.registry import Edit, mutation, require
from equiv.fuzz.sketch import Dims, Input
from equiv.ops import tensors
from equiv.ops.call import attribute_values, op
from equiv.ops.tensors import ANY, INTS, WIDE

_SYMBOLS = ("N", "M", "K", "L")


def _dims(edit: Edit, name: str) -> Dims:
    return edit.sketch.inputs[name].dims if name in edit.sketch.inputs else edit.facts[name].shape


def reshape_leaf(edit: Edit, name: str, dims: Dims) -> None:
    """A constant keeps its values, repeated or cut short, so that a special one stays special."""
    if name in edit.sketch.inputs:
        edit.sketch.inputs[name] = Input(edit.facts[name].dtype, dims)
    else:
        shape = [edit.sketch.sizes[dim] if isinstance(dim, str) else dim for dim in dims]
        edit.sketch.set_constant(name, np.resize(edit.facts[name].data, shape))


def _leaf_axes(edit: Edit, names: list[str]) -> list[tuple[str, int]]:
    return [(name, axis) for name in names for axis, dim in enumerate(_dims(edit, name)) if isinstance(dim, int)]


def _replace_dim(edit: Edit, names: list[str], name: str, axis: int, new: int | str) -> None:
    """Change one dimension, and perhaps those of the same size in other leaves, which are likely tied to it."""
    dims = _dims(edit, name)
    for other in names if edit.dice.chance(0.6) else ():
        others = list(_dims(edit, other))
        tied = [place for place, dim in enumerate(others) if dim == dims[axis]]
        if tied and other != name and (dims[axis] != 1 or _dims(edit, other) == dims):
            aligned = axis + len(others) - len(dims)
            others[aligned if aligned in tied else tied[0]] = new
            reshape_leaf(edit, other, tuple(others))
    reshape_leaf(edit, name, (*dims[:axis], new, *dims[axis + 1 :]))


@mutation(9)
def broadcast(edit: Edit) -> None:
    """One operand of several takes another shape that broadcasts with its neighbours."""
    leaves = edit.data(*edit.sketch.leaves)
    joining = [node for node in edit.sketch.nodes if len(node.input) > 1]
    node, name = edit.pick((node, name) for node in joining for name in node.input if name in leaves)
    result = edit.facts[node.output[0]].shape if node.output[0] else ()
    dims = _dims(edit, name)
    shapes = (*(tensors.broadcastable(edit.dice, result) for _ in range(2)), (1, *dims), dims[1:], dims[:-1])
    reshape_leaf(edit, name, edit.dice.pick(shapes))


@mutation(5)
def other_broadcast_axis(edit: Edit) -> None:
    """A vector of per-channel values, say, lies along another axis that it happens to fit."""
    vectors = [name for name in edit.data(*edit.sketch.leaves) if 1 < edit.facts[name].size in edit.facts[name].shape]
    options = []
    for node in edit.sketch.nodes:
        result = edit.facts[node.output[0]].shape if node.output[0] and len(node.input) > 1 else ()
        for name in (name for name in node.input if name in vectors):
            length = edit.facts[name].size
            fitting = [ones for ones, size in enumerate(reversed(result)) if size in (1, length)]
            options += [(name, (length, *[1] * ones)) for ones in fitting]
    reshape_leaf(edit, *edit.pick((name, dims) for name, dims in options if dims != _dims(edit, name)))


@mutation(3, repairs=True)
def low_rank(edit: Edit) -> None:
    """An input becomes a scalar or a vector."""
    name = edit.pick(edit.data(*edit.sketch.inputs))
    reshape_leaf(edit, name, edit.dice.pick(((), _dims(edit, name)[-1:] or (1,))))


@mutation(5, repairs=True)
def other_rank(edit: Edit) -> None:
    name = edit.pick(edit.data(*edit.sketch.inputs))
    dims, size = _dims(edit, name), edit.dice.pick((2, 1, 3))
    options = [(size, *dims), (*dims, size), dims[1:], dims[:-1]]
    reshape_leaf(edit, name, edit.dice.pick(options if len(dims) < 5 else options[2:]))


@mutation(7, repairs=True)
def other_size(edit: Edit) -> None:
    leaves = edit.data(*edit.sketch.leaves)
    name, axis = edit.pick(_leaf_axes(edit, leaves))
    size = edit.dice.pick((1, tensors.small_size(edit.dice), edit.dice.pick(edit.facts[name].shape) or 2, 4))
    _replace_dim(edit, leaves, name, axis, size)


@mutation(2, repairs=True)
def empty_dimension(edit: Edit) -> None:
    leaves = edit.data(*edit.sketch.leaves)
    _replace_dim(edit, leaves, *edit.pick(_leaf_axes(edit, leaves)), 0)


@mutation(5)
def dynamic_dimension(edit: Edit) -> None:
    sketch = edit.sketch
    inputs = edit.data(*sketch.inputs)
    places = require(_leaf_axes(edit, inputs))
    symbol = require(next((symbol for symbol in _SYMBOLS if symbol not in sketch.sizes), None))
    name, axis = edit.dice.pick(places) if edit.dice.chance(0.6) else places[0]
    sketch.sizes[symbol] = edit.facts[name].shape[axis]
    _replace_dim(edit, inputs, name, axis, symbol)
    require(is_free(sketch, symbol, edit.facts))


def retype_leaves(edit: Edit, old: int, new: int) -> None:
    sketch = edit.sketch
    for name in (name for name in edit.data(*sketch.leaves) if edit.facts[name].dtype == old):
        if name in sketch.inputs:
            sketch.inputs[name] = sketch.inputs[name]._replace(dtype=new)
        else:
            sketch.set_constant(name, tensors.converted(edit.facts[name].data, new))


@mutation(6, repairs=True)
def other_type(edit: Edit) -> None:
    """Every tensor of one type takes another."""
    sketch = edit.sketch
    old = edit.facts[edit.pick(edit.data(*sketch.leaves))].dtype
    new = edit.dice.pick([dtype for dtype in (*ANY, *WIDE, *INTS) if dtype != old])
    retype_leaves(edit, old, new)
    for index, node in enumerate(sketch.nodes):
        if op(node) == "Cast" and attribute_values(node).get("to") == old and edit.dice.chance(0.7):
            sketch.nodes[index] = with_parameter(edit, node, "to", new)


@mutation(1)
def toggle_value_info(edit: Edit) -> None:
    edit.sketch.has_value_info ^= True
    require(len(edit.sketch.results()) > len(edit.sketch.outputs))
