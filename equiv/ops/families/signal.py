"""Windows and Fourier transforms, whose lengths arrive as operands."""

from equiv.ops.demands import as_size, axes, usually
from equiv.ops.record import define
from equiv.ops.rounding import ABSOLUTE

define("HannWindow HammingWindow BlackmanWindow", accepts={0: as_size(2, 32)}, rounding=ABSOLUTE)
define("DFT", accepts={1: as_size(1, 16, 1), 2: axes})
define("STFT", accepts={1: as_size(1, 16, 1), 3: as_size(2, 16, 1)})
define(
    "MelWeightMatrix",
    # The edges must lie below half the sample rate, or ONNX Runtime writes outside its result.
    accepts={
        0: as_size(1, 8),
        1: as_size(8, 32),
        2: usually(8000, 16000, 8000),
        3: usually(0, 100, 0, 100),
        4: usually(1000, 3900, 1000, 3900),
    },
    selective=True,
)
