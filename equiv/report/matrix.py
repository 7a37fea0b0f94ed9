"""Arranges each model's results by pass and provider."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from equiv.verdict import Result, Verdict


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
    by_model: dict[str, list[Result]] = {}
    for result in results:
        by_model.setdefault(result.model, []).append(result)
    return [_matrix(group) for group in sorted(by_model.values(), key=_worst_first)]


def verdict_counts(results: Iterable[Result]) -> list[tuple[Verdict, int]]:
    counts = Counter(result.verdict for result in results)
    return [(verdict, counts[verdict]) for verdict in reversed(Verdict) if counts[verdict]]


def _matrix(results: list[Result]) -> Matrix:
    by_pass: dict[str, list[Result]] = {}
    for result in results:
        by_pass.setdefault(result.pass_ or "the two models", []).append(result)
    rows: dict[str, dict[str, list[Result]]] = {}
    idle = []
    for name, group in sorted(by_pass.items(), key=lambda item: _worst_first(item[1])):
        if {result.verdict for result in group} - {Verdict.SKIPPED} == {Verdict.UNCHANGED}:
            idle.append(name)
            continue
        for result in group:
            rows.setdefault(name, {}).setdefault(result.provider, []).append(result)
    providers = list(dict.fromkeys(result.provider for result in results))
    return Matrix(results[0].model, providers, rows, idle, verdict_counts(results))


def _worst_first(results: Sequence[Result]) -> int:
    return -max(result.verdict.severity for result in results)
