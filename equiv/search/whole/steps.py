"""Runs a model with a state as its callers do: a prompt, and then single steps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, plan, point_of
from equiv.inputs.limits import point_with
from equiv.inputs.recipe import Recipe
from equiv.lossy.steps import new_states
from equiv.oracle.gaps import Leaves
from equiv.tolerance import Feeds


def run_steps(domain: Domain, seed: int, run: Callable[[Example], tuple[Feeds, Leaves] | None]) -> None:
    """`run` gives an input, if the original accepts it, with the original's outputs."""
    prompt = _switched(plan(Recipe("uniform", "prompt", seed=seed), domain), domain, is_first=True)
    if ran := run(prompt):
        feeds, outputs = ran
        states = new_states(domain, outputs)
        sizes = point_of(feeds | states, domain) | {name: 1 for name, size in domain.sizes.items() if size.is_step}
        point = point_with(domain, sizes)
        if point_of(states, domain, point) == point:
            following = Example(Recipe("uniform", "token", seed=seed + 1), point, given=states)
            run(_switched(following, domain, is_first=False))
    run(_switched(plan(Recipe("normal", "token", seed=seed + 2), domain), domain, is_first=False))


def _switched(example: Example, domain: Domain, *, is_first: bool) -> Example:
    given = {port.name: np.full([1] * len(port.shape or ()), not is_first) for port in domain.cache_flags}
    return replace(example, given={**given, **example.given})
