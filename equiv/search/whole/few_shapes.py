"""Keeps generated inputs to a few shapes, for a runtime that compiles the model for each."""

from dataclasses import replace

from equiv.inputs.dimensions import STEP_KINDS
from equiv.inputs.domain import Domain
from equiv.inputs.expand import Example, plan
from equiv.inputs.recipe import Recipe

# The most telling first: an ordinary one, the far end of a dimension, and the sizes that a compiler treats apart.
_KINDS = ("small", "longest", "ones", "odd", "empty", "broadcast", "unequal", "large")
_LIKE = {"equal": "small", "large": "longest", "broadcast": "ones"}


def example_of(sizes: str, domain: Domain, seed: int) -> Example:
    return plan(Recipe("normal", sizes, seed=seed << 32), domain)


class FewShapes:
    def __init__(self, domain: Domain, seed: int, most: int) -> None:
        self._points = {sizes: example_of(sizes, domain, seed).point for sizes in _KINDS[:most]}
        self.used: set[tuple[int, ...]] = set()

    def fitted(self, example: Example) -> Example:
        """An example that is aimed at a size, or that starts from a sample, keeps its own."""
        sizes = example.recipe.sizes
        if example.sample is not None or example.given or sizes in ("limit", *STEP_KINDS):
            return example
        point = self._points.get(sizes) or self._points.get(_LIKE.get(sizes, "")) or self._points["small"]
        self.used.add(tuple(point.values()))
        return replace(example, point=point)
