"""The inputs that a model accepts, each fact with its reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from onnx import NodeProto

from equiv.graph.signature import Port
from equiv.ops.call import op
from equiv.tolerance import Array, Feeds

# A number, a dynamic dimension's name, or None where it is not known.
Extent = int | str | None


@dataclass(frozen=True)
class Size:
    """The values of a dynamic dimension: `low`, `low + step`, ... up to `high`, or `low` plus a sum of others."""

    low: int = 1
    high: int | None = None
    step: int = 1
    terms: Mapping[str, int] = field(default_factory=dict)
    also_one: bool = False  # 1 runs too, by broadcasting
    pinned: bool = False  # by the user
    # The greatest values that are cheap enough for any input, and for a few.
    usual: int = 8
    utmost: int = 8
    reason: str = "nothing constrains it"

    @property
    def free(self) -> bool:
        return not self.terms and self.low != self.high

    def nearest(self, wanted: int) -> int:
        steps = max(0, -(-(wanted - self.low) // self.step))
        if self.high is not None:
            steps = min(steps, (self.high - self.low) // self.step)
        return self.low + steps * self.step

    def __str__(self) -> str:
        if self.terms:
            parts = [name if factor == 1 else f"{factor}*{name}" for name, factor in self.terms.items()]
            return "= " + " + ".join(parts + ([str(self.low)] if self.low else [])).replace("+ -", "- ")
        if self.low == self.high:
            return f"= {self.low}"
        span = f"{self.low} or more" if self.high is None else f"{self.low}..{self.high}"
        return span if self.step == 1 else f"{span}, in steps of {self.step}"


class Role(StrEnum):
    FREE = "any value"
    INDEX = "index"
    MASK = "mask"
    LENGTH = "length"
    SHAPE = "shape"
    RANGE = "range"
    FINITE = "finite"  # outside it the model still runs, and gives NaN or Inf
    DIVISOR = "divisor"


@dataclass(frozen=True)
class Values:
    role: Role = Role.FREE
    low: float = -math.inf
    high: float = math.inf
    # INDEX and LENGTH: a dynamic dimension that bounds the values. SHAPE: the shape of the tensor to be reshaped.
    extents: tuple[Extent, ...] = ()
    reason: str = "nothing constrains it"
    elastic: bool = False  # a constant of the graph may take it well above `high`, at little cost

    def __str__(self) -> str:
        low, high = (f"{end:g}" if abs(end) > 1e15 or end % 1 else int(end) for end in (self.low, self.high))
        bound = self.extents[0] if self.extents else None
        if self.role is Role.INDEX:
            return f"index within {bound}" if bound else f"index {low}..{high}"
        return {
            Role.FREE: "any value",
            Role.MASK: "mask of 0 and 1, right-padded",
            Role.LENGTH: f"lengths up to {bound}, the longest equal to it",
            Role.SHAPE: f"a shape for a tensor of {list(self.extents)}",
            Role.RANGE: f"{low}..{high}" + ", or near a constant of the graph" * self.elastic,
            Role.FINITE: f"mostly {low}..{high}",
            Role.DIVISOR: "not 0",
        }[self.role]


@dataclass(frozen=True)
class Domain:
    ports: tuple[Port, ...]
    sizes: Mapping[str, Size]
    values: Mapping[str, Values]
    defaults: Mapping[str, Array] = field(default_factory=dict)
    samples: tuple[Feeds, ...] = ()
    max_bytes: float = 256e6
    work: float = 0  # multiply-adds in an ordinary run
    unsolved: str | None = None  # the demand that the analysis could not meet

    def asked_for_empty(self) -> frozenset[str]:
        """The inputs that the model declares empty, or that the user made so."""
        zeros = {0, *(name for name, size in self.sizes.items() if size.pinned and size.low == 0)}
        declared = {port.name for port in self.ports if zeros.intersection(port.shape or ())}
        sampled = {name for sample in self.samples for name, value in sample.items() if getattr(value, "size", 1) == 0}
        return frozenset(declared | sampled)


def completed(point: Mapping[str, int], sizes: Mapping[str, Size]) -> dict[str, int]:
    """`point` with each dependent dimension worked out."""
    full = dict(point)
    for name, size in sizes.items():
        if size.terms:
            full[name] = max(0, size.low + sum(factor * full[term] for term, factor in size.terms.items()))
    return full


def cite(node: NodeProto) -> str:
    return f"{op(node)} {node.name or node.output[0]!r}"
