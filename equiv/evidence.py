"""What runs and analyses found, before anything is decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from equiv.verdict import Group, Kind, Measurement, Mismatch, State


class Severity(IntEnum):
    AGREES = 0
    VOID = 1  # the input is no evidence either way
    NOTE = 2
    DRIFT = 3
    DOUBT = 4  # neither rounding nor a fault could be shown
    FAULT = 5


@dataclass(frozen=True)
class Finding:
    """What one input showed, or one look at the graphs."""

    severity: Severity
    kind: Kind | None = None
    message: str = ""
    mismatch: Mismatch | None = None
    measurement: Measurement = field(default_factory=Measurement)
    feeds: dict[str, Any] | None = field(default=None, compare=False)
    input_shapes: Mapping[str, tuple[int, ...]] | None = None
    local: bool = False  # it shows between inner tensors, and not at the outputs
    # For the report: (noise, gap) of some elements, and the start of the worst tensor on each side.
    scatter: tuple[tuple[float, float], ...] = ()
    excerpts: tuple[str, str] | None = None

    @property
    def rank(self) -> tuple[int, int]:
        return self.severity, list(Kind).index(self.kind) if self.kind else -1


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that is known of one pair on one provider."""

    crash: str | None = None  # of the pass
    obstacle: str | None = None  # why this provider, or this family of passes, cannot take the model
    idle: str | None = None  # why the pass counts as not having fired
    findings: tuple[Finding, ...] = ()
    groups: tuple[Group, ...] | None = None  # None where the changes were not gone through
    adds_annotations: bool = False
    first_tensor: str | None = None
    notes: tuple[str, ...] = ()
    measurement: Measurement | None = None  # over all inputs on which the graphs agreed
    examples: int = 0
    rejected: int = 0
    region_runs: int = 0
    nodes_on_provider: int | None = None
    nodes: int | None = None

    @classmethod
    def of(cls, severity: Severity, kind: Kind | None, message: str) -> "Evidence":
        return cls(findings=(Finding(severity, kind, message),))

    @property
    def worst(self) -> Finding:
        return max(self.findings, key=lambda finding: finding.rank, default=Finding(Severity.AGREES))

    @property
    def proof(self) -> str | None:
        proved = self.groups is not None and all(group.state is State.PROVED for group in self.groups)
        return "exact" if proved and not self.adds_annotations and self.worst.severity < Severity.NOTE else None
