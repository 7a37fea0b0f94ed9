"""What `optimize` applied, left out and saved."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from equiv.decide import is_fit_to_keep
from equiv.engine.events import Written
from equiv.report.answers import finding_lines
from equiv.report.findings import PARTIAL
from equiv.report.losses import kept_lines, loss_lines
from equiv.report.terminal import print_caveats, print_problems, say
from equiv.text import counted
from equiv.verdict import Kind, Report, Result, Verdict


def print_optimization(report: Report, written: Written | None, *, verbose: bool = False) -> None:
    idle, cut_off = 0, []
    for label, group in groupby(report.results, lambda result: result.pass_):
        results = list(group)
        worst = max(results, key=lambda result: result.verdict.severity)
        if worst.verdict is Verdict.UNCHANGED:
            idle += 1
            continue
        if label and worst.verdict is Verdict.INCONCLUSIVE and worst.was_cut_short:
            cut_off.append(label)
            continue
        kept = is_fit_to_keep(results, report.strict)
        heading = "final check" if label is None else "applied" if kept else "left out"
        proof = f", proved {worst.proof}" * all(
            result.proof for result in results if result.verdict is not Verdict.SKIPPED
        )
        say(
            f"  {label or 'against the original'}: {worst.label}{proof * bool(worst.proof)}",
            label=heading,
            style="green" if kept else "bold red",
        )
        if worst.kind is Kind.LESS_STABLE and not kept:
            worst = replace(worst, advice="to keep it, narrow the inputs with --range, or set a tolerance with --atol")
        if worst.kind is Kind.BUDGET and worst.pass_:
            worst = replace(worst, advice="keeping layers in float32 did not meet it; allow more loss, or more bits")
        for line in _accepted_lines(worst, results) if kept and not verbose else finding_lines(worst, verbose=verbose):
            say(f"    {line}")
    if cut_off:
        say(f"  {', '.join(cut_off)}: the time ended first; raise --time", label="left out", style="bold red")
    if idle:
        say(f"{counted(idle, 'pass')} did not fire")
    if written and not verbose:
        print_caveats([result for result in report.results if result.pass_ is None])
    print_problems(report.errors, report.warnings)
    say(outcome_text(report, written))


def outcome_text(report: Report, written: Written | None) -> str:
    if written is None and report.partial:
        return f"nothing was written; {PARTIAL}"
    if written is None:
        return "nothing was written, since the rewritten model could not be cleared"
    (nodes_before, nodes), (size_before, size) = written.nodes, written.size
    return (
        f"wrote {written.path}: {nodes_before:,} -> {nodes:,} nodes ({_saved(nodes_before - nodes)}), "
        f"{size_before:,} -> {size:,} bytes ({_saved(size_before - size)})"
    )


def _accepted_lines(worst: Result, results: Sequence[Result]) -> Iterator[str]:
    """A pass says what it spared, and the final check what was lost."""
    yield from filter(None, [worst.message])
    yield from kept_lines(max((result.kept for result in results), key=len))
    if worst.pass_ is None:
        yield from loss_lines(replace(worst, kept=()))


def _saved(count: int) -> str:
    return f"{abs(count):,} {'more' if count < 0 else 'saved'}"
