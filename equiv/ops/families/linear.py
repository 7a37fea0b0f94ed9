"""Matrix products."""

import operator
from functools import partial, reduce

import numpy as np
from onnx import NodeProto

from equiv.ops import tensors
from equiv.ops.call import Call
from equiv.ops.cover import (
    FINITE,
    FLAG,
    INDEX_TYPES,
    NUMERIC,
    Slot,
    Such,
    covering,
    from_rank,
    of_rank,
    optional,
)
from equiv.ops.demands import MET, Demand, equal, fit_together
from equiv.ops.interval import REALS
from equiv.ops.record import COMMON, Generator, always, define, from_overflow, ranks
from equiv.ops.rounding import SUMS, Terms
from equiv.ops.site import Site
from equiv.ops.step import Step
from equiv.ops.tensors import FLOATS, WIDE
from equiv.terms.polynomial import Size
from equiv.terms.undecided import require
from equiv.terms.value import SUM, Value

_SCALES = (1.0, 2.0, 0.5, -1.0, 0.0)
_INNER = "its inner dimensions must agree"
product_of = partial(Generator, "matmul", takes_empty=False)
_sums_products = partial(define, rounding=SUMS, makes_nan=from_overflow, inferred=True)


def matmul(site: Site) -> NodeProto:
    dice = site.dice
    on_the_right = site.strays(0.3)
    inner = site.shape[-2 if on_the_right and site.rank > 1 else -1]
    outer = dice.pick((inner, tensors.small_size(dice), tensors.small_size(dice)))
    shape: tuple[int, ...] = (outer, inner) if on_the_right else (inner, outer)
    if site.strays(0.35):
        shape = dice.pick(((*(site.shape[:-2] or (2,)), *shape), (1, *shape), (inner,)))
    other = site.operand(shape, variable=0.4, special=0.15, reuse=0.1)
    return site.node(other, site.x) if on_the_right else site.node(site.x, other)


def multiplies(call: Call, right: int = 1) -> Demand:
    a, b = call.shape, call.operands[right].shape
    inner = equal(a[-1], b[max(-2, -len(b))], _INNER)
    return fit_together(a[:-2], b[:-2]) if inner.met else inner


