"""Keeps generated inputs to a few shapes, for a runtime that compiles the model for each."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from equiv.inputs.dimensions import STEP_KINDS
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import Example, plan
from equiv.inputs.recipe import Recipe
from equiv.search.task import Task

# The most telling first: an ordinary one, the far end of a dimension, and the sizes that a compiler treats apart.
_KINDS = ("small", "longest", "ones", "odd", "empty", "broadcast", "unequal", "large")


class FewShapes:
    def __init__(self, task: Task, domain: Domain, work_at: Callable[[Mapping[str, int]], float]) -> None:
        self._domain, self._work_at, self._seed = domain, work_at, task.settings.seed << 32
        guest, effort = task.runtime.provider.guest, task.effort
        self._most_work = effort.compiled_work / (guest.slowness if guest else 1)
        self._points = {sizes: self.example(sizes).point for sizes in _KINDS[: effort.compiled_shapes]}
        self.used: set[tuple[int, ...]] = set()

    def example(self, sizes: str) -> Example:
        """A plain one, whose greatest size is halved for as long as a run would take too long."""
        example, known = plan(Recipe("normal", sizes, seed=self._seed), self._domain), self._domain.sizes
        point = dict(example.point)
        most = self._most_work if sizes == "longest" else self._most_work / 2  # the others get many more inputs
        while self._work_at(point) > most:
            halves = {name: size.nearest(point[name] // 2) for name, size in known.items() if size.free}
            if not (larger := [name for name, half in halves.items() if half < point[name]]):
                break
            name = max(larger, key=point.__getitem__)
            point = completed(point | {name: halves[name]}, known)
        return replace(example, point=point)

    def fitted(self, example: Example) -> Example:
        """An example that is aimed at a size, or that starts from a sample, keeps its own."""
        sizes = example.recipe.sizes
        if example.sample is not None or example.given or sizes in ("limit", *STEP_KINDS):
            return example
        point = self._points.get(sizes) or self._points["small"]
        self.used.add(tuple(point.values()))
        return replace(example, point=point)
