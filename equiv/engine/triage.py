"""Spares onnxoptimizer most calls on the whole model, each of which spends its time copying weights.

Each pass first runs alone on a sketch, in which a short tag stands for each weight. That shows what the pass does
alone, so passes that undo each other or fire only alone are no trap. A sketch is believed only once the passes, run as
a group on the whole model, give just what they give on the sketch, which shows that none needed to read a weight.
"""

from collections.abc import Iterator, Sequence

from onnx import ModelProto, ValueInfoProto

from equiv.engine.candidates import ROUND_TRIP
from equiv.engine.subject import Subject
from equiv.graph.model import PROTOBUF_LIMIT, Model, externalized, is_external, location, make_external, make_inline
from equiv.graph.walk import all_tensors, producers, reads
from equiv.isolation.pool import Pool
from equiv.isolation.steps import step
from equiv.isolation.worker import Worker, WorkerFailed
from equiv.optimizers.apply import apply
from equiv.optimizers.family import DEFAULT, Pipeline, Stage
from equiv.optimizers.onnxoptimizer import OnnxOptimizer
from equiv.runtime.providers import Runtime

_WORTH_IT_PASSES = 4  # the checks of the sketches take three calls on the whole model
_LONG_NODES, _PIECE_NODES = 2000, 300  # one call takes a sixth of a second, and one on all the pieces far less
_TAG = b"equiv's weight: "


def sketchable(subject: Subject, pipelines: Sequence[Pipeline]) -> list[Pipeline]:
    alone = [p for p in pipelines if len(p.stages) == 1 and p.uses(OnnxOptimizer.name) and p.stages[0].name != DEFAULT]
    fits = subject.effort.sketched_bytes <= subject.model.size() <= PROTOBUF_LIMIT
    return alone if fits and len(alone) >= _WORTH_IT_PASSES else []


class Triage:
    def __init__(self, pool: Pool, subject: Subject, pipelines: Sequence[Pipeline]) -> None:
        self._pool, self._subject = pool, subject
        sketch = subject.model.copy().proto
        for tensor in filter(is_external, all_tensors(sketch)):
            make_inline(tensor, _TAG + location(tensor).encode())
        self._sketch = sketch.SerializeToString()
        pipelines = self._pipelines = list(dict.fromkeys([ROUND_TRIP, *pipelines]))
        sketches = self._of_those_that_look_idle(sketch)
        others = [entry for entry in pipelines if entry not in sketches]
        sketches |= zip(others, pool.map(lambda w, p: self._sketched(w, [p]), others), strict=True)
        restored = {sketch: self._restored(sketch) for sketch in set(sketches.values()) if sketch}
        self._models = {entry: model for entry in pipelines if (model := restored.get(sketches[entry] or b""))}

    @property
    def unsketched(self) -> list[Pipeline]:
        """Those that are already known to need the whole model."""
        return [entry for entry in self._pipelines if entry not in self._models]

    def results(self) -> dict[Pipeline, Model]:
        """The optimized model, for each pipeline whose sketch can be believed."""
        if ROUND_TRIP not in self._models:
            return {}
        firing = [entry for entry, model in self._models.items() if model is not self._models[ROUND_TRIP]]
        idle = [entry for entry in self._models if entry not in firing]
        # Idle passes go first, where they see the model as it is. The others go in both orders, since one may
        # remove the very nodes at which the next would have read a weight.
        together, *backwards = self._pool.map(self._agree, [idle + firing, *([firing[::-1]] if firing[1:] else [])])
        believed = idle + firing * all(backwards) if together else self._agreeing(idle)
        return {entry: self._models[entry] for entry in believed}

    def _of_those_that_look_idle(self, sketch: ModelProto) -> dict[Pipeline, bytes | None]:
        """onnxoptimizer reads a graph in quadratic time, so on a long one each pass first gets short pieces.

        That is only a guess. Those that change no piece must then change nothing together, in either order.
        """
        if len(sketch.graph.node) < _LONG_NODES:
            return {}
        pieces = [piece.SerializeToString() for piece in _pieces(sketch)]

        def on_pieces(worker: Worker, entry: Pipeline) -> list[bytes | None]:
            return [self._sketched(worker, [entry], piece) for piece in pieces]

        trip, *others = self._pool.map(on_pieces, self._pipelines)
        idle = [entry for entry, own in zip(self._pipelines[1:], others, strict=True) if own == trip]
        whole, *together = self._pool.map(self._sketched, [[ROUND_TRIP], idle, idle[::-1]])
        return dict.fromkeys([ROUND_TRIP, *(idle if together == [whole, whole] else ())], whole)

    def _agreeing(self, group: list[Pipeline]) -> list[Pipeline]:
        if self._pool.submit(lambda worker: self._agree(worker, group)).result():
            return group
        middle = len(group) // 2
        return self._agreeing(group[:middle]) + self._agreeing(group[middle:]) if len(group) > 2 else []

    def _agree(self, worker: Worker, group: Sequence[Pipeline]) -> bool:
        together = Pipeline.of([entry.stages[0] for entry in group])
        sketch = self._sketched(worker, group)
        expected = self._restored(sketch) if sketch else None
        if expected is None:
            return False
        whole = apply(worker, together, self._subject.model, Runtime(), self._subject.settings.timeout).model
        return whole is not None and whole.digest() == expected.digest()

    def _sketched(self, worker: Worker, group: Sequence[Pipeline], piece: bytes | None = None) -> bytes | None:
        stages = [entry.stages[0] for entry in group]
        try:
            return worker.call(_optimize, piece or self._sketch, stages, timeout=self._subject.settings.timeout)
        except WorkerFailed:
            return None

    def _restored(self, sketch: bytes) -> Model | None:
        proto, folder = ModelProto.FromString(sketch), self._subject.model.folder
        weights = {_TAG + name.encode(): (name, 0, at.length) for name, at in self._subject.model.weights().items()}
        for tensor in all_tensors(proto):
            if weight := weights.get(tensor.raw_data):
                make_external(tensor, *weight)
            elif _TAG in tensor.raw_data:  # the pass made something of a weight
                return None
        return externalized(proto, folder)


def _pieces(proto: ModelProto) -> Iterator[ModelProto]:
    graph, declared = proto.graph, {value.name: value for value in (*proto.graph.input, *proto.graph.value_info)}
    for start in range(0, len(graph.node), _PIECE_NODES):
        nodes, later = graph.node[start : start + _PIECE_NODES], graph.node[start + _PIECE_NODES :]
        read, made = dict.fromkeys(name for node in nodes for name in reads(node) if name), producers(nodes)
        wanted = {name for node in later for name in reads(node)} | {value.name for value in graph.output}
        piece = ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
        piece.graph.node.extend(nodes)
        piece.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in read)
        known = made.keys() | {tensor.name for tensor in piece.graph.initializer}
        piece.graph.input.extend(declared.get(name, ValueInfoProto(name=name)) for name in read if name not in known)
        piece.graph.value_info.extend(declared[name] for name in made if name in declared)
        piece.graph.output.extend(ValueInfoProto(name=name) for name in made if name in wanted)
        yield piece


def _optimize(sketch: bytes, stages: Sequence[Stage]) -> bytes | None:
    try:
        with step("apply the pass"):
            return OnnxOptimizer().optimize(sketch, stages)
    except (RuntimeError, ValueError, IndexError, MemoryError):
        return None
