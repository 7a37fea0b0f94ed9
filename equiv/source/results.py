"""Matches what a call returned to an export's outputs: by name where the names match, and otherwise in order."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from equiv.errors import EquivError
from equiv.graph.signature import Port
from equiv.source.caches import Slot, is_a_cache, slot_of, tensors_in


class Leaf(NamedTuple):
    name: str
    value: Any
    slot: Slot | None = None

    @property
    def port(self) -> str:
        """Its name where no export gives it one."""
        if self.slot is None:
            return f"result {self.name}"
        return f"present.{self.slot.layer}.{'encoder.' * self.slot.is_cross}{'value' if self.slot.is_value else 'key'}"


def leaves_of(value: Any, name: str = "") -> Iterator[Leaf]:
    if is_a_cache(value):
        yield from (Leaf(name, tensor, slot) for slot, tensor in tensors_in(value))
    elif isinstance(value, Mapping):
        yield from (
            leaf for key, item in value.items() for leaf in leaves_of(item, f"{name}_{key}" if name else str(key))
        )
    elif dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        yield from leaves_of(value._asdict() if hasattr(value, "_asdict") else vars(value), name)
    elif isinstance(value, list | tuple):
        yield from leaves_of(dict(enumerate(value)), name or "output")
    elif value is not None:
        yield Leaf(name or "output", value)


def matched(returned: Any, ports: Sequence[Port]) -> dict[str, Any]:
    leaves = list(leaves_of(returned))
    by_slot = {leaf.slot: leaf.value for leaf in leaves if leaf.slot}
    cached = {port.name: by_slot[slot] for port in ports if (slot := slot_of(port.name)) in by_slot}
    names = [port.name for port in ports if port.name not in cached]
    plain = [leaf for leaf in leaves if not leaf.slot]
    by_name = {name: leaf.value for leaf in plain for name in (leaf.name, leaf.port)}
    if all(name in by_name for name in names) and (isinstance(returned, Mapping) or len(names) == len(plain)):
        return cached | {name: by_name[name] for name in names}
    # An export may have been made without a cache, and leaves Python's own numbers out.
    for some in (plain if cached else leaves, plain, [leaf for leaf in plain if hasattr(leaf.value, "shape")]):
        if len(some) == len(names):
            return cached | {name: leaf.value for name, leaf in zip(names, some, strict=True)}
    raise EquivError(f"the reference returns {len(leaves)} tensors, and the model has {len(ports)} outputs")
