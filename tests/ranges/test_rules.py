"""Every range rule against ONNX Runtime: operands drawn from their intervals give results within `bounded`'s."""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from equiv.graph.transfer import TYPE_NAMES, bounded
from equiv.ops import RECORDS, tensors
from equiv.ops.call import Call, attempt, signature
from equiv.ops.dice import Dice
from equiv.ops.fact import fact_of, fact_of_array
from equiv.ops.interval import REALS, Interval, float_limits, numpy_type, of_type
from equiv.ops.record import Generator, always, never, ranks, unary
from equiv.ops.site import Site

RULED = sorted(name for name, record in RECORDS.items() if record.bounds or record.makes_nan or record.drops_nan)
# NumPy cannot feed bfloat16, for which the CPU provider has next to no arithmetic.
TYPES = (*tensors.ANY, TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64)
OPSETS = (7, 10, 11, 13, 17, 18, 21, 21, 22, 23, 24)
COEFFICIENTS = (0.0, -1.0, 0.5, 1e-42, 1e-30, 3e38, math.inf, -math.inf, math.nan)
CRASH_ON_NOTHING = ("Einsum", "InstanceNormalization")  # ONNX Runtime dies on some empty operands
REFUSED = tuple(
    getattr(ort.capi.onnxruntime_pybind11_state, name)
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")
)


def _reverse(site):
    return site.node(site.x, sequence_lens=[site.dice.between(0, site.shape[0]) for _ in range(site.shape[1])])


#: For the operators that `fuzz` does not make.
BUILDERS = {
    "GlobalLpPool": Generator("", tensors.SINGLES, unary(p=(1, 2, 3)), ranks=ranks(3, 4)),
    "ReverseSequence": Generator("", tensors.ANY, _reverse, structural=(1,), ranks=ranks(2, 3)),
    "Scatter": RECORDS["ScatterElements"].generator,
    "Swish": Generator("", tensors.SINGLES, unary(alpha=(1.0, 0.5))),
}


class Draft:
    """A graph of one node, for an operator's builder."""

    is_conventional = False

    def __init__(self, opset):
        self.opset, self.facts, self._numbers = opset, {}, count()

    def fresh_name(self):
        return f"v{next(self._numbers)}"

    def add_input(self, dtype, dims):
        return self._add(fact_of(dtype, tuple(dims)))

    def add_constant(self, array):
        return self._add(fact_of_array(np.asarray(array)))

    def producer(self, name):
        return None

    def _add(self, fact):
        self.facts[name := self.fresh_name()] = fact
        return name


def some_call(rng, name, generator, dtype, is_tame):
    """A node that is well formed, so that it cannot crash the runtime; or None."""
    dice, draft = Dice(rng), Draft(rng.choice(OPSETS))
    shape = list(tensors.small_shape(dice, rng.choice([rank for rank in generator.ranks if rank < 5])))
    if shape and rng.random() < 0.5:  # 19 fills a vector register and leaves a tail
        shape[rng.choice((-1, -1, rng.randrange(len(shape))))] = rng.choice((0, 19, 19 if shape[1:] else 515))
    if signature(name, draft.opset) is None or (name in CRASH_ON_NOTHING and 0 in shape):
        return None
    if is_tame and math.prod(shape) > 100:  # a product of as many twos could overflow
        return None
    try:
        node = generator.build(Site(draft, dice, name, draft.add_input(dtype, shape), draft.facts))
    except (ArithmeticError, LookupError, ValueError):  # builders need not take empty tensors
        return None
    call = Call(node, [draft.facts.get(operand) for operand in node.input], draft.opset)
    if generator.rule and not attempt(generator.rule, call):
        return None
    for entry in node.attribute:
        if entry.type == entry.FLOAT and rng.random() < 0.4:
            entry.f = rng.choice(COEFFICIENTS[:3] if is_tame else COEFFICIENTS)
    return Call(node, call.inputs, draft.opset)


def session_for(call, free):
    facts = {name: fact for name, fact in zip(call.node.input, call.inputs, strict=True) if name}
    graph = helper.make_graph(
        [call.node],
        "g",
        [helper.make_value_info(name, facts[name].type_proto) for name in free],
        [helper.make_empty_tensor_value_info(name) for name in call.node.output],
        [numpy_helper.from_array(fact.data, name) for name, fact in facts.items() if name not in free],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", call.opset)])
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)


