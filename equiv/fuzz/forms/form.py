"""One way of filling a pattern in: its types, shapes, opset, parameters and constants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, helper

from equiv.fuzz.analysis import Facts, analyse, operator_of
from equiv.fuzz.finishing import finish
from equiv.fuzz.mutations.registry import Edit
from equiv.fuzz.sketch import Sketch
from equiv.ops.call import Call, op, signature
from equiv.ops.dice import Dice
from equiv.ops.tensors import BOOL

_ORDINALS = ("first", "second", "third", "fourth")


class Sizes(Enum):
    """How the inputs declare their dimensions, other than those of size 1 and those that can have no other size."""

    NAMED = auto()  # equal ones share a name, unless a constant has that size too
    FIXED = auto()
    # In the rest, one axis is open and the others are fixed.
    SHARED = auto()  # all inputs have one name for it
    APART = auto()  # each has a name of its own
    UNNAMED = auto()
    MIXED = auto()  # only the first input has it open


class Parameter(NamedTuple):
    """An attribute, or a constant that holds a shape, axes or indices."""

    at: int  # the index of its node
    name: str
    label: str
    value: Any  # its default if it is not given
    is_given: bool


@dataclass(frozen=True)
class RuleForm:
    sketch: Sketch  # with fixed sizes
    facts: Facts
    variables: frozenset[str] = frozenset()  # the leaves that have their names from the pattern
    literals: frozenset[str] = frozenset()  # the constants whose values the pattern gives
    sizes: Sizes = Sizes.NAMED
    open_axis: int = -1  # counted from the end
    fed: str | None = None  # a constant of the sketch that holds a parameter, and is an input of the model

    def changed(self, change: Callable[[Edit], None], dice: Dice) -> "RuleForm | None":
        """None if the change makes no difference, or the graph would not run."""
        sketch = self.sketch.copy()
        change(Edit(sketch, dice, self.facts))
        sketch.drop_unused_leaves()
        facts = None if sketch == self.sketch else analyse(sketch)
        return replace(self, sketch=sketch, facts=facts) if facts else None

    @cached_property
    def operands(self) -> dict[str, str]:
        """The leaves that hold data, in the order in which they are read, each with what a reader would call it."""
        found: dict[str, str] = {}
        for index, node in enumerate(self.sketch.nodes):
            generator, formal = operator_of(node), signature(op(node), self.sketch.opset)
            for slot, name in enumerate(node.input):
                is_leaf = name in self.sketch.inputs or name in self.sketch.constants
                if not is_leaf or name in self.literals or (generator and slot in generator.structural):
                    continue
                role = formal.inputs[slot] if formal and len(formal.inputs) > max(slot, 1) else f"operand {slot + 1}"
                found.setdefault(name, name if name in self.variables else f"{role} of {self.cited(index)}")
        return found

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [entry for index, node in enumerate(self.sketch.nodes) for entry in self._parameters(index, node)]

    def holder(self, entry: Parameter) -> str | None:
        """The constant that holds the parameter, unless that is an attribute."""
        node = self.sketch.nodes[entry.at]
        formal = signature(op(node), self.sketch.opset)
        return dict(zip(formal.inputs, node.input, strict=False)).get(entry.name) or None if formal else None

    @property
    def dtype(self) -> int:
        """That of its first operand, where a condition comes last."""
        types = [self.facts[name].dtype for name in self.operands] or [self.facts[self.sketch.outputs[0]].dtype]
        return min(types, key=lambda dtype: dtype == BOOL)

    @property
    def rank(self) -> int:
        """That of its first operand."""
        return self.facts[next(iter(self.operands), self.sketch.outputs[0])].rank

    @property
    def is_a_probe(self) -> bool:
        """Such a graph can refute a rule, but needs no proof: the prover's claims are not about its like."""
        constants = [self.facts[name].data for name in self.operands if name in self.sketch.constants]
        return bool(self.fed) or not self.sketch.inputs or not all(np.isfinite(data).all() for data in constants)

    @property
    def has_one_name_for_a_size(self) -> bool:
        """So that dimensions which are equal in the sketch are equal on every input."""
        return self.sizes in (Sizes.NAMED, Sizes.FIXED, Sizes.SHARED)

    @cached_property
    def model(self) -> ModelProto | None:
        sketch = self.sketch.copy()
        named = [] if self.sizes is Sizes.FIXED else [name for name in self.operands if name in sketch.inputs]
        for name in named[:1] if self.sizes is Sizes.MIXED else named:
            self._name_dimensions(sketch, name)
        model = finish(sketch)
        if model and self.sizes is Sizes.UNNAMED:
            _erase_names(model)
        if model and self.fed:
            _feed(model, self.fed)
        return model

    def _name_dimensions(self, sketch: Sketch, name: str) -> None:
        shape, dims = self.facts[name].shape, list[int | str]()
        weights = [self.facts[other].shape for other in self.operands if other in self.sketch.constants]
        fixed = {0, 1}.union(*weights) if self.has_one_name_for_a_size else {0, 1}
        for axis, size in enumerate(shape):
            if size in fixed or (self.sizes is not Sizes.NAMED and axis != len(shape) + self.open_axis):
                dims.append(size)
                continue
            symbol = f"N{size}" if self.has_one_name_for_a_size else f"{name}_{axis}"
            sketch.sizes[symbol] = size
            dims.append(symbol)
        sketch.inputs[name] = sketch.inputs[name]._replace(dims=tuple(dims))

    def _parameters(self, index: int, node: NodeProto) -> Iterator[Parameter]:
        generator, formal = operator_of(node), signature(op(node), self.sketch.opset)
        if generator is None or formal is None:
            return
        call = Call(node, [self.facts.get(name) for name in node.input], self.sketch.opset)
        values = {name: call.settings.get(name) for name in formal.attributes}
        given = set(call.attributes)
        for slot in (slot for slot in generator.structural if slot < len(formal.inputs)):
            fact = call.operand(slot)
            if fact is None:
                values[formal.inputs[slot]] = None
            elif node.input[slot] in self.sketch.constants and node.input[slot] not in self.literals:
                values[formal.inputs[slot]] = fact.data.tolist()
                given.add(formal.inputs[slot])
        for name, value in values.items():
            yield Parameter(index, name, f"`{name}` of {self.cited(index)}", value, name in given)

    def cited(self, index: int) -> str:
        op_type = self.sketch.nodes[index].op_type
        alike = [at for at, node in enumerate(self.sketch.nodes) if node.op_type == op_type]
        place = alike.index(index)
        if len(alike) == 1:
            return op_type
        return f"the {_ORDINALS[place]} {op_type}" if place < len(_ORDINALS) else f"{op_type} number {place + 1}"


def _feed(model: ModelProto, name: str) -> None:
    """The shapes that were declared may follow from its value."""
    graph = model.graph
    for tensor in [tensor for tensor in graph.initializer if tensor.name == name]:
        graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, list(tensor.dims)))
        graph.initializer.remove(tensor)
    del graph.value_info[:]
    for dim in (dim for value in graph.output for dim in value.type.tensor_type.shape.dim):
        dim.Clear()


def _erase_names(model: ModelProto) -> None:
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.Clear()
