"""Results in the terminal. Everything is printed as plain text, never as markup."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from equiv.report.findings import CLEARED, PRIVATE, Topic, cleared_lines, details, findings, summary
from equiv.text import printable
from equiv.verdict import Report, Verdict

_STYLES = {
    Verdict.CRASHED: "bold red",
    Verdict.DIFFERENT: "bold red",
    Verdict.INCONCLUSIVE: "bold magenta",
    Verdict.DRIFT: "yellow",
    Verdict.APPROXIMATE: "green",
    Verdict.EQUIVALENT: "green",
}
_MAX_CLEARED_SHOWN = 60


def say(text: str = "", *, label: str = "", style: str = "", stderr: bool = False) -> None:
    line = Text.assemble((label, style), printable(text))
    Console(stderr=stderr, highlight=False, soft_wrap=True).print(line)


def print_report(report: Report) -> None:
    for finding in findings(report):
        first = finding.first
        label = ("known " if first.known else "") + first.label
        say(f"  {finding.subject}", label=label, style="dim" if first.known else _STYLES.get(first.verdict, "bold"))
        for line in (
            filter(None, [PRIVATE * first.private, finding.cause, first.reproducer or "no reproducer" * first.fails()])
            if first.known
            else details(first, report.seed)
        ):
            say(f"    {line}")
        if finding.rules:
            say(f"    {finding.rules}")
        say()
    cleared = [result for result in report.results if result.verdict in CLEARED]
    for result in cleared[:_MAX_CLEARED_SHOWN]:
        figures, *others = cleared_lines(result)
        say(f"  {Topic([result]).subject}  {figures}", label=result.label, style=_STYLES[result.verdict])
        for line in others:
            say(f"    {line}")
    if len(cleared) > _MAX_CLEARED_SHOWN:
        say(f"... and {len(cleared) - _MAX_CLEARED_SHOWN} more; --json lists them all")
    for entry in report.fixed:
        say(f"  {entry}; remove it with --update-baseline", label="no longer fails", style="green")
    print_problems(report.errors, report.warnings)
    if report.results or report.partial:
        say(summary(report))


def print_problems(errors: Sequence[str], warnings: Sequence[str] = ()) -> None:
    for warning in warnings:
        say(warning, label="warning: ", style="yellow", stderr=True)
    for error in errors:
        say(error, label="error: ", style="bold red", stderr=True)
