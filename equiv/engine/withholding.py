"""Finds the texts in a result that quote a weight, a sample or metadata, so that report files can leave them out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from equiv.graph.holdings import Weight, descriptions_of, is_a_plain_number, weights_of
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes
from equiv.oracle.gaps import leaves
from equiv.text import NUMBER
from equiv.tolerance import Array, Feeds, is_float
from equiv.verdict import Group, Result, Verdict

_PRECISE = 5  # digits; a figure of equiv's own has fewer
_MOST_SEARCHED = 2**22  # elements; among more, some weight is as near to any number as it is precise
_SHORTEST_TEXT = 4
_BYTES = r"""raw_data: "(?:[^"\\]|\\.?)*|(?<!\w)b['"][^\s]*\\x.*"""  # as protobuf prints them, and as Python does


def with_withheld(result: Result, models: Sequence[Model], samples: Sequence[Feeds]) -> Result:
    values = [result.mismatch.original, result.mismatch.optimized] if result.mismatch else []
    is_our_own = result.verdict is Verdict.UNCHANGED or (result.was_cut_short and not result.groups)
    may_quote = samples or (result.message and not is_our_own)
    said = [result.message, *result.notes, *result.limits, *result.input, *values] if may_quote else []
    found = quoted(said, result.groups, models, samples)
    # An output on a sample gives the sample away, if only in part.
    is_text = not all(re.fullmatch(rf"-?({NUMBER}|inf|nan)|True|False", value) for value in values)
    return replace(result, withheld=(*found, *values * bool(samples or (is_text and any(map(weights_of, models))))))


def quoted(
    said: Sequence[str], groups: Iterable[Group], models: Sequence[Model], samples: Sequence[Feeds] = ()
) -> tuple[str, ...]:
    """A group quotes only small constants, so large ones are searched only for what is `said`."""
    listed = [text for group in groups for text in (group.reason or "", *group.parameters)]
    everything = "\n".join([*said, *listed])
    numbers, loose = _numbers(everything), _numbers("\n".join(said))
    if not (said or numbers or "'" in everything):
        return ()
    weights = [weight for model in models for weight in weights_of(model)]
    given = [array for feeds in samples for array in _arrays(feeds)]
    small, large = ([w for w in weights if w.is_large == is_large] for is_large in (False, True))
    arrays = [*given, *map(_readable, small)]
    texts = {_text(item) for array in arrays if array.dtype.kind == "O" for item in array.flat}
    texts |= (
        {line.strip() for model in models for text in descriptions_of(model.proto) for line in _text(text).splitlines()}
        if said
        else set()
    )
    # Tools put an operator's name in a node's metadata, and every report names the operators anyway.
    texts -= {node.op_type for model in models for node in all_nodes(model.proto.graph.node)}
    found = [
        text for own in texts for text in {own, repr(own)[1:-1]} if len(own) >= _SHORTEST_TEXT and text in everything
    ]
    found += [*_among(numbers, arrays), *re.findall(_BYTES, everything)]
    if loose and sum(model.weight_bytes for model in models) > 4 * _MOST_SEARCHED:
        return (*found, *(text for text in loose if _digits(text) >= _PRECISE and not text.isdigit()))
    return (*found, *_among(loose, (weight.read() for weight in large)))


def _readable(weight: Weight) -> Array:
    try:
        return weight.read()
    except (ValueError, TypeError, KeyError):
        return np.empty(0)


def _arrays(feeds: Feeds) -> Iterator[Array]:
    for value in feeds.values():
        yield from (
            (np.array(list(value), object), np.array(list(value.values())))
            if isinstance(value, dict)
            else leaves({"": value}).values()
        )


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _numbers(text: str) -> list[str]:
    found = dict.fromkeys(re.findall(NUMBER, text))
    return [
        text
        for text in found
        if not is_a_plain_number(float(text), np.dtype(np.int64 if text.isdigit() else np.float32))
    ]


def _digits(number: str) -> int:
    return len(Decimal(number).as_tuple().digits)


def _among(numbers: Sequence[str], arrays: Iterable[Array]) -> list[str]:
    """Those that are the magnitude of some element: exactly, or to their last digit if they are precise."""
    values = np.array(list(map(float, numbers)))
    steps = np.array(
        [
            10.0 ** int(Decimal(text).as_tuple().exponent) * (_digits(text) >= _PRECISE and not text.isdigit())
            for text in numbers
        ]
    )
    is_quoted = np.zeros(len(numbers), bool)
    for array in (array for array in arrays if array.dtype.kind not in "OUc") if numbers else ():
        own = np.sort(abs(array.astype(np.float64)), axis=None)
        with np.errstate(all="ignore"):
            held = values.astype(array.dtype).astype(np.float64) if is_float(array.dtype) else values
        for low, high in ((held, held), (values - steps, values + steps)):
            is_quoted |= np.searchsorted(own, high, "right") > np.searchsorted(own, low)
    return [text for text, found in zip(numbers, is_quoted, strict=True) if found]
