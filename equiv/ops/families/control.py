"""Control flow, sequences, constants and random draws."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
from onnx import NodeProto

from equiv.ops.call import Call
from equiv.ops.cover import (
    ANY_VALUE,
    COUNT,
    FINITE,
    LIST_OF_AXES,
    WHOLE,
    Cover,
    Slot,
    covering,
    optional,
)
from equiv.ops.demands import as_size, usually
from equiv.ops.families.logic import negated
from equiv.ops.families.reduction import keeps_sign
from equiv.ops.interval import REALS
from equiv.ops.record import RARE, Generator, always, exact, from_infinity, moves, picks, unary
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import ANY, BOOL, FLOAT, FLOATS, INT64
from equiv.terms.needs import need_equal
from equiv.terms.polynomial import Size
from equiv.terms.undecided import known, require
from equiv.terms.value import Value, chosen
from equiv.tolerance import Array


def _branched(step: Step) -> Sequence[Value]:
    condition, names = step.x, ["then_branch", "else_branch"]
    need_equal(step.table, condition.size, 1)
    while opposite := negated(condition):
        condition, names = opposite, names[::-1]
    if condition.fill is not None:
        results, needs = step.enter(names[not condition.fill])
        step.table.needs += needs
        step.reason = "its condition is constant"
        return results
    sides = [step.enter(name) for name in names]
    for case, (_, needs) in enumerate(sides):
        step.need_within(condition.term, case, needs)
    return [chosen(condition, a, b) for a, b in zip(sides[0][0], sides[1][0], strict=True)]


def _repeated(
    step: Step, initial: Sequence[Value], others: Callable[[list[Value]], list[Value]], first: int
) -> tuple[list[Value], list[Value], list[Hashable]]:
    """The variables that a body carries, and its results and needs on them.

    `others` puts them among its inputs, and its results carry them from `first` on. A variable keeps its first shape,
    or else its rank, as far as a turn of the body is seen to keep it.
    """
    guesses: list[Sequence[Size | None] | None] = [value.dims for value in initial]
    while True:
        variables = [
            step.variable(at, value.dtype, dims) for at, (value, dims) in enumerate(zip(initial, guesses, strict=True))
        ]
        results, needs = step.enter("body", others(variables))
        kept = [
            None
            if dims is None or end.dims is None or len(dims) != len(end.dims)
            else tuple(a if a == b else None for a, b in zip(dims, end.dims, strict=True))
            for dims, end in zip(guesses, results[first:], strict=False)
        ]
        if kept == guesses:
            return variables, results, needs
        guesses = list(kept)


def _finished(
    step: Step,
    initial: Sequence[Value],
    variables: Sequence[Value],
    results: Sequence[Value],
    needs: Sequence[Hashable],
) -> list[Value]:
    carried = [
        (
            value.dtype,
            variable.dims and [a if a == b else None for a, b in zip(value.shape, variable.dims, strict=True)],
        )
        for value, variable in zip(initial, variables, strict=True)
    ]
    first = len(results) - len(step.call.node.output) + len(carried)
    ends = zip(step.get("body").output[first:], results[first:], strict=True)
    stacked = [step.context.stacked(step, output.name, value) for output, value in ends]
    values = step.opaque(*carried, *((value.dtype, None) for value in stacked), inner=[*results[:first], *stacked])
    step.need_within(values[0].term.operands[0], "body", needs)
    return values


def _looped(step: Step) -> list[Value]:
    initial = [step[slot] for slot in range(2, len(step.operands))]
    # The runtime gives the first two the rank that the body declares.
    count, goes_on = (len(value.type.tensor_type.shape.dim) for value in step.get("body").input[:2])
    # But on later turns the second has whatever shape the body gave it.
    counters = [step.variable("turn", INT64, [1] * min(count, 1)), step.variable(("goes on", goes_on), BOOL, None)]
    return _finished(step, initial, *_repeated(step, initial, lambda variables: counters + variables, 1))


def _scanned(step: Step) -> list[Value]:
    count, operands = step.get("num_scan_inputs"), step.all()
    initial, slices = operands[:-count], []
    for at, (value, axis) in enumerate(zip(operands[-count:], step.get("scan_input_axes") or [0] * count, strict=True)):
        dims = value.dims and [size for own, size in enumerate(value.dims) if own != value.axis(axis)]
        slices.append(step.variable(len(initial) + at, value.dtype, dims))
    return _finished(step, initial, *_repeated(step, initial, lambda variables: variables + slices, 0))


exact(
    "If",
    meaning=_branched,
    covers=covering(Slot([BOOL])),
    subgraphs={"then_branch": "the then side", "else_branch": "the else side"},
    deciders=(0,),
    branch_taken=lambda call: "then_branch" if call.x.data.item() else "else_branch",
    thresholds=always([(0, [True, False])]),
)
exact(
    "Loop",
    meaning=_looped,
    covers=covering(optional(Slot([INT64])), optional(Slot([BOOL])), further=ANY_VALUE),
    subgraphs={"body": "the body"},
    deciders=(0, 1),
    counts_to=0,
    accepts={0: as_size(0, 5, -1)},
)
_SCAN_MODES = ("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions")
exact(
    "Scan",
    meaning=_scanned,
    covers=Cover([], ANY_VALUE, 9, {"num_scan_inputs": COUNT, **dict.fromkeys(_SCAN_MODES, LIST_OF_AXES)}),
)
exact("SequenceMap Constant SequenceEmpty SequenceLength OptionalHasElement TensorScatter")

moves(
    "Identity",
    Generator("copy", ANY, unary(), 5),
    fold=lambda call: call.x.data,
    meaning=lambda step: step.x,
    covers=covering(ANY_VALUE, since=1),
)
moves("Optional OptionalGetElement ConcatFromSequence", bounds=None)
picks("SplitToSequence", bounds=None, accepts={1: usually(1, 3, 0)})
picks("SequenceAt SequenceErase", bounds=None, accepts={1: usually(-1, 0, -4, 4)})
exact("SequenceInsert", accepts={2: usually(-1, 0, -4, 4)})
exact("SequenceConstruct")
exact("Unique", sized_by=(0,))


def _drops_repeatably(call: Call) -> bool:
    training = call.named.get("training_mode")
    may_train = training is not None and (not training.is_constant or call.get("training_mode"))
    is_repeatable = not may_train or "seed" in call.attributes
    return call.are_scalars("ratio", "training_mode") and 0 <= call.get("ratio", 0) < 1 and is_repeatable


def _not_dropped(step: Step) -> Value:
    """One that may train is a draw, and never gets here."""
    ratio = step.optional(1)
    require(ratio is None or (ratio.size == 1 and 0 <= known(ratio.fill) < 1))
    require(all(value.size == 1 for value in step.operands[2:] if value))
    step.unread.clear()
    return step.because("it changes nothing", step.x)


def dropout(site: Site) -> NodeProto:
    ratio = site.dice.maybe((0.0, 0.5, 0.0, 0.25), 0.7)
    training = site.dice.maybe((False, False, True), 0.3)
    return site.node(
        site.x,
        outputs=1 + site.dice.chance(0.25),
        ratio=None if ratio is None else np.array(ratio, np.float32),
        training_mode=None if training is None else np.array(training),
        seed=None if training is None else 1,
    )


picks(
    "Dropout",
    Generator("copy", FLOATS, dropout, 4, _drops_repeatably, (1, 2), locked=True),
    meaning=_not_dropped,
    covers=covering(
        Slot(REALS), optional(Slot(REALS, range(2))), optional(Slot([BOOL], range(2))), ratio=FINITE, seed=WHOLE
    ),
    like_first=True,
    bounds=keeps_sign,
    makes_nan=lambda call: call.operand(2) is not None and from_infinity(call),
    random=lambda call: call.operand(2) is not None and not (call.operands[-1].is_constant and not call.data(2)),
    accepts={1: usually(0, 0.9, 0, 0.999)},
)


def _draws_repeatably(call: Call) -> bool:
    # Without a seed, the numbers depend on the node's place in the graph. ONNX Runtime has no kernel from opset 22.
    return "seed" in call.attributes and call.opset < 22


def random_like(site: Site) -> NodeProto:
    return site.node(
        site.x, seed=site.dice.pick((1.0, 2.0)), high=site.dice.maybe((2.0,)), mean=site.dice.maybe((1.0,))
    )


def _normal(call: Call, numbers: np.random.Generator, count: int) -> Array:
    return np.asarray(numbers.normal(size=count) * call.get("scale") + call.get("mean"))


def _uniform(call: Call, numbers: np.random.Generator, count: int) -> Array:
    return np.asarray(call.get("low") + numbers.random(count) * (call.get("high") - call.get("low")))


_random = partial(exact, random=always(True), inferred=True)
_like = Generator("random", (FLOAT,), random_like, RARE, _draws_repeatably)
_random("RandomNormal", draws=_normal)
_random("RandomUniform", draws=_uniform)
_random("RandomNormalLike", _like, draws=_normal)
_random("RandomUniformLike", _like, draws=_uniform)
_random("Bernoulli", accepts={0: usually(0, 1, 0, 1)})
_random("Multinomial")
