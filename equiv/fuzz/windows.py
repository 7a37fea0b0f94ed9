"""Cuts small seed graphs from a large model: a few connected nodes, with every tensor made tiny."""

import contextlib
import math
import random
from collections import defaultdict

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference

from equiv.fuzz import tensors
from equiv.fuzz.dice import Dice
from equiv.fuzz.finishing import finish
from equiv.fuzz.growth import operator_of, repair
from equiv.fuzz.nodes import copied, nested
from equiv.fuzz.reading import read_structure
from equiv.fuzz.sketch import Form, Input, Sketch
from equiv.fuzz.tensors import ANY, FLOAT, Shape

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
    if sum(node.op_type != "Constant" for node in nested(graph.node)) > _MAX_SEED_NODES:
        return False
    stored = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
    sizes = [math.prod(tensor.dims) for tensor in stored]
    sizes += [math.prod(max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim) for value in graph.input]
    return max(sizes, default=0) <= _MAX_SEED_ELEMENTS and not any(map(_is_external, stored))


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


def _is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def _is_light(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) <= _MAX_KEPT_ELEMENTS and not _is_external(tensor)


def _skeleton(model: ModelProto) -> tuple[ModelProto, set[str]]:
    """The model with its heavy weights turned into inputs, and their names."""
    skeleton = ModelProto(
        ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions
    )
    graph = skeleton.graph
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            stored[node.output[0]] = node.attribute[0].t
        else:
            graph.node.append(node)
    graph.input.extend(value for value in model.graph.input if value.name not in stored)
    graph.output.extend(model.graph.output)
    graph.value_info.extend(model.graph.value_info)
    for name, tensor in stored.items():
        if _is_light(tensor):
            graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(tensor), name))
        else:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    with contextlib.suppress(shape_inference.InferenceError):
        skeleton = shape_inference.infer_shapes(skeleton, data_prop=True)
    return skeleton, {name for name, tensor in stored.items() if not _is_light(tensor)}


def _tiny_size(size: int) -> int:
    # Sizes that were equal stay equal, which is most of what operators ask of their operands.
    return 2 if size <= 0 else size if size <= _MAX_KEPT_SIZE else 4


def _tiny_shape(proto: TypeProto) -> Shape:
    if not proto.tensor_type.HasField("shape"):
        return _GUESSED_SHAPE
    return tuple(_tiny_size(dim.dim_value) for dim in proto.tensor_type.shape.dim)


class _Cutter:
    def __init__(self, model: ModelProto) -> None:
        skeleton, self._weights = _skeleton(model)
        graph = skeleton.graph
        self._whole = read_structure(skeleton)
        self._types = {value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)}
        self._nodes = [node for node in self._whole.nodes if operator_of(node)]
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
        sketch = Sketch(self._whole.opset, nodes, has_value_info=True, names_used=self._whole.names_used)
        made = sketch.results()
        for name in dict.fromkeys(name for node in nodes for name in node.input if name and name not in made):
            if not self._add_leaf(sketch, name, dice):
                return None
        sketch.expose_loose_ends(made)
        return None if repair(sketch, dice) is None else finish(sketch)

    def _add_leaf(self, sketch: Sketch, name: str, dice: Dice) -> bool:
        constant = self._whole.constants.get(name)
        if constant is not None and constant.fact.dtype in ANY:
            data = constant.fact.data
            is_weight = constant.fact.dtype not in tensors.INTS
            sketch.set_constant(
                name,
                np.resize(data, [*map(_tiny_size, data.shape)]) if is_weight and data.size else data,
                Form.INITIALIZER,
            )
            return True
        proto = self._types.get(name, TypeProto())
        dtype, shape = proto.tensor_type.elem_type or FLOAT, _tiny_shape(proto)
        if dtype not in ANY:
            return False
        if name in self._weights:
            # A vector may be a variance or a scale.
            sketch.set_constant(
                name, (tensors.positive if len(shape) == 1 else tensors.ordinary)(dice, dtype, shape), Form.INITIALIZER
            )
        else:
            sketch.inputs[name] = Input(dtype, shape)
        return True
