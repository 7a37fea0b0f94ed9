"""A recipe is the few fields from which NumPy expands a whole set of inputs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from equiv.inputs.dimensions import SIZE_KINDS
from equiv.inputs.fill import VALUE_KINDS

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

SCALES = (1.0, 0.1, 10.0, 3.0, 0.01, 100.0, 1e-3, 1e3)
_DRAWN = 64


@dataclass(frozen=True)
class Recipe:
    values: str = "normal"
    sizes: str = "small"
    scale: float = 1.0
    pick: int = 0  # which constant or dimension, for the kinds that single one out
    feed_defaults: bool = False
    seed: int = 0


# Every kind gets its turn before chance does, the most telling first, since a slow model gets only the first ones.
TURNS = (
    Recipe("normal", "small"),
    Recipe("normal", "unequal", 3.0),
    Recipe("positive", "ones"),
    Recipe("sparse", "small", feed_defaults=True),
    Recipe("normal", "longest"),
    Recipe("constants", "small"),
    Recipe("negative", "odd"),
    Recipe("normal", "small", 1e-3),
    Recipe("halves", "equal", feed_defaults=True),
    Recipe("normal", "small", 100.0),
    Recipe("offset", "small"),
    Recipe("neighbours", "unequal"),
    Recipe("one-constant", "small"),
    Recipe("zeros", "small"),
    Recipe("ties", "constant"),
    Recipe("near-copy", "small"),
    Recipe("normal", "longest", pick=1),
    Recipe("negative-zero", "small"),
    Recipe("normal", "empty"),
    Recipe("nan", "small"),
    Recipe("inf", "small"),
    Recipe("extremes", "small"),
    Recipe("normal", "broadcast"),
    Recipe("wide", "unequal"),
    Recipe("one-hot", "large"),
    Recipe("tiny", "small"),
    Recipe("outside", "small"),
    Recipe("constant", "unequal"),
    Recipe("mixed", "large", pick=1, feed_defaults=True),
    Recipe("uniform", "odd"),
    Recipe("positive", "large", 1e3),  # where Exp and its kin saturate
    Recipe("negative", "large", 1e3),
    Recipe("normal", "longest", pick=2),
    *(Recipe("normal", "empty", pick=pick) for pick in (1, 2, 3)),
    *(Recipe("mixed", "broadcast", pick=pick) for pick in (1, 2)),
    *(Recipe("one-constant", "small", pick=pick) for pick in range(1, 8)),
    *(Recipe(kind, "small", pick=pick) for pick in range(4) for kind in ("lone-constant", "neighbours")),
    *(Recipe(("normal", "constants")[pick % 2], "constant", pick=pick) for pick in range(1, 14)),
)
CORE_TURNS = 24


def recipes(value_kinds: Iterable[str] = VALUE_KINDS) -> "SearchStrategy[Recipe]":
    from hypothesis import strategies as st

    return st.builds(
        Recipe,
        values=st.sampled_from(list(value_kinds)),
        sizes=st.sampled_from(list(SIZE_KINDS)),
        scale=st.sampled_from(SCALES),
        pick=st.integers(0, 63),
        feed_defaults=st.booleans(),
        seed=st.integers(0, 2**32 - 1),
    )


@lru_cache(maxsize=8)
def drawn_recipes(seed: int) -> tuple[Recipe, ...]:
    """What Hypothesis draws for this seed. Recipes fit any model, so one draw serves a whole run."""
    from concurrent.futures import ThreadPoolExecutor

    import hypothesis

    drawn: list[Recipe] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_DRAWN,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(recipes())
    def collect(recipe: Recipe) -> None:
        drawn.append(recipe)

    # On a thread of its own, so that inside a user's property test this is no nested @given.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(collect).result()
    return tuple(drawn)


def nth_recipe(index: int, seed: int, drawn: tuple[Recipe, ...]) -> Recipe:
    if index < len(TURNS):
        recipe = TURNS[index]
    else:
        laps, place = divmod(index - len(TURNS), len(drawn))
        recipe = replace(drawn[place], pick=drawn[place].pick + laps)
        # Each lap pairs the values with other sizes. The longest are costly, and have had their turns.
        sizes = drawn[(place + laps) % len(drawn)].sizes
        recipe = replace(recipe, sizes="large" if sizes == "longest" else "small" if sizes == "empty" else sizes)
    return replace(recipe, seed=(recipe.seed << 64) + (seed << 32) + index)
