"""A user's function, onnx-ir pass or onnxscript rules."""

import importlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from onnx import ModelProto, parser

from equiv.errors import EquivError, brief, unknown_name
from equiv.graph.hashes import digest
from equiv.graph.load import fetch_external_data
from equiv.graph.model import Model, externalized
from equiv.graph.walk import all_tensors
from equiv.optimizers.family import Family, Stage
from equiv.optimizers.ir_passes import run_ir_pass
from equiv.optimizers.onnxscript_patterns import outlines
from equiv.optimizers.snippet import Snippet, in_a_row
from equiv.optimizers.user_rules import rules_in, run_rules, run_watched
from equiv.runtime.providers import Runtime

_TRIVIAL = '<ir_version: 8, opset_import: ["" : 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'


class BadResult(Exception):
    pass


class User(Family):
    name = "user"
    module = "equiv"

    def passes(self) -> dict[str, str]:
        return {}

    def apply(self, model: Model, stages: Sequence[Stage], runtime: Runtime) -> Model:
        for stage in stages:
            the_pass = stage.function or resolve(stage.name, stage.code)
            rules = rules_in(the_pass)
            model = run_rules(rules, model) if rules else run_watched(partial(_run, the_pass), model)[0]
        return model

    def script(self, stages: Sequence[Stage], runtime: Runtime) -> Snippet:
        return in_a_row(map(_snippet, stages))

    def patterns(self, stage: Stage) -> list[ModelProto]:
        the_pass = stage.function or resolve(stage.name, stage.code)
        return [outline for rule in rules_in(the_pass) or _rules_applied_by(the_pass) for outline in outlines(rule)]


def _snippet(stage: Stage) -> Snippet:
    source, _, name = stage.name.rpartition(":")
    the_pass = resolve(stage.name, stage.code)
    if source.endswith(".py"):
        imports, folder, members = ["import runpy"], str(Path(source).parent), f"runpy.run_path({source!a})"
    else:
        imports, folder, members = ["import importlib"], ".", f"vars(importlib.import_module({source!a}))"
    first, *attributes = name.split(".")
    found = f"{members}[{first!a}]"
    for attribute in attributes:
        found = f"getattr({found}, {attribute!a})"
    lines = [f"sys.path.append({folder!a})  # run this from where equiv ran", f"the_pass = {found}"]
    ir = sys.modules.get("onnx_ir")
    is_a_class = isinstance(the_pass, type)
    if rules_in(the_pass):
        imports.append("import onnxscript.rewriter")
        rules = "[the_pass]" if hasattr(the_pass, "try_rewrite") else "the_pass"
        lines.append(f"model = onnxscript.rewriter.rewrite(model, {rules})")
    elif ir and issubclass(the_pass if isinstance(the_pass, type) else type(the_pass), ir.passes.PassBase):
        imports.append("import onnx_ir")
        instance = "the_pass()" if is_a_class else "the_pass"
        lines.append(f"model = onnx_ir.to_proto({instance}(onnx_ir.from_proto(model)).model)")
    else:
        lines.append("model = the_pass(model) or model")
    return Snippet("\n".join(lines), tuple(imports))


def _is_pass(candidate: object) -> bool:
    return callable(candidate) or bool(rules_in(candidate))


def name_of_callable(function: Callable[..., Any]) -> str:
    if rules := rules_in(function):
        return str(rules[0].name or "rule") if len(rules) == 1 else "rules"
    return str(getattr(function, "__name__", type(function).__name__))


def resolve(reference: str, code: bytes | None = None) -> Callable[..., Any]:
    """What `file.py:name` or `package.module:name` stands for. This runs the user's module."""
    source, _, name = reference.rpartition(":")
    module = module_of(source, code)
    try:
        found: Any = reduce(_member, name.split("."), module)
    except (AttributeError, IndexError):
        public = (key for key, value in vars(module).items() if _is_pass(value) and not key.startswith("_"))
        raise unknown_name(f"pass or rule in {source}:", name, public) from None
    if not _is_pass(found):
        raise EquivError(f"{reference} is neither a function, an onnx-ir pass nor an onnxscript rule")
    return found  # type: ignore[no-any-return]


def module_of(source: str, code: bytes | None = None) -> ModuleType:
    try:
        return _file(source, code) if source.endswith(".py") else _package(source)
    except EquivError:
        raise
    except (Exception, SystemExit) as error:
        raise EquivError(f"cannot import {source}: {type(error).__name__}: {brief(error)}") from None


def _member(holder: Any, name: str) -> Any:
    """A number picks one rule of a set."""
    return rules_in(holder)[int(name)] if name.isdecimal() else getattr(holder, name)


def _package(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _file(source: str, code: bytes | None) -> ModuleType:
    path = Path(source).expanduser().absolute()
    if code is None and not path.is_file():
        raise EquivError(f"{source}: no such file")
    return _executed(path, code or path.read_bytes())


@cache
def _executed(path: Path, code: bytes) -> ModuleType:
    """Keyed by content, since a warm worker outlives edits to the file."""
    module = ModuleType(f"equiv_user_{digest(path)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    exec(compile(code, path, "exec"), vars(module))
    return module


def _rules_applied_by(function: Callable[..., Any]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        _, seen = run_watched(partial(_run, function), Model(parser.parse_model(_TRIVIAL), Path(folder)))
    return list(dict.fromkeys(seen.rules))


def _run(function: Callable[..., Any], model: Model) -> Model:
    if ir := sys.modules.get("onnx_ir"):  # no pass can be one of its own unless it has been imported
        if isinstance(function, type) and issubclass(function, ir.passes.PassBase):
            function = function()
        if isinstance(function, ir.passes.PassBase):
            return run_ir_pass(function, model)
    proto = model.whole()
    result = function(proto)
    if result is not None and not isinstance(result, ModelProto):
        raise BadResult(f"returned {type(result).__name__}, and must return a ModelProto or None")
    if result is not None and result is not proto:
        proto = Model(result, model.folder).copy().proto  # the pass may keep what it returned
    fetch_external_data(all_tensors(proto), None, model.folder)
    return externalized(proto, model.folder)
