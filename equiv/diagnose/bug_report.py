"""The Markdown report of a reproducer, to be pasted into a tool's tracker."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from equiv.diagnose.inline_model import AS_TEXT, compact
from equiv.diagnose.jury import in_words
from equiv.diagnose.rendering import render
from equiv.diagnose.runtime_script import RuntimeScripts
from equiv.diagnose.showing import Showing
from equiv.diagnose.trials import Case
from equiv.graph.model import Model, externalized, is_external
from equiv.graph.walk import all_tensors, opset
from equiv.optimizers.family import NO_RULE
from equiv.optimizers.spec import FAMILIES
from equiv.oracle.gaps import leaves
from equiv.provider_names import runs_code_of_the_users
from equiv.runtime.providers import Provider
from equiv.source.program import Program
from equiv.text import printable
from equiv.tolerance import Array, Feeds, excerpt, is_float
from equiv.verdict import Kind

_MAX_LITERAL = 16  # elements
_MAX_LINES, _MAX_LINE = 80, 600  # so that a report fits an issue tracker
_MAX_PRINTED_LINES = 24
# What the pass does, for a title, and what the model that it makes does.
_WORDING = {
    Kind.VALUES: ("changes a result", "gives other values"),
    Kind.SHAPE: ("changes the shape of a result", "gives a result of another shape"),
    Kind.DTYPE: ("changes the type of a result", "gives a result of another type"),
    Kind.INTERFACE: ("changes the inputs or outputs", "has other inputs or outputs"),
    Kind.INVALID: ("makes a valid model invalid", "is invalid"),
    Kind.RUNTIME_ERROR: ("makes a model fail at run time", "fails at run time"),
    Kind.EDGE: ("changes a result on an unusual input", "behaves otherwise on an unusual input"),
    Kind.SMALL: ("changes a result slightly", "gives slightly other values"),
    Kind.LESS_STABLE: ("makes a result less accurate", "loses more to rounding"),
}


def graph_text(model: Model) -> str:
    """ONNX text, with weights and the rest of a long graph left out."""
    proto = model.copy().proto
    for tensor in filter(is_external, all_tensors(proto)):
        del tensor.external_data[:]
        tensor.external_data.add(key="weights", value="left out")
    for node in proto.graph.node:
        node.ClearField("name")
    try:
        return _clipped(onnx.printer.to_text(proto), _MAX_LINES)
    except (UnicodeDecodeError, RuntimeError):
        return "(ONNX cannot print this graph)"


def _clipped(text: str, most_lines: int) -> str:
    lines, half = printable(text, keep_lines=True).splitlines(), _MAX_LINE // 2
    shown = [line if len(line) <= _MAX_LINE else f"{line[:half]} ... {line[-half:]}" for line in lines[:most_lines]]
    return "\n".join(shown + ([f"... {len(lines) - most_lines} more lines"] if len(lines) > most_lines else []))


def input_text(case: Case) -> str:
    arrays = leaves(case.feeds or {}).items()
    lines = (f"{printable(name)}: {value.dtype}{list(value.shape)} = {excerpt(value)}" for name, value in arrays)
    return printable("\n".join(lines), keep_lines=True) or "(none needed)"


def markdown(manifest: Mapping[str, Any], case: Case, showing: Showing) -> str:
    kind, (deed, outcome) = case.outcome.result.kind, _wording(manifest, case)
    values = {
        "showing": showing,
        "deed": deed,
        "outcome": outcome,
        "session_outcome": "fails to load the model below"
        if kind in (None, Kind.INVALID)
        else f"{outcome} for the model below",
        "is_cross_provider": manifest["options"]["cross_provider"],
        "rules": _rules(manifest),
        "printed": _clipped(showing.seen.printed, _MAX_PRINTED_LINES) if showing.seen else "",
        "graphs": {title: compact(graph_text(model)) for title, model in _graphs(case, showing).items()},
        "has_data_files": any(model.weight_bytes for model in (case.original, case.optimized) if model),
        "versions": _versions(manifest),
    }
    return _render("report.md.jinja", manifest, **values)


def runtime_markdown(manifest: Mapping[str, Any], case: Case, provider: Provider, scripts: RuntimeScripts) -> str:
    """A runtime goes by its version, since the user's name for it may hold a path."""
    deed, outcome = _wording(manifest, case)
    runtime = provider.full_name if provider.guest is None or provider.guest.setup else str(provider.version)
    split = {
        runtime if side == provider.name else side: [name for name in names if not runs_code_of_the_users(name)]
        for side, names in (manifest["split"] or {}).items()
    }
    graphs = {"The model": case.original}
    if case.optimized and not manifest["options"]["cross_provider"]:
        graphs = {"The original model": case.original, "The optimized model": case.optimized}
    values = {
        "deed": deed,
        "outcome": outcome,
        "runtime": runtime,
        "scripts": scripts,
        "opinion": in_words(split, runtime) if split else "",
        "printed": _clipped(scripts.printed or "", _MAX_PRINTED_LINES),
        "graphs": {title: compact(graph_text(model)) for title, model in graphs.items()},
        "versions": _versions(manifest),
    }
    return _render("runtime.md.jinja", manifest, **values)


def _wording(manifest: Mapping[str, Any], case: Case) -> tuple[str, str]:
    kind = case.outcome.result.kind
    deed, outcome = _WORDING.get(kind, _WORDING[Kind.VALUES]) if kind else ("crashes", "")
    return deed if case.pipeline or manifest["culprit"] else outcome, outcome


def _rules(manifest: Mapping[str, Any]) -> list[str]:
    """The single rules in the culprit."""
    families = [FAMILIES[stage["family"]] for stage in manifest["stages"]]
    no_rules = {NO_RULE, *(name for family in families for name in (family.round_trip, *family.bundles))}
    names = (name.rpartition(":")[2] for name in (manifest["culprit"] or "").split("+"))
    return [name for name in names if name not in no_rules]


def _graphs(case: Case, showing: Showing) -> dict[str, Model]:
    """Those that cannot be read in the script."""
    script, graphs = showing.script, {}
    if not script or not script.model.startswith(AS_TEXT):
        graphs["The original model"] = case.original
    if not script or not case.optimized or not script.applying or script.applying.startswith(AS_TEXT):
        return graphs
    made = showing.seen and not script.snippet.session and showing.seen.result
    if made:
        graphs["The model that comes out"] = externalized(made, case.original.folder)
    else:
        graphs["What the culprit alone makes of it" if case.pipeline else "The optimized model"] = case.optimized
    return graphs


def _versions(manifest: Mapping[str, Any]) -> dict[str, str]:
    tools = {FAMILIES[stage["family"]].module.replace("_", "-") for stage in manifest["stages"]}
    tools |= {"onnx-ir"} if "onnxscript" in tools else set()
    wanted = ("python", "equiv", "onnx", "numpy", *tools)
    return {name: text for name, text in manifest["versions"].items() if name in wanted or "onnxruntime" in name}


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


def _render(template: str, manifest: Mapping[str, Any], **values: Any) -> str:
    return render(template, {**manifest, **values})
