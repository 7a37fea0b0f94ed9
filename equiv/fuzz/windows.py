"""Cuts small seed graphs from a large model: a few connected nodes, with every tensor made tiny."""

import math
import random
from collections import defaultdict

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto

from equiv.fuzz.finishing import finish
from equiv.fuzz.growth import operator_of, repair
from equiv.fuzz.nodes import copied
from equiv.fuzz.reading import highest_number
from equiv.fuzz.sketch import Form, Input, Sketch
from equiv.graph.interpreter import Interpreter
from equiv.graph.model import is_external
from equiv.graph.walk import all_nodes, all_tensors, constant_tensors, opset
from equiv.ops import tensors
from equiv.ops.dice import Dice
from equiv.ops.fact import UNKNOWN
from equiv.ops.tensors import ANY, FLOAT, Shape

_MAX_SEED_NODES = 24
_MAX_SEED_ELEMENTS = 4096
_MAX_KEPT_ELEMENTS = 16
_MAX_KEPT_SIZE = 7
_WINDOW_NODES = (2, 3, 4, 5, 6, 9)
_ATTEMPTS_FOR_EACH = 4
_GUESSED_SHAPE = (2, 2, 4)


def is_small(model: ModelProto) -> bool:
    """Whether the model is cheap enough to mutate as it is."""
    graph = model.graph
    if sum(node.op_type != "Constant" for node in all_nodes(graph.node)) > _MAX_SEED_NODES:
        return False
    stored = list(all_tensors(model))
    sizes = [math.prod(tensor.dims) for tensor in stored]
    sizes += [math.prod(max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim) for value in graph.input]
    return max(sizes, default=0) <= _MAX_SEED_ELEMENTS and not any(map(is_external, stored))


def windows(model: ModelProto, rng: random.Random, count: int = 48) -> list[ModelProto]:
    """Up to `count` small valid models, each with a different set of operators; a small model is its own window.

    Large weights are never read, so external data need not be loaded.
    """
    if is_small(model):
        return [model]
    dice = Dice(rng)
    cutter = _Cutter(model)
    # Each operator takes its turn at the centre, so that rare ones are not crowded out.
    groups = dice.shuffled(list(cutter.by_operator.values()))
    found: dict[tuple[str, ...], ModelProto] = {}
    for attempt in range(count * _ATTEMPTS_FOR_EACH if groups else 0):
        nodes = cutter.around(dice.pick(groups[attempt % len(groups)]), dice)
        operators = tuple(node.op_type for node in nodes)
        if operators not in found and (window := cutter.cut(nodes, dice)) is not None:
            found[operators] = window
        if len(found) == count:
            break
    return list(found.values())


def _tiny_size(size: int) -> int:
    # Sizes that were equal stay equal, which is most of what operators ask of their operands.
    return 2 if size <= 0 else size if size <= _MAX_KEPT_SIZE else 4


def _tiny_shape(proto: TypeProto) -> Shape:
    if not proto.tensor_type.HasField("shape"):
        return _GUESSED_SHAPE
    return tuple(_tiny_size(dim.dim_value) for dim in proto.tensor_type.shape.dim)


class _Cutter:
    def __init__(self, model: ModelProto) -> None:
        self._opset, self._facts = opset(model), Interpreter(model).trace().facts
        self._constants = constant_tensors(model.graph).keys()
        self._names_used = highest_number(model.graph)
        self._nodes = [node for node in model.graph.node if operator_of(node)]
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        self.by_operator: dict[str, list[int]] = defaultdict(list)
        producers = {name: index for index, node in enumerate(self._nodes) for name in node.output if name}
        for index, node in enumerate(self._nodes):
            self.by_operator[node.op_type].append(index)
            for producer in (producers[name] for name in node.input if name in producers):
                self._neighbours[index].append(producer)
                self._neighbours[producer].append(index)

    def around(self, centre: int, dice: Dice) -> list[NodeProto]:
        chosen = [centre]
        for _ in range(dice.pick(_WINDOW_NODES) - 1):
            border = [other for index in chosen for other in self._neighbours[index] if other not in chosen]
            if border:
                chosen.append(dice.pick(border))
        return [copied(self._nodes[index]) for index in sorted(chosen)]

    def cut(self, nodes: list[NodeProto], dice: Dice) -> ModelProto | None:
        sketch = Sketch(self._opset, nodes, has_value_info=True, names_used=self._names_used)
        made = sketch.results()
        for name in dict.fromkeys(name for node in nodes for name in node.input if name and name not in made):
            if not self._add_leaf(sketch, name, dice):
                return None
        sketch.expose_loose_ends(made)
        return None if repair(sketch, dice) is None else finish(sketch)

    def _add_leaf(self, sketch: Sketch, name: str, dice: Dice) -> bool:
        fact = self._facts.get(name, UNKNOWN)
        dtype, shape = fact.dtype or FLOAT, _tiny_shape(fact.type_proto)
        if dtype not in ANY:
            return False
        if name not in self._constants:
            sketch.inputs[name] = Input(dtype, shape)
        elif fact.raw is not None and fact.size <= _MAX_KEPT_ELEMENTS:
            is_weight = dtype not in tensors.INTS and fact.size
            sketch.set_constant(name, np.resize(fact.data, shape) if is_weight else fact.data, Form.INITIALIZER)
        else:  # a vector may be a variance or a scale
            values = (tensors.positive if len(shape) == 1 else tensors.ordinary)(dice, dtype, shape)
            sketch.set_constant(name, values, Form.INITIALIZER)
        return True
