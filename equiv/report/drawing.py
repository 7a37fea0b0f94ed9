"""Gives an excerpt of a graph its geometry, for the page's SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import east_asian_width

from onnx import ModelProto

from equiv.report.excerpt import Box, Excerpt, Line, excerpt_of
from equiv.report.layout import Point, layered
from equiv.text import printable

# In pixels, for the 12px monospace font of report.css.
_CHARACTER, _LINE, _PADDING = 7.3, 16, 10
_MAX_COLUMNS, _MAX_LINES, _MAX_TOOLTIP = 42, 8, 200


@dataclass(frozen=True)
class Shape:
    box: Box
    x: int
    y: int
    width: int
    height: int
    rows: list[tuple[int, Line]]  # each line under its baseline, the title first
    tooltip: list[str]  # the lines in full, if any was cut


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    shapes: list[Shape]
    paths: list[str]
    caption: str


def side_by_side(original: ModelProto, optimized: ModelProto | None, focus: str | None = None) -> list[Drawing]:
    pairs = (original, optimized), (optimized, original)
    return [_draw(excerpt_of(own, other, focus)) for own, other in pairs if own is not None]


def _draw(excerpt: Excerpt) -> Drawing:
    texts = [[Line(str(box.title), "title"), *box.lines] for box in excerpt.boxes]
    fitted = [_fitted(lines) for lines in texts]
    sizes = [
        (round(max(6, *(_columns(line.text) for line in lines)) * _CHARACTER) + 2 * _PADDING, len(lines) * _LINE + 12)
        for lines in fitted
    ]
    layout = layered(sizes, excerpt.edges)
    shapes = []
    for box, full, lines, (x, y), size in zip(excerpt.boxes, texts, fitted, layout.corners, sizes, strict=True):
        rows = [(2 + _LINE * row, line) for row, line in enumerate(lines, 1)]
        tooltip = [] if lines == full else [line.text[:_MAX_TOOLTIP] for line in full[: 4 * _MAX_LINES]]
        shapes.append(Shape(box, round(x), round(y), *size, rows, tooltip))
    return Drawing(round(layout.width), round(layout.height), shapes, list(map(_path, layout.routes)), excerpt.caption)


def _fitted(lines: list[Line]) -> list[Line]:
    if len(lines) > _MAX_LINES:  # what changed is the last to go
        rest = sorted(lines[2:], key=lambda line: line.style != "marked")
        lines = [*lines[:2], *rest[: _MAX_LINES - 3], Line(f"and {len(lines) - _MAX_LINES + 1} more", "flow")]
    return [Line(_shortened(line.text), line.style) for line in lines]


def _shortened(text: str) -> str:
    """Cuts out the middle, since exporters' names differ at their ends."""
    text = printable(text if len(text) <= 2 * _MAX_COLUMNS else text[:_MAX_COLUMNS] + text[-_MAX_COLUMNS:])
    half = _MAX_COLUMNS // 2
    return text if len(text) <= _MAX_COLUMNS else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"


def _columns(text: str) -> int:
    return len(text) + sum(east_asian_width(char) in "WF" for char in text)


def _path(points: Sequence[Point]) -> str:
    path = f"M{points[0][0]:.0f} {points[0][1]:.0f}"
    for (x0, y0), (x1, y1) in pairwise(points):
        end = y1 - (y1 - y0) / 4  # a straight last stretch keeps the arrow upright
        middle = (y0 + end) / 2
        path += f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {end:.0f}V{y1:.0f}"
    return path
