"""Control flow, sequences, constants and random draws."""

from functools import partial

import numpy as np
from onnx import NodeProto

from equiv.ops.call import Call
from equiv.ops.demands import as_size, usually
from equiv.ops.families.reduction import keeps_sign
from equiv.ops.record import RARE, Generator, always, exact, from_infinity, moves, picks, unary
from equiv.ops.site import Site
from equiv.ops.tensors import ANY, FLOAT, FLOATS
from equiv.tolerance import Array

exact(
    "If",
    subgraphs={"then_branch": "the then side", "else_branch": "the else side"},
    deciders=(0,),
    branch_taken=lambda call: "then_branch" if call.x.data.item() else "else_branch",
    thresholds=always([(0, [True, False])]),
)
exact("Loop", subgraphs={"body": "the body"}, deciders=(0, 1), counts_to=0, accepts={0: as_size(0, 5, -1)})
exact("Scan SequenceMap Constant SequenceEmpty SequenceLength OptionalHasElement TensorScatter")

moves("Identity", Generator("copy", ANY, unary(), 5), fold=lambda call: call.x.data)
moves("Optional OptionalGetElement ConcatFromSequence", bounds=None)
picks("SplitToSequence", bounds=None, accepts={1: usually(1, 3, 0)})
picks("SequenceAt SequenceErase", bounds=None, accepts={1: usually(-1, 0, -4, 4)})
exact("SequenceInsert", accepts={2: usually(-1, 0, -4, 4)})
exact("SequenceConstruct Unique")


def _drops_repeatably(call: Call) -> bool:
    training = call.named.get("training_mode")
    may_train = training is not None and (not training.is_constant or call.get("training_mode"))
    is_repeatable = not may_train or "seed" in call.attributes
    return call.are_scalars("ratio", "training_mode") and 0 <= call.get("ratio", 0) < 1 and is_repeatable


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


_random = partial(exact, random=always(True))
_like = Generator("random", (FLOAT,), random_like, RARE, _draws_repeatably)
_random("RandomNormal", draws=_normal)
_random("RandomUniform", draws=_uniform)
_random("RandomNormalLike", _like, draws=_normal)
_random("RandomUniformLike", _like, draws=_uniform)
_random("Bernoulli", accepts={0: usually(0, 1, 0, 1)})
_random("Multinomial")
