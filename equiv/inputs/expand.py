"""Expands a recipe into the inputs of one run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from equiv.graph.signature import Port
from equiv.inputs.constrain import tensor
from equiv.inputs.dimensions import Sizing, choose_sizes
from equiv.inputs.domain import Domain, completed, input_bytes
from equiv.inputs.fill import STRAYING_KINDS, Filling
from equiv.inputs.recipe import Recipe
from equiv.inputs.specials import planted
from equiv.ops.demands import FITTED, Role, Values
from equiv.tolerance import Array, Feeds, is_float, widened

_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 4, 5)  # for inputs that declare none
_AIMED = ("large", "longest")  # kinds of sizes that single one dimension out
_MAX_DEFAULTS_FED = 4  # at once; an old export lists every weight as an input
_MAX_DEFAULT_BYTES = 2**22  # a larger default is a weight, which nobody feeds


@dataclass(frozen=True)
class Example:
    """A recipe with its sizes settled, which is all that it takes to make the same inputs again."""

    recipe: Recipe
    point: Mapping[str, int]
    tame: bool = False  # values that nearly any model accepts
    sample: int | None = None  # the user's sample that it starts from
    mutated: bool = True
    # Values for some inputs, and the kind of filling that those get.
    aims: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    aim_kind: str = "tiled"
    given: Mapping[str, Array] = field(default_factory=dict)  # whole inputs, such as a state that the original gave


def plan(recipe: Recipe, domain: Domain) -> Example:
    rng = np.random.default_rng([recipe.seed, 0])
    point = choose_sizes(recipe.sizes, Sizing(domain.sizes, recipe.pick, rng))
    point = domain.settled(
        point, sorted(point, key=point.__getitem__)[-1:] if recipe.sizes in _AIMED else (), recipe.seed
    )
    if recipe.sizes != "ones" and not fits_in_memory(domain, point):
        least = {name: size.low for name, size in domain.sizes.items()}
        longest = sorted((name for name in point if domain.sizes[name].free), key=point.__getitem__)[-1:]
        point = domain.settled(completed(least | {name: point[name] for name in longest}, domain.sizes), longest)
        if not fits_in_memory(domain, point):
            return plan(replace(recipe, sizes="ones"), domain)
    rank = rng.choice(_RANKS)
    for port in domain.ports:
        if port.shape is None:
            point |= {f"{port.name}[{axis}]": 1 if recipe.sizes == "ones" else 2 + axis % 2 for axis in range(rank)}
    return Example(recipe, point)


def fits_in_memory(domain: Domain, point: Mapping[str, int]) -> bool:
    return sum(input_bytes(port, point) for port in domain.ports if not port.has_default) <= domain.room.inputs


def expand(example: Example, domain: Domain, landmarks: Mapping[str, Array]) -> Feeds:
    recipe = example.recipe
    sample = None if example.sample is None else domain.samples[example.sample]
    if sample is not None and not example.mutated:
        return dict(sample)
    rng = np.random.default_rng([recipe.seed, 1])
    defaulted = [p.name for p in domain.ports if p.has_default and input_bytes(p, example.point) < _MAX_DEFAULT_BYTES]
    fed = rng.permutation(np.array(defaulted, object))[:_MAX_DEFAULTS_FED].tolist() if recipe.feed_defaults else []
    feeds: Feeds = {}
    for port in domain.ports:
        values = domain.values[port.name]
        fill = partial(filled, example, port.name, port.dtype, values, landmarks.get(port.name, ()), rng)
        if port.name in example.given:
            feeds[port.name] = example.given[port.name]
        elif sample is not None and port.name in sample:
            value = sample[port.name]
            feeds[port.name] = fill(value.shape) if port.name in example.aims else _mutated(value, values, fill, rng)
        elif not port.has_default or port.name in fed or port.name in example.aims:
            feeds[port.name] = _wrapped(
                port.wrappers, port, example, partial(fill, shape_of(port, example, domain)), rng
            )
    return feeds


def filled(
    example: Example,
    name: str,
    dtype: np.dtype[Any],
    values: Values,
    landmarks: Any,
    rng: np.random.Generator,
    shape: tuple[int, ...],
    scale: float = 1,
) -> Array:
    recipe, kind = example.recipe, example.recipe.values
    if name in example.aims:
        kind, landmarks = example.aim_kind, example.aims[name]
    elif example.tame and values.role in (Role.FREE, Role.FINITE, Role.DIVISOR):
        span = (0.1, 0.9) if is_float(dtype) else (1 if values.role is Role.DIVISOR else recipe.seed % 2, 1)
        values = Values(Role.RANGE, *span, *span)
    elif example.tame and kind in STRAYING_KINDS:
        kind = "normal"
    filling = Filling(shape, dtype, recipe.scale * scale, recipe.pick, np.asarray(landmarks), rng, recipe.seed)
    array = tensor(kind, values, example.point, filling)
    if recipe.specials and values.specials and name not in example.aims:
        return planted(array, values.specials, recipe.specials, recipe.pick, rng)
    return array


def point_of(feeds: Feeds, domain: Domain, rest: Mapping[str, int] | None = None) -> dict[str, int]:
    point = dict(rest or {name: size.low for name, size in domain.sizes.items()})
    for port in domain.ports:
        if isinstance(value := feeds.get(port.name), np.ndarray):
            dims = [f"{port.name}[{axis}]" for axis in range(value.ndim)] if port.shape is None else port.shape
            point |= {dim: size for dim, size in zip(dims, value.shape, strict=False) if isinstance(dim, str)}
    return point


def shape_of(port: Port, example: Example, domain: Domain) -> tuple[int, ...]:
    if port.name in domain.defaults:
        return domain.defaults[port.name].shape
    if port.shape is None:
        return tuple(size for name, size in example.point.items() if name.rpartition("[")[0] == port.name)
    return tuple(dim if isinstance(dim, int) else example.point[dim] for dim in port.shape)


def _wrapped(
    wrappers: tuple[str, ...], port: Port, example: Example, fill: Callable[[], Array], rng: np.random.Generator
) -> Any:
    if not wrappers:
        return fill()
    if wrappers[0] == "optional":
        absent = rng.random() < 0.3 and not example.tame
        return None if absent else _wrapped(wrappers[1:], port, example, fill, rng)
    length = 3 if example.tame else 1 if example.recipe.sizes == "ones" else int(rng.integers(1, 5))
    items = [_wrapped(wrappers[1:], port, example, fill, rng) for _ in range(length)]
    if wrappers[0] == "map":
        return {f"key{at}" if port.string_keys else at: item.reshape(-1)[0].item() for at, item in enumerate(items)}
    return items


def _mutated(value: Any, values: Values, fill: Callable[..., Array], rng: np.random.Generator) -> Any:
    """A sample with some of its elements drawn anew. What has a structure, or unknown rules, stays."""
    has_structure = values.role in (Role.MASK, Role.LENGTH, *FITTED) or values.distinct is not None
    if not isinstance(value, np.ndarray) or not value.size or has_structure:
        return value
    if not is_float(value.dtype) and (values.role is Role.FREE or values.extents):
        fresh = rng.choice(value.reshape(-1), value.shape)
    else:
        fresh = fill(value.shape, (float(np.nan_to_num(widened(value)).std()) or 1) if is_float(value.dtype) else 1)
    return np.asarray(np.where(rng.random(value.shape) < rng.choice([0.02, 0.2, 0.6]), fresh, value), value.dtype)
