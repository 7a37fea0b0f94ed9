"""Results in the terminal. Everything is printed as plain text, never as markup."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from equiv.report.answers import PRIVATE, finding_lines
from equiv.report.evidence import caveats, cleared_line, evidence
from equiv.report.findings import CLEARED, Topic, findings, summary
from equiv.text import printable
from equiv.verdict import Report, Result, Verdict

_STYLES = {
    Verdict.CRASHED: "bold red",
    Verdict.DIFFERENT: "bold red",
    Verdict.INCONCLUSIVE: "bold magenta",
    Verdict.DRIFT: "yellow",
    Verdict.APPROXIMATE: "green",
    Verdict.EQUIVALENT: "green",
}
_MAX_CLEARED_SHOWN, _MAX_CAVEATS = 60, 20


def say(text: str = "", *, label: str = "", style: str = "", stderr: bool = False) -> None:
    line = Text.assemble((label, style), printable(text))
    Console(stderr=stderr, highlight=False, soft_wrap=True).print(line)


def print_report(report: Report, *, verbose: bool = False) -> None:
    """The findings come last, so that they are on the screen when the run ends."""
    _print_cleared([result for result in report.results if result.verdict in CLEARED], verbose)
    for finding in findings(report):
        _print_finding(finding, verbose)
    for entry in report.fixed:
        say(f"  {entry}; remove it with --update-baseline", label="no longer fails", style="green")
    print_problems(report.errors, report.warnings)
    if report.results or report.partial:
        say(summary(report))


def _print_cleared(cleared: Sequence[Result], verbose: bool) -> None:
    for result in cleared[:_MAX_CLEARED_SHOWN]:
        say(f"  {Topic([result]).subject}  {cleared_line(result)}", label=result.label, style=_STYLES[result.verdict])
        for line in [*list(evidence(result))[1:], *result.notes] if verbose else ():
            say(f"    {line}")
    if len(cleared) > _MAX_CLEARED_SHOWN:
        say(f"... and {len(cleared) - _MAX_CLEARED_SHOWN} more; --json lists them all")
    if not verbose:
        print_caveats(cleared)
    if cleared:
        say()


def print_caveats(cleared: Sequence[Result]) -> None:
    said = caveats(cleared)
    for label, text in said[:_MAX_CAVEATS]:
        say(text if text.startswith("warning: ") else f"{label} {text}")
    if rest := len(said[_MAX_CAVEATS:]):
        say(f"... and {rest:,} more notes; --verbose gives each with its result")


def _print_finding(finding: Topic, verbose: bool) -> None:
    first = finding.first
    label = ("known " if first.known else "") + first.label
    say(f"  {finding.subject}", label=label, style="dim" if first.known else _STYLES.get(first.verdict, "bold"))
    in_brief = [PRIVATE * first.private, finding.cause, first.reproducer or "no reproducer" * first.fails()]
    for line in filter(None, [*(in_brief if first.known else finding_lines(first, verbose=verbose)), finding.rules]):
        say(f"    {line}")
    say()


def print_problems(errors: Sequence[str], warnings: Sequence[str] = ()) -> None:
    for warning in warnings:
        say(warning, label="warning: ", style="yellow", stderr=True)
    for error in errors:
        say(error, label="error: ", style="bold red", stderr=True)
