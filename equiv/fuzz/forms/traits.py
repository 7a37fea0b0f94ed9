"""What can be said of a form, in words. Traits choose the forms that are worth trying, and make up a condition."""

from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from equiv.fuzz.forms.form import Parameter, RuleForm, Sizes
from equiv.fuzz.mutations.parameters import OPSETS
from equiv.ops import record_of
from equiv.ops.call import op, signature
from equiv.ops.demands import broadcasts
from equiv.ops.fact import Fact
from equiv.ops.interval import numpy_type
from equiv.ops.tensors import BOOL, FLOAT, FLOATS, UINT8
from equiv.text import counted

SPECIAL_VALUES = (0, 1, -1, 2)
_MOST_RELATED = 4  # operands; the pairs of more would outnumber all other traits
_MOST_SPELLED = 8  # entries of a list


class Facet(IntEnum):
    """Where two traits tell as much, that of the earlier facet makes the better condition."""

    TYPE = auto()
    SIZES = auto()
    RELATION = auto()
    BROADCAST = auto()
    PARAMETER = auto()
    OPERAND = auto()
    ERA = auto()  # an opset at which one of the operators changed its parameters
    # Each of these is worth one form, and not one beside each other trait.
    RANK = auto()
    OPSET = auto()
    VALUE = auto()


class Trait(NamedTuple):
    facet: Facet
    text: str  # a clause, or for a type or an opset a phrase such as "for bool"


EMPTY = Trait(Facet.RANK, "an input is empty")
_SIZES = {
    Sizes.NAMED: "dimensions are symbolic",
    Sizes.FIXED: "all sizes are fixed",
    Sizes.SHARED: "one dimension is symbolic",
    Sizes.APART: "symbolic dimensions have different names",
    Sizes.UNNAMED: "dimensions have no name",
    Sizes.MIXED: "a symbolic dimension meets a fixed one",
}


def traits_of(form: RuleForm) -> frozenset[Trait]:
    texts = {
        Facet.TYPE: _of_the_type(form.dtype),
        Facet.RELATION: _of_relations(form),
        Facet.BROADCAST: (text for at in range(len(form.sketch.nodes)) for text in _of_broadcasting(form, at)),
        Facet.PARAMETER: _of_parameters(form),
        Facet.OPERAND: (text for name, label in form.operands.items() for text in _of_data(label, form.facts[name])),
        Facet.SIZES: _of_sizes(form),
        Facet.ERA: _of_the_opset(form.sketch.opset, _eras(form)),
        Facet.RANK: _of_ranks(form),
        Facet.OPSET: [f"at opset {form.sketch.opset}", *_of_the_opset(form.sketch.opset, OPSETS[1:])],
        Facet.VALUE: _of_values(form),
    }
    return frozenset(Trait(facet, text) for facet, some in texts.items() for text in some)


def is_generic(form: RuleForm) -> bool:
    """Where a size is 1 or a constant is uniform, a wrong rule may well be right by accident."""
    facts = [form.facts[name] for name in form.operands]
    is_uniform = any(fact.raw is not None and len(np.unique(fact.data)) < 2 for fact in facts if fact.size > 1)
    is_special = any(fact.raw is not None and np.isin(fact.data, SPECIAL_VALUES).all() for fact in facts)
    is_small = any(min(fact.shape, default=2) < 2 for fact in facts) or all(not fact.rank for fact in facts)
    return not (is_uniform or is_special or is_small)


def _of_the_type(dtype: int) -> Iterator[str]:
    yield f"for {numpy_type(dtype)}"
    if dtype != BOOL:
        yield "for floating-point types" if dtype in FLOATS else "for integer types"
    if dtype not in (BOOL, UINT8):
        yield "for signed types"
    if dtype != FLOAT:
        yield "for types other than float32"


def _of_sizes(form: RuleForm) -> Iterator[str]:
    yield _SIZES[form.sizes]
    if form.sizes is not Sizes.FIXED:
        yield _SIZES[Sizes.NAMED]
    if form.sizes not in (Sizes.FIXED, Sizes.NAMED):
        yield f"axis {form.open_axis} is the symbolic one"
    if not form.has_one_name_for_a_size:
        yield "symbolic dimensions may be unequal at run time"


