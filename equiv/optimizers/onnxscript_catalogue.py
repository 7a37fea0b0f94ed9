"""Finds onnxscript's rewrite rules and folders, and gives each a name."""

import importlib
import pkgutil
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from equiv.optimizers.bundle import private_api

FOR_ORT, FOR_ONNX = "ort.", "fusion."
_REWRITER = "onnxscript.rewriter"
_COMMON = f"{_REWRITER}.rules.common"
_IMPORT_COMMON = f"from {_REWRITER}.rules import common"
_PACKAGES = {_COMMON: "", f"{_REWRITER}.rules.fusion": FOR_ONNX, f"{_REWRITER}.ort_fusions": FOR_ORT}
_FACTORIES = ("fuse_hardswish_rules", "fused_matmul_rule_sets")
# Their evaluators take notes for the others, and never change a node.
_NEVER_REWRITTEN = ("Add", "SequenceConstruct", "Squeeze")


class RuleSource(NamedTuple):
    """How a user of onnxscript gets a rule, by name."""

    import_line: str
    expression: str  # a list of its forms, or of its whole set where it has no name


@dataclass
class Rule:
    is_default: bool
    source: RuleSource | None
    # Each order of its commutative operands, under an expression that finds it.
    forms: dict[str, Any] = field(default_factory=dict)


@cache
def rewrite_rules() -> dict[str, Rule]:
    """The default ones come first, in the order in which they are tried."""
    with private_api("onnxscript"):
        common = importlib.import_module(_COMMON)
        exported = {_origin(rule): name for name, rule in vars(common).items() if hasattr(rule, "try_rewrite")}
        found: dict[str, Rule] = {}
        names: dict[int, str] = {}
        homes: dict[int, str] = {}
        nameless: Counter[str] = Counter()
        for module, prefix, holder, expression, rule in _every_rule():
            origin = _origin(rule)
            if homes.setdefault(origin, module + holder) != module + holder:
                continue
            if origin not in names:
                label = exported.get(origin) or rule.name
                if not label or prefix + label in found:
                    stem = label or module.rpartition(".")[2].lstrip("_")
                    nameless[stem] += 1
                    label = f"{stem}_{nameless[stem]}"
                names[origin] = prefix + re.sub(r"\W", "_", label)
                source = _source(module, holder, rule, exported.get(origin))
                found[names[origin]] = Rule(module == _REWRITER, source)
            entry = found[names[origin]]
            entry.forms[f"import_module({module!r}).{expression}"] = rule
        for name in exported.values():
            if name in found and len(found[name].forms) > 1:
                found[name].source = RuleSource(_IMPORT_COMMON, f"common.{name}.commute()")
        return found


def _source(module: str, holder: str, rule: Any, exported_as: str | None) -> RuleSource | None:
    if exported_as:
        return RuleSource(_IMPORT_COMMON, f"[common.{exported_as}]")
    if module == _REWRITER:  # a default rule that is not exported
        return None
    variable = holder.removesuffix("()")
    if variable in getattr(importlib.import_module(_COMMON), "__all__", ()):
        import_line, holder = _IMPORT_COMMON, f"common.{holder}"
    else:
        package, _, last = module.rpartition(".")
        import_line, holder = f"from {package} import {last}", f"{last}.{holder}"
    if vars(importlib.import_module(module))[variable] is rule:
        return RuleSource(import_line, f"[{holder}]")
    if not rule.name:
        return RuleSource(import_line, f"list({holder}.rules)")
    return RuleSource(import_line, f"[rule for rule in {holder}.rules if rule.name == {rule.name!a}]")


@cache
def folders() -> dict[str, str]:
    """The name of each, and the word by which the driver knows it."""
    with private_api("onnxscript"):
        from onnxscript.optimizer._constant_folding import registry

        operators = [op_type for _, op_type in registry.op_evaluators if op_type not in _NEVER_REWRITTEN]
    return {"fold" + re.sub("([A-Z])", r"_\1", name).lower(): name for name in operators} | {
        "fold_constants": "constants"
    }


def _origin(rule: Any) -> int:
    """The commuted forms of a rule share its replacement."""
    return id(rule._replacement_pattern)


def _every_rule() -> Iterator[tuple[str, str, str, str, Any]]:
    """Its module, the prefix of its name, the variable that holds it, an expression in that module, and itself."""
    rewriter = importlib.import_module(_REWRITER)
    for index, rule in enumerate(rewriter._DEFAULT_REWRITE_RULES):
        yield _REWRITER, "", "", f"_DEFAULT_REWRITE_RULES[{index}]", rule
    for package, prefix in _PACKAGES.items():
        for _, module, _ in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            if "_test" in module or module.endswith("._core"):
                continue
            members = vars(importlib.import_module(module))
            made = {f"{name}()": members[name]() for name in _FACTORIES if name in members}
            # Sets come first, since they hold the commuted forms too.
            for name, value in (members | made).items():
                if isinstance(value, rewriter.RewriteRuleSet):
                    for index, rule in enumerate(value.rules):
                        yield module, prefix, name, f"{name}.rules[{index}]", rule
            for name, value in members.items():
                if isinstance(value, rewriter.RewriteRule):
                    yield module, prefix, name, name, value
