"""What one observation means. docs/verdicts.md gives the table in words."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from equiv.decide.grades import Severity
from equiv.observation import Discrepancy, Observation, Oddity, Symptom
from equiv.verdict import Kind, Measurement, Mismatch, Origin

DOES_NOT_COUNT = "; such an input does not count"
_WIPED_OUT_DB = 3  # below it, the error has half the power of the result or more


@dataclass(frozen=True)
class Finding:
    """An observation, judged."""

    severity: Severity = Severity.AGREES
    kind: Kind | None = None
    message: str = ""
    observation: Observation = field(default_factory=Observation)
    discrepancy: Discrepancy | None = None  # the one that decided

    @property
    def rank(self) -> tuple[int, int]:
        return self.severity, list(Kind).index(self.kind) if self.kind else -1

    @property
    def is_fault(self) -> bool:
        return self.severity is Severity.FAULT

    @property
    def is_drift(self) -> bool:
        return self.severity is Severity.DRIFT

    @property
    def is_doubt(self) -> bool:
        return self.severity is Severity.DOUBT

    @property
    def is_void(self) -> bool:
        return self.severity is Severity.VOID

    @property
    def is_worth_keeping(self) -> bool:
        return self.severity >= Severity.NOTE

    @property
    def differs(self) -> bool:
        return self.is_drift or self.is_fault

    @property
    def is_evidence(self) -> bool:
        """Whether it speaks for the optimized graph, as far as its outputs could have shown a fault."""
        provenance = self.observation.provenance
        is_odd = provenance is not None and provenance.oddity is not None
        return not (is_odd or self.is_left_open) and self.severity in (Severity.AGREES, Severity.NOTE, Severity.DRIFT)

    @property
    def is_left_open(self) -> bool:
        return any(entry.symptom is Symptom.LEFT_OPEN for entry in self.observation.discrepancies)

    @property
    def is_lead(self) -> bool:
        """Whether a region's warning would be a fault at the outputs, so that inputs are worth aiming at it."""
        if not (self.is_drift and self.discrepancy and self.is_evidence):
            return False
        return _TABLE[self.discrepancy.symptom].everyday.severity is Severity.FAULT

    def is_as_severe_as(self, other: "Finding") -> bool:
        return self.severity is other.severity

    def fails(self, strict: bool) -> bool:
        return self.is_fault or (strict and self.is_drift)

    @property
    def mismatch(self) -> Mismatch | None:
        return self.discrepancy.mismatch if self.discrepancy else None

    @property
    def scatter(self) -> tuple[tuple[float, float], ...]:
        return self.discrepancy.scatter if self.discrepancy else ()

    @property
    def excerpts(self) -> tuple[str, str] | None:
        return self.discrepancy.excerpts if self.discrepancy else None

    @property
    def measurement(self) -> Measurement:
        return (self.discrepancy or self.observation).measurement


class _Cell(NamedTuple):
    severity: Severity
    kind: Kind | None = None


class _Row(NamedTuple):
    sample: _Cell
    everyday: _Cell
    hostile: _Cell
    in_a_region: _Cell  # where a fault only makes a suspect


def _always(cell: _Cell) -> _Row:
    return _Row(cell, cell, cell, cell)


_DIFFERENT = _Cell(Severity.FAULT, Kind.VALUES)
_DOUBT = _Cell(Severity.DOUBT, Kind.VALUES)
_SMALL = _Cell(Severity.DRIFT, Kind.SMALL)
_LESS_STABLE = _Cell(Severity.DRIFT, Kind.LESS_STABLE)
_EDGE = _Cell(Severity.DRIFT, Kind.EDGE)
_NOTE = _Cell(Severity.NOTE, Kind.EDGE)

