"""Spares onnxoptimizer most calls on the whole model, each of which copies the weights, and is quadratic in the nodes.

Each pass first runs alone on a sketch. That shows what the pass does alone, so passes that undo each other or fire only
alone are no trap. A sketch is believed only once the passes, run as a group on the whole model, give just what they
give on the sketch, which shows that none needed to read a weight.

On a long graph each pass first gets short pieces. That is only a guess: those that change no piece must then change
nothing together, in either order.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from equiv.engine.candidates import ROUND_TRIP
from equiv.engine.sketch import Sketch, optimized_sketches
from equiv.engine.subject import Subject
from equiv.graph.model import PROTOBUF_LIMIT, Model
from equiv.isolation.pool import Pool
from equiv.isolation.worker import Worker, WorkerFailed
from equiv.optimizers.apply import apply
from equiv.optimizers.family import DEFAULT, Pipeline
from equiv.optimizers.onnxoptimizer import OnnxOptimizer
from equiv.runtime.providers import Runtime

Group = Sequence[Pipeline]
Sketched = Mapping[Pipeline, Model]
# Gets the results that are yet to be believed, and the pipelines that need a call of their own.
Meanwhile = Callable[[Sketched, Group], None]
_WORTH_IT_PASSES = 4  # the checks of the sketches take three calls on the whole model
_LONG_NODES = 2000  # one call takes a sixth of a second, and one on all the pieces far less
_BYTES_PER_PAIR_OF_NODES = 8  # onnxoptimizer copies so many in the time that it spends on one such pair


def sketchable(subject: Subject, pipelines: Group) -> list[Pipeline]:
    alone = [p for p in pipelines if len(p.stages) == 1 and p.uses(OnnxOptimizer.name) and p.stages[0].name != DEFAULT]
    fits = subject.effort.sketched_bytes <= subject.model.size() <= PROTOBUF_LIMIT
    return alone if fits and len(alone) >= _WORTH_IT_PASSES else []


def is_mostly_copied(model: Model) -> bool:
    """Whether onnxoptimizer spends more of a call on the weights than on the nodes."""
    return model.size() > _BYTES_PER_PAIR_OF_NODES * len(model.proto.graph.node) ** 2


class Triage:
    def __init__(self, pool: Pool, subject: Subject, pipelines: Group) -> None:
        self._pool, self._model, self._timeout = pool, subject.model, subject.settings.timeout
        self._sketch, self._pipelines = Sketch(subject.model), list(dict.fromkeys([ROUND_TRIP, *pipelines]))

    def results(self, meanwhile: Meanwhile) -> dict[Pipeline, Model]:
        """The optimized model, where no call of its own is needed."""
        quiet = self._changing_no_piece() if len(self._model.proto.graph.node) >= _LONG_NODES else []
        if quiet and not is_mostly_copied(self._model):  # a sketch would take as long
            meanwhile({}, [entry for entry in self._pipelines[1:] if entry not in quiet])
            return self._changing_nothing(quiet, self._on_the_whole)
        models = self._changing_nothing(quiet, self._on_the_sketch) if quiet else {}
        others = [entry for entry in self._pipelines if entry not in models]
        sketched = self._pool.map(self._on_the_sketch, [[entry] for entry in others])
        models |= {entry: model for entry, model in zip(others, sketched, strict=True) if model}
        believed = self._pool.submit(partial(self._believed, models), is_bulky=True)
        meanwhile(models, [entry for entry in self._pipelines if entry not in models])
        return {entry: models[entry] for entry in believed.result()}

    def _changing_no_piece(self) -> list[Pipeline]:
        pieces = list(self._sketch.pieces())
        trip, *others = self._pool.map(lambda worker, entry: self._optimized(worker, [entry], pieces), self._pipelines)
        return [entry for entry, own in zip(self._pipelines[1:], others, strict=True) if trip and own == trip]

    def _changing_nothing(self, group: Group, run: Callable[[Worker, Group], Model | None]) -> dict[Pipeline, Model]:
        """Those of the group that give what the round trip gives, and that itself."""
        trip, *both_ways = self._pool.map(run, [[ROUND_TRIP], group, group[::-1]])

        def is_idle(some: Group) -> bool:
            return all(_are_alike(trip, model) for model in self._pool.map(run, [some, some[::-1]]))

        if trip is None:
            return {}
        idle = group if all(_are_alike(trip, model) for model in both_ways) else _in_halves(group, is_idle)
        return dict.fromkeys([ROUND_TRIP, *idle], trip)

    def _believed(self, models: Sketched, worker: Worker) -> Group:
        if ROUND_TRIP not in models:
            return []
        agree = partial(self._agree, worker)
        idle = [entry for entry in self._pipelines if models.get(entry) is models[ROUND_TRIP]]
        firing = [entry for entry in self._pipelines if entry in models and entry not in idle]
        # Idle passes go first, where they see the model as it is. The others go in both orders, since one may
        # remove the very nodes at which the next would have read a weight.
        if agree(idle + firing):
            return idle + firing if len(firing) < 2 or agree(firing[::-1]) else idle
        return idle if firing and agree(idle) else _in_halves(idle, agree)

    def _agree(self, worker: Worker, group: Group) -> bool:
        expected = self._on_the_sketch(worker, group)
        return expected is not None and _are_alike(expected, self._on_the_whole(worker, group))

    def _on_the_whole(self, worker: Worker, group: Group) -> Model | None:
        together = Pipeline.of([entry.stages[0] for entry in group])
        return apply(worker, together, self._model, Runtime(), self._timeout).model

    def _on_the_sketch(self, worker: Worker, group: Group) -> Model | None:
        optimized = self._optimized(worker, group, [self._sketch.serialized])
        return self._sketch.restored(optimized[0]) if optimized else None

    def _optimized(self, worker: Worker, group: Group, sketches: Sequence[bytes]) -> list[bytes] | None:
        stages = [entry.stages[0] for entry in group]
        try:
            return worker.call(optimized_sketches, sketches, stages, timeout=self._timeout)
        except WorkerFailed:
            return None


def _are_alike(one: Model | None, other: Model | None) -> bool:
    return one is not None and other is not None and one.digest() == other.digest()


def _in_halves(group: Group, holds: Callable[[Group], bool]) -> list[Pipeline]:
    """Of a group that has failed a test, the parts that pass it. A call of its own is as cheap for each of a few."""
    middle = len(group) // 2
    halves = (group[:middle], group[middle:]) if len(group) > 2 else ()
    return [entry for half in halves for entry in (half if holds(half) else _in_halves(half, holds))]
