"""The forms that differ from a given one in a single respect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, permutations, product
from typing import Any

import numpy as np
from onnx import AttributeProto

from equiv.fuzz.forms.form import Parameter, RuleForm, Sizes
from equiv.fuzz.forms.traits import SPECIAL_VALUES
from equiv.fuzz.mutations.parameters import OPSETS, set_opset, with_parameter
from equiv.fuzz.mutations.registry import Edit
from equiv.fuzz.mutations.shapes import reshape_leaf, retype_leaves
from equiv.fuzz.nodes import with_slot
from equiv.fuzz.sketch import Input
from equiv.ops import tensors
from equiv.ops.call import op, signature
from equiv.ops.dice import Dice

_MOST_HINTED = 8  # numbers from the rule's code that each operand takes
_FLOAT_ATTRIBUTES = (0.0, 1.0, 0.5, 2.0, -1.0)
_EPSILONS = (1e-12, 1e-6, 1e-3, 0.5)  # those of BERT, Llama and Keras, and one that no rounding hides
_WORDS = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "approximate": ("none", "tanh"),
    "direction": ("LEFT", "RIGHT"),
    "reduction": ("none", "add", "mul", "max", "min"),
    "Pad.mode": ("constant", "reflect", "edge"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "Resize.mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "coordinate_transformation_mode": ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
}
_FLAGS = (
    "allowzero ceil_mode count_include_pad exclusive fmod keepdims largest noop_with_empty_axes reverse "
    "select_last_index transA transB transBatchA transBatchB upper"
)

Change = Callable[[Edit], None]


def variations(form: RuleForm, dice: Dice) -> Iterator[RuleForm]:
    plain = replace(form, sizes=Sizes.NAMED, open_axis=-1)
    yield from (plain, replace(plain, sizes=Sizes.FIXED))
    rank = max((form.facts[name].rank for name in form.operands), default=0)
    for sizes, axis in product((Sizes.SHARED, Sizes.APART, Sizes.UNNAMED, Sizes.MIXED), range(-rank, 0)):
        yield replace(form, sizes=sizes, open_axis=axis)
    yield from (replace(form, fed=name) for name in map(form.holder, form.parameters) if name)
    yield from _changed(replace(plain, sizes=Sizes.FIXED), _of_empty_axes(form), dice)
    yield from _changed(form, chain(_of_types(form), _of_operands(form, dice), _of_literals(form)), dice)
    yield from other_parameters(form, dice)
    yield from _changed(form, _of_opsets(form), dice)


def other_parameters(form: RuleForm, dice: Dice) -> Iterator[RuleForm]:
    return _changed(form, _of_parameters(form, dice), dice)


def _changed(form: RuleForm, changes: Iterable[Change], dice: Dice) -> Iterator[RuleForm]:
    return filter(None, (form.changed(change, dice) for change in changes))


def _of_empty_axes(form: RuleForm) -> Iterator[Change]:
    def empty(edit: Edit, size: int) -> None:
        for name in form.operands:
            reshape_leaf(edit, name, tuple(0 if own == size else own for own in form.facts[name].shape))

    sizes = {size for name in form.operands for size in form.facts[name].shape if size > 1}
    return (partial(empty, size=size) for size in sorted(sizes))


def _of_types(form: RuleForm) -> Iterator[Change]:
    return (partial(retype_leaves, old=form.dtype, new=dtype) for dtype in tensors.ANY)


def _of_opsets(form: RuleForm) -> Iterator[Change]:
    return (partial(set_opset, opset=opset) for opset in OPSETS if not form.sketch.trusted)


def _of_operands(form: RuleForm, dice: Dice) -> Iterator[Change]:
    for name in form.operands:
        dtype, shape = form.facts[name][:2]
        yield partial(_as_an_input, name=name)
        numbers = dict.fromkeys([*SPECIAL_VALUES, 0.5, *dice.hinted_numbers[:_MOST_HINTED]])
        arrays = [tensors.ordinary(dice, dtype, shape), tensors.positive(dice, dtype, shape)]
        for array in (*arrays, *(np.full(shape, number) for number in numbers)):
            yield partial(_as_a_constant, name=name, values=array)
        # Rules that read a constant mostly ask for a single number.
        for number in (*(numbers if shape else ()), -1.5, *([-np.inf] if dtype in tensors.FLOATS else [])):
            yield partial(_as_a_constant, name=name, values=np.array(number))


def _of_literals(form: RuleForm) -> Iterator[Change]:
    """A number in a pattern may also match a tensor that holds it, and that has axes."""
    for name in sorted(form.literals.intersection(form.sketch.constants)):
        if not form.facts[name].rank:
            yield from (partial(reshape_leaf, name=name, dims=(1,) * rank) for rank in (1, form.rank + 1))


def _as_an_input(edit: Edit, name: str) -> None:
    edit.sketch.constants.pop(name, None)
    edit.sketch.inputs[name] = Input(*edit.facts[name][:2])


def _as_a_constant(edit: Edit, name: str, values: Any) -> None:
    edit.sketch.inputs.pop(name, None)
    edit.sketch.set_constant(name, tensors.converted(values, edit.facts[name].dtype))


def _of_parameters(form: RuleForm, dice: Dice) -> Iterator[Change]:
    for entry in form.parameters:
        # A pattern may ask for one value in several nodes.
        twins = [other for other in form.parameters if (other.name, other.value) == (entry.name, entry.value)]
        for value in (None, *_values(entry, form), *_hinted_values(entry, form, dice)):
            yield partial(_set, entries=[entry], value=value)
            if len(twins) > 1 and twins[0] == entry:
                yield partial(_set, entries=twins, value=value)


def _values(entry: Parameter, form: RuleForm) -> Sequence[Any]:
    """All that it can take, where those can be listed. The operators' generators propose the rest."""
    node = form.sketch.nodes[entry.at]
    rank = max(form.facts[node.input[0]].rank, form.facts[node.output[0]].rank)
    formal = signature(op(node), form.sketch.opset)
    if entry.name == "perm":
        return [list(perm) for perm in permutations(range(rank)) if perm]
    if entry.name in ("axis", "start", "end"):
        return range(-rank, rank + 1)
    if entry.name == "axes":
        subsets = [list(axes) for count in range(1, rank + 1) for axes in combinations(range(rank), count)]
        return [*subsets, *([axis - rank for axis in reversed(axes)] for axes in subsets)]
    if entry.name == "to":
        return tensors.ANY
    if entry.name in _FLAGS.split():
        return 0, 1
    if formal and formal.attributes.get(entry.name) == AttributeProto.FLOAT:
        return _EPSILONS if entry.name == "epsilon" else _FLOAT_ATTRIBUTES
    return _WORDS.get(f"{node.op_type}.{entry.name}") or _WORDS.get(entry.name, ())


def _hinted_values(entry: Parameter, form: RuleForm, dice: Dice) -> Iterator[Any]:
    """A rule that compares a parameter with a number goes wrong at that number, if anywhere."""
    is_a_bound = form.sketch.nodes[entry.at].op_type == "Slice" and entry.name in ("starts", "ends")
    for number in dice.hinted_numbers[-_MOST_HINTED:]:
        if isinstance(entry.value, float) and not form.holder(entry) and (number > 0 or entry.name != "epsilon"):
            yield number
        elif is_a_bound and number.is_integer() and abs(number) < 2**63:
            yield [int(number)] * len(entry.value)


def _set(edit: Edit, entries: Sequence[Parameter], value: Any) -> None:
    for entry in entries:
        node = edit.sketch.nodes[entry.at]
        formal = edit.formal(node)
        if entry.name in formal.attributes:
            edit.sketch.nodes[entry.at] = with_parameter(edit, node, entry.name, value)
            continue
        slot = formal.inputs.index(entry.name)
        if value is not None or slot in formal.optional_inputs:
            name = "" if value is None else edit.sketch.add_constant(np.array(value, np.int64))
            edit.sketch.nodes[entry.at] = with_slot(node, "input", slot, name)
