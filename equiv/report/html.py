"""The report as one page that needs no network and runs no script."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup
from onnx import ModelProto

from equiv.diagnose.rendering import templates
from equiv.files import write_text
from equiv.oracle.gaps import MARGIN
from equiv.report import losses
from equiv.report.changes import counts_text, group_lines
from equiv.report.drawing import Drawing, side_by_side
from equiv.report.exhibit import exhibit
from equiv.report.findings import cleared_lines, details, findings, headline, models_of, verdict_counts
from equiv.report.loss_plot import loss_plot
from equiv.report.matrix import matrices
from equiv.text import counted, printable
from equiv.verdict import Group, Report, Result, grouped_by

# A browser lays out nothing inside a closed fold, which keeps a long report quick to open.
_MAX_UNFOLDED = 5
# Under "Changes", for the whole page: the pairs that are listed, and the groups that are drawn.
_MAX_LISTED, _MAX_DRAWN = 50, 20
# Under "Precision": the results that are shown, and the rows of each table, in all and unfolded.
_MAX_LOSSY, _MAX_ROWS, _MAX_OPEN_ROWS = 20, 100, 8


def write_html(report: Report, path: Path) -> None:
    found, changed = findings(report), _changed(report)
    lossy = sorted((r for r in report.results if r.quality or r.layers), key=lambda r: -r.verdict.severity)
    numbers = {id(result): number for number, finding in enumerate(found, 1) for result in finding.results}
    style = (resources.files("equiv.report") / "templates" / "report.css").read_text(encoding="utf-8")
    page = _environment().get_template("report.html.jinja")
    text = page.render(
        report=report,
        headline=headline(report),
        counts=verdict_counts(report.results),
        findings=[(finding, exhibit(finding.first)) for finding in found],
        finding_number=lambda result: numbers.get(id(result)),
        matrices=matrices(report.results),
        lossy=lossy[:_MAX_LOSSY],
        more_lossy=len(lossy[_MAX_LOSSY:]),
        changed=list(_with_drawings(changed[:_MAX_LISTED])),
        more_changed=len(changed[_MAX_LISTED:]),
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    write_text(path, text)


def _changed(report: Report) -> list[Result]:
    """One result for each model and pass that has changes to draw: the worst, since the providers share them."""
    ordered = sorted((result for result in report.results if result.groups), key=lambda r: -r.verdict.severity)
    return [worst for worst, *_ in grouped_by(ordered, lambda result: (result.model, result.pass_)).values()]


def _with_drawings(results: list[Result]) -> Iterator[tuple[Result, list[tuple[Group, list[Drawing]]]]]:
    left = _MAX_DRAWN
    for result in results:
        groups = []
        for group in result.groups:
            versions = [ModelProto.FromString(version) for version in group.graphs] if group.graphs and left else []
            groups.append((group, side_by_side(versions[0], versions[1]) if versions else []))
            left -= bool(versions)
        yield result, groups


def _facts(result: Result, seed: int) -> list[str]:
    """Culprit and fault are in the finding's heading, the reproducer in its command, the losses in their section."""
    return list(details(replace(result, culprit=None, fault=None, reproducer=None, quality=None, layers=None), seed))


def _cell_lines(result: Result) -> list[str]:
    """The losses have a section of their own."""
    return cleared_lines(replace(result, quality=None, layers=None))


def _environment() -> jinja2.Environment:
    environment = templates("equiv.report", autoescape=True, finalize=_harmless)
    environment.filters |= {"counted": counted, "facts": _facts, "cleared_lines": _cell_lines}
    environment.filters |= {"group_lines": group_lines, "counts_text": counts_text, "models_of": models_of}
    wording = (losses.clipped_text, losses.clipping_text, losses.ratio_text, losses.source_text, losses.sqnr_text)
    tables = (losses.columns, losses.figures, losses.kept_lines, losses.ranked_outputs)
    environment.filters |= {function.__name__: function for function in (*wording, *tables, loss_plot)}
    environment.tests["fault"] = losses.is_fault
    environment.globals |= {"MAX_ROWS": _MAX_ROWS, "MAX_OPEN_ROWS": _MAX_OPEN_ROWS}
    environment.globals |= {"MARGIN": MARGIN, "MAX_UNFOLDED": _MAX_UNFOLDED}
    return environment


def _harmless(value: object) -> object:
    """Applied to every value in a template: escaping alone lets control and direction characters through."""
    needs_it = isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable()
    return printable(str(value)) if needs_it else value
