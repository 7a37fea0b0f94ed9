"""The Markdown report and the standalone script of a reproducer."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import jinja2
import numpy as np
import onnx

from equiv.diagnose.stored_inputs import NUMPY_TYPES
from equiv.diagnose.trials import Case
from equiv.graph.model import Model, is_external
from equiv.graph.walk import all_tensors, opset
from equiv.optimizers.family import Stage
from equiv.optimizers.spec import FAMILIES
from equiv.oracle.gaps import MARGIN, leaves
from equiv.runtime.providers import Runtime
from equiv.source.program import Program, as_code
from equiv.text import printable
from equiv.tolerance import Array, Feeds, excerpt, is_float

_MAX_LITERAL = 16  # elements
_MAX_LINES, _MAX_LINE = 80, 600  # so that a report fits an issue tracker


class PassCode(NamedTuple):
    """Adjacent stages of one family, and the family's Python for them if it has any."""

    stages: tuple[Stage, ...]
    code: str | None


def pass_code(stages: Sequence[Stage]) -> list[PassCode]:
    groups = (tuple(adjacent) for _, adjacent in groupby(stages, lambda stage: stage.family))
    return [PassCode(group, FAMILIES[group[0].family].script(group)) for group in groups]


def graph_text(model: Model) -> str:
    """ONNX text, with weights and the rest of a long graph left out."""
    proto = model.copy().proto
    for tensor in filter(is_external, all_tensors(proto)):
        del tensor.external_data[:]
        tensor.external_data.add(key="weights", value="left out")
    for node in proto.graph.node:
        node.ClearField("name")
    try:
        lines = printable(onnx.printer.to_text(proto), keep_lines=True).splitlines()
    except (UnicodeDecodeError, RuntimeError):
        return "(ONNX cannot print this graph)"
    half = _MAX_LINE // 2
    shown = [line if len(line) <= _MAX_LINE else f"{line[:half]} ... {line[-half:]}" for line in lines[:_MAX_LINES]]
    return "\n".join(shown + ([f"... {len(lines) - _MAX_LINES} more lines"] if len(lines) > _MAX_LINES else []))


def input_text(case: Case) -> str:
    arrays = leaves(case.feeds or {}).items()
    lines = (f"{printable(name)}: {value.dtype}{list(value.shape)} = {excerpt(value)}" for name, value in arrays)
    return printable("\n".join(lines), keep_lines=True) or "(none needed)"


def script(manifest: Mapping[str, Any], passes: Sequence[PassCode], runtime: Runtime) -> str:
    """Every value from a model enters the code through `ascii`, so it stays a literal."""
    measurement = manifest["measurement"] or {}
    crashed = manifest["verdict"] == "crashed"
    # A stored result needs no more than the runtime, so the user's code and equiv's run only to show a crash.
    local = [entry for entry in passes if entry.stages[0].family in ("user", "equiv")]
    if (local and not crashed) or any(entry.code is None and entry not in local for entry in passes):
        passes = []
    has_exotic = any(
        isinstance(entry, dict) and entry.get("dtype", "bool") not in NUMPY_TYPES
        for entry in (manifest["inputs"] or {}).values()
    )
    allowed = min(MARGIN * (measurement.get("noise") or 0), (measurement.get("gap") or float("inf")) / 2)
    return _render(
        "reproduce.py.jinja",
        manifest,
        passes=passes,
        crashed=crashed,
        runs_on=runtime.provider,
        libraries=[str(path.absolute()) for path in runtime.custom_ops],
        allowed=allowed,
        plain_types=NUMPY_TYPES,
        has_exotic=has_exotic,
    )


def markdown(manifest: Mapping[str, Any], case: Case, code: str) -> str:
    models = {"Original": case.original, "Optimized": case.optimized}
    graphs = {title: graph_text(model) for title, model in models.items() if model}
    excerpts = case.outcome.finding.excerpts
    tools = {FAMILIES[stage["family"]].module.replace("_", "-") for stage in manifest["stages"]}
    tools |= {"onnx-ir"} if "onnxscript" in tools else set()
    wanted = ("python", "equiv", "onnx", "numpy", *tools)
    versions = {name: text for name, text in manifest["versions"].items() if name in wanted or "onnxruntime" in name}
    values = {"graphs": graphs, "input_text": input_text(case), "excerpts": excerpts, "versions": versions}
    return _render("report.md.jinja", manifest, code=code, **values)


def source_report(
    manifest: Mapping[str, Any],
    programs: Mapping[str, Program | None],
    layouts: Mapping[str, Any],
    model: Model,
    feeds: Feeds,
) -> tuple[str, str]:
    """The script and the report."""
    has_exotic = "bfloat16" in repr([manifest["inputs"], layouts])
    values = {"programs": programs, "layouts": layouts, "has_exotic": has_exotic, "opset": max(opset(model.proto), 18)}
    code = _render(
        "source.py.jinja", manifest, allowed=float((manifest["measurement"] or {}).get("gap") or 0) / 4, **values
    )
    versions = {
        name: text
        for name, text in manifest["versions"].items()
        if name in ("python", "torch", "onnx", "onnxscript") or "onnxruntime" in name
    }
    graph = None if programs["optimized"] else graph_text(model)
    program = programs["original"]
    snippet = (
        program and program.steps and not programs["optimized"] and _snippet(manifest, program, feeds, values["opset"])
    )
    return code, _render(
        "source.md.jinja", manifest, snippet=snippet, programs=programs, code=code, graph=graph, versions=versions
    )


def _snippet(manifest: Mapping[str, Any], program: Program, feeds: Feeds, version: object) -> str:
    """It needs no file."""

    def tensor(array: Array) -> str:
        if array.size <= _MAX_LITERAL or not is_float(array.dtype):
            return f"torch.tensor({np.nan_to_num(array).tolist()}, dtype=torch.{array.dtype})"
        scale = float(np.nan_to_num(array.astype(np.float64)).std())
        return f"torch.randn({list(array.shape)}, dtype=torch.{array.dtype}) * {scale:.1g}"

    args = {own: tensor(feeds[name].reshape(shape)) for name, (own, shape) in program.inputs.items()}
    constants = {name: tensor(value) for name, value in program.constants.items()}
    return _render("snippet.py.jinja", manifest, program=program, args=args, constants=constants, opset=version)


def _backticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _fenced(text: str, language: str = "") -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{printable(text, keep_lines=True).rstrip()}\n{fence}"


def _quoted(value: object) -> str:
    text = printable(str(value))
    return f"`{text}`" if "`" not in text else f"{_backticks(text, 1)} {text} {_backticks(text, 1)}"


def templates(package: str, **options: Any) -> jinja2.Environment:
    layout: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package), undefined=jinja2.StrictUndefined, **layout, **options
    )


def _render(template: str, manifest: Mapping[str, Any], **values: Any) -> str:
    environment = templates("equiv.diagnose")
    environment.filters |= {"literal": ascii, "fenced": _fenced, "quoted": _quoted, "code": as_code}
    return environment.get_template(template).render({**manifest, **values})
