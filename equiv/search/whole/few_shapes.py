"""Keeps generated inputs to a few shapes, for a runtime that compiles the model for each."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from equiv.inputs.dimensions import STEP_KINDS
from equiv.inputs.domain import Domain, completed
from equiv.inputs.expand import Example, fits_in_memory, plan
from equiv.inputs.recipe import Recipe
from equiv.search.task import Task

# Kinds of sizes, each with its `pick`. The most telling come first, since a costly model gets only those.
_PLAN = (
    ("small", 0),
    ("longest", 0),
    ("unequal", 0),
    ("ones", 0),
    ("longest", 1),
    ("odd", 0),
    ("longest", 2),
    ("empty", 0),
    ("broadcast", 0),
    ("equal", 0),
)
# With so few shapes, these kinds must fill a compiler's vectors and tiles in each dimension, and leave a remainder.
_IN_TURN = {"unequal": (16, 32, 8), "odd": (19, 35, 11)}


class FewShapes:
    def __init__(self, task: Task, domain: Domain, work_at: Callable[[Mapping[str, int]], float]) -> None:
        self._domain, self._work_at, self._seed = domain, work_at, task.settings.seed << 32
        guest, effort = task.runtime.provider.guest, task.effort
        self._most_work = effort.compiled_work / (guest.slowness if guest else 1)
        self._points = {kind: self.example(*kind).point for kind in _PLAN[: effort.compiled_shapes]}
        self._defaults_left = effort.compiled_shapes  # feeding some takes a compilation too
        self.used: set[tuple[int, ...]] = set()

    def example(self, sizes: str, pick: int = 0) -> Example:
        """A plain one, whose greatest size is halved for as long as a run would take too long."""
        example = plan(Recipe("normal", sizes, pick=pick, seed=self._seed), self._domain)
        known, point = self._domain.sizes, dict(example.point)
        free = [name for name, size in known.items() if size.free]
        if wanted := _IN_TURN.get(sizes):
            chosen = {name: known[name].nearest(wanted[at % len(wanted)]) for at, name in enumerate(free)}
            point = self._domain.settled(completed(point | chosen, known))
        most = self._most_work if sizes == "longest" else self._most_work / 2  # the others get many more inputs
        while self._work_at(point) > most or not fits_in_memory(self._domain, point):
            halves = {name: known[name].nearest(point[name] // 2) for name in free}
            if not (larger := [name for name, half in halves.items() if half < point[name]]):
                break
            name = max(larger, key=point.__getitem__)
            point = completed(point | {name: halves[name]}, known)
        return replace(example, point=point)

    def fitted(self, example: Example) -> Example:
        """An example that is aimed at a size, or that starts from a sample, keeps its own."""
        recipe, points = example.recipe, self._points
        if example.sample is not None or example.given or recipe.sizes in ("limit", *STEP_KINDS):
            return example
        point = points.get((recipe.sizes, recipe.pick % 3)) or points.get((recipe.sizes, 0)) or points[_PLAN[0]]
        self.used.add(tuple(point.values()))
        self._defaults_left -= recipe.feed_defaults
        recipe = replace(recipe, feed_defaults=recipe.feed_defaults and self._defaults_left >= 0)
        return replace(example, recipe=recipe, point=point)
