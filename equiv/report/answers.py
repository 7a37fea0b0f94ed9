"""A finding as the answers to four questions: what differs, on which input, where, and what to do next."""

from collections.abc import Iterator, Mapping

from equiv.report.evidence import evidence, forms_text, main_notes, premises
from equiv.report.losses import is_fault, layer_text, source_text, worst_quality
from equiv.text import counted
from equiv.verdict import ExportStage, Group, Kind, Origin, Result, Verdict

_PRIVATE = "the reproducer holds some of your weights, samples or metadata; do not publish it"
PRIVATE = f"private: {_PRIVATE}"
_ORIGINS: dict[Origin | None, str] = {
    Origin.SAMPLE: "one of your samples",
    Origin.EVERYDAY: "a generated input, with no extreme value",
    Origin.HOSTILE: "a generated input that is valid, but extreme or unusual",
    Origin.FREE: "values made up for these nodes alone",
}
_MAX_GROUPS, _MAX_PARAMETERS, _MAX_LAYERS, _MAX_SHAPES = 3, 4, 3, 6
_LABEL_WIDTH = 7
# No operator is to blame for these.
_OF_THE_WHOLE_MODEL = (Kind.INTERFACE, Kind.BUDGET)


def answers(result: Result, *, verbose: bool = False) -> dict[str, list[str]]:
    """By label, without those that are empty."""
    found = {
        "private": iter([_PRIVATE] * result.private),
        "what": _what(result),
        "input": _input(result),
        "where": _where(result),
        "next": _next(result),
        "note": iter(result.notes) if verbose else _notes(result),
        "detail": evidence(result) if verbose else iter(()),
    }
    return {label: lines for label, answer in found.items() if (lines := list(answer))}


def finding_lines(result: Result, *, verbose: bool = False) -> Iterator[str]:
    for label, lines in answers(result, verbose=verbose).items():
        for at, line in enumerate(lines):
            yield f"{'' if at else label + ':':<{_LABEL_WIDTH}} {line}"


def _what(result: Result) -> Iterator[str]:
    if result.condition:
        yield f"among the forms that were tried, the rule is {result.condition}"
    if result.message:
        yield _without_its_advice(result.message, result.advice or "")
    if mismatch := result.mismatch:
        sides = ("the original", "the optimized model")
        if result.is_of_a_source or result.stage in (ExportStage.CAPTURE, ExportStage.DECOMPOSITION):
            sides = ("Python", "the export")
        first, second = (
            (f"on {result.against}", f"on {result.provider}") if result.against else (f"in {s}" for s in sides)
        )
        verb = "differs" if mismatch.count == 1 else "differ"
        share = f"{mismatch.count:,} of {counted(mismatch.size, 'element')} {verb}"
        element = f"{mismatch.output}{list(mismatch.index) or ''}"
        values = f"{element} is {mismatch.original} {first}, and {mismatch.optimized} {second}"
        yield values + f" ({share})" * (mismatch.size > 1)
    if result.kind is Kind.BUDGET and (quality := worst_quality(result)):
        yield f"{quality}, {source_text(result)}"
    if result.forms is not None and any(result.forms.values()):
        yield forms_text(result.forms)


def _without_its_advice(message: str, advice: str) -> str:
    clauses = message.split("; ")
    return "; ".join([clauses[0], *(clause for clause in clauses[1:] if clause not in advice.split("; "))])


def _input(result: Result) -> Iterator[str]:
    if result.input_shapes:
        origin = _ORIGINS.get(result.origin, "a generated input")
        is_of_a_layer = any(map(is_fault, result.layers or ())) and result.origin is not Origin.FREE
        yield f"what that layer gets from {origin}" if is_of_a_layer else origin
        yield from result.input or [_shapes(result.input_shapes)]
    if result.earlier_inputs:
        earlier = "; then ".join(map(_shapes, result.earlier_inputs))
        yield f"it shows only once the same session has run another input: {earlier}"
    if result.oddity:
        yield f"it needs a model with {result.oddity}"


def _where(result: Result) -> Iterator[str]:
    pointers = {"stage": result.stage, "source": result.source, "culprit": result.culprit}
    yield from (f"{label}: {value}" for label, value in pointers.items() if value)
    if result.kind in _OF_THE_WHOLE_MODEL:
        return
    if failing := [layer for layer in result.layers or () if is_fault(layer)]:
        yield from (f"the layer {layer_text(layer)}" for layer in failing[:_MAX_LAYERS])
    elif groups := _suspect_groups(result):
        for group in groups[:_MAX_GROUPS]:
            yield from _change_lines(group)
        if rest := sum(group.count for group in groups[_MAX_GROUPS:]):
            yield f"and {counted(rest, 'more change')}"
    elif result.fault and result.verdict is Verdict.DIFFERENT and not result.against:
        yield f"the smallest model that shows it has these operators: {result.fault}"


def _suspect_groups(result: Result) -> list[Group]:
    groups = [group for group in result.groups if group.tensors]
    if result.verdict is Verdict.DRIFT:
        return groups if sum(group.count for group in result.groups) <= _MAX_GROUPS else []
    state = "different" if result.verdict is Verdict.DIFFERENT else "open"
    return [group for group in groups if group.state == state]


def _change_lines(group: Group) -> Iterator[str]:
    more = f", and {counted(group.count - 1, 'more place')}" * (group.count > 1)
    yield f"the change {group.pattern}, at the tensor {group.tensors[0]!r}{more}"
    yield from (f"  {parameter}" for parameter in group.parameters[:_MAX_PARAMETERS])


def _next(result: Result) -> Iterator[str]:
    if result.advice:
        yield result.advice
    if result.reproducer:
        yield f"reproducer: {result.reproducer}"


def _notes(result: Result) -> Iterator[str]:
    yield from main_notes(result)
    if result.verdict is Verdict.DRIFT:  # which passes, and so rests on these as a cleared result does
        yield from (f"{label} {text}" for label, text in premises([result]))


def _shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    texts = [f"{name}{list(shape)}" for name, shape in shapes.items()]
    return ", ".join(texts[:_MAX_SHAPES]) + (", ..." if len(texts) > _MAX_SHAPES else "")
