"""Hands a rule's reproducer to the rules that look like it, since a mistake tends to be copied."""

from collections.abc import Iterator, Sequence

from onnx import ModelProto

from equiv.engine.causes import kind_of
from equiv.engine.faults import Fault
from equiv.engine.fuzzer import Fuzzer, Target, is_one_rule
from equiv.fuzz.guide import operators_named_in
from equiv.fuzz.transplant import transplanted


def lead_the_siblings(rules: Sequence[tuple[Target, Fuzzer]], fault: Fault) -> None:
    source = next((target for target, _ in rules if target.pipeline.label == fault.result.pass_), None)
    if source is None or not is_one_rule(source.pipeline):
        return
    for target, fuzzer in rules:
        is_of_the_tool = target.pipeline.stages[0].family == source.pipeline.stages[0].family
        if target is not source and is_of_the_tool and is_one_rule(target.pipeline):
            for model in _for_a_sibling(fault.model, source, target):
                fuzzer.lead(model)


def _for_a_sibling(model: ModelProto, source: Target, target: Target) -> Iterator[ModelProto]:
    """Rules with patterns are siblings if those have like operators. Others are if their names share an operator."""
    if not (source.patterns and target.patterns):
        own, other = (set(operators_named_in(entry.pipeline.stages[0].name)) for entry in (source, target))
        if own & other:
            yield model
        return
    theirs = source.patterns[0]
    for pattern in target.patterns:
        if list(map(kind_of, pattern.graph.node)) == list(map(kind_of, theirs.graph.node)):
            yield from transplanted(model, theirs, pattern)
