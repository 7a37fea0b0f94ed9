"""How each operator rounds. docs/oracle.md gives the reasons."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from onnx import NodeProto, TensorProto

from equiv.graph.operators import COMPARES, MOVES_FIRST_OPERAND, SELECTS, names
from equiv.graph.walk import attribute
from equiv.ops.call import op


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


class Shake(Enum):
    """Which float operands are perturbed too, for error that arises inside the operator."""

    NONE = auto()
    FIRST = auto()
    COMPUTED = auto()
    ALL = auto()


@dataclass(frozen=True)
class Rule:
    magnitude: Magnitude
    shake: Shake = Shake.NONE


_EXACT = (
    MOVES_FIRST_OPERAND
    | SELECTS
    | COMPARES
    | names(
        "Constant ConstantOfShape Shape Size Cast CastLike Neg Abs Sign Round Floor Ceil IsNaN IsInf ArgMax ArgMin "
        "NonZero Hardmax EyeLike If Loop Scan SequenceMap SequenceEmpty SequenceLength OptionalHasElement "
        "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial Scatter TensorScatter "
        "com.microsoft.nchwc.ReorderInput com.microsoft.nchwc.ReorderOutput"
    )
)
_UNKNOWN = Rule(Magnitude.RESULT_OR_TYPICAL, Shake.COMPUTED)
_GROUPS = {
    Rule(Magnitude.OPERANDS): "Add Sub Sum Mean",
    Rule(Magnitude.RESULT): "Mul Div Sqrt Reciprocal LeakyRelu PRelu DequantizeLinear Range ReduceProd ReduceL1 "
    "ReduceL2 ReduceSumSquare",
    Rule(Magnitude.TERMS): "MatMul Gemm Conv ConvTranspose ReduceSum ReduceMean Einsum CumSum AveragePool "
    "GlobalAveragePool",
    Rule(Magnitude.RESULT, Shake.FIRST): "Exp Log Pow Tanh Erf Softmax Softsign Sin Cos Tan Asin Acos Atan Sinh Cosh "
    "Asinh Acosh Atanh Mod Shrink",
    Rule(Magnitude.RESULT_OR_ONE, Shake.FIRST): "Sigmoid Softplus Elu Selu Celu HardSigmoid LogSoftmax ReduceLogSum "
    "ReduceLogSumExp LSTM GRU RNN",
    Rule(
        Magnitude.RESULT_OR_INPUT, Shake.FIRST
    ): "Gelu Mish HardSwish Swish com.microsoft.Gelu com.microsoft.QuickGelu",
    Rule(Magnitude.RESULT_OR_TYPICAL, Shake.FIRST): "Resize Upsample",
    Rule(Magnitude.NONE, Shake.FIRST): "QuantizeLinear DynamicQuantizeLinear com.microsoft.QuantizeLinear",
    Rule(Magnitude.RESULT, Shake.ALL): "BatchNormalization",
}
_RULES = {name: rule for rule, group in _GROUPS.items() for name in group.split()}
HALF_PRECISION = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# (operator, output): positions, which carry no notion of "near".
INDEX_OUTPUTS = {("ArgMax", 0), ("ArgMin", 0), ("TopK", 1), ("NonZero", 0), ("MaxPool", 1), ("NonMaxSuppression", 0)}


def rule_for(node: NodeProto, powers_of_two: Collection[str], *, in_half: bool) -> Rule | None:
    name, operands = op(node), list(node.input)
    # Scaling by a power of two is exact, and noise there would hide a wrong tie or `>` against `>=`.
    factors = {"Mul": operands, "Div": operands[1:], "QuantizeLinear": operands[1:2]}.get(name, ())
    if any(factor in powers_of_two for factor in factors) or (
        name == "Add" and operands[0] == operands[1] and not in_half
    ):
        return Rule(Magnitude.UNDERFLOW)
    if name == "Cast" and attribute(node, "to") in HALF_PRECISION:
        return Rule(Magnitude.RESULT)  # the runtime may skip this rounding
    if name in _EXACT or (name.startswith("Scatter") and attribute(node, "reduction", b"none") == b"none"):
        return None
    if node.op_type.startswith(("QLinear", "QGemm")):  # they round between integers, by their float scales
        return Rule(Magnitude.RESULT, Shake.ALL)
    return _RULES.get(name, _UNKNOWN)
