"""Python expressions for inputs. Each gives its value back bit for bit, and text in it stays a literal."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from equiv.diagnose.stored_inputs import NUMPY_TYPES
from equiv.optimizers.snippet import WIDTH
from equiv.tolerance import Array, Feeds, is_float

_MOST_LISTED = 2**12  # numbers; more would not fit in a tracker's message
_MOST_NESTED = 16  # elements that are shown in their shape; more are a flat list that can be wrapped
_WORDS = {"nan": "np.nan", "-nan": "-np.nan", "inf": "np.inf", "-inf": "-np.inf"}


class TooLong(Exception):
    """It cannot be written inline."""


def feeds_literal(feeds: Feeds) -> str:
    return _dictionary({name: _value(value) for name, value in feeds.items()})


def stored_feeds(layout: Mapping[str, Any]) -> str:
    """From the `arrays` of inputs.npz."""
    return _dictionary({name: _stored(entry) for name, entry in layout.items()})


def string_literal(text: str) -> str:
    spelled = ascii(text)
    return f'"{spelled[1:-1]}"' if "'" not in text and '"' not in text else spelled


def array_literal(array: Array) -> str:
    dtype, shape = _dtype(array.dtype), list(array.shape)
    if not array.size:
        return f"np.zeros({shape}, {dtype})"
    flat = np.ascontiguousarray(array).reshape(-1)
    starts = _starts_of_runs(flat)
    if len(starts) > _MOST_LISTED:
        raise TooLong
    texts = numbers(flat[starts])
    if texts is None:  # such as a NaN with a payload
        bits = np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}")
        return f"{array_literal(bits.reshape(-1))}.view({dtype}).reshape({shape})"
    texts = [_WORDS.get(text, text) for text in texts]
    counts = np.diff([*starts, flat.size])
    if len(texts) == 1 and array.size > 1:
        return f"np.full({shape}, {texts[0]}, {dtype})"
    if array.size <= _MOST_NESTED:
        return f"np.array({_nested(np.repeat(np.array(texts, object), counts).reshape(array.shape))}, {dtype})"
    if 2 * len(texts) < array.size:
        return f"np.repeat(np.array({_list(texts)}, {dtype}), {_list(list(map(str, counts)))}).reshape({shape})"
    return f"np.array({_list(list(np.repeat(np.array(texts, object), counts)))}, {dtype}).reshape({shape})"


def numbers(flat: Array) -> list[str] | None:
    """The shortest text of each element, or None if that would not give its bits back."""
    if flat.dtype.kind in "OU":
        return [string_literal(item) if isinstance(item, str) else ascii(item) for item in flat.tolist()]
    if flat.dtype.kind == "c":
        return None
    if not is_float(flat.dtype):
        return [str(item) for item in flat.tolist()]
    plain = flat if flat.dtype.kind == "f" else flat.astype(np.float32)
    texts = ["-nan" if np.isnan(item) and np.signbit(item) else str(item) for item in plain]
    return texts if np.array(list(map(float, texts)), flat.dtype).tobytes() == flat.tobytes() else None


def _starts_of_runs(flat: Array) -> Array:
    """By their bits, since 0.0 == -0.0."""
    if flat.dtype.kind in "OU":
        changes = flat[1:] != flat[:-1]
    else:
        rows = flat.view(np.uint8).reshape(flat.size, -1)
        changes = (rows[1:] != rows[:-1]).any(axis=1)
    return np.flatnonzero(np.concatenate([[True], changes]))


def _dtype(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "OU":
        return "object"
    if dtype.kind == "b":
        return "bool"
    return f"np.{dtype.name}" if dtype.name in NUMPY_TYPES else f'"{dtype.name}"'  # importing onnx registers it


def _nested(texts: Any) -> str:
    if isinstance(texts, str):
        return texts
    return str(texts.item()) if texts.ndim == 0 else f"[{', '.join(map(_nested, texts))}]"


def _list(texts: Sequence[str]) -> str:
    """Lines break only between items, which may hold spaces themselves."""
    lines = [""]
    for text in texts:
        if lines[-1] and len(lines[-1]) + len(text) > WIDTH - 12:
            lines.append("")
        lines[-1] += f"{text}, "
    if len(lines) == 1:
        return f"[{', '.join(texts)}]"
    return "[\n" + "".join(f"    {line.rstrip()}\n" for line in lines) + "]"


def _value(value: Any) -> str:
    if value is None:
        return "None"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return _map(value)
    return array_literal(np.asarray(value))


def _map(value: Mapping[Any, Any]) -> str:
    def scalar(item: Any) -> str:
        item = item.item() if isinstance(item, np.generic) else item
        return string_literal(item) if isinstance(item, str) else _WORDS.get(repr(item), ascii(item))

    return "{" + ", ".join(f"{scalar(key)}: {scalar(item)}" for key, item in value.items()) + "}"


def _stored(entry: Any) -> str:
    if entry is None:
        return "None"
    if isinstance(entry, list):
        return f"[{', '.join(map(_stored, entry))}]"
    if "map" in entry:
        return _map(dict(entry["map"]))
    array, dtype = f"arrays[{string_literal(entry['array'])}]", entry["dtype"]
    if dtype == "object":
        return f"{array}.astype(object)"
    return array if dtype in NUMPY_TYPES else f"{array}.view({string_literal(dtype)})"


def _dictionary(expressions: Mapping[str, str]) -> str:
    entries = [f"{string_literal(name)}: {expression}" for name, expression in expressions.items()]
    line = "{" + ", ".join(entries) + "}"
    if "\n" not in line and len(line) <= WIDTH - len("feeds = "):
        return line
    return "{\n" + "".join(f"{textwrap.indent(entry, '    ')},\n" for entry in entries) + "}"