_TABLE = {
    Symptom.INVALID: _always(_Cell(Severity.FAULT, Kind.INVALID)),
    Symptom.OTHER_INTERFACE: _always(_Cell(Severity.FAULT, Kind.INTERFACE)),
    Symptom.DEFAULT_GONE: _always(_Cell(Severity.DRIFT, Kind.INTERFACE)),
    Symptom.NO_RESULT: _always(_Cell(Severity.VOID)),
    Symptom.REFUSED: _always(_Cell(Severity.FAULT, Kind.RUNTIME_ERROR)),
    Symptom.OTHER_SHAPE: _always(_Cell(Severity.FAULT, Kind.SHAPE)),
    Symptom.OTHER_TYPE: _always(_Cell(Severity.FAULT, Kind.DTYPE)),
    Symptom.UNEXPLAINED: _always(_DIFFERENT),
    Symptom.BEYOND_TOLERANCE: _always(_DIFFERENT),
    Symptom.WITHIN_RTOL: _always(_SMALL),
    Symptom.GONE_IN_FLOAT64: _Row(_DIFFERENT, _LESS_STABLE, _LESS_STABLE, _LESS_STABLE),
    Symptom.NO_FLOAT64: _Row(_DIFFERENT, _DOUBT, _DOUBT, _DOUBT),  # on a sample, either answer would be a fault
    Symptom.NOT_FINITE: _Row(_DIFFERENT, _DIFFERENT, _EDGE, _DIFFERENT),
    Symptom.OVERFLOWS: _Row(_DIFFERENT, _DIFFERENT, _EDGE, _EDGE),
    Symptom.AFTER_NEW_OVERFLOW: _Row(_DIFFERENT, _DIFFERENT, _EDGE, _EDGE),
    Symptom.AFTER_OLD_OVERFLOW: _Row(_DIFFERENT, _EDGE, _EDGE, _EDGE),
    Symptom.LEFT_OPEN: _Row(_DIFFERENT, _EDGE, _EDGE, _EDGE),
    Symptom.AT_PADDING: _always(_EDGE),
    Symptom.ZERO_SIGN: _always(_EDGE),
    # In these the original gives no result to keep.
    Symptom.NAN_ORDERED: _always(_EDGE),
    Symptom.ORIGINAL_NOT_FINITE: _always(_EDGE),
    Symptom.ORIGINAL_OVERFLOWS: _always(_NOTE),
    Symptom.NEITHER_FINITE: _always(_NOTE),
    # In these its NaN or Inf is the result.
    Symptom.CONSTANT_LOST: _always(_DIFFERENT),
    Symptom.INPUT_LOST: _Row(_DIFFERENT, _EDGE, _EDGE, _EDGE),
    Symptom.BEYOND_DECLARED_LOSS: _always(_DIFFERENT),
    Symptom.WIPED_OUT: _always(_DIFFERENT),
    Symptom.OVER_BUDGET: _always(_Cell(Severity.FAULT, Kind.BUDGET)),
}
# A provider that does not keep to IEEE 754 has its own way with these.
_SPECIAL_VALUES = (
    Symptom.ZERO_SIGN,
    Symptom.CONSTANT_LOST,
    Symptom.INPUT_LOST,
    Symptom.ORIGINAL_NOT_FINITE,
    Symptom.ORIGINAL_OVERFLOWS,
    Symptom.NEITHER_FINITE,
)


def judge(observation: Observation) -> Finding:
    """The worst of its discrepancies decides."""
    counted = [entry for entry in observation.discrepancies if _counts(entry, observation)]
    if not counted:
        return Finding(observation=observation)
    finding = worst_of(Finding(*_cell(entry, observation), entry.message, observation, entry) for entry in counted)
    return finding if finding.is_void else _on_its_input(finding)


def worst_of(findings: Iterable[Finding]) -> Finding:
    """The first of the worst."""
    return max(findings, key=lambda finding: finding.rank, default=Finding())


def is_wiped_out(sqnr: float) -> bool:
    """Of a conversion's output, whatever loss it declares."""
    return sqnr < _WIPED_OUT_DB


def _counts(discrepancy: Discrepancy, observation: Observation) -> bool:
    return discrepancy.symptom not in _SPECIAL_VALUES or not _is_the_providers_own(observation)


def _cell(discrepancy: Discrepancy, observation: Observation) -> _Cell:
    row = _TABLE[discrepancy.symptom]
    if observation.local:
        return row.in_a_region
    by_origin = {Origin.SAMPLE: row.sample, Origin.HOSTILE: row.hostile, Origin.FREE: row.in_a_region}
    return by_origin.get(observation.provenance.origin, row.everyday) if observation.provenance else row.everyday


def _on_its_input(finding: Finding) -> Finding:
    """An odd input makes a warning or a note of anything. A sample is never odd."""
    provenance = finding.observation.provenance
    if provenance is None or provenance.origin is Origin.SAMPLE:
        return finding
    oddity = provenance.oddity
    needs_ieee = provenance.has_nan_or_inf or oddity is Oddity.NEGATIVE_ZERO
    if needs_ieee and _is_the_providers_own(finding.observation):
        most, what = Severity.NOTE, f"{(oddity or Oddity.NOT_FINITE).value}, and on this provider alone"
    elif oddity:
        most, what = Severity.NOTE if oddity is Oddity.NEAR_A_LIMIT else Severity.DRIFT, oddity.value
    else:
        return finding
    message = f"with {what}, {finding.message}"
    if most is Severity.NOTE:
        message += DOES_NOT_COUNT
    return replace(finding, severity=min(finding.severity, most), kind=Kind.EDGE, message=message)


def _is_the_providers_own(observation: Observation) -> bool:
    """Where a provider's kernels lose special values, a gap in those counts only if the CPU has one too."""
    return observation.on_cpu is not None and judge(observation.on_cpu).severity < Severity.DRIFT
