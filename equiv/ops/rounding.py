"""How an operator rounds. docs/internals/oracle.md gives the reasons."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from equiv.ops.call import Call
from equiv.ops.fact import Fact


class Magnitude(Enum):
    """What the rounding error of a result y is proportional to."""

    NONE = auto()
    UNDERFLOW = auto()  # exact, unless the result is subnormal
    RESULT = auto()  # |y|
    OPERANDS = auto()  # |a| + |b| + ...
    TERMS = auto()  # the operator on |inputs|, plus |y| for every 32 terms summed
    RESULT_OR_ONE = auto()  # |y| + 1
    RESULT_OR_INPUT = auto()  # |y| + |x|
    RESULT_OR_TYPICAL = auto()  # |y| + mean |y|
    RESULT_OR_COORDINATE = auto()  # |y| + max |x|, times the longest axis: an interpolation rounds where it reads
    RESULT_OR_ZERO_POINT = auto()  # |y| + the most that a zero point of one byte stands for


class Shake(Enum):
    """Which float operands are perturbed too, for error that arises inside the operator."""

    NONE = auto()
    FIRST = auto()
    COMPUTED = auto()
    ALL = auto()


@dataclass(frozen=True)
class Rounding:
    magnitude: Magnitude
    shake: Shake = Shake.NONE


EXACT = Rounding(Magnitude.NONE)
ONCE = Rounding(Magnitude.RESULT)
SUMS = Rounding(Magnitude.TERMS)
# Kernels that approximate a function, with an error relative to the result or absolute.
RELATIVE = Rounding(Magnitude.RESULT, Shake.FIRST)
ABSOLUTE = Rounding(Magnitude.RESULT_OR_ONE, Shake.FIRST)
GATED = Rounding(Magnitude.RESULT_OR_INPUT, Shake.FIRST)
# Safe for any kernel, at the price of some sharpness.
COARSE = Rounding(Magnitude.RESULT_OR_TYPICAL, Shake.COMPUTED)


def unless_scaling_by_two(*slots: int, otherwise: Rounding = ONCE) -> Callable[[Call], Rounding]:
    """A power of two scales exactly, and noise there would hide a wrong tie, or `>` against `>=`."""

    def is_power(fact: Fact | None) -> bool:
        # Half precision may be computed in float32, and is then rounded all the same.
        wide = fact is not None and fact.is_constant and fact.dtype in (TensorProto.FLOAT, TensorProto.DOUBLE)
        return fact is not None and wide and bool((abs(np.frexp(fact.data)[0]) == 0.5).all())

    return lambda call: Rounding(Magnitude.UNDERFLOW) if any(is_power(call.operand(s)) for s in slots) else otherwise


class Terms(NamedTuple):
    """The terms summed for one element: an operand's size along an axis, or `across` all its other axes."""

    slot: int
    axis: int
    across: bool = False
