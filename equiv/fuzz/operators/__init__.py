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

# The families that tend to consume each family's results in real models, which is where fusions are written.
FOLLOWERS: dict[str, tuple[str, ...]] = {
    "activation": ("extremum", "search", "pool", "math", "arithmetic"),
    "arithmetic": ("activation", "math", "matmul", "convolution", "reduction", "normalization", "softmax"),
    "cast": ("arithmetic", "comparison", "selection"),
    "comparison": ("logic", "selection", "cast"),
    "convolution": ("normalization", "arithmetic", "activation"),
    "extremum": ("activation",),
    "indexing": ("reshaping", "joining", "arithmetic"),
    "joining": ("reshaping", "slicing", "indexing"),
    "logic": ("selection", "cast"),
    "math": ("search", "reduction", "arithmetic", "activation", "extremum"),
    "matmul": ("arithmetic", "normalization", "activation", "transposition"),
    "measure": ("indexing", "slicing", "source", "cast"),
    "normalization": ("activation", "arithmetic", "convolution"),
    "padding": ("convolution", "pool", "convolution", "pool", "slicing"),
    "pool": ("activation", "reshaping"),
    "quantization": ("reshaping", "matmul", "activation", "transposition"),
    "reduction": ("reshaping", "arithmetic", "math"),
    "repetition": ("arithmetic", "reshaping", "measure"),
    "reshaping": ("matmul", "transposition", "measure", "repetition"),
    "slicing": ("joining", "matmul", "measure"),
    "softmax": ("math", "search"),
    "source": ("arithmetic", "cast"),
    "transposition": ("matmul", "reshaping", "softmax", "reduction"),
}
