"""The message of a failed assertion: the finding, the smallest graphs, and their input and outputs."""

from textwrap import indent

from equiv.diagnose.bug_report import graph_text, input_text
from equiv.diagnose.diagnosis import Diagnosis
from equiv.graph.model import Model
from equiv.report.answers import finding_lines
from equiv.report.findings import findings, summary
from equiv.text import printable
from equiv.verdict import Report

_MAX_FINDINGS = 3


def failure_message(report: Report, diagnosis: Diagnosis | None, model: Model | None = None) -> str:
    lines = []
    for finding in findings(report)[:_MAX_FINDINGS]:
        lines.append(printable(f"{finding.first.label}  {finding.subject}"))
        lines += [f"    {printable(line)}" for line in finding_lines(finding.first)]
    lines += [f"seed {report.seed}"] if lines else []
    sections = [("model", graph_text(model))] if model and not diagnosis else []
    if case := diagnosis and diagnosis.case:
        sections.append(("smallest original", graph_text(case.original)))
        sections += [("optimized", graph_text(case.optimized))] if case.optimized else []
        sections.append(("input", input_text(case)))
        if excerpts := case.outcome.finding.excerpts:
            sections.append(("output", f"original  = {excerpts[0]}\noptimized = {excerpts[1]}"))
    blocks = [f"\n{title}:\n{indent(printable(text, keep_lines=True), '    ')}" for title, text in sections]
    return "\n".join([*(lines or [summary(report)]), *blocks])
