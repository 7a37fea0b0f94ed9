"""Writes the script that shows a fault without equiv. Whatever comes from a model enters it as a literal."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, TypeAlias

import onnx
from onnx import TypeProto

from equiv.diagnose.literals import stored_feeds, string_literal
from equiv.diagnose.rendering import render
from equiv.diagnose.trials import Case
from equiv.graph.walk import all_nodes
from equiv.ops import record_of
from equiv.optimizers.family import Stage
from equiv.optimizers.snippet import Snippet, in_a_row, wrapped
from equiv.optimizers.spec import FAMILIES
from equiv.oracle.gaps import MARGIN
from equiv.runtime.providers import REFERENCE, Runtime
from equiv.search.task import Task
from equiv.verdict import Kind, Measurement, Result, Verdict

ORIGINAL_FILE = 'model = onnx.load(here / "original.onnx")'
OPTIMIZED_FILE = 'model = onnx.load(here / "optimized.onnx")'
NO_PASS = Snippet(
    'sys.exit("This pass cannot be applied from here. Use `equiv replay` on this folder, with --passes.")'
)
_CHECKER = "fails the checker"
_NOT_THE_TOOLS = ("user", "equiv")
_ARRAYS = 'arrays = np.load(here / "inputs.npz")'
# Each with what shows that a script needs it.
_IMPORTS = {
    "import base64": r"\bbase64\.b64decode\(",
    "import ctypes": r"\bctypes\.",
    "import sys": r"\bsys\.",
    "import numpy as np": r"\bnp\.",
    "import onnxruntime as ort": r"\bort\.",
}
_STANDARD_IMPORT = re.compile(r"(import|from) (?!numpy|onnx|equiv)")
_EXOTIC = re.compile(r"BFLOAT16|FLOAT[468]|INT[24]$")

_Subject: TypeAlias = Literal["crash", "validity", "interface", "running", "types", "values"]


@dataclass(frozen=True)
class Check:
    """What a script looks at, whichever way it gets its model and runs its pass."""

    subject: _Subject
    runtime: Runtime
    allowed: float | None  # the gap that rounding explains; None where even the sign of a zero counts
    output_types: frozenset[str]  # "float", "other" and "container"
    outputs: tuple[str, ...] = ()  # none for all
    is_cross_provider: bool = False
    uses_checker: bool = False
    has_exotic_ports: bool = False
    is_random: bool = False

    @property
    def runs(self) -> bool:
        return self.subject in ("running", "types", "values")


@dataclass(frozen=True)
class Script:
    check: Check
    model: str  # statements that assign `model`
    feeds: str  # and `feeds`
    snippet: Snippet

    @property
    def applying(self) -> str:
        """The lines in which the pass runs."""
        if session := self.snippet.session:
            return f"session = load(model, ort.GraphOptimizationLevel.{session.level})"
        return self.snippet.body

    @property
    def files(self) -> list[str]:
        """Those that it reads."""
        parts = {
            "original.onnx": self.model == ORIGINAL_FILE,
            "optimized.onnx": self.snippet.body == OPTIMIZED_FILE,
            "inputs.npz": self.check.runs and self.feeds.startswith(_ARRAYS),
        }
        return [file for file, is_read in parts.items() if is_read]

    def text(self) -> str:
        check, session = self.check, self.snippet.session
        values = {
            "script": self,
            "check": check,
            "session": session,
            "provider": check.runtime.provider,
            "libraries": [str(path.absolute()) for path in check.runtime.custom_ops],
            "loads": check.subject not in ("crash", "interface") or bool(session),
            "off": wrapped(f"    off = {list(session.off)!a}", 8) if session and session.off else "",
            "outputs": f"[{', '.join(map(string_literal, check.outputs))}]" if check.outputs else "None",
        }
        body = render("script.py.jinja", values)
        imports = [line for line, used in _IMPORTS.items() if re.search(used, body)]
        if self.files:
            imports.append("from pathlib import Path")
        imports += [line for line in self.snippet.imports if line not in imports]
        standard = sorted(filter(_STANDARD_IMPORT.match, {"import os", *imports}), key=_import_order)
        others = sorted({"import onnx", *imports}.difference(standard), key=_import_order)
        return render("header.py.jinja", values | {"standard": standard, "others": others}) + body


def _import_order(line: str) -> tuple[bool, str]:
    return line.startswith("from"), line


def check_for(case: Case, task: Task) -> Check:
    result, graph = case.outcome.result, case.original.proto.graph
    outputs = [value for value in graph.output if value.name in task.settings.outputs]
    ports = [*graph.input, *graph.output]
    has_exotic_ports = any(_EXOTIC.search(_element(value.type)) for value in ports)
    bodies = [graph.node, *(function.node for function in case.original.proto.functions)]
    is_reference = task.runtime.provider.name == REFERENCE.name
    output_types = {_output_type(value.type) for value in outputs or graph.output}
    if is_reference:  # it gives plain numbers for some scalars
        output_types.add("container")
    return Check(
        subject=_subject(case),
        runtime=task.runtime,
        is_cross_provider=task.settings.cross_provider,
        uses_checker=result.kind is Kind.INVALID and _CHECKER in result.message,
        outputs=tuple(value.name for value in outputs),
        allowed=_allowed(result),
        output_types=frozenset(output_types),
        has_exotic_ports=has_exotic_ports and not is_reference,
        is_random=any(record_of(node).random for nodes in bodies for node in all_nodes(nodes)),
    )


def _subject(case: Case) -> _Subject:
    result = case.outcome.result
    if result.verdict is Verdict.CRASHED:
        return "crash"
    if result.kind is Kind.INTERFACE:
        return "interface"
    if result.kind is Kind.INVALID or case.feeds is None:
        return "validity"
    if result.kind is Kind.RUNTIME_ERROR:
        return "running"
    return "values" if result.mismatch else "types"


def _allowed(result: Result) -> float | None:
    measured = result.measurement or Measurement()
    if measured.gap == 0:
        return None
    half_the_gap = (measured.gap or math.inf) / 2
    if measured.noise is None:  # a fixed tolerance decided, and a mended pass may still round otherwise
        return half_the_gap if math.isfinite(half_the_gap) else 0.0
    return min(MARGIN * measured.noise, half_the_gap)


def _element(declared: TypeProto) -> str:
    return str(onnx.TensorProto.DataType.Name(declared.tensor_type.elem_type))


def _output_type(declared: TypeProto) -> str:
    if not declared.tensor_type.elem_type:
        return "container"
    return "float" if re.search("FLOAT|DOUBLE", _element(declared)) else "other"


def feeds_from_file(layout: Any) -> str:
    return f"{_ARRAYS}\nfeeds = {stored_feeds(layout or {})}"


def is_applied(stages: Sequence[Stage], check: Check) -> bool:
    """A stored result needs no more than the runtime, so the user's code and equiv's run only to show a crash."""
    if not stages or any(stage.function for stage in stages):
        return False
    return check.subject == "crash" or not any(stage.family in _NOT_THE_TOOLS for stage in stages)


def by_family(stages: Sequence[Stage]) -> list[list[Stage]]:
    return [list(adjacent) for _, adjacent in groupby(stages, lambda stage: stage.family)]


def exact_snippet(stages: Sequence[Stage], runtime: Runtime) -> Snippet | None:
    """Writing it may import the tool, which belongs in a worker."""
    snippets = [FAMILIES[group[0].family].script(group, runtime) for group in by_family(stages)]
    return in_a_row(filter(None, snippets)) if all(snippets) else None


def script_beside_files(check: Check, layout: Any, snippet: Snippet | None) -> Script:
    """`reproduce.py`. Without a snippet it compares the stored pair."""
    stored = NO_PASS if check.subject == "crash" else Snippet(OPTIMIZED_FILE)
    return Script(check, ORIGINAL_FILE, feeds_from_file(layout), snippet or stored)