def matrix_product(a: Value, b: Value) -> Value:
    """A vector counts as a row on the left and as a column on the right."""
    full = (a.reshaped((1, *a.shape)) if a.rank == 1 else a) @ (b.reshaped((*b.shape, 1)) if b.rank == 1 else b)
    *batch, rows, columns = full.shape
    return full.reshaped([*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


_sums_products(
    "MatMul",
    product_of(WIDE, matmul, 12, ranks=ranks(1), usual_ranks=(2, 2, 3)),
    meaning=lambda step: step.defined(matrix_product(step[0], step[1])),
    # ONNX Runtime's kernel for unsigned integers fails on an empty sum.
    covers=covering(from_rank(1, (*REALS, *INDEX_TYPES)), from_rank(1)),
    demand=multiplies,
    terms=always(Terms(0, -1)),
)


def _multiplies_matrices(call: Call) -> Demand:
    rows, inner = call.shape[:: -1 if call.get("transA") else 1]
    other_inner, columns = call.named["B"].shape[:: -1 if call.get("transB") else 1]
    if inner != other_inner:
        return equal(inner, other_inner, _INNER)
    bias = call.named["C"].shape if "C" in call.named else ()
    demand = fit_together((rows, columns), bias)
    grows = demand.met and np.broadcast_shapes(bias, (rows, columns)) != (rows, columns)
    return Demand(False, None, "its bias must not be larger than its product") if grows else demand


GENERAL_PRODUCTS = covering(
    of_rank(2, REALS),
    of_rank(2),
    optional(Slot(ranks=ranks(0, 2))),
    alpha=FINITE,
    beta=FINITE,
    transA=FLAG,
    transB=FLAG,
)


def general_product(step: Step) -> Value:
    a, b = (step[slot].swapped() if step.flag(name) else step[slot] for slot, name in enumerate(("transA", "transB")))
    result, bias, beta = (a @ b) * float(step.get("alpha", 1)), step.optional(2), float(step.get("beta", 1))
    if bias:
        for own, size in zip(reversed(bias.shape), reversed(result.shape), strict=False):
            require(own in (1, size))
    return result + bias * beta if bias else result


def gemm(site: Site) -> NodeProto:
    dice = site.dice
    flip_a, flip_b = site.flag(0.35), site.flag(0.45)
    size = tensors.small_size(dice)
    if site.strays(0.4):
        inner, columns = site.shape[:: -1 if flip_b else 1]
        result = (size, columns)
        operands = [site.operand((inner, size) if flip_a else (size, inner), variable=0.7, special=0.1), site.x]
    else:
        rows, inner = site.shape[:: -1 if flip_a else 1]
        result = (rows, size)
        operands = [site.x, site.weight((size, inner) if flip_b else (inner, size))]
    if site.opset < 11 or dice.chance(0.6):
        shape = tensors.broadcastable(dice, result, may_grow=False) if dice.chance(0.5) else result[1:]
        operands.append(site.operand(shape, variable=0.1, special=0.3))
    alpha, beta = dice.maybe(_SCALES[:-1], 0.3), dice.maybe(_SCALES, 0.3)
    return site.node(*operands, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)


_sums_products(
    "Gemm",
    product_of(FLOATS, gemm, COMMON, ranks=ranks(2, 2)),
    meaning=lambda step: step.defined(general_product(step)),
    covers=GENERAL_PRODUCTS,
    demand=_multiplies_matrices,
    terms=lambda call: Terms(0, 0 if call.get("transA") else -1),
)


def _sizes_agree(call: Call, may_broadcast: bool = True) -> Demand:
    sizes: dict[str, int] = {}
    terms = call.get("equation").replace(" ", "").partition("->")[0].split(",")
    for term, fact in zip(terms, call.operands, strict=True):
        for letter, size in zip(term, fact.shape, strict=True) if "." not in term else ():
            if (size != 1 or not may_broadcast) and sizes.setdefault(letter, size) != size:
                return equal(size, sizes[letter], f"index {letter} must have one size")
    return MET


def _is_plain_einsum(call: Call) -> bool:
    return all(fact.rank for fact in call.operands) and _sizes_agree(call, may_broadcast=False).met


def _is_explicit(equation: str) -> bool:
    """With its result spelled out, and with no ellipsis and no diagonal."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = (*given.split(","), result or "a")
    are_plain = all(term.isascii() and term.isalpha() and len(set(term)) == len(term) for term in terms)
    return bool(arrow) and are_plain and set(result) <= set(given)


def _contracted(step: Step) -> Value:
    given, _, result = step.get("equation").replace(" ", "").partition("->")
    terms, sizes = given.split(","), dict[str, Size]()
    letters, factors = list(dict.fromkeys(result + "".join(terms))), []
    for term, value in zip(terms, step.all(), strict=True):
        own = dict(zip(term, value.shape, strict=True))
        require(all(sizes.setdefault(letter, size) == size for letter, size in own.items()))
        ordered = value.transposed(term.index(letter) for letter in letters if letter in own)
        factors.append(ordered.reshaped(own.get(letter, 1) for letter in letters))
    step.need_filled(*(sizes[letter] for letter in letters))
    return step.defined(reduce(operator.mul, factors).reduced(SUM, range(len(result), len(letters)), keep=False))


def einsum(site: Site) -> NodeProto:
    """Starts from a matrix product or a copy, and strays from it a letter at a time."""
    dice = site.dice
    first = "bhij"[-site.rank :]
    sizes = {"k": tensors.small_size(dice), **dict(zip(first, site.shape, strict=True))}
    terms, result = [first], first
    if dice.chance(0.8):
        batch = "" if dice.chance(0.15) else first[:-2]
        last = dice.pick(list(sizes)) if dice.chance(0.25) else "k"
        terms.append(batch + dice.pick(("j" + last, last + "j")))
        result = "".join(dict.fromkeys(first[:-1] + last))
    if dice.chance(0.3):
        result = "".join(dice.sample(result, len(result) - dice.chance(0.4)))
    equation = ",".join(terms) + ("" if dice.chance(0.1) else f"->{result}")
    others = [site.operand(tuple(sizes[letter] for letter in term), variable=0.5, special=0.1) for term in terms[1:]]
    return site.node(site.x, *others, equation=equation)


_sums_products(
    "Einsum",
    product_of(WIDE, einsum, 5, _is_plain_einsum, ranks=ranks(1, 4)),
    demand=_sizes_agree,
    meaning=_contracted,
    covers=covering(from_rank(1, NUMERIC), further=from_rank(1), equation=Such(_is_explicit)),
    inferred=False,
)
