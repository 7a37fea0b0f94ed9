"""Says what the input behind a finding holds: its values if they are few, and otherwise what is special about them."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from equiv.text import counted
from equiv.tolerance import Array, is_float, is_integer, widened

_FEW_ELEMENTS, _FEW_EXCEPTIONS = 16, 4  # which fit one line
_MOST_INPUTS = 6


def portrait(arrays: Mapping[str, Array], masks: Collection[str], *, may_quote: bool) -> tuple[str, ...]:
    """One line for each input, with the attention masks first. Without `may_quote`, none holds a value."""
    names = sorted(arrays, key=lambda name: name not in masks)
    lines = [_line(name, arrays[name], name in masks, may_quote) for name in names[:_MOST_INPUTS]]
    return (*lines, *([f"and {counted(len(names) - len(lines), 'more input')}"] if names[_MOST_INPUTS:] else []))


def _line(name: str, array: Array, is_a_mask: bool, may_quote: bool) -> str:
    head = f"{name}: {'string' if array.dtype.kind == 'O' else array.dtype}{list(array.shape)}"
    is_uniform = array.size > _FEW_EXCEPTIONS and array.dtype.kind != "O" and (array == array.flat[0]).all()
    if may_quote and 0 < array.size <= _FEW_ELEMENTS and not is_uniform:
        return ", ".join([f"{head} = {_values(array)}", *(_masked_rows(array) if is_a_mask else ())])
    traits = [*(_masked_rows(array) if is_a_mask else ()), *_special_values(array)]
    return ", ".join([head, *traits, *(_outline(array) if may_quote else ())])


def _values(array: Array) -> str:
    if array.ndim:
        return f"[{', '.join(_values(array[at, ...]) for at in range(len(array)))}]"
    return repr(array.item()) if array.dtype.kind == "O" else str(array[()])


def _masked_rows(mask: Array) -> Iterator[str]:
    has_rows = mask.ndim > 1 and mask.size
    rows: list[int] = np.flatnonzero(~mask.reshape(len(mask), -1).any(axis=1)).tolist() if has_rows else []
    if rows:
        yield f"row {rows[0]} is fully masked" + f", as are {len(rows) - 1:,} more" * (len(rows) > 1)
    elif not mask.all():
        yield "with padding"


def _special_values(array: Array) -> Iterator[str]:
    if not array.size:
        yield "empty"
    elif is_float(array.dtype):
        values = widened(array)
        found = {"NaN": np.isnan(values), "Inf": np.isinf(values), "-0.0": (values == 0) & np.signbit(values)}
        yield from (f"holds {what}" for what, where in found.items() if where.any())


def _outline(array: Array) -> Iterator[str]:
    if not array.size or not (is_float(array.dtype) or is_integer(array.dtype) or array.dtype == bool):
        return
    values, flat = widened(array), array.reshape(-1)
    finite = np.flatnonzero(np.isfinite(values))
    if 0 < np.count_nonzero(values) <= _FEW_EXCEPTIONS:
        yield "all zeros but " + " and ".join(f"{at.tolist()} = {array[tuple(at)]!s}" for at in np.argwhere(values))
    elif finite.size:
        low, high = (flat[finite[pick(values.reshape(-1)[finite])]] for pick in (np.argmin, np.argmax))
        yield f"all {low!s}" if low == high and finite.size == array.size else f"from {low!s} to {high!s}"
