"""The form of one entry in the table of mutations."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx import NodeProto

from equiv.fuzz.analysis import Facts
from equiv.fuzz.growth import operator_of
from equiv.fuzz.sketch import Sketch
from equiv.ops.dice import Dice
from equiv.ops.record import Generator
from equiv.ops.tensors import ANY


@dataclass
class Edit:
    """A sketch to change in place, with the facts that held before the change."""

    sketch: Sketch
    dice: Dice
    facts: Facts

    def known_node(self) -> tuple[int, NodeProto, Generator] | None:
        known = [(index, node, op) for index, node in enumerate(self.sketch.nodes) if (op := operator_of(node))]
        return self.dice.pick(known) if known else None

    def visible_at(self, index: int) -> Facts:
        later = {name for node in self.sketch.nodes[index:] for name in node.output}
        return {name: fact for name, fact in self.facts.items() if name not in later}

    def is_plain(self, name: str) -> bool:
        """Whether the value is a tensor of a known shape and an everyday type."""
        return name in self.facts and self.facts[name].vague is None and self.facts[name].dtype in ANY

    def structural_names(self) -> set[str]:
        """Values that end up as shapes, axes or indices."""
        names: set[str] = set()
        for node in reversed(self.sketch.nodes):
            operator = operator_of(node)
            if operator is not None:
                names.update(name for slot, name in enumerate(node.input) if slot in operator.structural)
                if operator.family != "measure" and names.intersection(node.output):
                    names.update(node.input)
        return names

    def data_leaves(self) -> list[str]:
        structural = self.structural_names()
        leaves = (*self.sketch.inputs, *self.sketch.constants)
        return [name for name in leaves if name not in structural and self.is_plain(name)]

    def data_constants(self) -> list[str]:
        return [name for name in self.data_leaves() if name in self.sketch.constants]


Change = Callable[[Edit], bool]


@dataclass(frozen=True)
class Mutation:
    name: str
    # Returns whether it found something to change.
    change: Change
    weight: int
    # Whether nodes that the change breaks are rebuilt; otherwise the change is dropped.
    repairs: bool


MUTATIONS: dict[str, Mutation] = {}


def mutation(weight: int, *, repairs: bool = False) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        MUTATIONS[change.__name__] = Mutation(change.__name__, change, weight, repairs)
        return change

    return register
