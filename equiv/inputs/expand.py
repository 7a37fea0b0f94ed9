"""Expands a recipe into the inputs of one run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from equiv.graph.signature import Port
from equiv.inputs.constrain import tensor
from equiv.inputs.dimensions import Sizing, choose_sizes
from equiv.inputs.domain import Domain, Role, Values
from equiv.inputs.fill import Filling
from equiv.inputs.hints import Hints
from equiv.inputs.infer import input_bytes
from equiv.inputs.recipe import Recipe
from equiv.tolerance import Array, Feeds, is_float

_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 4, 5)  # for inputs that declare none
_MAX_DEFAULTS_FED = 4
_MAX_DEFAULT_BYTES = 2**22


@dataclass(frozen=True)
class Example:
    """A recipe with its sizes settled, which is all that it takes to make the same inputs again."""

    recipe: Recipe
    point: Mapping[str, int]
    tame: bool = False  # values that nearly any model accepts
    sample: int | None = None  # the user's sample that it starts from
    mutated: bool = True


def plan(recipe: Recipe, domain: Domain, hints: Hints) -> Example:
    rng = np.random.default_rng([recipe.seed, 0])
    point = choose_sizes(recipe.sizes, Sizing(domain.sizes, hints.sizes, recipe.pick, rng))
    if recipe.sizes != "ones" and not fits_in_memory(domain, point):
        return plan(replace(recipe, sizes="ones"), domain, hints)
    rank = rng.choice(_RANKS)
    for port in domain.ports:
        if port.shape is None:
            point |= {f"{port.name}[{axis}]": 1 if recipe.sizes == "ones" else 2 + axis % 2 for axis in range(rank)}
    return Example(recipe, point)


def fits_in_memory(domain: Domain, point: Mapping[str, int]) -> bool:
    return sum(input_bytes(port, point) for port in domain.ports if not port.has_default) <= domain.max_bytes


def expand(example: Example, domain: Domain, hints: Hints) -> Feeds:
    recipe = example.recipe
    sample = None if example.sample is None else domain.samples[example.sample]
    if sample is not None and not example.mutated:
        return dict(sample)
    rng = np.random.default_rng([recipe.seed, 1])
    defaulted = [p.name for p in domain.ports if p.has_default and input_bytes(p, example.point) < _MAX_DEFAULT_BYTES]
    fed = rng.permutation(np.array(defaulted, object))[:_MAX_DEFAULTS_FED].tolist() if recipe.feed_defaults else []
    feeds: Feeds = {}
    for port in domain.ports:
        if sample is not None and port.name in sample:
            feeds[port.name] = _mutated(sample[port.name], port, example, domain, hints, rng)
        elif not port.has_default or port.name in fed:
            feeds[port.name] = _wrapped(port.wrappers, port, example, domain, hints, rng)
    return feeds


def shape_of(port: Port, example: Example, domain: Domain) -> tuple[int, ...]:
    if port.name in domain.defaults:
        return domain.defaults[port.name].shape
    if port.shape is None:
        return tuple(size for name, size in example.point.items() if name.rpartition("[")[0] == port.name)
    return tuple(dim if isinstance(dim, int) else example.point[dim] for dim in port.shape)


def _wrapped(
    wrappers: tuple[str, ...], port: Port, example: Example, domain: Domain, hints: Hints, rng: np.random.Generator
) -> Any:
    if not wrappers:
        return _tensor(port, shape_of(port, example, domain), example, domain, hints, rng)
    if wrappers[0] == "optional":
        absent = rng.random() < 0.3 and not example.tame
        return None if absent else _wrapped(wrappers[1:], port, example, domain, hints, rng)
    length = 3 if example.tame else 1 if example.recipe.sizes == "ones" else int(rng.integers(1, 5))
    items = [_wrapped(wrappers[1:], port, example, domain, hints, rng) for _ in range(length)]
    if wrappers[0] == "map":
        return {f"key{at}" if port.string_keys else at: item.reshape(-1)[0].item() for at, item in enumerate(items)}
    return items


def _tensor(
    port: Port, shape: tuple[int, ...], example: Example, domain: Domain, hints: Hints, rng: np.random.Generator
) -> Array:
    recipe, values = example.recipe, domain.values[port.name]
    if example.tame and values.role in (Role.FREE, Role.FINITE, Role.DIVISOR):
        least = 1 if values.role is Role.DIVISOR else recipe.seed % 2
        values = Values(Role.RANGE, 0.1, 0.9) if is_float(port.dtype) else Values(Role.RANGE, least, 1)
    filling = Filling(math.prod(shape), port.dtype, recipe.scale, recipe.pick, hints.values, rng, recipe.seed)
    return tensor(recipe.values, shape, values, example.point, filling)


def _mutated(value: Any, port: Port, example: Example, domain: Domain, hints: Hints, rng: np.random.Generator) -> Any:
    """A sample with some of its elements drawn anew. What has a structure, or unknown rules, stays."""
    values = domain.values[port.name]
    if port.wrappers or not value.size or values.role in (Role.MASK, Role.LENGTH, Role.SHAPE):
        return value
    if not is_float(port.dtype) and (values.role is Role.FREE or values.extents):
        fresh = rng.choice(value.reshape(-1), value.shape)
    else:
        typical = float(np.nan_to_num(value.astype(np.float64)).std()) if is_float(port.dtype) else 1
        scaled = replace(example, recipe=replace(example.recipe, scale=example.recipe.scale * (typical or 1)))
        fresh = _tensor(port, value.shape, scaled, domain, hints, rng)
    return np.asarray(np.where(rng.random(value.shape) < rng.choice([0.02, 0.2, 0.6]), fresh, value), value.dtype)
