"""What `optimize` applied, left out and saved."""

from itertools import groupby

from equiv.engine.events import Written
from equiv.engine.optimize import accepted
from equiv.report.findings import details
from equiv.report.terminal import say
from equiv.text import counted
from equiv.verdict import Report, Verdict


def print_optimization(report: Report, written: Written | None) -> None:
    idle = 0
    for label, group in groupby(report.results, lambda result: result.pass_):
        results = list(group)
        worst = max(results, key=lambda result: result.verdict.severity)
        if worst.verdict is Verdict.UNCHANGED:
            idle += 1
            continue
        kept = accepted(results, report.strict)
        heading = "final check" if label is None else "applied" if kept else "left out"
        proof = f", proved {worst.proof}" * all(
            result.proof for result in results if result.verdict is not Verdict.SKIPPED
        )
        say(
            f"  {label or 'against the original'}: {worst.label}{proof * bool(worst.proof)}",
            label=heading,
            style="green" if kept else "bold red",
        )
        for line in details(worst, report.seed) if not kept else filter(None, [worst.message]):
            say(f"    {line}")
    if idle:
        say(f"{counted(idle, 'pass')} did not fire")
    if written is None:
        say("nothing was written, since the final check did not clear the model")
        return
    (nodes_before, nodes), (size_before, size) = written.nodes, written.size
    say(
        f"wrote {written.path}: {nodes_before:,} -> {nodes:,} nodes ({_saved(nodes_before - nodes)}), "
        f"{size_before:,} -> {size:,} bytes ({_saved(size_before - size)})"
    )


def _saved(count: int) -> str:
    return f"{abs(count):,} {'more' if count < 0 else 'saved'}"
