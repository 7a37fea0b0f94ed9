"""Says which forms a check has covered."""

from collections.abc import Iterator, Sequence

from equiv.fuzz.forms.form import RuleForm, Sizes
from equiv.ops.interval import numpy_type
from equiv.ops.tensors import ANY


def extent_of(forms: Sequence[RuleForm]) -> Iterator[str]:
    if not forms:
        return
    ranks = {form.facts[name].rank for form in forms for name in form.operands}
    used = {form.dtype for form in forms}
    parts = [f"ranks {_spans(ranks)}"] if ranks else []
    parts.append(", ".join(str(numpy_type(dtype)) for dtype in ANY if dtype in used))
    parts.append(f"opsets {_spans({form.sketch.opset for form in forms})}")
    kinds = {name in form.sketch.inputs for form in forms for name in form.operands}
    if kinds:
        parts.append("operands as " + " and ".join("inputs" if is_fed else "constants" for is_fed in sorted(kinds)))
    yield f"the forms on which it fired have {'; '.join(parts)}"


def narrowings_of(forms: Sequence[RuleForm]) -> Iterator[str]:
    if forms and all(form.sizes is Sizes.FIXED for form in forms):
        yield "the rule fired only where all sizes are fixed, so each form stands for its own sizes alone"
    if any(name in form.sketch.constants for form in forms for name in form.operands):
        yield "constant operands took special and ordinary values, and not all"
    if any(form.literals for form in forms):
        yield "the pattern's numbers were tried as they stand, and not the values near them that it may match too"


def _spans(numbers: set[int]) -> str:
    """Such as "0 to 2, 4"."""
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return ", ".join(f"{a} to {b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
