"""Makes a call's arguments of an export's inputs: by name where the names match, and otherwise in order."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from equiv.errors import EquivError
from equiv.source.caches import cache_of, slot_of, takes_a_cache

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A module's is that of its `forward`."""
    return inspect.signature(getattr(function, "forward", function))


def arguments_for(function: Callable[..., Any], values: Mapping[str, Any]) -> Arguments:
    try:
        signature = signature_of(function)
    except ValueError:  # a built-in may have none
        return tuple(values.values()), {}
    parameters = [own for own in signature.parameters.values() if own.kind in _NAMED]
    owners = {name: _owner(name, parameters) for name in values}
    takes_more = any(own.kind is own.VAR_KEYWORD for own in signature.parameters.values())
    is_by_name = all(owners.values()) or (
        takes_more and (any(owners.values()) or not parameters) and all(map(_is_a_keyword, values))
    )
    attempts: list[Arguments] = [((), _by_name(values, owners))] if is_by_name else []
    for args, kwargs in [*attempts, (tuple(values.values()), {})]:
        try:
            signature.bind(*args, **kwargs)
            return args, kwargs
        except TypeError as error:
            cause = error
    raise EquivError(f"the reference must take the model's inputs, {list(values)}, by name or in order: {cause}")


def _is_a_keyword(name: str) -> bool:
    """And not one that an exporter made up for an argument that it got by position."""
    return bool(slot_of(name)) or (name.isidentifier() and not re.fullmatch(r"(args?|inputs?)_?\d*", name))


def _owner(name: str, parameters: Sequence[inspect.Parameter]) -> inspect.Parameter | None:
    """The exporter writes names in lower case, and joins those of nested arguments with `_`."""
    exact = (own for same in (str, str.lower) for own in parameters if same(own.name) == same(name))
    caches = (own for own in parameters if takes_a_cache(own) and slot_of(name))
    longest_first = sorted(parameters, key=lambda own: -len(own.name))
    # The tracing exporter calls a tensor `input.1`, whatever its argument's name.
    around = (own for own in longest_first if name.lower().startswith(f"{own.name.lower()}_"))
    return next((own for some in (exact, caches, around) for own in some), None)


def _by_name(values: Mapping[str, Any], owners: Mapping[str, inspect.Parameter | None]) -> dict[str, Any]:
    found = {name: values[name] for name, owner in owners.items() if owner is None}
    for owner in dict.fromkeys(filter(None, owners.values())):
        own = {name: values[name] for name in values if owners[name] is owner}
        slots = {slot: value for name, value in own.items() if (slot := slot_of(name))}
        if takes_a_cache(owner) and len(slots) == len(own):
            found[owner.name] = cache_of(slots)
        else:
            found[owner.name] = _nested({name[len(owner.name) + 1 :]: value for name, value in own.items()})
    return found


def _nested(values: Mapping[str, Any]) -> Any:
    """`0` and `1` make a list, `0_a` a list of dictionaries, and `a_0` and `a_1` a dictionary with a list."""
    if list(values) == [""]:
        return values[""]
    groups: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        head, rest = re.fullmatch(r"(\d+(?=_|$)|.*?(?=_\d+(?:_|$)|$))_?(.*)", name, re.DOTALL).groups()  # type: ignore[union-attr]
        groups.setdefault(head, {})[rest] = value
    if all(head.isdigit() for head in groups):
        return [_nested(groups[head]) for head in sorted(groups, key=int)]
    # A lone `layer_1` is more likely a key than the only entry of a list.
    lone = {
        head: next(iter(own))
        for head, own in groups.items()
        if "" not in own and not any(n.startswith("0") for n in own)
    }
    found = {f"{head}_{rest}": value for head in lone for rest, value in groups[head].items()}
    return found | {head: _nested(own) for head, own in groups.items() if head not in lone}
