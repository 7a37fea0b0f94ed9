"""Makes a model's whole feed from the tokens of one prompt, as its caller would for the first run."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from equiv.advice import Flag
from equiv.errors import EquivError
from equiv.graph.signature import Port
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import Example, expand, fits_in_memory, shape_of
from equiv.inputs.recipe import Recipe
from equiv.ops.demands import Role
from equiv.tolerance import Array, Feeds, is_integer


class _Part(Enum):
    TOKENS = auto()
    MASK = auto()
    TYPES = auto()
    POSITIONS = auto()
    LENGTH = auto()
    ZEROS = auto()  # an empty cache, and the flag that says to skip it


# Tokens, types and positions are all indices to the graph, so names come first. The first match counts.
_NAMES = {
    _Part.MASK: "mask",
    _Part.TYPES: "type|segment",
    _Part.POSITIONS: "(^|[^a-z])pos",
    _Part.LENGTH: "(^|[^a-z])len(gths?|s)?$",
    _Part.TOKENS: "input_ids|(^|[^a-z])tokens$|token_ids",
}
_MOST_TYPES = 16  # rows of a table of token types; tables of positions are longer


class TextFeeds:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._parts = _parts(domain)
        self._tokens = self._ports(_Part.TOKENS)
        if not self._tokens:
            listed = ", ".join(f"{port.name}: {port}" for port in domain.ports[:4])
            raise EquivError(f"prompts need an input of token ids, and the model takes {listed or 'no input'}")
        limits = [self._greatest(port) for port in self._tokens]
        limits += (domain.values[port.name].most + 1 for port in self._ports(_Part.POSITIONS))
        self.longest = int(min(limits)) if min(limits) < math.inf else None

    @property
    def generated(self) -> list[str]:
        """The inputs that follow neither from the prompt nor from its sizes."""
        rest = (port for port in self._domain.ports if port not in self._parts and not port.has_default)
        return [port.name for port in rest if self._domain.values[port.name].role is not Role.COUNT]

    def of(self, ids: Sequence[int], type_ids: Sequence[int], pad_id: int) -> Feeds:
        domain = self._domain
        for port in self._tokens:
            if max(ids) > (most := domain.values[port.name].most):
                raise EquivError(
                    f"it has token {max(ids)}, and {port.name!r} takes at most {most:.0f}; name the model's own "
                    f"tokenizer with {Flag.TOKENIZER}"
                )
        example = Example(Recipe(), self._point(len(ids)), tame=True)
        if not fits_in_memory(domain, example.point):
            raise EquivError(f"its inputs are over the limit of {domain.room.inputs / 1e6:g} MB ({Flag.MAX_INPUT_MB})")
        given = {}
        for port, part in self._parts.items():
            shape = shape_of(port, example, domain) if port.shape is not None else (1, len(ids))
            width = shape[-1] if shape else 1
            row: Array | int
            match part:
                case _Part.TOKENS:
                    row = _padded(ids, width, pad_id if pad_id <= domain.values[port.name].most else 0)
                case _Part.TYPES:
                    row = _padded(type_ids, width, 0)
                case _Part.POSITIONS:
                    row = _padded(range(len(ids)), width, 0)
                case _Part.MASK:
                    row = _padded(self._past(port, example) + [1] * len(ids), width, 0)
                case _Part.LENGTH:
                    row = len(ids)
                case _Part.ZEROS:
                    row = 0
            given[port.name] = np.broadcast_to(row, shape).astype(port.dtype, order="C")  # a fixed batch repeats it
        return expand(Example(example.recipe, example.point, tame=True, given=given), domain, {})

    def _ports(self, part: _Part) -> list[Port]:
        return [port for port in self._parts if self._parts[port] is part]

    def _greatest(self, port: Port) -> float:
        dim = port.shape[-1] if port.shape else None
        if not isinstance(dim, str):
            return dim or math.inf
        size = self._domain.sizes[dim]
        return size.nearest(size.high) if size.high else math.inf

    def _point(self, count: int) -> dict[str, int]:
        """The least sizes that hold this many tokens."""
        sizes = self._domain.sizes
        rows = (port for port, part in self._parts.items() if part not in (_Part.LENGTH, _Part.ZEROS))
        along = {port.shape[-1] for port in rows if port.shape}
        point = {
            name: size.nearest(count) if name in along else 0 if size.is_state and not size.never_empty else size.low
            for name, size in sizes.items()
        }
        return self._domain.settled(completed(point, sizes), [dim for dim in along if isinstance(dim, str)])

    def _past(self, mask: Port, example: Example) -> list[int]:
        """A cache that cannot be empty is masked, unless the mask's sum must count it."""
        dim, sizes = mask.shape[-1] if mask.shape else None, self._domain.sizes
        terms = sizes[dim].terms if isinstance(dim, str) else {}
        own = {port.shape[-1] for port in self._tokens if port.shape}
        length = sum(example.point[term] for term in terms if term not in own)
        return [int(bool(self._domain.values[mask.name].extents))] * length


def position_inputs(domain: Domain) -> set[str]:
    return {port.name for port, part in _parts(domain).items() if part is _Part.POSITIONS}


def _padded(values: Sequence[int], width: int, fill: int) -> Array:
    return np.array([*values[:width], *[fill] * (width - len(values))])


def _parts(domain: Domain) -> dict[Port, _Part]:
    ports = [port for port in domain.ports if not port.has_default and not port.wrappers]
    states = {entry.input for entry in domain.feedbacks} | {port.name for port in domain.cache_flags}
    lengths = {name for name, size in domain.sizes.items() if size.is_state}
    parts: dict[Port, _Part] = {}
    indices = []
    for port in ports:
        role, whole = domain.values[port.name].role, is_integer(port.dtype)
        named = next((part for part, name in _NAMES.items() if re.search(name, port.name, re.IGNORECASE)), None)
        is_a_row = port.shape is None or len(port.shape) in (1, 2)
        if role is Role.COUNT:
            continue
        if role is Role.MASK or (named is _Part.MASK and is_a_row):
            parts[port] = _Part.MASK
        elif port.name in states or (not whole and lengths.intersection(port.shape or ())):
            parts[port] = _Part.ZEROS
        elif whole and (role is Role.LENGTH or named is _Part.LENGTH):
            parts[port] = _Part.ZEROS if "past" in port.name.lower() else _Part.LENGTH
        elif whole and named and port.shape != ():
            parts[port] = named
        elif whole and is_a_row and role in (Role.INDEX, Role.FREE):
            indices.append(port)
    # Without a telling name, the largest table is the vocabulary.
    tables = {port: domain.values[port.name].most + 1 for port in indices}
    indices.sort(key=lambda port: (tables[port] == math.inf, -tables[port]))
    if indices and _Part.TOKENS not in parts.values():
        parts[indices.pop(0)] = _Part.TOKENS
    shapes = {port.shape for port, part in parts.items() if part is _Part.TOKENS}
    alike = (port for port in indices if port.shape in shapes and tables[port] < math.inf)
    return parts | {port: _Part.TYPES if tables[port] <= _MOST_TYPES else _Part.POSITIONS for port in alike}
