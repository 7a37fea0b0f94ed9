"""The inputs that a model accepts, each fact with its reason."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from equiv.graph.interpreter import Trace
from equiv.graph.signature import Port
from equiv.ops.demands import Role, Values
from equiv.ops.fact import Fact, fact_of
from equiv.ops.interval import Interval
from equiv.tolerance import Array, Feeds


@dataclass(frozen=True)
class Size:
    """The values of a dynamic dimension: `low`, `low + step`, ... up to `high`, or `low` plus a sum of others."""

    low: int = 1
    high: int | None = None
    step: int = 1
    terms: Mapping[str, int] = field(default_factory=dict)
    also_one: bool = False  # 1 runs too, by broadcasting
    broadcasts: bool = False  # its rule comes from operands that must broadcast, so 1 against n may fit either way
    pinned: bool = False  # by the user
    is_state: bool = False  # the length of a cache, which starts at 0
    is_step: bool = False  # what a cache grows by in one run
    never_empty: bool = False
    # The greatest values that are cheap enough for any input, and for a few.
    usual: int = 8
    utmost: int = 8
    cramped_by: str | None = None  # the option that would allow more, where memory and not time sets `utmost`
    reason: str = "no constraint on it was found"

    @property
    def free(self) -> bool:
        return not self.terms and self.low != self.high

    def nearest(self, wanted: int) -> int:
        steps = max(0, -(-(wanted - self.low) // self.step))
        if self.high is not None:
            steps = min(steps, (self.high - self.low) // self.step)
        return self.low + steps * self.step

    def nth(self, count: int) -> int:
        """A least size above 1 is mostly a window or a patch, of which a few should fit."""
        return self.nearest(self.low + (self.step if self.step > 1 or self.pinned else max(self.low, 1)) * (count - 1))

    def __str__(self) -> str:
        if self.terms:
            parts = [name if factor == 1 else f"{factor}*{name}" for name, factor in self.terms.items()]
            return "= " + " + ".join(parts + ([str(self.low)] if self.low else [])).replace("+ -", "- ")
        if self.low == self.high:
            return f"= {self.low}"
        low = 0 if self.is_state else self.low
        span = f"{low} or more" if self.high is None else f"{low}..{self.high}"
        return span if self.step == 1 else f"{span}, in steps of {self.step}"


class Room(NamedTuple):
    """In bytes."""

    inputs: float = 256e6  # for one set of them, and for any one tensor
    run: float = math.inf  # for one comparison of the whole graphs

    def holds(self, trace: Trace, smallest: Trace | None = None) -> bool:
        """A model whose `smallest` run has a large tensor may still grow a little."""
        most = max(self.inputs, 3 * smallest.largest_bytes if smallest else 0)
        return trace.input_bytes <= self.inputs and trace.largest_bytes <= most and trace.peak_bytes <= self.run


class Feedback(NamedTuple):
    """A state: what one run gives as this output, the next takes as this input."""

    output: str
    input: str
    reason: str


class Alternatives(NamedTuple):
    sizes: Mapping[str, int]  # at least one of these dimensions must have this size
    reason: str


@dataclass(frozen=True)
class Domain:
    ports: tuple[Port, ...]
    sizes: Mapping[str, Size]
    values: Mapping[str, Values]
    defaults: Mapping[str, Array] = field(default_factory=dict)
    samples: tuple[Feeds, ...] = ()
    room: Room = Room()  # noqa: RUF009 (a tuple)
    work: float = 0  # multiply-adds in an ordinary run
    unsolved: str | None = None  # the demand that the analysis could not meet
    least_bytes: float = 0  # for the smallest comparison, and for the largest that is planned
    most_bytes: float = 0
    feedbacks: tuple[Feedback, ...] = ()
    alternatives: tuple[Alternatives, ...] = ()
    attention_masks: tuple[str, ...] = ()
    sample_names: tuple[str, ...] = ()  # their files, or their places in `inputs`
    sample_notes: tuple[str, ...] = ()  # where the samples are not just what the user gave

    @property
    def cache_flags(self) -> list[Port]:
        """A merged decoder has a flag that says whether to read its cache."""
        lone = (port for port in self.ports if port.dtype == bool and port.shape in ((), (1,)))
        return [port for port in lone if self.feedbacks and self.values[port.name].least < 0]

    @property
    def may_be_empty(self) -> set[tuple[str, int]]:
        """(input, axis) where 0 is an ordinary size: a cache's, or one that the model or the user asks for."""
        zeros = {0, *(name for name, size in self.sizes.items() if size.is_state or not (size.low or size.terms))}
        declared = {
            (port.name, axis) for port in self.ports for axis, dim in enumerate(port.shape or ()) if dim in zeros
        }
        shapes = (
            (name, np.shape(value))
            for sample in self.samples
            for name, value in sample.items()
            if hasattr(value, "shape")
        )
        return declared | {(name, axis) for name, shape in shapes for axis, size in enumerate(shape) if not size}

    def settled(self, point: Mapping[str, int], keep: Collection[str] = (), pick: int = 0) -> dict[str, int]:
        """`point` with one of each set of alternatives met, by a dimension that is not to `keep` if there is one."""
        full = dict(point)
        for sizes, _ in self.alternatives:
            if all(full[name] != size for name, size in sizes.items()):
                names = [name for name in sizes if name not in keep] or list(sizes)
                name = names[pick % len(names)]
                full = completed(full | {name: sizes[name]}, self.sizes)
        return full

    @property
    def premises(self) -> dict[str, Fact]:
        """What the interpreter may assume of the inputs."""
        return {
            port.name: fact._replace(
                interval=Interval(max(values.least, fact.interval.lo), min(values.most, fact.interval.hi)),
                whole=fact.whole or values.role is Role.MASK,
            )
            for port in self.ports
            if (values := self.values[port.name]).firm and (fact := fact_of(port.elem_type))
        }


def input_bytes(port: Port, point: Mapping[str, int]) -> int:
    return port.dtype.itemsize * math.prod(dim if isinstance(dim, int) else point[dim] for dim in port.shape or ())


def completed(point: Mapping[str, int], sizes: Mapping[str, Size]) -> dict[str, int]:
    """`point` with each dependent dimension worked out."""
    full = dict(point)
    for name, size in sizes.items():
        if size.terms:
            full[name] = max(0, size.low + sum(factor * full[term] for term, factor in size.terms.items()))
    return full