def landmarks(rng, dtype, is_tame):
    """Numbers of this type at which kernels go wrong. Tame ones are too near 1 to overflow."""
    if dtype not in REALS:
        room = of_type(dtype)
        far = () if is_tame else (room.lo, room.lo + 1, room.hi, room.hi - 1, room.hi // 2 + 1, 100, 2**24 + 1)
        return [number for number in (0, 1, 2, 3, -1, -2, *far) if room.lo <= number <= room.hi]
    eps, tiny, largest = float_limits(dtype)
    sizes = [0, 0.5, 1, 2, math.inf]
    if not is_tame:
        sizes += [tiny * eps, tiny, math.sqrt(tiny), 1 - eps, 1 + eps, math.sqrt(largest), largest / 2, largest]
        # Sigmoid and Tanh overshoot between 8 and 18.
        sizes += [rng.uniform(0, 1), rng.uniform(8, 18), rng.uniform(18, 120), largest ** rng.uniform(-1, 1)]
    return np.array([*sizes, *(-size for size in sizes)], numpy_type(dtype)).tolist()


def some_operand(rng, like, is_tame, divides):
    """A fact, and a tensor of which it is true."""
    numbers = landmarks(rng, like.dtype, is_tame)
    lo, hi = sorted(rng.choice(rng.choice((numbers, numbers, (min(numbers), 0, max(numbers))))) for _ in range(2))
    lo, hi = rng.choice(((lo, hi), (lo, hi), (lo, lo), (hi, hi), (lo, max(numbers)), (min(numbers), hi)))
    is_real = like.dtype in REALS
    nan, inf = is_real and rng.random() < 0.2, is_real and (lo == hi or rng.random() < 0.5)
    inside = [number for number in numbers if lo <= number <= hi and (inf or not is_tame or math.isfinite(number))]
    if divides and not is_real:  # these trap
        inside = [number for number in inside if number not in (0, -1)]
    if not inside:
        return some_operand(rng, like, is_tame, divides)
    ends = [min(inside), max(inside)]
    pool = rng.choice((inside, ends, [rng.choice(ends)], rng.choices(inside, k=2)))
    if is_real and not is_tame and lo < 20 and hi > -20 and rng.random() < 0.3:
        pool = [rng.uniform(max(lo, -20), min(hi, 20)) for _ in range(like.size + 1)]
    pool = rng.choice(([*pool, math.nan], [math.nan])) if nan else pool
    values = np.array(rng.choices(pool, k=like.size), numpy_type(like.dtype)).reshape(like.shape)
    fact = fact_of(like.dtype, rng.choice((like.shape, None)))
    return fact._replace(interval=Interval(lo, hi, nan, inf and is_tame), whole=is_whole(values)), values


def is_whole(values):
    return values.dtype.kind != "f" or not (np.floor(values) < values).any()


def breach(claim, values, is_tame):
    numbers, interval = values[values == values], claim.interval
    if numbers.size < values.size and not interval.nan:
        return "NaN"
    if numbers.size and not interval.lo <= numbers.min().item() <= numbers.max().item() <= interval.hi:
        return f"from {numbers.min()} to {numbers.max()}"
    if is_tame and values.itemsize > 2 and np.isinf(values).any() and not (interval.inf or interval.nan):
        return "Inf"
    return "a fraction" if claim.whole and not is_whole(values) else None


def trials(rng, name, generator, dtype, draws):
    """Runs one node on some operands. Yields for each run what it found wrong, or None."""
    is_tame = rng.random() < 0.3  # the claims made without `overflows`
    if (call := some_call(rng, name, generator, dtype, is_tame)) is None:
        return
    facts = dict(zip(call.node.input, call.inputs, strict=True))
    fixed = {operand for slot, operand in enumerate(call.node.input) if slot in generator.structural}
    if name == "DequantizeLinear":  # only `fuzz` needs its scale fixed
        fixed = set()
    free = [operand for operand, fact in facts.items() if operand and (operand not in fixed or fact.raw is None)]
    try:
        session = session_for(call, free)
    except REFUSED:
        return
    for _ in range(draws):
        divisors = call.node.input[1:] if name in ("Div", "Mod") else ()
        drawn = {operand: some_operand(rng, facts[operand], is_tame, operand in divisors) for operand in free}
        feeds = {operand: values for operand, (_, values) in drawn.items()}
        try:
            results = session.run(None, feeds)
        except REFUSED:
            continue
        known = [drawn[operand][0] if operand in drawn else facts[operand] for operand in call.node.input]
        asked = Call(call.node, known, call.opset)
        for index, values in enumerate(results):
            claim = bounded(asked, index, fact_of(helper.np_dtype_to_tensor_dtype(values.dtype)), overflows=not is_tame)
            found = breach(claim, values, is_tame)
            yield found and (
                f"result {index} holds {found}, claimed {claim.interval}: {helper.printable_node(call.node)} "
                f"at opset {call.opset} of {[fact.interval for fact in asked.operands]}, fed {feeds}"
            )


def check(name, rounds, draws=8, seed=0):
    generator = RECORDS[name].generator or BUILDERS.get(name)
    assert generator, f"{name} has a range rule, so it needs a generator or one of the BUILDERS"
    rng, runs = random.Random(f"{name} {seed}"), Counter()
    schema = signature(name, max(OPSETS)).schema
    allowed = {TYPE_NAMES.get(text) for formal in schema.inputs for text in formal.types}
    for dtype in [tensors.FLOAT, *TYPES]:
        wanted = runs[dtype] + rounds * draws
        for _ in range(rounds * (20 if dtype in generator.types else 2) * (dtype in allowed)):
            for found in trials(rng, name, generator, dtype, draws):
                assert not found, found
                runs[dtype] += 1
            if runs[dtype] >= wanted:
                break
    assert runs.total() >= rounds * draws, f"{name} was hardly run"


@pytest.mark.parametrize("name", RULED)
def test_results_stay_inside(name):
    check(name, rounds=1)


@pytest.mark.long
@pytest.mark.parametrize("name", RULED)
def test_results_stay_inside_at_length(name):
    check(name, rounds=25, draws=16, seed=1)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Tanh", {"bounds": always(Interval(-1, 1))}),
        ("Add", {"bounds": lambda call: call.range(0) + call.range(1)}),
        ("Softmax", {"makes_nan": never}),
        ("Mul", {"makes_nan": never}),
        ("MaxPool", {"drops_nan": False}),
        ("Div", {"keeps_whole": True}),
    ],
)
def test_a_planted_fault_is_found(name, fault, monkeypatch):
    monkeypatch.setitem(RECORDS, name, replace(RECORDS[name], **fault))
    with pytest.raises(AssertionError, match="claimed"):
        check(name, rounds=25, draws=16)


def test_a_rule_that_nothing_runs_is_found(monkeypatch):
    monkeypatch.setitem(RECORDS, "Tanh", replace(RECORDS["Tanh"], generator=None))
    with pytest.raises(AssertionError, match="needs a generator"):
        check("Tanh", rounds=1)
