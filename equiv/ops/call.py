"""A node as an operator's rules see it, whether its opset makes a parameter an input or an attribute."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, defs, helper

from equiv.ops.fact import UNKNOWN, Fact
from equiv.ops.interval import ANYTHING, ZERO, Interval, computed_in
from equiv.tolerance import Array

T = TypeVar("T")
MICROSOFT = "com.microsoft"


class Signature(NamedTuple):
    schema: defs.OpSchema
    inputs: tuple[str, ...]
    attributes: Mapping[str, int]
    optional_inputs: tuple[int, ...]
    defaults: Mapping[str, Any]


@cache
def signature(op_type: str, opset: int, domain: str = "") -> Signature | None:
    """Of one of ONNX's operators, or of one of ONNX Runtime's if `op_type` is its name as `op` spells it."""
    if op_type.startswith(f"{MICROSOFT}."):
        found = (schema for schema in _runtime_schemas() if f"{schema.domain}.{schema.name}" == op_type)
        return next((_described(schema, {}) for schema in found), None)
    if not defs.has(op_type, opset, domain):
        return None
    schema = defs.get_schema(op_type, opset, domain)
    defaults = {name: entry.default_value for name, entry in schema.attributes.items()}
    return _described(schema, {name: _value(entry) for name, entry in defaults.items() if entry.type})


def _described(schema: Any, defaults: Mapping[str, Any]) -> Signature:
    return Signature(
        schema,
        tuple(formal.name for formal in schema.inputs),
        {name: int(attribute.type) for name, attribute in sorted(schema.attributes.items())},
        tuple(slot for slot, formal in enumerate(schema.inputs) if formal.option.name == "Optional"),
        defaults,
    )


@cache
def _runtime_schemas() -> list[Any]:
    from onnxruntime.capi import onnxruntime_pybind11_state as native

    return [schema for schema in native.get_all_operator_schema() if not defs.has(schema.name, schema.domain)]


def is_the_runtimes(op_type: str, domain: str) -> bool:
    """Whether it is one of ONNX Runtime's own operators."""
    return f"{domain}.{op_type}".lstrip(".") in _runtime_defaults()


@cache
def _runtime_defaults() -> dict[str, dict[str, Any]]:
    """Of ONNX Runtime's own operators. Its optimizer spells them out, which is no change."""
    found: dict[str, dict[str, Any]] = {}
    for schema in _runtime_schemas():
        entries = {name: AttributeProto.FromString(entry._default_value) for name, entry in schema.attributes.items()}
        defaults = {name: _value(entry) for name, entry in entries.items() if entry.type}
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        found[name] = {} if name in found else defaults  # with several versions, none is assumed
    return found


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def versions(imports: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The opset of each domain. Of two imports of one domain, ONNX Runtime takes the last."""
    return {domain_of(domain): version for domain, version in imports}


def op(node: NodeProto) -> str:
    """The operator's name, with its domain unless that is the standard one."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def cite(node: NodeProto) -> str:
    return f"{op(node)} {node.name or next(filter(None, node.output), '')!r}"


def attribute_values(node: NodeProto) -> dict[str, Any]:
    return {entry.name: _value(entry) for entry in node.attribute}


def _value(entry: AttributeProto) -> Any:
    value = helper.get_attribute_value(entry)
    if entry.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Call:
    def __init__(self, node: NodeProto, inputs: Sequence[Fact | None], opset: int, dtype: int = 0) -> None:
        """`opset` is that of the node's domain, and `dtype` the type of its first result."""
        self.node, self.inputs, self.opset, self.dtype = node, inputs, opset, dtype
        self.formal = signature(node.op_type, opset, domain_of(node.domain))
        self.operands = [fact for fact in inputs if fact is not None]
        self.x = self.operands[0] if self.operands else UNKNOWN
        self.shape, self.rank = self.x.shape, self.x.rank
        self.overflows = False  # whether rules must follow what an overflow leads to

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attribute_values(self.node)

    @cached_property
    def named(self) -> dict[str, Fact]:
        names = self.formal.inputs if self.formal else ()
        return {name: fact for name, fact in zip(names, self.inputs, strict=False) if fact is not None}

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.formal.defaults if self.formal else _runtime_defaults().get(op(self.node), {})

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The attributes, with this opset's defaults for those left out."""
        return {**self.defaults, **self.attributes}

    def get(self, name: str, default: Any = None) -> Any:
        """A parameter's value. Raises ValueError if it is computed at run time."""
        return self.named[name].data.tolist() if name in self.named else self.settings.get(name, default)

    def operand(self, slot: int) -> Fact | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def data(self, slot: int, otherwise: float | None = None) -> Array:
        """An operand's value. Without `otherwise`, raises ValueError unless it is known."""
        fact = self.operand(slot) or UNKNOWN
        return np.array(otherwise) if fact.raw is None and otherwise is not None else fact.data

    def range(self, slot: int, omitted: Interval = ANYTHING) -> Interval:
        fact = self.operand(slot)
        return omitted if fact is None else fact.interval

    def ranges(self) -> list[Interval]:
        return [fact.interval for fact in self.operands]

    def infinities(self, slot: int) -> set[float]:
        """Those that an operand may hold."""
        interval = self.range(slot, ZERO)
        return interval.open_ends if self.overflows or interval.inf or interval.lo == interval.hi else set()

    def attribute_range(self, name: str, omitted: Interval) -> Interval:
        """A float attribute, which the kernel converts to the node's type."""
        number = self.attributes.get(name)
        if number is None or math.isnan(number):
            return omitted if number is None else Interval(nan=True)
        exact = Interval(number, number, inf=math.isinf(number))
        return exact if self.dtype in (TensorProto.FLOAT, TensorProto.DOUBLE) else exact | self.rounded(exact)

    def rounded(self, exact: Interval) -> Interval:
        return computed_in(exact, self.dtype)

    def has_axis(self) -> bool:
        return bool(-self.rank <= self.get("axis") < self.rank)

    def are_axes(self, axes: Sequence[int], rank: int | None = None) -> bool:
        rank = self.rank if rank is None else rank
        return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)

    def are_scalars(self, *names: str) -> bool:
        return all(self.named[name].shape == () for name in names if name in self.named)


def attempt(rule: Callable[..., T] | None, call: Call, *arguments: Any) -> T | None:
    """None if there is no rule, or if it trips over a malformed node or over a value that is not known."""
    try:
        with np.errstate(all="ignore"):
            return rule(call, *arguments) if rule else None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None
