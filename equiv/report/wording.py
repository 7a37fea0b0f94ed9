"""Finishes the text of a report for one entry point: each finding gets its next step, and each option its spelling."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from equiv.advice import AS_KEYWORDS, Spelling
from equiv.errors import EquivError
from equiv.report.next_step import next_step
from equiv.verdict import Changes, Group, Report, Result


def worded(report: Report, spell: Spelling) -> Report:
    return replace(
        report,
        results=[worded_result(result, spell) for result in report.results],
        errors=list(map(spell, report.errors)),
        warnings=list(map(spell, report.warnings)),
    )


def worded_result(result: Result, spell: Spelling) -> Result:
    advice = next_step(result)
    return replace(
        result,
        message=spell(result.message),
        advice=advice and spell(advice),
        notes=tuple(map(spell, result.notes)),
        limits=tuple(map(spell, result.limits)),
        assumptions=tuple(map(spell, result.assumptions)),
        groups=tuple(_group(group, spell) for group in result.groups),
    )


def worded_changes(changes: Changes, spell: Spelling) -> Changes:
    return replace(
        changes,
        groups=tuple(_group(group, spell) for group in changes.groups),
        unproved=changes.unproved and spell(changes.unproved),
        assumptions=tuple(map(spell, changes.assumptions)),
    )


def for_python(report: Report, *, stacklevel: int) -> Report:
    """Also issues the report's warnings, at this `stacklevel` as seen from the caller."""
    report = worded(report, AS_KEYWORDS)
    for message in report.warnings:
        warnings.warn(message, stacklevel=stacklevel + 1)
    return report


@contextmanager
def keywords_in_errors() -> Iterator[None]:
    try:
        yield
    except EquivError as error:
        error.args = (AS_KEYWORDS(str(error)),)
        raise


def _group(group: Group, spell: Spelling) -> Group:
    return replace(group, reason=group.reason and spell(group.reason))