def _eras(form: RuleForm) -> list[int]:
    def parameters(opset: int) -> list[Any]:
        signatures = (signature(op(node), opset) for node in form.sketch.nodes)
        return [formal and (len(formal.inputs), formal.attributes, formal.defaults) for formal in signatures]

    return [opset for opset in OPSETS[1:] if parameters(opset) != parameters(opset - 1)]


def _of_the_opset(opset: int, thresholds: Sequence[int]) -> Iterator[str]:
    return (f"before opset {first}" if opset < first else f"from opset {first}" for first in thresholds)


def _of_ranks(form: RuleForm) -> Iterator[str]:
    for name, label in form.operands.items():
        rank = form.facts[name].rank
        yield f"{label} has rank {rank}"
        yield from (f"{label} has a rank above {lower}" for lower in range(rank))


def _of_relations(form: RuleForm) -> Iterator[str]:
    shapes = {label: form.facts[name].shape for name, label in list(form.operands.items())[:_MOST_RELATED]}
    may_differ = not form.has_one_name_for_a_size
    for (one, a), (other, b) in combinations(shapes.items(), 2):
        is_alike = _trimmed(a) == _trimmed(b) and not (may_differ and _trimmed(a))
        if is_alike:
            yield f"{one} and {other} have one shape, leading 1s aside"
        if is_alike and a == b:
            yield f"{one} and {other} have one shape"
        if len(a) == len(b):
            yield f"{one} and {other} have one rank"
    for (one, a), (other, b) in permutations(shapes.items(), 2):
        if len(a) > len(b):
            yield f"{one} has a higher rank than {other}"


def _of_broadcasting(form: RuleForm, index: int) -> Iterator[str]:
    node = form.sketch.nodes[index]
    if record_of(node).demand is not broadcasts or len(node.input) < 2:
        return
    result = form.facts[node.output[0]]
    for slot, name in enumerate(node.input):
        label, own = form.operands.get(name) or f"operand {slot + 1} of {form.cited(index)}", form.facts[name]
        may_grow = not form.has_one_name_for_a_size and own.size > 1
        if own.size < result.size or may_grow:
            yield f"{label} is broadcast"
        if own.shape != result.shape or may_grow:
            yield f"{label} lacks the shape of the result of {form.cited(index)}"


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape


def _of_data(label: str, fact: Fact) -> Iterator[str]:
    if fact.size == 1:
        yield f"{label} has one element"
    if 1 in fact.shape:
        yield f"{label} has a dimension of 1"
    if 0 in fact.shape:
        yield f"{label} is empty"
    if fact.rank > 1 and fact.shape[-1] == fact.shape[-2]:
        yield f"the last two dimensions of {label} are equal"
    if fact.raw is None or not fact.size:
        return
    yield f"{label} is a constant"
    if not np.isfinite(fact.data).all():
        yield f"{label} is infinite"
        return
    low, high = float(fact.data.min()), float(fact.data.max())
    if low >= 0:
        yield f"{label} is a finite constant with no negative element"
    if low > 0:
        yield f"{label} is a positive constant"
    if low == high:
        yield f"{label} is a constant with one value"
    if low == high and low in SPECIAL_VALUES:
        yield f"{label} is {low:g}"


def _of_values(form: RuleForm) -> Iterator[str]:
    for name in form.literals.intersection(form.sketch.constants):
        yield f"a number of the pattern is held in a tensor of rank {form.facts[name].rank}"
    for entry in form.parameters:
        if isinstance(entry.value, int | float) or (_is_a_list(entry.value) and len(entry.value) <= _MOST_SPELLED):
            yield f"{entry.label} is {entry.value}"
    for name, label in form.operands.items():
        fact = form.facts[name]
        if fact.raw is not None and fact.size and (fact.data == fact.data.flat[0]).all():
            yield f"{label} is {float(fact.data.flat[0]):g}"


