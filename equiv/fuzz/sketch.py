"""A small model under construction: its nodes, and leaves that are cheap to copy and edit."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from onnx import FunctionProto, NodeProto

from equiv.fuzz.nodes import renamed
from equiv.graph.walk import reads
from equiv.ops.fact import Fact, Source, fact_of, fact_of_array
from equiv.tolerance import Array

Dims = tuple[int | str, ...]


class Spelling(Enum):
    """The ways in which a model can spell a constant."""

    INITIALIZER = auto()
    TYPED_INITIALIZER = auto()  # float_data and its kin, in place of raw_data
    NODE = auto()
    PLAIN_NODE = auto()  # value_float, value_ints and their kin, where the type and rank allow
    SPARSE_NODE = auto()
    DEFAULT = auto()


NODE_FORMS = (Spelling.NODE, Spelling.PLAIN_NODE, Spelling.SPARSE_NODE)


class Constant(NamedTuple):
    fact: Fact
    form: Spelling


class Input(NamedTuple):
    dtype: int
    dims: Dims
    vague: bytes | None = None


@dataclass
class Sketch:
    opset: int
    nodes: list[NodeProto] = field(default_factory=list)
    inputs: dict[str, Input] = field(default_factory=dict)
    constants: dict[str, Constant] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    functions: list[FunctionProto] = field(default_factory=list)
    other_opsets: dict[str, int] = field(default_factory=dict)
    # A size for each dynamic dimension at which the graph runs.
    sizes: dict[str, int] = field(default_factory=dict)
    # Results of nodes that came from outside and that the table cannot judge, valid while their inputs stay the same.
    trusted: dict[tuple[bytes, tuple[Fact | None, ...]], tuple[Fact, ...]] = field(default_factory=dict)
    # Constants that stay although nothing reads them.
    spare: tuple[str, ...] = ()
    usual_form: Spelling = Spelling.INITIALIZER
    # Whether new nodes keep to the textbook form of their operator, which is the form that most passes match.
    is_conventional: bool = False
    has_value_info: bool = False
    has_node_names: bool = False
    least_ir_version: int = 4
    names_used: int = field(default=0, compare=False)

    def copy(self) -> "Sketch":
        return Sketch(**{name: copy(value) for name, value in vars(self).items()})

    @property
    def leaves(self) -> list[str]:
        return [*self.inputs, *self.constants]

    @property
    def is_static(self) -> bool:
        """Whether every input, and so every shape that follows from constants, is the same on each run."""
        return not self.sizes and all(constant.form is not Spelling.DEFAULT for constant in self.constants.values())

    def fresh_name(self, prefix: str = "t") -> str:
        self.names_used += 1
        return f"{prefix}{self.names_used}"

    def add_input(self, dtype: int, dims: Dims) -> str:
        name = self.fresh_name("x")
        self.inputs[name] = Input(dtype, dims)
        return name

    def add_constant(self, array: Array, form: Spelling | None = None) -> str:
        name = self.fresh_name("c")
        self.set_constant(name, array, form)
        return name

    def add_leaf(self, fact: Fact) -> str:
        """A constant if the data is known, and otherwise an input."""
        return self.add_input(fact.dtype, fact.shape) if fact.raw is None else self.add_constant(fact.data)

    def set_constant(self, name: str, array: Array, form: Spelling | None = None) -> None:
        form = form or (self.constants[name].form if name in self.constants else self.usual_form)
        source = Source.DEFAULT if form is Spelling.DEFAULT else Source.CONSTANT
        self.constants[name] = Constant(fact_of_array(array, source), form)

    def leaf_fact(self, name: str) -> Fact:
        if name in self.constants:
            return self.constants[name].fact
        dtype, dims, vague = self.inputs[name]
        fact = fact_of(dtype, tuple(self.sizes[dim] if isinstance(dim, str) else dim for dim in dims))
        return fact if vague is None else fact._replace(vague=vague)

    def leaf_facts(self) -> dict[str, Fact]:
        return {name: self.leaf_fact(name) for name in self.leaves}

    def results(self) -> list[str]:
        return [name for node in self.nodes for name in node.output if name]

    def read_names(self) -> set[str]:
        return {name for node in self.nodes for name in reads(node)}

    def producer(self, name: str) -> NodeProto | None:
        return next((node for node in self.nodes if name in node.output), None)

    def redirect(self, old: str, new: str, start: int) -> None:
        """Make the outputs, and the nodes from `start` on, read `new` in place of `old`."""
        self.nodes[start:] = [renamed(node, {old: new}) if old in reads(node) else node for node in self.nodes[start:]]
        self.outputs = list(dict.fromkeys(new if name == old else name for name in self.outputs))

    def remove_node(self, index: int, stand_ins: dict[str, str]) -> None:
        """Readers of the node's results read their `stand_ins`; what fed only this node becomes an output."""
        node = self.nodes.pop(index)
        self.outputs = [name for name in self.outputs if name not in node.output]
        for old, new in stand_ins.items():
            self.redirect(old, new, index)
        self.expose_loose_ends(reads(node))

    def expose_loose_ends(self, names: Iterable[str]) -> None:
        """Make outputs of those `names` that a node computes and nothing reads."""
        loose = set(self.results()).difference(self.read_names(), self.outputs)
        self.outputs += [name for name in dict.fromkeys(names) if name in loose]

    def drop_unused_leaves(self) -> None:
        used = self.read_names().union(self.outputs, self.spare)
        self.inputs = {name: value for name, value in self.inputs.items() if name in used}
        self.constants = {name: value for name, value in self.constants.items() if name in used}
        symbols = {dim for value in self.inputs.values() for dim in value.dims}
        self.sizes = {symbol: size for symbol, size in self.sizes.items() if symbol in symbols}
