"""A short summary for a pull request, or for the page of a GitHub Actions job.

Whatever a model, a pass or a path says stands in a code block, where it is no markup and mentions nobody.
"""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from equiv.errors import EquivError
from equiv.files import is_stream, real, write_text
from equiv.report.answers import finding_lines
from equiv.report.changes import counts_text, diff_lines
from equiv.report.evidence import caveats, cleared_line
from equiv.report.findings import CLEARED, Topic, findings, headline, summary
from equiv.report.losses import loss_lines
from equiv.text import printable
from equiv.verdict import Changes, Report

# GitHub refuses a comment of over 65,536 characters. The rest is room for what a workflow puts around the summary.
_MAX_BYTES = 60_000
# So that it stays a summary, and no one block can crowd out the others.
_MAX_FINDINGS, _MAX_CONVERSIONS, _MAX_LINES, _MAX_LINE = 10, 5, 30, 240
_THE_REST = "`--json` and `--html` have everything."


def write_markdown(report: Report, path: Path, outcome: str | None = None) -> None:
    """`outcome` is what the command did beyond checking."""
    _write(_bounded(_blocks(report, outcome)), path)


def write_diff_markdown(changes: Changes, path: Path) -> None:
    lines = list(diff_lines(changes))
    blocks = (_code(lines[start : start + _MAX_LINES]) for start in range(0, len(lines), _MAX_LINES))
    _write(_bounded(chain([f"### equiv: {counts_text(changes.counts)}", _code([changes.models])], blocks)), path)


def _write(text: str, path: Path) -> None:
    if not _is_step_summary(path) or is_stream(path):
        write_text(path, text)
        return
    try:  # other commands of the step write there too
        with path.open("ab") as file:
            file.write(b"\n\n" * bool(file.tell()) + text.encode())
    except OSError as error:
        raise EquivError(f"cannot write {path}: {error.strerror}") from None


def _is_step_summary(path: Path) -> bool:
    named = os.environ.get("GITHUB_STEP_SUMMARY")
    return named is not None and real(Path(named)) == real(path)


def _blocks(report: Report, outcome: str | None) -> Iterator[str]:
    yield f"### equiv: {headline(report)}\n\n{summary(report)}"
    if outcome:
        yield _code([outcome])
    found = findings(report)
    new = [finding for finding in found if not finding.first.known]
    for finding in new[:_MAX_FINDINGS]:
        yield _section(finding.first.label, [finding.subject, *finding_lines(finding.first)])
    cleared = [result for result in report.results if result.verdict in CLEARED]
    conversions = sorted(
        (result for result in cleared if result.quality or result.layers),
        key=lambda result: -max((layer.ratio for layer in result.layers or ()), default=0),
    )[:_MAX_CONVERSIONS]
    yield from _listed("More findings", [_line(finding) for finding in new[_MAX_FINDINGS:]])
    yield from _listed("Errors", report.errors)
    yield from _listed("Warnings", report.warnings)
    for result in conversions:
        yield _section(result.label, [Topic([result]).subject, cleared_line(result), *loss_lines(result)])
    yield from _listed("In the baseline", [_line(finding) for finding in found if finding.first.known])
    yield from _listed("No longer failing; remove with `--update-baseline`", report.fixed)
    others = [result for result in cleared if result not in conversions]
    yield from _listed("Cleared", [f"{_line(Topic([result]))}  {cleared_line(result)}" for result in others])
    yield from _listed("What the cleared results rest on", [f"{label} {text}" for label, text in caveats(cleared)])


def _line(finding: Topic) -> str:
    return "  ".join(filter(None, [finding.first.label, finding.subject, finding.cause]))


def _listed(title: str, lines: Sequence[str]) -> list[str]:
    return [_section(title, lines)] if lines else []


def _section(title: str, lines: Sequence[str]) -> str:
    rest = len(lines[_MAX_LINES:])
    return f"**{title}**\n\n{_code(lines[:_MAX_LINES])}" + f"\n\nAnd {rest:,} more. {_THE_REST}" * bool(rest)


def _code(lines: Sequence[str]) -> str:
    half = _MAX_LINE // 2
    text = "\n".join(
        line if len(line) <= _MAX_LINE else f"{line[:half]} ... {line[-half:]}" for line in map(printable, lines)
    )
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _bounded(blocks: Iterator[str]) -> str:
    """Cut between blocks, so that no fence is left open."""
    text = ""
    for block in blocks:
        if len(f"{text}{block}".encode()) > _MAX_BYTES:
            return f"{text}The summary is cut short here. {_THE_REST}\n"
        text += f"{block}\n\n"
    return text[:-1]
