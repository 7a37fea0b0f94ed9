"""Arranges each model's results by pass and provider."""

from collections.abc import Sequence
from dataclasses import dataclass

from equiv.report.findings import models_of, verdict_counts
from equiv.verdict import Result, Verdict, grouped_by


@dataclass(frozen=True)
class Matrix:
    model: str
    providers: list[str]
    # A cell may hold several results, since models given in memory can share a name.
    rows: dict[str, dict[str, list[Result]]]
    idle: list[str]  # the passes that fired nowhere
    counts: list[tuple[Verdict, int]]


def matrices(results: Sequence[Result]) -> list[Matrix]:
    """The worst model first, and in it the worst pass."""
    by_model = grouped_by(results, lambda result: result.model)
    return [_matrix(group) for group in sorted(by_model.values(), key=_worst_first)]


def _matrix(results: list[Result]) -> Matrix:
    by_pass = grouped_by(results, lambda result: result.pass_ or ("no pass" if result.against else "the two models"))
    rows, idle = {}, []
    for name, group in sorted(by_pass.items(), key=lambda item: _worst_first(item[1])):
        if {result.verdict for result in group} - {Verdict.SKIPPED} == {Verdict.UNCHANGED}:
            idle.append(name)
        else:
            rows[name] = grouped_by(group, lambda result: result.provider)
    providers = list(dict.fromkeys(result.provider for result in results))
    return Matrix(models_of(results[0]), providers, rows, idle, verdict_counts(results))


def _worst_first(results: Sequence[Result]) -> int:
    return -max(result.verdict.severity for result in results)
