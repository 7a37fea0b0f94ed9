"""The message of a failed assertion: the verdict, the graphs, the input, the gap and the noise."""

from textwrap import indent

from equiv.diagnose.bug_report import graph_text, input_text
from equiv.diagnose.diagnosis import Diagnosis
from equiv.graph.model import Model
from equiv.report.findings import details, findings, gap_and_noise, summary
from equiv.text import printable
from equiv.verdict import Report

_MAX_FINDINGS = 3


def failure_message(report: Report, diagnosis: Diagnosis | None, model: Model | None = None) -> str:
    lines = []
    for finding in findings(report)[:_MAX_FINDINGS]:
        lines.append(printable(f"{finding.first.label}  {finding.subject}"))
        lines += [f"    {printable(line)}" for line in details(finding.first, report.seed)]
    sections = [("model", graph_text(model))] if model and not diagnosis else []
    if case := diagnosis and diagnosis.case:
        sections.append(("smallest original", graph_text(case.original)))
        sections += [("optimized", graph_text(case.optimized))] if case.optimized else []
        sections.append(("input", input_text(case)))
        if excerpts := case.outcome.finding.excerpts:
            figures = case.outcome.result.measurement and gap_and_noise(case.outcome.result.measurement)
            sections.append(("output", f"original  = {excerpts[0]}\noptimized = {excerpts[1]}\n{figures or ''}"))
    blocks = [f"\n{title}:\n{indent(printable(text, keep_lines=True), '    ')}" for title, text in sections]
    return "\n".join([*(lines or [summary(report)]), *blocks])
