"""Takes a user's file or rule set apart into its rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from equiv.errors import EquivError
from equiv.optimizers.family import Pipeline, Stage
from equiv.optimizers.spec import FAMILIES
from equiv.optimizers.user import module_of, name_of_callable, resolve
from equiv.optimizers.user_rules import rules_in


def single_rules(given: Sequence[Any]) -> list[Pipeline]:
    """Of objects in this process. Rules that share a name are numbered."""
    for item in given:
        if not (callable(item) or rules_in(item)):
            raise EquivError(f"{type(item).__name__} is neither an onnxscript rule, a rule set nor a pass spec")
    rules = [rule for item in given for rule in rules_in(item) or [item]]
    names = list(map(name_of_callable, rules))
    counts = Counter(names)
    labels = [name if counts[name] == 1 else f"{name}.{at}" for at, name in enumerate(names)]
    return [Pipeline.of([Stage("user", label, function=rule)]) for label, rule in zip(labels, rules, strict=True)]


def references_in(spec: str) -> str:
    """The spec with one item for each of the user's rules. This imports them, so it belongs in a worker."""
    return ",".join(found for item in map(str.strip, spec.split(",")) for found in _references(item))


def _references(item: str) -> list[str]:
    if item.startswith("-") or "+" in item:
        return [item]
    if item.endswith(".py"):
        members = {name: value for name, value in vars(module_of(item)).items() if not name.startswith("_")}
        # A rule that has a name of its own goes by that, and not by its place in a set.
        ordered = sorted(members, key=lambda name: rules_in(members[name]) != [members[name]])
        found: dict[int, str] = {}
        for name in ordered:
            for reference, rule in _members(f"{item}:{name}", members[name]):
                found.setdefault(id(rule), reference)
        if not found:
            raise EquivError(f"{item} defines no onnxscript rule; for a function that applies some, write {item}:NAME")
        return list(found.values())
    if Path(f"{item}.py").is_file():
        raise EquivError(f"to prove the rules of a file, write {item}.py")
    prefix = item.rpartition(":")[0]
    if not prefix or prefix in FAMILIES:
        return [item]
    return [reference for reference, _ in _members(item, resolve(item))] or [item]


def _members(reference: str, holder: Any) -> Iterator[tuple[str, Any]]:
    rules = rules_in(holder)
    if rules and rules[0] is holder:
        yield reference, holder
    elif rules:
        yield from ((f"{reference}.{at}", rule) for at, rule in enumerate(rules))
