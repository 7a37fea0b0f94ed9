"""The report as one page that needs no network and runs no script."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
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
from equiv.report.answers import answers
from equiv.report.changes import counts_text, group_lines, proof_lines
from equiv.report.drawing import Drawing, side_by_side
from equiv.report.evidence import cleared_line, evidence
from equiv.report.exhibit import exhibit
from equiv.report.findings import findings, headline, models_of, verdict_counts
from equiv.report.loss_plot import loss_plot
from equiv.report.matrix import matrices
from equiv.text import counted, printable
from equiv.verdict import Changes, Group, Report, Result, grouped_by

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
    text = _page(
        "report.html.jinja",
        report=report,
        headline=headline(report),
        counts=verdict_counts(report.results),
        findings=[(finding, exhibit(finding.first)) for finding in found],
        finding_number=lambda result: numbers.get(id(result)),
        matrices=matrices(report.results),
        lossy=lossy[:_MAX_LOSSY],
        more_lossy=len(lossy[_MAX_LOSSY:]),
        changed=list(zip(changed, _with_drawings(result.groups for result in changed[:_MAX_LISTED]), strict=False)),
        more_changed=len(changed[_MAX_LISTED:]),
    )
    write_text(path, text)


def write_diff_html(changes: Changes, path: Path) -> None:
    (groups,) = _with_drawings([changes.groups])
    remarks = proof_lines(changes.proof, changes.assumptions) if changes.groups else []
    headline = counts_text(changes.counts)
    write_text(path, _page("diff.html.jinja", headline=headline, changes=changes, groups=groups, remarks=remarks))


def _page(template: str, **values: object) -> str:
    style = (resources.files("equiv.report") / "templates" / "report.css").read_text(encoding="utf-8")
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return _environment().get_template(template).render(style=Markup(style), style_hash=style_hash, **values)


def _changed(report: Report) -> list[Result]:
    """One result for each model and pass that has changes to draw: the worst, since the providers share them."""
    ordered = sorted((result for result in report.results if result.groups), key=lambda r: -r.verdict.severity)
    return [worst for worst, *_ in grouped_by(ordered, lambda result: (result.model, result.pass_)).values()]


def _with_drawings(of_each_pair: Iterable[Sequence[Group]]) -> Iterator[list[tuple[Group, list[Drawing]]]]:
    left = _MAX_DRAWN
    for own in of_each_pair:
        groups = []
        for group in own:
            versions = [ModelProto.FromString(version) for version in group.graphs] if group.graphs and left else []
            groups.append((group, side_by_side(versions[0], versions[1]) if versions else []))
            left -= bool(versions)
        yield groups


def _answers(result: Result) -> dict[str, list[str]]:
    """The reproducer is in the finding's command."""
    return answers(replace(result, reproducer=None))


def _evidence(result: Result) -> list[str]:
    """The losses have a section of their own."""
    return list(evidence(replace(result, quality=None, layers=None)))


def _environment() -> jinja2.Environment:
    environment = templates("equiv.report", autoescape=True, finalize=_harmless)
    environment.filters |= {
        "counted": counted,
        "answers": _answers,
        "evidence": _evidence,
        "cleared_line": cleared_line,
    }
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
