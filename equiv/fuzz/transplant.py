"""Turns a graph that holds one pattern into graphs that may hold a like one."""

import random
from collections.abc import Iterator
from itertools import product

from onnx import ModelProto

from equiv.fuzz.analysis import GENERATORS, analyse
from equiv.fuzz.finishing import finish
from equiv.fuzz.mutations.registry import Edit
from equiv.fuzz.mutations.shapes import retype_leaves
from equiv.fuzz.reading import read
from equiv.ops.call import attribute_values, op
from equiv.ops.dice import Dice
from equiv.ops.site import make_node


def transplanted(model: ModelProto, source: ModelProto, target: ModelProto) -> Iterator[ModelProto]:
    """With the target's operators for the source's, their operands in either order, and a type that they take."""
    renaming = {op(old): op(new) for old, new in zip(source.graph.node, target.graph.node, strict=True)}
    original = read(model)
    facts = analyse(original)
    if facts is None or not GENERATORS.keys() >= set(renaming.values()):
        yield model
        return
    data = Edit(original, Dice(random.Random(0)), facts).data(*original.leaves)
    if not data:
        return
    dtype = facts[data[0]].dtype
    taken = [own for own in (dtype, *GENERATORS[op(target.graph.node[-1])].types) if _all_take(target, own)]
    for new_type, is_swapped in product(taken[:1], (False, True)):
        sketch = original.copy()
        retype_leaves(Edit(sketch, Dice(random.Random(0)), facts), dtype, new_type)
        for index, node in enumerate(sketch.nodes):
            name = renaming.get(op(node), op(node))
            is_last = is_swapped and name == op(target.graph.node[-1]) and len(node.input) == 2
            operands = node.input[::-1] if is_last else node.input
            sketch.nodes[index] = make_node(sketch, name, operands, node.output, attribute_values(node))
        if finished := finish(sketch):
            yield finished


def _all_take(pattern: ModelProto, dtype: int) -> bool:
    return all(dtype in GENERATORS[op(node)].types for node in pattern.graph.node)
