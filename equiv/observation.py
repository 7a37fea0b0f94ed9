"""What one run showed, of the whole pair or of a region. It holds measurements, and no judgement."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from equiv.verdict import Measurement, Mismatch, Origin


class Oddity(Enum):
    """What is odd about an input that equiv made up. The oddest comes first."""

    NEAR_A_LIMIT = "an input near the limit of its type"
    NOT_FINITE = "NaN or Inf in the input"
    EMPTY = "an empty input"
    # These two are named only where the gap goes without them.
    NEGATIVE_ZERO = "a negative zero in the input"
    NEGATIVE_INDEX = "a negative index into a table"


class Provenance(NamedTuple):
    """What is known of an input before it runs."""

    origin: Origin
    oddity: Oddity | None = None
    has_nan_or_inf: bool = False


class Symptom(Enum):
    """What was seen, and what accounts for it."""

    # Without any input.
    INVALID = auto()
    OTHER_INTERFACE = auto()
    DEFAULT_GONE = auto()
    # Nothing could be compared: the result is left open, or has no elements.
    NO_RESULT = auto()
    # The outputs do not line up.
    REFUSED = auto()
    OTHER_SHAPE = auto()
    OTHER_TYPE = auto()
    # Both values are finite, and further apart than the original's noise.
    UNEXPLAINED = auto()
    BEYOND_TOLERANCE = auto()
    WITHIN_RTOL = auto()
    GONE_IN_FLOAT64 = auto()
    NO_FLOAT64 = auto()  # only the optimized graph's own noise covers the gap, and float64 cannot tell why
    AFTER_NEW_OVERFLOW = auto()
    AFTER_OLD_OVERFLOW = auto()
    NAN_ORDERED = auto()
    AT_PADDING = auto()
    LEFT_OPEN = auto()  # by ONNX, so that two runtimes may each be right
    ZERO_SIGN = auto()
    # The original's value is finite, and the other is not.
    NOT_FINITE = auto()
    OVERFLOWS = auto()  # or loses so much precision
    # The original's value is not finite.
    CONSTANT_LOST = auto()  # the graph holds it on purpose, as a mask does
    INPUT_LOST = auto()  # it is the input's NaN or Inf, passed on
    ORIGINAL_NOT_FINITE = auto()
    ORIGINAL_OVERFLOWS = auto()
    NEITHER_FINITE = auto()
    # Of a conversion to fewer bits.
    BEYOND_DECLARED_LOSS = auto()
    WIPED_OUT = auto()
    OVER_BUDGET = auto()


@dataclass(frozen=True)
class Discrepancy:
    """The elements that share one symptom."""

    symptom: Symptom
    message: str
    mismatch: Mismatch | None = None
    measurement: Measurement = field(default_factory=Measurement)
    # For the report: (noise, gap) of some elements, and the start of the worst tensor on each side.
    scatter: tuple[tuple[float, float], ...] = ()
    excerpts: tuple[str, str] | None = None


@dataclass(frozen=True)
class Observation:
    discrepancies: tuple[Discrepancy, ...] = ()
    provenance: Provenance | None = None  # None where it took no input
    measurement: Measurement = field(default_factory=Measurement)  # of the widest gap
    feeds: dict[str, Any] | None = field(default=None, compare=False)
    # What the session had run before, where a runtime may keep something from one run to the next.
    earlier: tuple[dict[str, Any], ...] = field(default=(), compare=False)
    input_shapes: Mapping[str, tuple[int, ...]] | None = None
    local: bool = False  # it was made between inner tensors, and not at the outputs
    # The two models that take `feeds`, if they are to be the reproducer as they are.
    part: tuple[Any, Any] | None = field(default=None, compare=False)
    # Where a provider's kernels lose NaN, Inf or a zero's sign: the same input on the CPU.
    on_cpu: "Observation | None" = None

    @classmethod
    def of(cls, symptom: Symptom, message: str, provenance: Provenance | None = None) -> "Observation":
        return cls((Discrepancy(symptom, message),), provenance)
