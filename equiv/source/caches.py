"""Hugging Face's caches of keys and values, which an export has as one tensor for each layer."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Slot(NamedTuple):
    is_cross: bool  # it holds the encoder's keys or values
    layer: int
    is_value: bool


def slot_of(name: str) -> Slot | None:
    """Of a name such as `past_key_values.0.decoder.key`, `present.1.value` or `cache_key_cache_0`."""
    rest = re.sub(r"past_key_values|^(past|present|cache)", "", name.lower(), count=1)
    kinds, layers = re.findall("(?<![a-z])(key|value)s?(?![a-z])", rest), re.findall(r"\d+", rest)
    if rest == name.lower() or len(kinds) != 1 or len(layers) != 1:
        return None
    return Slot(bool(re.search("encoder|cross", rest)), int(layers[0]), kinds[0] == "value")


def takes_a_cache(parameter: inspect.Parameter) -> bool:
    return bool(re.search(r"Cache\b", str(parameter.annotation))) or parameter.name == "past_key_values"


def is_a_cache(value: object) -> bool:
    return any(kind.__name__ == "Cache" and kind.__module__.startswith("transformers") for kind in type(value).__mro__)


def cache_of(tensors: Mapping[Slot, Any]) -> Any:
    """A fresh one, since a run adds to it."""
    import transformers

    own, cross = transformers.DynamicCache(), transformers.DynamicCache()
    for slot in sorted(slot for slot in tensors if not slot.is_value):
        (cross if slot.is_cross else own).update(tensors[slot], tensors[slot._replace(is_value=True)], slot.layer)
    return transformers.EncoderDecoderCache(own, cross) if any(slot.is_cross for slot in tensors) else own


def tensors_in(cache: Any) -> Iterator[tuple[Slot, Any]]:
    """In the order of `torch.export`: all keys, and then all values."""
    parts = (
        [cache.self_attention_cache, cache.cross_attention_cache]
        if hasattr(cache, "cross_attention_cache")
        else [cache]
    )
    for is_cross, part in enumerate(parts):
        for is_value, field in enumerate(("keys", "values")):
            held = ((at, getattr(layer, field, None)) for at, layer in enumerate(part.layers))
            yield from ((Slot(bool(is_cross), at, bool(is_value)), own) for at, own in held if own is not None)
