"""The reports that programs read: JSON and JUnit XML."""

import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from equiv.files import write_text
from equiv.report.answers import finding_lines
from equiv.report.findings import PARTIAL, Topic
from equiv.text import printable
from equiv.verdict import Report, Verdict


def write_json(report: Report, path: Path) -> None:
    write_text(path, json.dumps(report.to_dict(), indent=1, allow_nan=False) + "\n")


def write_junit(report: Report, path: Path) -> None:
    """A case fails or errs exactly when its result moves the exit code. `unchanged` is a skip, never a pass."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="equiv")
    undecided = set(map(id, report.undecided))
    namesakes = Counter((result.model, result.pass_, result.provider) for result in report.results)
    for result in report.results:
        # Viewers merge cases of one name. A lone case keeps its name whether it passes or fails, and so its history.
        cause = Topic([result]).cause if namesakes[result.model, result.pass_, result.provider] > 1 else ""
        name = printable(f"{result.pass_ or 'compare'} [{result.provider}] {cause}".rstrip())
        case = ElementTree.SubElement(suite, "testcase", classname=printable(result.model), name=name)
        if result.known or result.verdict is Verdict.UNCHANGED:
            tag = "skipped"
        elif result.fails(report.strict):
            tag = "failure"
        else:
            tag = (
                "error" if id(result) in undecided else "skipped" if result.verdict is Verdict.SKIPPED else "system-out"
            )
        message = printable(f"{'known ' * result.known}{result.label}: {result.message}")
        body = ElementTree.SubElement(case, tag, {} if tag == "system-out" else {"message": message})
        heading = f"{result.label}  {Topic([result]).subject}" if result.optimized else result.label
        body.text = "\n".join(map(printable, [heading, *finding_lines(result, verbose=True), f"seed {report.seed}"]))
    for error in map(printable, report.errors):
        ElementTree.SubElement(
            ElementTree.SubElement(suite, "testcase", classname="input", name=error), "error", message=error
        )
    if report.partial:  # an error, so that no viewer shows half a run as a pass
        case = ElementTree.SubElement(suite, "testcase", classname="run", name="partial")
        ElementTree.SubElement(case, "error", message=PARTIAL)
    suite.set("tests", str(len(suite)))
    if report.warnings:
        lines = (printable(f"warning: {warning}") for warning in report.warnings)
        ElementTree.SubElement(suite, "system-err").text = "\n".join(lines)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    write_text(path, '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n")
