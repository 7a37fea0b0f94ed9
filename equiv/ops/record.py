"""The form of the record that holds all that equiv knows of one operator. Every field is optional."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import NodeProto

from equiv.ops.call import Call, op
from equiv.ops.cover import Cover
from equiv.ops.demands import Demand, Dims, Extent, Values
from equiv.ops.fact import Fact
from equiv.ops.grid import Grid
from equiv.ops.interval import Interval
from equiv.ops.rounding import COARSE, EXACT, Rounding, Terms
from equiv.ops.site import Site
from equiv.ops.step import Meaning
from equiv.tolerance import Array

T = TypeVar("T")
Rule = Callable[[Call], T] | None
EVERY_SLOT = range(2**31)
MAX_RANK = 6
RARE, USUAL, COMMON = 1, 3, 8


@dataclass(frozen=True, eq=False)
class Generator:
    """How `fuzz` makes a node."""

    family: str
    # Types and ranks of the first input that ONNX Runtime's CPU provider runs.
    types: tuple[int, ...]
    build: Callable[[Site], NodeProto]
    weight: int = USUAL
    # What a node needs, beyond its demand and ONNX's inference, to run and to have a defined result.
    rule: Rule[object] = None
    # Input slots that hold shapes, axes or indices, where only some values are valid.
    structural: tuple[int, ...] = ()
    ranks: range = range(MAX_RANK + 1)
    usual_ranks: tuple[int, ...] = ()
    # Whether other values in those slots could exhaust memory or leave the result undefined.
    locked: bool = False
    takes_empty: bool = True
    # Of the results of an operator that ONNX cannot infer; None if the node would not run.
    shapes: Rule[Sequence[tuple[int, ...]] | None] = None
    name: str = ""

    @property
    def op_type(self) -> str:
        return self.name.rpartition(".")[2]

    def accepts(self, fact: Fact) -> bool:
        fits = fact.vague is None and fact.dtype in self.types and fact.rank in self.ranks
        return fits and (self.takes_empty or 0 not in fact.shape)


class Carried(NamedTuple):
    """A state that goes in at a slot and comes out as a result, longer along an axis if it is a cache."""

    slot: int
    axis: int | None
    result: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of attributes, where the schema leaves them to prose
    # The operands whose elements pass into the results unchanged, and whether it may leave some of them out.
    carries: Collection[int] = ()
    picks: bool = False
    measures: bool = False  # it reads only its operand's shape
    adds_up: bool = False  # so of a mask it counts the ones
    attends: bool = False  # it weighs positions against each other, so a mask may come before it
    adds_mask: int | None = None  # the operand that it adds to its scores
    handles_nan: Rule[bool] = None  # in its first operand, on purpose
    positions: tuple[int, ...] = ()  # the results that are indices, which have no notion of "near"
    orders: bool = False  # its first operand's elements, among which the specification gives a NaN no place
    steps: bool = False  # it lets a small change by only rarely
    gates: bool = False  # it works on each element alone, and may be flat over all that one is given
    contest: Rule[int] = None  # only the winners along an axis count: 1 if the greatest wins, and -1 if the least
    selective: bool = False  # a parameter of it may act only on rare operands
    # A label for each subgraph, and the operands that decide whether it runs.
    subgraphs: Mapping[str, str] = field(default_factory=dict)
    deciders: tuple[int, ...] = ()
    sized_by: tuple[int, ...] = ()  # the operands that may be floats or flags, and yet set a size or a position
    counts_to: int | None = None  # the operand up to which its subgraph's first input counts
    branch_taken: Rule[str] = None
    random: Rule[bool] = None
    draws: Callable[[Call, np.random.Generator, int], Array] | None = None

    # For the interpreter.
    like_first: bool = False  # its first result has the type and shape of its first operand; for ONNX's blind spots
    shapes: Rule[Sequence[Sequence[int]]] = None  # of its results, likewise; `typed_like` is the slot with their type
    typed_like: int = 0
    fold: Rule[Any] = None  # the first result's elements, where the operands' are known
    bounds: Rule[Interval] = None  # of the first result, and of all if it only carries
    # Out of operands that hold none. Without a rule it may, unless it carries. The rule must also cover infinities
    # at a pole, such as Log(0), that `bounds` does not mark.
    makes_nan: Rule[bool] = None
    drops_nan: bool = False  # and may then leave its bounds: ONNX Runtime's MaxPool gives -3.4e38
    keeps_whole: bool = False  # whole numbers in give whole numbers out
    terms: Rule[Terms] = None
    # What it costs beyond its terms: multiply-adds, and attention scores, which it holds without returning them.
    products: Rule[int] = None
    scores: Rule[int] = None

    # For the prover. Outside what its meaning covers, or where that declines, the operator is an unknown function.
    meaning: Meaning | None = None
    covers: Cover | None = None
    inferred: bool = False  # the runtime's results have the shapes that ONNX infers

    # For the oracle.
    rounding: Rounding | Callable[[Call], Rounding] = COARSE
    # On another runtime, if that may be coarser: one that builds Tanh from Exp has an absolute error near 0.
    rounding_elsewhere: Rounding | None = None
    overflows_early: bool = False  # from operands far below the root of the largest number
    grids: Rule[Sequence[Grid]] = None  # of the operands and the result that are quantized
    quantizes_inside: Rule[bool] = None  # its first operand, to bytes

    # For inputs. A lookup names the slots of a table and of its indices, and the table's axes.
    demand: Rule[Demand | None] = None
    accepts: Mapping[int, Values | Callable[[Call, Dims], Values | None]] = field(default_factory=dict)
    defined: Rule[Any] = None  # for which elements of the result the specification gives these operands a value
    lookups: Rule[Sequence[tuple[int, int, Sequence[int]]]] = None
    by_position: Rule[Sequence[tuple[int, int]]] = None  # the slots of a table and of the count of rows that it reads
    states: Rule[Sequence[Carried]] = None
    never_empty: Callable[[Call, Dims], Sequence[Extent]] | None = None
    one_of: Callable[[Call, Dims], Sequence[tuple[Extent, int]]] | None = None  # extents, of which one must be that

    # For aiming. The inverse gives the values of one operand that bring about the wanted results.
    thresholds: Rule[Sequence[tuple[int, Any]]] = None  # (slot, values) at which it changes its behaviour
    limits: Rule[Sequence[tuple[int, int | None, int]]] = None  # (slot, axis or None for its value, size) likewise
    inverse: Callable[[Call, int, Array], Any] | None = None
    affine: bool = False  # with a constant as its other operand

    generator: Generator | None = None


RECORDS: dict[str, Operator] = {}
_UNKNOWN = Operator(selective=True)


def record_of(node: NodeProto) -> Operator:
    return RECORDS.get(op(node), _UNKNOWN)


def define(names: str, generator: Generator | None = None, /, **traits: Any) -> None:
    """Registers a record for each of the space-separated `names`."""
    for name in names.split():
        assert name not in RECORDS, f"{name} has a record already"
        assert traits.get("covers") or not traits.get("meaning"), f"{name} does not say what its meaning covers"
        RECORDS[name] = Operator(generator=generator and replace(generator, name=name), **traits)


def carried(call: Call) -> Interval:
    return reduce(
        Interval.__or__, (call.range(at) for at in range(len(call.inputs)) if at in record_of(call.node).carries)
    )


# An operator whose results are elements of its first operand.
moves = partial(define, carries=(0,), rounding=EXACT, bounds=carried)
picks = partial(moves, picks=True)
exact = partial(define, rounding=EXACT)


def ranks(low: int, high: int = MAX_RANK) -> range:
    return range(low, high + 1)


def always(value: T) -> Callable[..., T]:
    return lambda *_: value


never = always(False)


def from_infinity(call: Call) -> bool:
    """For `makes_nan`, where finite operands never do."""
    return any(call.infinities(slot) for slot in range(len(call.inputs)))


def from_overflow(call: Call) -> bool:
    """For `makes_nan`, where an infinity can also arise halfway."""
    return call.overflows or from_infinity(call)


def from_cancelling(call: Call) -> bool:
    """For `makes_nan` of a sum, which needs infinities of both signs."""
    terms = [fact.interval for fact in call.operands if fact.dtype == call.x.dtype]
    return min(term.lo for term in terms) < 0 < max(term.hi for term in terms) and from_overflow(call)


def unchanged(call: Call, slot: int, wanted: Array) -> Array:
    """The inverse of an operator that gives back a value with which its operand is filled."""
    return wanted


def each(function: Callable[..., Any]) -> Callable[[Call], Any]:
    """A fold that hands NumPy the operands."""
    return lambda call: function(*(fact.data for fact in call.operands))


def unary(**options: Sequence[Any]) -> Callable[[Site], NodeProto]:
    """A builder for one input, with each attribute absent or one of its `options`."""

    def build(site: Site) -> NodeProto:
        attributes: dict[str, Any] = {name: site.dice.maybe(values, 0.6) for name, values in options.items()}
        return site.node(site.x, **attributes)

    return build
