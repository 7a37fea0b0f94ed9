"""Enters what a survey measured in the ledger."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from equiv.advice import Flag
from equiv.ledger import Entry, Limitation, Obligation
from equiv.observation import Discrepancy, Observation, Symptom
from equiv.oracle.discrepancies import finite_or_none, on_input, pointing_at
from equiv.oracle.gaps import Gap
from equiv.runtime.backend import RuntimeFailure
from equiv.search.conversion.survey import Failure, Record, Survey
from equiv.text import counted
from equiv.tolerance import Feeds, is_float, widened
from equiv.verdict import Layer, Measurement

_BOUNDLESS = 1e30  # JSON has no infinity
_MEANINGLESS = 1e4  # a larger ratio says only that the layer declares next to no loss
_HALVINGS, _SMALLEST_SHARE = 8, 1e-4  # they find a size to within 4%
_REMEDY = f"give samples with {Flag.INPUTS}"
_REASONS = {Symptom.OVERFLOWS: "it overflows", Symptom.WIPED_OUT: "whole numbers merge"}


def layers(survey: Survey) -> tuple[Layer, ...]:
    found = (
        Layer(
            name,
            None if _overflows(record, name) else finite_or_none(record.sums[name].figures["sqnr"]),
            min(ratio, _BOUNDLESS),
            record.pattern,
            record.clipped / max(record.elements, 1),
        )
        for record in survey.records.values()
        for name, ratio in record.ratios.items()
    )
    worst: dict[str, Layer] = {}
    for layer in sorted(found, key=lambda layer: -layer.ratio):
        worst.setdefault(layer.tensor, layer)
    return tuple(worst.values())


def _overflows(record: Record, name: str) -> bool:
    """The inputs on which it does not would give it a good SQNR."""
    return record.failure is not None and record.failure.loss.name == name and record.failure.loss.overflows


def entries(survey: Survey) -> tuple[Entry, ...]:
    return tuple(_entry(span.results[0], record) for span, record in survey.records.items())


def _entry(place: str, record: Record) -> Entry:
    if record.failure:
        loss = record.failure.loss
        reason = _REASONS.get(loss.symptom, "beyond its declared loss")
        seen = Observation.of(loss.symptom, f"the layer {place!r}: {reason}", record.failure.given.provenance)
        return Entry(pattern=record.pattern, place=place, reason=reason, observations=(seen,))
    unreached = ((name, values) for name, values in record.unreached.items() if values)
    lacks = [f"it matters when {name!r} is {min(values)}, and no input gave that" for name, values in unreached]
    if not record.ratios:
        lacks.append("it overflows on every input that reached it")
    reason = (
        "beyond its declared loss, where no output depends on it" if record.harmless else "within its declared loss"
    )
    obligations = tuple(Obligation.unless(lack, _REMEDY) for lack in lacks)
    return Entry(pattern=record.pattern, place=place, reason=reason, in_its_region=obligations)


def _failures(survey: Survey) -> list[Failure]:
    """The worst first."""
    return sorted(filter(None, (record.failure for record in survey.records.values())), key=lambda f: -f.loss.ratio)


def observations(survey: Survey) -> Iterator[Observation]:
    """In full, for the worst layer and for the least hostile input that overflows."""
    if failures := _failures(survey):
        worst, others = failures[0], len(failures) - 1
        more = f"; {counted(others, 'more layer')} {'fails' if others == 1 else 'fail'}" if others else ""
        yield _shown(
            worst, f"the layer {worst.loss.name!r} ({worst.layer.pattern}) {_what_it_does(survey, worst)}{more}"
        )
    if survey.overflows:
        first = min(survey.overflows, key=lambda failure: _peak(failure.given.feeds))
        yield _shown(first, f"the layer {first.loss.name!r} {_what_it_does(survey, first)}; everyday inputs do not")


def _what_it_does(survey: Survey, failure: Failure) -> str:
    loss = failure.loss
    if loss.overflows and failure.given.is_typical:
        return "overflows float16"
    if loss.overflows:
        size = _least_size(survey, failure)
        return f"overflows float16 {f'once input values reach about {size:.2g}' if size else 'on a generated input'}"
    if loss.symptom is Symptom.WIPED_OUT:
        return loss.form
    if math.isinf(loss.ratio):
        return f"differs: {loss.form}"
    if loss.ratio > _MEANINGLESS:
        return f"differs far beyond its declared loss, {loss.form}"
    return f"loses {loss.ratio:.3g} times what its types and scales declare, {loss.form}"


def notes(survey: Survey) -> Iterator[str]:
    for worst in _failures(survey)[:1]:
        for name in worst.layer.misread:
            yield f"that layer reads {name!r} with another scale or zero point than its maker; either may be wrong"
        if worst.given.sample:
            yield f"the first sample on which that layer fails: {worst.given.sample}"
    if moved := sum(record.moves_weights and not record.failure for record in survey.records.values()):
        yield f"the weights of {counted(moved, 'layer')} moved by more than half a step, so only the output was judged"


def limitations(survey: Survey) -> Iterator[Limitation]:
    if count := sum(record.is_presumed_harmless for record in survey.records.values()):
        yield Limitation(f"the excess of {counted(count, 'layer')} was traced to the outputs on the first inputs only")


def _shown(failure: Failure, message: str) -> Observation:
    loss, discrepancy = failure.loss, None
    if loss.arrays:
        expected, result, declared = loss.arrays
        gap = Gap(loss.name, expected, result)
        gap.noise[:] = np.broadcast_to(declared, expected.shape).reshape(-1)
        among = np.flatnonzero(gap.size > gap.noise)
        discrepancy = pointing_at(loss.symptom, message, [(gap, among if among.size else gap.open)])
        if discrepancy and discrepancy.mismatch:
            noise = finite_or_none(gap.noise.reshape(expected.shape)[discrepancy.mismatch.index])
            discrepancy = replace(discrepancy, measurement=Measurement(discrepancy.measurement.gap, noise))
    seen = (discrepancy or Discrepancy(loss.symptom, message),)
    part = failure.layer.before, failure.layer.after
    return on_input(Observation(seen, failure.given.provenance, part=part), failure.operands)


def _floats(feeds: Feeds) -> Feeds:
    return {name: value for name, value in feeds.items() if isinstance(value, np.ndarray) and is_float(value.dtype)}


def _peak(feeds: Feeds) -> float:
    return max((float(np.abs(widened(value)).max(initial=0)) for value in _floats(feeds).values()), default=0)


def _least_size(survey: Survey, failure: Failure) -> float | None:
    """Of the largest input value, as the input is scaled down. None if the overflow does not depend on that."""
    feeds, low, high = failure.given.feeds, _SMALLEST_SHARE, 1.0
    for _ in range(_HALVINGS if _peak(feeds) else 0):
        share = math.sqrt(low * high)
        scaled = feeds | {name: np.asarray(value * share, value.dtype) for name, value in _floats(feeds).items()}
        try:
            overflows = any(loss.overflows for loss in survey.alone(failure.layer.span, [scaled])[0].losses)
        except RuntimeFailure:
            overflows = False
        low, high = (low, share) if overflows else (share, high)
    return high * _peak(feeds) if low > _SMALLEST_SHARE else None
