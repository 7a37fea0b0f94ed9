"""Matrix products."""

import numpy as np
from onnx import NodeProto

from equiv.fuzz import tensors
from equiv.fuzz.operators.table import COMMON, Call, operator, ranks
from equiv.fuzz.site import Site
from equiv.fuzz.tensors import FLOATS, WIDE

_SCALES = (1.0, 2.0, 0.5, -1.0, 0.0)


@operator("MatMul", "matmul", WIDE, ranks=ranks(1), usual_ranks=(2, 2, 3), weight=12, takes_empty=False)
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


def _multiplies_matrices(call: Call) -> bool:
    rows, inner = call.shape[:: -1 if call.get("transA") else 1]
    other_inner, columns = call.named["B"].shape[:: -1 if call.get("transB") else 1]
    bias = call.named["C"].shape if "C" in call.named else ()
    return inner == other_inner and np.broadcast_shapes(bias, (rows, columns)) == (rows, columns)


@operator("Gemm", "matmul", FLOATS, ranks=ranks(2, 2), weight=COMMON, rule=_multiplies_matrices, takes_empty=False)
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


def _sizes_agree(call: Call) -> bool:
    sizes: dict[str, int] = {}
    terms = call.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    for term, fact in zip(terms, call.operands, strict=True):
        for letter, size in zip(term, fact.shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                return False
    return all(terms)


@operator("Einsum", "matmul", WIDE, ranks=ranks(1, 4), weight=5, rule=_sizes_agree, takes_empty=False)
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
