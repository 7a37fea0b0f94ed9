"""The form of one entry in the table of operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from onnx import NodeProto

from equiv.fuzz.facts import Fact
from equiv.fuzz.nodes import Signature, attribute_values
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import Array

MAX_RANK = 6
RARE, USUAL, COMMON = 1, 3, 8


class Call:
    """A node with what is known of its inputs."""

    def __init__(self, node: NodeProto, formal: Signature, inputs: Sequence[Fact | None], opset: int) -> None:
        self.node = node
        self.opset = opset
        self.attributes = attribute_values(node)
        self.operands = [fact for fact in inputs if fact is not None]
        self.named = {name: fact for name, fact in zip(formal.inputs, inputs, strict=False) if fact is not None}
        self.x = self.operands[0]
        self.shape = self.x.shape
        self.rank = self.x.rank

    def get(self, name: str, default: Any = None) -> Any:
        """A parameter's value, whether this opset has it as an attribute or as an input."""
        return self.named[name].data.tolist() if name in self.named else self.attributes.get(name, default)

    def has_axis(self, default: int) -> bool:
        return bool(-self.rank <= self.get("axis", default) < self.rank)

    def are_axes(self, axes: Sequence[int], rank: int | None = None) -> bool:
        rank = self.rank if rank is None else rank
        return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)

    def are_scalars(self, *names: str) -> bool:
        return all(self.named[name].shape == () for name in names if name in self.named)


Builder = Callable[[Site], NodeProto]
B = TypeVar("B", bound=Builder)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    family: str
    build: Builder
    # Types and ranks of the first input that ONNX Runtime's CPU provider runs.
    types: tuple[int, ...]
    ranks: range = range(MAX_RANK + 1)
    usual_ranks: tuple[int, ...] = ()
    weight: int = USUAL
    # What a node needs, beyond passing ONNX's shape inference, to run and to have a defined result.
    rule: Callable[[Call], object] | None = None
    # Input slots that hold shapes, axes or indices, where only some values are valid.
    structural: tuple[int, ...] = ()
    # Whether other values in those slots could exhaust memory or leave the result undefined.
    locked: bool = False
    takes_empty: bool = True
    wild: bool = False
    # Computes the result from known data, which lets shape arithmetic feed a structural slot.
    fold: Callable[[Call], Array] | None = None

    def accepts(self, fact: Fact) -> bool:
        fits = fact.vague is None and fact.dtype in self.types and fact.rank in self.ranks
        return fits and (self.takes_empty or 0 not in fact.shape)


TABLE: dict[str, Operator] = {}


def ranks(low: int, high: int = MAX_RANK) -> range:
    return range(low, high + 1)


def operator(names: str, family: str, types: tuple[int, ...], **traits: Any) -> Callable[[B], B]:
    """Register a builder for each of the space-separated `names`."""

    def register(build: B) -> B:
        for name in names.split():
            TABLE[name] = Operator(name, family, build, types, **traits)
        return build

    return register


def unary(**options: Sequence[Any]) -> Builder:
    """A builder for one input, with each attribute absent or one of its `options`."""

    def build(site: Site) -> NodeProto:
        attributes: dict[str, Any] = {name: site.dice.maybe(values, 0.6) for name, values in options.items()}
        return site.node(site.x, **attributes)

    return build