def _of_parameters(form: RuleForm) -> Iterator[str]:
    for entry in form.parameters:
        if form.fed and form.fed == form.holder(entry):
            yield f"{entry.label} is an input"
    for index, node in enumerate(form.sketch.nodes):
        formal = signature(op(node), form.sketch.opset)
        if formal and formal.schema.max_input > len(formal.inputs):
            yield f"{form.cited(index)} has {counted(len(node.input), 'operand')}"
    for entry in form.parameters:
        if entry.is_given:
            yield f"{entry.label} is given"
        yield from (f"{entry.label} {predicate}" for predicate in _predicates(entry, form))
    for one, other in combinations(form.parameters, 2):
        if one.name != other.name or one.value is None or not (one.is_given or other.is_given):
            continue
        if one.value == other.value:
            yield f"{one.label} equals {other.label}"
        if one.name == "perm" and np.argsort(one.value).tolist() == other.value:
            yield f"{one.label} undoes {other.label}"


def _predicates(entry: Parameter, form: RuleForm) -> Iterator[str]:
    value, node = entry.value, form.sketch.nodes[entry.at]
    operand = form.facts[node.input[0]]
    if entry.name == "perm":
        yield from _of_a_permutation(value or list(reversed(range(operand.rank))))
    elif entry.name == "to":
        yield from _of_a_cast(operand.dtype, value)
    elif entry.name in ("axis", "axes") and value is not None:
        rank = max(operand.rank, form.facts[node.output[0]].rank)
        yield from _of_axes(np.ravel(value).tolist(), rank)
    elif isinstance(value, str) or (isinstance(value, int | float) and value in (0, 1)):
        yield f"is {value!r}" if isinstance(value, str) else f"is {value:g}"
    elif isinstance(value, float) and (formal := signature(op(node), form.sketch.opset)):
        default = formal.defaults.get(entry.name, value)
        if value != default:
            yield "is below its default" if value < default else "is above its default"
    elif _is_a_list(value):
        yield from _of_a_list(value, form)


def _is_a_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, int | float) for item in value)


def _of_a_permutation(perm: list[int]) -> Iterator[str]:
    axes = sorted(perm)
    if [perm[axis] for axis in perm] == axes:
        yield "is its own inverse"
    if perm == axes:
        yield "moves nothing"
    if perm[-1:] == axes[-1:]:
        yield "keeps the last axis"
    if perm[:1] == axes[:1]:
        yield "keeps the first axis"
    if len(perm) > 1 and perm == [*axes[:-2], axes[-1], axes[-2]]:
        yield "swaps just the last two axes"


def _of_a_cast(source: int, target: int) -> Iterator[str]:
    yield f"is {numpy_type(target)}"
    if target in FLOATS:
        yield "is a floating-point type"
    if target == source:
        yield "is its operand's type"
    if np.can_cast(numpy_type(source), numpy_type(target)):
        yield "holds every value of its operand's type"


def _of_axes(axes: list[int], rank: int) -> Iterator[str]:
    counted = [axis % max(rank, 1) for axis in axes]
    if any(axis < 0 for axis in axes):
        yield "counts from the end"
    if counted == [rank - 1]:
        yield "is the last axis"
    if counted == [0]:
        yield "is the first axis"
    if len(counted) > 1:
        yield "names several axes"
    if len(counted) == rank:
        yield "names every axis"
    if counted != sorted(counted):
        yield "is out of order"
    if not counted:
        yield "is empty"


def _of_a_list(numbers: list[float], form: RuleForm) -> Iterator[str]:
    if any(number < 0 for number in numbers):
        yield "holds a negative number"
    for number in (0, 1):
        if number in numbers:
            yield f"holds a {number}"
        if set(numbers) <= {number}:
            yield f"is all {number}s"
    ranks = [form.facts[name].rank for name in form.operands]
    if len(numbers) > max(ranks, default=len(numbers)):
        yield "is longer than the rank of each operand"
