"""Learns which graphs make a pass fire, knowing nothing else about it, and proposes their neighbours."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx import ModelProto

from equiv.fuzz.finishing import finish
from equiv.fuzz.generate import generate_sketch
from equiv.fuzz.mutate import step
from equiv.fuzz.pool import Pool
from equiv.fuzz.reading import read
from equiv.fuzz.shrinking import Shrink
from equiv.fuzz.sketch import Sketch
from equiv.fuzz.windows import is_small, windows
from equiv.ops.dice import Dice

_SHRINKING_SHARE = 0.25
_GENERATING_SHARE = 0.25
_SEED_SHARE = 0.2
_STEPS = (1, 1, 1, 1, 2, 2, 3)
_MAX_WAITING = 16
_MAX_UNANSWERED = 1024
_MAX_REMEMBERED = 200_000
_ATTEMPTS = 8


class _Proposal(NamedTuple):
    sketch: Sketch
    shrink: Shrink | None = None
    is_mutant: bool = False


class Explorer:
    """One for each pass. Call `record` with the outcome of each `propose`; several may be unanswered at once.

    Seeds come first, large ones as windows. The same seed and the same outcomes give the same proposals.
    """

    def __init__(self, seed: int, seeds: Sequence[ModelProto] = ()) -> None:
        self._rng = random.Random(seed)
        self._dice = Dice(self._rng)
        self._untried = self._small_seeds(list(seeds))
        self._seeds: list[ModelProto] = []
        self._pool = Pool(self._dice)
        self._waiting: deque[Sketch] = deque(maxlen=_MAX_WAITING)
        self._shrink: Shrink | None = None
        self._unanswered: dict[bytes, _Proposal] = {}
        self._seen: set[int] = set()

    @property
    def patterns(self) -> list[tuple[str, ...]]:
        """The operators of each smallest graph found to make the pass fire."""
        return [tuple(pattern.operators.elements()) for pattern in self._pool.patterns]

    def propose(self) -> ModelProto:
        seed = next(self._untried, None)
        if seed is not None:
            self._seeds.append(seed)
            return seed
        if not self._pool.patterns or self._dice.chance(_SHRINKING_SHARE):
            smaller = self._next_smaller()
            if smaller is not None:
                return smaller
        for _ in range(_ATTEMPTS):
            parent = self._parent()
            if parent is None:
                break
            mutant = self._mutant(parent)
            if mutant is not None:
                return mutant
        sketch, model = generate_sketch(self._dice)
        return self._offer(model, _Proposal(sketch))

    def record(self, model: ModelProto, fired: bool) -> None:
        proposal = self._unanswered.pop(model.SerializeToString(), None)
        if not fired:
            return
        if proposal is None:
            self.adopt(model)
        elif proposal.shrink is not None and proposal.shrink is self._shrink:
            proposal.shrink.accept(proposal.sketch)
        else:
            self._learn(proposal.sketch, look_closer=self._dice.chance(0.02 if proposal.is_mutant else 0.3))

    def adopt(self, model: ModelProto) -> None:
        """Take in a graph that is known to make the pass fire."""
        if is_small(model):
            self._learn(read(model), look_closer=True)
        else:
            self._untried = self._small_seeds([*self._untried, model])

    def _small_seeds(self, seeds: list[ModelProto]) -> Iterator[ModelProto]:
        for seed in seeds:
            yield from windows(seed, self._rng)

    def _learn(self, sketch: Sketch, look_closer: bool) -> None:
        """A graph that holds a known pattern may hold a new one too, which only shrinking it can tell."""
        if not sketch.nodes:
            return
        if self._pool.add_variant(sketch):
            if look_closer and len(self._waiting) < _MAX_WAITING:
                self._waiting.appendleft(sketch)
            return
        if len(self._waiting) == _MAX_WAITING:
            # Better kept unshrunk than lost.
            self._keep(self._waiting.popleft())
        self._waiting.append(sketch)

    def _keep(self, sketch: Sketch) -> None:
        if not self._pool.add_variant(sketch):
            self._pool.add_pattern(sketch)

    def _next_smaller(self) -> ModelProto | None:
        while self._shrink is not None or self._waiting:
            shrink = self._shrink = self._shrink or Shrink(self._waiting.pop(), self._pool.operators)
            candidate = shrink.next_candidate()
            if candidate is None:
                self._pool.add_pattern(shrink.smallest)
                self._pool.add_variant(shrink.start)
                self._shrink = None
            elif (model := finish(candidate)) is not None:
                return self._offer(model, _Proposal(candidate, shrink))
        return None

    def _parent(self) -> Sketch | None:
        """The graph to mutate, or None to generate a new one."""
        if self._pool.patterns and not self._dice.chance(_GENERATING_SHARE):
            return self._pool.pick()
        if self._seeds and self._dice.chance(_SEED_SHARE):
            return read(self._dice.pick(self._seeds))
        return None

    def _mutant(self, parent: Sketch) -> ModelProto | None:
        sketch = parent
        for _ in range(self._dice.pick(_STEPS)):
            sketch = step(sketch, self._dice) or sketch
        model = None if sketch is parent else finish(sketch)
        if model is None or hash(model.SerializeToString()) in self._seen:
            return None
        return self._offer(model, _Proposal(sketch, is_mutant=True))

    def _offer(self, model: ModelProto, proposal: _Proposal) -> ModelProto:
        serialized = model.SerializeToString()
        if len(self._seen) == _MAX_REMEMBERED:
            self._seen.clear()
        self._seen.add(hash(serialized))
        if len(self._unanswered) == _MAX_UNANSWERED:
            del self._unanswered[next(iter(self._unanswered))]
        self._unanswered[serialized] = proposal
        return model
