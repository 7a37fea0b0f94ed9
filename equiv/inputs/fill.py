"""The kinds of values that a tensor is filled with, before its role has a say."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from equiv.tolerance import Array, epsilon, is_float, limits


@dataclass(frozen=True)
class Filling:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float
    pick: int
    landmarks: Array
    rng: np.random.Generator
    # Seeded alike for every input of one example.
    shared_seed: int

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def normal(self) -> Array:
        return np.asarray(self.rng.standard_normal(self.count) * self.scale)

    def planted(self, specials: Any, share: float) -> Array:
        """Normal values, with about `share` of them, and at least one, replaced."""
        values, chosen = self.normal(), self.rng.random(self.count) < share
        if self.count:
            chosen[self.rng.integers(self.count)] = True
        # In order rather than by chance, so that even a small tensor holds the first few.
        values[chosen] = np.resize(np.roll(specials, -self.pick), int(chosen.sum()))
        return values

    @property
    def landmark(self) -> float:
        return float(self.landmarks[self.pick % len(self.landmarks)])


def _neighbours(filling: Filling) -> Array:
    values = filling.planted(filling.landmarks, 1)
    step = abs(values) * epsilon(filling.dtype) if is_float(filling.dtype) else 1
    return np.asarray(
        values + step * filling.rng.choice([-1, 1, -1000, 1000] if is_float(filling.dtype) else [-1, 1], filling.count)
    )


def _around(filling: Filling) -> Array:
    """On both sides of each landmark, by enough to tell a difference from rounding."""
    values = filling.planted(filling.landmarks, 1)
    values = filling.rng.permutation(values) if filling.pick % 2 else values
    return np.asarray(values + filling.normal() * np.where(values, abs(values) / 8, 1))


def _one_hot(filling: Filling) -> Array:
    return np.where(filling.planted([filling.scale], 0.002) == filling.scale, filling.scale, 0)


def _offset(filling: Filling) -> Array:
    centre = filling.rng.choice([-1, 1]) * (30 if filling.dtype.itemsize < 4 else 300)
    return np.asarray(centre + filling.normal() * 0.3)


def _near_copy(filling: Filling) -> Array:
    common = np.random.default_rng(filling.shared_seed).standard_normal(filling.count) * filling.scale
    return np.asarray(common + 1e-3 * filling.normal() * (filling.rng.random(filling.count) < 0.5))


def _near_rows(filling: Filling) -> Array:
    """Rows that resemble each other to every degree, as overlapping boxes or embeddings of synonyms do."""
    rows = filling.normal().reshape(-1, max([1, *filling.shape[-1:]]))
    return np.ravel(rows[:1] + rows * 10 ** filling.rng.uniform(-2.5, -0.5, (len(rows), 1)))


def _extremes(filling: Filling) -> Array:
    low, high = limits(filling.dtype)
    tiny = [float(np.finfo(np.float32).tiny), 1e-42] if is_float(filling.dtype) else []
    return filling.planted(np.array([high, low, *tiny], np.float64), 0.3)


def _mixed(filling: Filling) -> Array:
    """Each input of an example draws its own kind."""
    kinds = ("normal", "positive", "negative", "sparse", "halves", "constant", "constants", "zeros", "wide")
    return VALUE_KINDS[filling.rng.choice(kinds)](filling)


# The simplest come first, since Hypothesis starts from those.
VALUE_KINDS: dict[str, Callable[[Filling], Array]] = {
    "zeros": lambda f: np.zeros(f.count),
    "constant": lambda f: np.full(f.count, f.rng.choice([1, -1, 0.3, -2.7]) * f.scale),
    "ties": lambda f: f.rng.choice([-1.0, 0.0, 1.0, 2.0], f.count) * f.scale,
    "halves": lambda f: f.rng.integers(-9, 10, f.count) / 2,
    "normal": Filling.normal,
    "uniform": lambda f: f.rng.random(f.count) * f.scale,
    "positive": lambda f: abs(f.normal()) + 0.1 * f.scale,
    "negative": lambda f: -abs(f.normal()) - 0.1 * f.scale,
    "sparse": lambda f: f.planted([0.0], 0.8),
    "one-hot": _one_hot,
    "constants": lambda f: f.planted(f.landmarks, 0.8),
    "tiled": lambda f: np.resize(f.landmarks, f.count),
    "around": _around,
    "neighbours": _neighbours,
    "one-constant": lambda f: np.full(f.count, f.landmark),
    "lone-constant": lambda f: np.where(np.arange(f.count) == 0, f.landmark, 0),
    "offset": _offset,
    "near-copy": _near_copy,
    "near-rows": _near_rows,
    "tiny": lambda f: f.normal() * 1e-8,
    "wide": lambda f: (
        f.rng.choice([-1, 1], f.count) * 10 ** f.rng.uniform(-7, 4 if f.dtype.itemsize > 2 else 1, f.count)
    ),
    "mixed": _mixed,
    "outside": lambda f: f.planted([-1.0, 0.0, 2.0, 40.0], 0.3),
    "negative-zero": lambda f: f.planted([-0.0], 0.5),
    "extremes": _extremes,
    "inf": lambda f: f.planted([np.inf, -np.inf], min(0.2, 3 / max(f.count, 1))),
    "nan": lambda f: f.planted([np.nan], min(0.2, 2 / max(f.count, 1))),
}
# These are made from the landmarks, and so can be aimed.
AIMED_KINDS = ("around", "tiled", "one-constant", "neighbours", "lone-constant", "constants")
# These give numbers that mean something as they are, so integer inputs take them unscaled.
LITERAL_KINDS = frozenset({*AIMED_KINDS, "zeros", "extremes", "ties", "outside"})
# These test what IEEE 754, or the specification's limits, ask of a provider.
EDGE_KINDS = frozenset({"negative-zero", "extremes", "inf", "nan", "outside"})
# These go wherever the specification allows, and not only where a role says that most inputs go.
STRAYING_KINDS = LITERAL_KINDS | EDGE_KINDS | {"negative", "offset", "wide"}
