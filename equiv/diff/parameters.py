"""The constants and attributes that a change moved, added or dropped."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from equiv.diff.changes import Change, Diff
from equiv.graph.hashes import digest, tensor_digest
from equiv.graph.walk import all_nodes
from equiv.ops.call import op
from equiv.ops.fact import UNKNOWN
from equiv.text import counted
from equiv.tolerance import Array, epsilon, is_float, is_integer, widened

# A constant that was folded, or stored in another type, is off by a few roundings.
_ROUNDINGS = 4
MAGNITUDES = ", by up to "  # what follows tells much of a weight
_SMALL = 16  # elements; so few can be shown in full, and say little about which constant became which


@dataclass(frozen=True, eq=False)
class Parameter:
    node: NodeProto
    slot: int | None  # None for an attribute
    name: str
    read: Callable[[], Array]
    shape: tuple[int, ...]
    number: str

    @property
    def is_weight(self) -> bool:
        return math.prod(self.shape) > _SMALL

    @property
    def place(self) -> object:
        return op(self.node), self.name if self.slot is None else self.slot


@dataclass(frozen=True, eq=False)
class Moved:
    old: Parameter | None
    new: Parameter | None

    @property
    def stayed(self) -> bool:
        """Whether the operator is the same on both sides."""
        return self.old is not None and self.new is not None and self.old.place == self.new.place

    @property
    def some(self) -> Parameter:
        return cast(Parameter, self.old or self.new)

    @property
    def sizes(self) -> set[int]:
        """Its values, if it is one whole number."""
        values = (p.read() for p in (self.old, self.new) if p and math.prod(p.shape) == 1)
        return {abs(int(value.item())) for value in values if is_integer(value.dtype)}

    @property
    def is_rounding(self) -> bool:
        return (elements := self.elements()) is not None and not elements.any()

    def elements(self) -> Array | None:
        """Where the two differ by more than rounding; None if they cannot be lined up."""
        if self.old is None or self.new is None or self.old.shape != self.new.shape:
            return None
        a, b = self.old.read(), self.new.read()
        if not (is_float(a.dtype) and is_float(b.dtype)):
            return np.asarray(a != b)
        rtol = _ROUNDINGS * max(epsilon(a.dtype), epsilon(b.dtype))
        return np.asarray(~np.isclose(widened(a), widened(b), rtol, 0, equal_nan=True))

    def __str__(self) -> str:
        name = f"{op(self.some.node)} {self.some.name}"
        if self.old is None or self.new is None or self.old.shape != self.new.shape or math.prod(self.old.shape) <= 4:
            return f"{name}: {_shown(self.old)} → {_shown(self.new)}"
        a, b = self.old.read(), self.new.read()
        first = [int(at) for at in np.unravel_index(np.argmax(a != b), a.shape)]
        text = f"{name}: {np.count_nonzero(a != b):,} of {counted(a.size, 'element')} changed from {first} on"
        if "O" in (a.dtype.kind, b.dtype.kind):
            return text
        with np.errstate(all="ignore"):
            largest = np.nanmax(abs(widened(a) - widened(b)), initial=0)
        return f"{text}{MAGNITUDES}{largest:.3g} (the largest was {np.nanmax(abs(widened(a)), initial=0):.3g})"


def _shown(parameter: Parameter | None) -> str:
    if parameter is None or parameter.is_weight:
        return "none" if parameter is None else f"{list(parameter.shape)} elements"
    values = ", ".join(map(repr if parameter.read().dtype.kind == "O" else str, parameter.read().flat))
    return f"[{values}]" if parameter.shape else values


def parameters(diff: Diff, side: int, nodes: Iterable[NodeProto]) -> Iterator[Parameter]:
    graph = diff.graphs[side]
    for node in (node for node in all_nodes(nodes) if op(node) != "Constant"):
        for slot, name in enumerate(node.input):
            if name in graph.constants or (
                name not in graph.dynamic and graph.facts.get(name, UNKNOWN).raw is not None
            ):
                read = cast(Callable[[], Array], partial(graph.array, name))
                number = (
                    diff.numbers[side][name]
                    if name in graph.constants
                    else tensor_digest(numpy_helper.from_array(read()))
                )
                yield Parameter(node, slot, name, read, graph.facts[name].shape, number)
        for name, value in graph.call(node).settings.items():
            array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
            array = array.astype({"U": object, "f": np.float32}.get(array.dtype.kind, array.dtype))
            if isinstance(value, TensorProto | str | int | float | list):
                yield Parameter(node, None, name, partial(np.asarray, array), array.shape, digest(name, array.tolist()))


def moved(diff: Diff, change: Change) -> list[Moved]:
    """What only one side has, paired by its place, or failing that by its shape."""
    old, new = (list(parameters(diff, side, nodes)) for side, nodes in enumerate((change.before, change.after)))
    found = []
    for key, differs in (
        (lambda p: (p.place, p.number), False),
        (lambda p: (p.place, p.shape), True),
        (lambda p: p.place, True),
        (lambda p: p.number, False),
        (lambda p: p.shape if p.is_weight else p, True),
    ):
        waiting = defaultdict(deque)  # type: ignore[var-annotated]
        for parameter in new:
            waiting[key(parameter)].append(parameter)
        pairs = {parameter: waiting[key(parameter)].popleft() for parameter in old if waiting[key(parameter)]}
        found += [Moved(*pair) for pair in pairs.items() if differs]
        old, new = [p for p in old if p not in pairs], [p for rest in waiting.values() for p in rest]
    return [*found, *(Moved(p, None) for p in old), *(Moved(None, p) for p in new)]
