"""The table of operators. Importing a module registers its entries."""

from equiv.fuzz.operators import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    linear,
    normalization,
    quantization,
    reduction,
    sizing,
    spatial,
)
from equiv.fuzz.operators.table import TABLE, Call, Operator

__all__ = ["FOLLOWERS", "TABLE", "Call", "Operator"]

# The families and operators that tend to consume each family's results in real models, where fusions are written.
FOLLOWERS: dict[str, tuple[str, ...]] = {
    "activation": ("extremum", "search", "pool", "math", "Mul", "Mul", "Clip", "Relu"),
    "arithmetic": (
        "activation",
        "math",
        "matmul",
        "convolution",
        "reduction",
        "normalization",
        "softmax",
        "search",
        "Add",
        "Mul",
    ),
    "cast": ("arithmetic", "comparison", "selection", "Cast"),
    "comparison": ("Not", "logic", "Where", "cast"),
    "convolution": ("BatchNormalization", "Add", "Mul", "arithmetic", "activation", "Add"),
    "extremum": ("activation", "extremum"),
    "indexing": ("Unsqueeze", "reshaping", "joining", "arithmetic"),
    "joining": ("reshaping", "slicing", "indexing"),
    "logic": ("Where", "cast", "Not"),
    "math": ("search", "reduction", "arithmetic", "activation", "extremum", "math", "Pow"),
    "matmul": ("Add", "Add", "Mul", "arithmetic", "normalization", "activation", "transposition"),
    "measure": ("Gather", "Slice", "source", "cast", "reduction"),
    "normalization": ("activation", "arithmetic", "convolution"),
    "padding": ("Conv", "pool", "convolution", "pool", "slicing"),
    "pool": ("activation", "reshaping"),
    "quantization": ("reshaping", "matmul", "activation", "transposition", "quantization"),
    "reduction": ("Div", "Sub", "Unsqueeze", "Squeeze", "reshaping", "arithmetic", "math"),
    "repetition": ("arithmetic", "reshaping", "measure"),
    "reshaping": ("matmul", "transposition", "measure", "repetition", "reshaping"),
    "slicing": ("Concat", "Concat", "MatMul", "measure", "Slice"),
    "softmax": ("Log", "math", "search"),
    "source": ("arithmetic", "cast"),
    "transposition": ("MatMul", "Gemm", "reshaping", "softmax", "reduction", "activation", "arithmetic"),
}
