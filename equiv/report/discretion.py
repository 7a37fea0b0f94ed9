"""What goes into a report file: a result without the values of the user's weights and samples."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from equiv.diff.parameters import MAGNITUDES
from equiv.text import NUMBER
from equiv.verdict import Changes, Group, Report, Result

WITHHELD = "(withheld)"


def discreet(report: Report) -> Report:
    return replace(report, results=[_result(result) for result in report.results])


def discreet_changes(changes: Changes) -> Changes:
    if changes.withheld is None:
        return changes
    return replace(changes, groups=tuple(_group(group, _eraser(changes.withheld)) for group in changes.groups))


def _result(result: Result) -> Result:
    if result.withheld is None:
        return result
    erased, mismatch, measurement = _eraser(result.withheld), result.mismatch, result.measurement
    if mismatch and any(
        text in result.withheld or erased(text) != text for text in (mismatch.original, mismatch.optimized)
    ):
        mismatch = replace(mismatch, original=WITHHELD, optimized=WITHHELD)
    return replace(
        result,
        message=erased(result.message),
        advice=result.advice and erased(result.advice),
        input=tuple(map(erased, result.input)),
        notes=tuple(map(erased, result.notes)),
        limits=tuple(map(erased, result.limits)),
        mismatch=mismatch,
        measurement=measurement and replace(measurement, gap=_rounded(measurement.gap)),
        quality=result.quality
        and {name: replace(own, max_abs=_rounded(own.max_abs)) for name, own in result.quality.items()},
        groups=tuple(_group(group, erased) for group in result.groups),
    )


def _group(group: Group, erased: Callable[[str], str]) -> Group:
    return replace(
        group,
        reason=group.reason and erased(group.reason),
        parameters=tuple(erased(text.partition(MAGNITUDES)[0]) for text in group.parameters),
    )


def _rounded(gap: float | None) -> float | None:
    """Where a term was dropped, the gap is that term."""
    return gap and float(f"{gap:.2g}")


def _eraser(withheld: Collection[str]) -> Callable[[str], str]:
    numbers = {text for text in withheld if re.fullmatch(f"-?{NUMBER}", text)}
    texts = sorted((text for text in set(withheld) - numbers if len(text) > 3), key=len, reverse=True)
    numbers = {text for text in numbers if len(text.strip("-0.")) > 2}  # a plain one may as well be a count

    def erased(text: str) -> str:
        text = re.sub("|".join(map(re.escape, texts)), WITHHELD, text) if texts else text
        return re.sub(f"-?({NUMBER})", lambda found: WITHHELD if {found[0], found[1]} & numbers else found[0], text)

    return erased
