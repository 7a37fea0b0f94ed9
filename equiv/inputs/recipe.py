"""A recipe is the few fields from which NumPy expands a whole set of inputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from hypothesis import strategies as st

from equiv.inputs.dimensions import SIZE_KINDS
from equiv.inputs.fill import VALUE_KINDS
from equiv.inputs.specials import SPREADS, count_of
from equiv.ops.demands import Special

SCALES = (1.0, 0.1, 10.0, 3.0, 0.01, 100.0, 1e-3, 1e3)  # the plainest first, and all within everyday sizes


@dataclass(frozen=True)
class Recipe:
    values: str = "normal"
    sizes: str = "small"
    scale: float = 1.0
    pick: int = 0  # which constant or dimension, for the kinds that single one out
    feed_defaults: bool = False
    seed: int = 0
    specials: str | None = None  # how the values that the original handles on purpose are spread, if at all


# These run before any draw: each kind gets its turn, the most telling first, since a slow model gets only those.
TELLING = (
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
    Recipe("normal", "empty"),
    Recipe("offset", "small"),
    Recipe("zeros", "small"),
    Recipe("normal", "longest", pick=1),
    Recipe("normal", "empty", pick=1),
    Recipe("nan", "small"),
    Recipe("ties", "broadcast"),
    Recipe("near-copy", "small"),
    Recipe("neighbours", "unequal"),
    Recipe("negative-zero", "small"),
    Recipe("one-constant", "small"),
    Recipe("inf", "small"),
    Recipe("extremes", "small"),
    Recipe("wide", "unequal"),
    Recipe("one-hot", "large"),
    Recipe("tiny", "small"),
    Recipe("outside", "small"),
    Recipe("constant", "unequal"),
    Recipe("mixed", "large", pick=1, feed_defaults=True),
    Recipe("uniform", "odd"),
    Recipe("near-rows", "large"),
    Recipe("positive", "large", 1e3),  # where Exp and its kin saturate
    Recipe("negative", "large", 1e3),
    Recipe("normal", "longest", pick=2),
    *(Recipe("normal", "empty", pick=pick) for pick in (2, 3)),
    *(Recipe("mixed", "broadcast", pick=pick) for pick in (1, 2)),
)


def with_specials(specials: Iterable[Special]) -> list[Recipe]:
    """For inputs that handle these on purpose: each such value in each spread."""
    picks = max(map(count_of, specials), default=0)
    return [Recipe("normal", "small", pick=pick, specials=spread) for pick in range(picks) for spread in SPREADS]


def recipes(
    value_kinds: Iterable[str] = VALUE_KINDS, size_kinds: Iterable[str] = SIZE_KINDS, *, specials: bool = False
) -> st.SearchStrategy[Recipe]:
    return st.builds(
        Recipe,
        values=st.sampled_from(list(value_kinds)),
        sizes=st.sampled_from(list(size_kinds)),
        scale=st.sampled_from(SCALES),
        pick=st.integers(0, 63),
        feed_defaults=st.booleans(),
        seed=st.integers(0, 2**32 - 1),
        specials=st.sampled_from([None, *SPREADS]) if specials else st.none(),
    )
