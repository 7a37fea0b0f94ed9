"""Learns which graphs make a pass fire, or reach new parts of its code, and proposes their neighbours."""

import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from functools import partial

from onnx import ModelProto

from equiv.fuzz.finishing import finish
from equiv.fuzz.generate import generate_sketch
from equiv.fuzz.guide import Hints, Spot
from equiv.fuzz.mutations import step
from equiv.fuzz.population import Population
from equiv.fuzz.reading import read
from equiv.fuzz.shrinking import Shrink
from equiv.fuzz.sketch import Sketch
from equiv.ops.dice import Dice

_SHRINKING_SHARE = 0.25
_GENERATING_SHARE = 0.25
_SEED_SHARE = 0.2
# Of the graphs that reach rare parts of the pass's code: until it fires, and after.
_FRONTIER_SHARES = 0.7, 0.15
_UNHINTED_SHARE = 0.3  # hints say what the author thought of, and bugs lie in the rest
_STEPS = (1, 1, 1, 1, 2, 2, 3)
_MAX_WAITING = 16
_RAREST = 48  # spots, which is a few lines
_MAX_REMEMBERED = 200_000
_ATTEMPTS = 8
_NONE = Hints()


class Explorer:
    """One for each pass. Call `record` with the outcome of each `propose`, before the next.

    The seeds must be small. They come first, unless others are given as `first`. The same seed and
    the same outcomes give the same proposals.
    """

    def __init__(
        self,
        seed: int,
        seeds: Sequence[ModelProto] = (),
        hints: Hints = _NONE,
        first: Sequence[ModelProto] | None = None,
    ) -> None:
        rng = random.Random(seed)
        self._dice, self._hinted = Dice(rng), Dice(rng, hints.operators, hints.numbers)
        self._seeds, self._untried = seeds, iter(seeds if first is None else first)
        # For each spot of the code: the smallest graph that reaches it, and how many have.
        self._frontier: dict[Spot, Sketch] = {}
        self._visits: Counter[Spot] = Counter()
        self._offered: Sketch | None = None
        self.pool = Population(self._dice)
        self._waiting: deque[Sketch] = deque(maxlen=_MAX_WAITING)
        self._shrink: Shrink | None = None
        self._on_firing: Callable[[], None] | None = None  # None for a seed, which has no sketch yet
        self._seen: set[int] = set()

    def propose(self) -> ModelProto:
        if seed := next(self._untried, None):
            return self.adopt(seed)
        if (not self.pool.patterns or self._dice.chance(_SHRINKING_SHARE)) and (smaller := self._next_smaller()):
            return smaller
        for _ in range(_ATTEMPTS):
            parent = self._parent()
            if parent is None:
                break
            if mutant := self._mutant(parent):
                return mutant
        sketch, model = generate_sketch(self._some_dice())
        return self._offer(sketch, model, partial(self._learn, sketch, self._dice.chance(0.3)))

    def adopt(self, model: ModelProto) -> ModelProto:
        """In place of `propose`, for a graph from elsewhere."""
        self._offered = self._on_firing = None
        return model

    def record(self, model: ModelProto, fired: bool, reached: Collection[Spot] = ()) -> None:
        self._visits.update(reached)
        size = len(self._offered.nodes if self._offered else model.graph.node)
        for spot in reached:
            if spot not in self._frontier or size < len(self._frontier[spot].nodes):
                self._frontier[spot] = self._offered = self._offered or read(model)
        if fired and self._on_firing:
            self._on_firing()
        elif fired:
            self._learn(read(model), look_closer=True)

    def _learn(self, sketch: Sketch, look_closer: bool) -> None:
        """A graph that holds a known pattern may hold a new one too, which only shrinking it can tell."""
        if not sketch.nodes:
            return
        if self.pool.add_variant(sketch):
            if look_closer and len(self._waiting) < _MAX_WAITING:
                self._waiting.appendleft(sketch)
            return
        # The oldest is better kept unshrunk than lost.
        if len(self._waiting) == _MAX_WAITING and not self.pool.add_variant(oldest := self._waiting.popleft()):
            self.pool.add_pattern(oldest)
        self._waiting.append(sketch)

    def _next_smaller(self) -> ModelProto | None:
        while self._shrink is not None or self._waiting:
            shrink = self._shrink = self._shrink or Shrink(self._waiting.pop(), self.pool.operators)
            for candidate in shrink.candidates:
                if model := finish(candidate):
                    return self._offer(candidate, model, partial(shrink.accept, candidate))
            self.pool.add_pattern(shrink.smallest)
            self.pool.add_variant(shrink.start)
            self._shrink = None
        return None

    def _parent(self) -> Sketch | None:
        """The graph to mutate, or None to generate a new one."""
        if self._frontier and self._dice.chance(_FRONTIER_SHARES[bool(self.pool.patterns)]):
            spots = sorted(self._frontier, key=lambda spot: (self._visits[spot], spot))[:_RAREST]
            if (parent := self._frontier[self._dice.pick(spots[: self._dice.between(1, _RAREST)])]).nodes:
                return parent
        if self.pool.patterns and not self._dice.chance(_GENERATING_SHARE):
            return self.pool.pick()
        if self._seeds and self._dice.chance(_SEED_SHARE):
            return read(self._dice.pick(self._seeds))
        return None

    def _mutant(self, parent: Sketch) -> ModelProto | None:
        sketch, dice = parent, self._some_dice()
        for _ in range(self._dice.pick(_STEPS)):
            sketch = step(sketch, dice) or sketch
        model = None if sketch is parent else finish(sketch)
        if model is None or hash(model.SerializeToString()) in self._seen:
            return None
        return self._offer(sketch, model, partial(self._learn, sketch, self._dice.chance(0.02)))

    def _some_dice(self) -> Dice:
        has_hints = self._hinted.hinted_operators or self._hinted.hinted_numbers
        return self._hinted if has_hints and not self._dice.chance(_UNHINTED_SHARE) else self._dice

    def _offer(self, sketch: Sketch, model: ModelProto, on_firing: Callable[[], None]) -> ModelProto:
        if len(self._seen) == _MAX_REMEMBERED:
            self._seen.clear()
        self._seen.add(hash(model.SerializeToString()))
        self._offered, self._on_firing = sketch, on_firing
        return model
