"""Groups of operators that several analyses share."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each element of the output is an element of the first operand.
MOVES_FIRST_OPERAND = names(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Expand Tile Split Gather GatherElements GatherND "
    "DepthToSpace SpaceToDepth Compress ReverseSequence Pad Trilu Dropout Optional OptionalGetElement SequenceAt "
    "SplitToSequence ConcatFromSequence CenterCropPad"
)
# Each element of the output is an element of some operand.
SELECTS = names(
    "Concat Where Min Max Clip Relu ReduceMin ReduceMax MaxPool GlobalMaxPool TopK SequenceConstruct SequenceInsert "
    "SequenceErase Unique OneHot MaxUnpool ThresholdedRelu"
)
COMPARES = names("Equal Greater GreaterOrEqual Less LessOrEqual")
BROADCASTS = COMPARES | names(
    "Add Sub Mul Div Pow Mod Min Max Sum Mean And Or Xor Where PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor"
)
# The operands whose values set the size of the output.
SIZE_OPERANDS = {
    "Reshape": (1,),
    "Expand": (1,),
    "Tile": (1,),
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Upsample": (1,),
    "Pad": (1,),
    "OneHot": (1,),
    "Loop": (0,),
}
