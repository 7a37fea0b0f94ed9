"""How a provider really computes, as far as the oracle needs to know."""

from dataclasses import dataclass
from enum import Enum

from equiv.text import joined


class Format(Enum):
    """What float32 tensors are computed in: a name, the bits after the point, and the least step."""

    SINGLE = "float32", 23, 2.0**-126
    TF32 = "TF32", 10, 2.0**-126
    HALF = "float16", 10, 2.0**-24
    BFLOAT = "bfloat16", 7, 2.0**-126
    BYTE = "8 bits", 6, 2.0**-126  # activations that are quantized on the fly

    def __init__(self, label: str, bits: int, tiny: float) -> None:
        self.label, self.eps, self.tiny = label, 2.0**-bits, tiny


@dataclass(frozen=True)
class Traits:
    """The defaults are for a provider that has not been probed."""

    measured: bool = False
    matmul: Format = Format.SINGLE
    quantized_matmul: Format = Format.SINGLE  # of float activations by dequantized weights
    conv: Format = Format.SINGLE
    elementwise: Format = Format.SINGLE
    keeps_denormals: bool = False
    keeps_nan: bool = False
    keeps_inf: bool = False
    keeps_zero_sign: bool = False
    rewrites: bool = True  # even with the runtime's optimizer off
    repeats: bool = False
    has_other_kernels: bool = False  # than any of ONNX Runtime's, and regroups arithmetic as it likes

    @property
    def ieee(self) -> bool:
        return self.keeps_nan and self.keeps_inf and self.keeps_zero_sign

    @property
    def repeatable(self) -> bool:
        """Whether one node on the same operands gives the same bits, whatever surrounds it."""
        return self.repeats and not self.rewrites

    @property
    def reduced(self) -> dict[str, Format]:
        """The kinds of operator that are computed in less than float32."""
        kinds = {"MatMul": self.matmul, "Conv": self.conv, "elementwise operators": self.elementwise}
        if self.quantized_matmul.eps > self.matmul.eps:
            kinds["MatMul by quantized weights"] = self.quantized_matmul
        return {kind: found for kind, found in kinds.items() if found is not Format.SINGLE}

    @property
    def holds_extremes(self) -> bool:
        """Whether the largest and the smallest float32 mean anything to it."""
        return self.keeps_denormals and self.keeps_inf and not self.reduced

    def __str__(self) -> str:
        if not self.measured:
            return "not measured, so taken to compute in float32 and to fuse nodes"
        formats = [
            f"{joined([kind for kind, found in self.reduced.items() if found is each])} in {each.label}"
            for each in dict.fromkeys(self.reduced.values())
        ]
        kept = {"NaN": self.keeps_nan, "Inf": self.keeps_inf, "-0": self.keeps_zero_sign}
        lost = [name for name, is_kept in (kept | {"denormals": self.keeps_denormals}).items() if not is_kept]
        facts = [
            *(formats or ["float32"]),
            "fuses nodes" if self.rewrites else "no fusion",
            f"loses {joined(lost)}" if lost else "keeps NaN, Inf, -0 and denormals",
            "repeats itself" if self.repeats else "varies from run to run",
        ]
        if self.reduced:
            step = max(found.eps for found in self.reduced.values())
            facts.append(f"a fault below about {_BLIND_STEPS * step:.1%} of such an operator's terms cannot show here")
        return "measured: " + "; ".join(facts)


_BLIND_STEPS = 2  # the noise reaches one step, and explains a gap of nearly twice its size
# The CPU's and the reference's, which are what the others are set against.
EXACTING = Traits(
    measured=True,
    keeps_denormals=True,
    keeps_nan=True,
    keeps_inf=True,
    keeps_zero_sign=True,
    rewrites=False,
    repeats=True,
)
