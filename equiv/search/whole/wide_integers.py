"""Inputs for a runtime that computes whole numbers in a narrower type than the model declares."""

from collections.abc import Iterator
from dataclasses import replace

from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, plan
from equiv.inputs.recipe import Recipe
from equiv.tolerance import is_integer, limits

# Just past what float32 holds exactly, and then int32. The odd ends show a lost bit.
_PAST_A_NARROW_TYPE = ((2**24 + 1, -(2**24) - 3, 2**25 + 7), (2**31 + 1, -(2**31) - 3, 2**32 + 7))


def with_wide_integers(domain: Domain, seed: int) -> Iterator[Example]:
    """One input at a time, since the product of two would overflow."""
    for numbers in _PAST_A_NARROW_TYPE:
        for port in (port for port in domain.ports if is_integer(port.dtype) and not port.has_default):
            values = domain.values[port.name]
            if not values.extents and min(values.high, values.most, limits(port.dtype)[1]) > max(numbers):
                yield replace(plan(Recipe(seed=seed), domain), aims={port.name: numbers})
