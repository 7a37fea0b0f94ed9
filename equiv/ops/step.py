"""What an operator's `meaning` works with: one node on symbolic operands, and ways to state its results."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from onnx import NodeProto, TensorProto, helper

from equiv.ops.call import Call, op
from equiv.ops.cover import INTEGERS, NUMERIC
from equiv.ops.interval import REALS
from equiv.terms.integers import stays_whole
from equiv.terms.needs import Runs, Within, need_filled
from equiv.terms.polynomial import Size, at_least, product
from equiv.terms.sizes import Shape, unknown
from equiv.terms.table import Sizes, Table, Term, TermKind
from equiv.terms.undecided import Undecided, known, require
from equiv.terms.value import Value, constant, mapped

_MAX_RANK = 64  # NumPy's limit too
Meaning = Callable[["Step"], Value | Sequence[Value]]


class Context(Protocol):
    """The evaluation that a node is part of."""

    table: Table
    depth: int  # of loops around the node

    def ranged(self, call: Call, operands: Sequence[Value | None], *, finite: bool) -> Call: ...
    def standard(self, node: NodeProto, operands: Sequence[Value | None]) -> Sequence[Value]: ...
    def enter(self, step: "Step", attribute: str, inputs: Sequence[Value]) -> tuple[list[Value], list[Hashable]]: ...
    def stacked(self, step: "Step", name: str, value: Value) -> Value: ...


class Step:
    """A rule counts only if it has read each operand, and each attribute that is not at its default.

    So an attribute that a later opset adds cannot be overlooked.
    """

    def __init__(
        self, context: Context, call: Call, operands: Sequence[Value | None], attributes: dict[str, str]
    ) -> None:
        self.context, self.table, self.call, self.opset = context, context.table, call, call.opset
        self.operands, self.attributes = operands, attributes
        self.unread: set[int | str] = {*attributes, *(at for at, value in enumerate(operands) if value)}
        self.kernel = op(call.node)  # which runs it; a fused operator may use that of its main part
        self.reason: str | None = None  # for the report, where the rule has one of its own
        self.is_uncovered = False

    @property
    def label(self) -> Hashable:
        """With the operands' terms, it determines the results."""
        call, shapes = self.call, tuple(value and (value.dims,) for value in self.operands)
        version = call.formal.schema.since_version if call.formal else call.opset
        return op(call.node), version, tuple(self.attributes.items()), shapes, tuple(map(bool, call.node.output))

    @property
    def x(self) -> Value:
        return self[0]

    def __getitem__(self, slot: int) -> Value:
        return known(self.optional(slot))

    def optional(self, slot: int | str) -> Value | None:
        if isinstance(slot, str):
            names = self.call.formal.inputs if self.call.formal else ()
            slot = names.index(slot) if slot in names else len(self.operands)
        self.unread.discard(slot)
        return self.operands[slot] if slot < len(self.operands) else None

    def all(self) -> list[Value]:
        return [self[slot] for slot in range(len(self.operands))]

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return self.call.settings.get(name, default)

    def flag(self, name: str) -> bool:
        return bool(self.get(name, 0))

    def sizes(self, name: str | int) -> list[Size] | None:
        """A list of whole numbers, whether this opset makes it an operand or an attribute."""
        if (value := self.optional(name)) is None:
            return self.get(str(name))  # type: ignore[no-any-return]
        array = known(value.array)
        require(array.dtype.kind in "iO" and array.ndim <= 1)
        return array.reshape(-1).tolist()

    def ints(self, name: str | int) -> list[int] | None:
        sizes = self.sizes(name)
        require(all(isinstance(size, int) for size in sizes or ()))
        return sizes  # type: ignore[return-value]

    def shape_in(self, slot: int, *, inferring: bool = False) -> list[Size] | None:
        """None unless its sizes are known, and none may be negative. If `inferring`, some may be -1."""
        require(self[slot].rank == 1)
        sizes = None if self[slot].array is None else self.sizes(slot)
        return sizes if all(at_least(size) or (inferring and size == -1) for size in sizes or ()) else None

    def unknown_sizes(self, slot: int) -> list[None]:
        """One for each element of a shape."""
        (rank,) = self[slot].shape
        require(isinstance(rank, int) and rank <= _MAX_RANK)
        return [None] * rank  # type: ignore[operator]

    def ranged(self, *operands: Value, finite: bool) -> Call:
        """The node with the ranges of its operands, or of these: for all inputs, or for `finite` ones."""
        return self.context.ranged(self.call, operands or self.operands, finite=finite)

    def because(self, reason: str, value: Value) -> Value:
        self.reason = reason
        return value

    def standard(self, op_type: str, *operands: Value | None, outputs: int = 1, **attributes: Any) -> Sequence[Value]:
        """What a standard operator gives."""
        inputs, results = [f"x{at}" if value else "" for at, value in enumerate(operands)], map(str, range(outputs))
        return self.context.standard(helper.make_node(op_type, inputs, list(results), **attributes), operands)

    def of_sizes(self, function: Callable[..., Any], dtype: int = TensorProto.INT64) -> Value | None:
        """The function of each element, if the operands are small and some hold sizes, and if it can tell."""
        operands = self.all()
        if not any(isinstance(value.term.label, Sizes) for value in operands):
            return None
        with contextlib.suppress(Undecided):
            require(all(value.dtype in (TensorProto.INT64, TensorProto.BOOL) for value in operands))
            arrays = (known(value.array).astype(object) for value in operands)
            result = np.asarray(np.frompyfunc(function, len(operands), 1)(*arrays), object)
            require(all(self.table.fits(size, 63) for size in result.flat))
            return constant(self.table, result, dtype)
        return None

    def elementwise(self, definition: Callable[..., Value | None] | None = None, dtype: int = 0) -> Value:
        """A function of its operands' elements, the same in each opset, that runs on any that broadcast.

        The `definition` takes the operands, and is equal to it in exact arithmetic.
        """
        self.unread.difference_update(self.attributes)
        name, operands = op(self.call.node), self.all()
        schema, traits = known(self.call.formal).schema, [*self.attributes.items()]
        # Where it lacks a kernel, a runtime runs this version's function body, which may lose the sign of a zero.
        has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        function = (name, *traits, schema.since_version * has_body) if traits or has_body else name
        meant = None
        with contextlib.suppress(Undecided):
            meant = definition(*operands) if definition and (dtype or operands[0].dtype) in NUMERIC else None
        return mapped(function, *operands, dtype=dtype, definition=meant if meant and self._holds(meant) else None)

    def _holds(self, definition: Value) -> bool:
        """An integer kernel truncates where a definition divides, or takes a root."""
        if definition.dtype in INTEGERS:
            return stays_whole(definition.term, [value.term for value in self.operands if value])
        return definition.dtype in REALS

    def defined(self, definition: Value, result: int = 0) -> Value:
        """It is this in exact arithmetic, and needs no more than this does."""
        meant = definition.term if self._holds(definition) else None
        terms = [value.term for value in self.operands if value]
        term = self.table.term(
            TermKind.NODE, (self.label, result), terms, definition.dtype, definition.size, definition=meant
        )
        return Value(term, definition.shape)

    def opaque(
        self, *results: tuple[int, Sequence[Size | None] | None], runs: bool = False, inner: Sequence[Value] = ()
    ) -> list[Value]:
        """An unknown function of its operands and of the results of its `inner` graphs.

        Each result is given by its type and its shape, with None for what is not known. Unless it `runs` on any
        operands that meet the needs stated so far, the optimized graph may only apply it where the original does.
        """
        self.unread.clear()
        label = (self.label, self.context.depth, *(value.dims for value in inner)) if inner else self.label
        terms = [value.term for value in (*self.operands, *inner) if value]
        call, values = self.table.term(TermKind.NODE, label, terms, 0, None), []
        self.table.needs += [] if runs else [Runs(call)]
        for at, (dtype, dims) in enumerate(results):
            shape = None if dims is None else _completed(dims, ("result", call.serial, at))
            values.append(Value(self.table.term(TermKind.NODE, ("result", at), [call], dtype, _size(shape)), shape))
        return values

    def shaped(self, dims: Sequence[Size | None], dtype: int = 0, *, runs: bool = False) -> Value:
        return self.opaque((dtype or self.x.dtype, dims), runs=runs)[0]

    def variable(self, slot: Hashable, dtype: int, dims: Sequence[Size | None] | None) -> Value:
        """An input of a subgraph that runs many times."""
        key = self.context.depth, slot
        shape = None if dims is None else _completed(dims, key)
        return Value(self.table.term(TermKind.GIVEN, (key, shape), (), dtype, _size(shape)), shape)

    def enter(self, attribute: str, inputs: Sequence[Value] = ()) -> tuple[list[Value], list[Hashable]]:
        """A subgraph's results, and what it needs if it runs."""
        return self.context.enter(self, attribute, inputs)

    def need_filled(self, *sizes: Size, what: Hashable = "axis") -> None:
        """The rule does not cover a run in which one of these is 0."""
        modes = self.call.settings.get("auto_pad", "NOTSET"), self.call.settings.get("ceil_mode", 0)
        need_filled(self.table, (self.kernel, self.x.dtype, what, modes), *sizes)

    def need_within(self, decider: Term, case: Hashable, needs: Sequence[Hashable]) -> None:
        self.table.needs += (Within(decider, case, need) for need in needs)


def _completed(dims: Sequence[Size | None], key: Hashable) -> Shape:
    return tuple(unknown((key, axis)) if size is None else size for axis, size in enumerate(dims))


def _size(shape: Shape | None) -> Size | None:
    return None if shape is None else product(shape)
