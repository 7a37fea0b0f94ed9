"""A model in which a short tag stands for each weight, on which onnxoptimizer has next to nothing to copy."""

from collections.abc import Iterator, Sequence

from onnx import ModelProto, ValueInfoProto

from equiv.graph.model import Model, externalized, is_external, location, make_external, make_inline
from equiv.graph.walk import all_tensors, producers, reads
from equiv.isolation.steps import step
from equiv.optimizers.family import Stage
from equiv.optimizers.onnxoptimizer import OnnxOptimizer

_TAG = b"equiv's weight: "
_PIECE_NODES = 200  # from which onnxoptimizer's time for a piece is mostly its quadratic part


class Sketch:
    def __init__(self, model: Model) -> None:
        self._folder, self._proto = model.folder, model.copy().proto
        self._weights = {_TAG + name.encode(): (name, 0, at.length) for name, at in model.weights().items()}
        for tensor in filter(is_external, all_tensors(self._proto)):
            make_inline(tensor, _TAG + location(tensor).encode())
        self.serialized = self._proto.SerializeToString()
        self._restored: dict[bytes, Model | None] = {}

    def restored(self, optimized: bytes) -> Model | None:
        """With the weights in place of their tags. None if a pass made something of a tag."""
        if optimized not in self._restored:  # two threads may get here, and the first one's stands
            self._restored.setdefault(optimized, self._with_weights(ModelProto.FromString(optimized)))
        return self._restored[optimized]

    def pieces(self) -> Iterator[bytes]:
        """Runs of nodes, each as a model."""
        proto, graph = self._proto, self._proto.graph
        declared = {value.name: value for value in (*graph.input, *graph.value_info)}
        stored = {tensor.name: tensor for tensor in graph.initializer}
        last_read = {name: at for at, node in enumerate(graph.node) for name in reads(node)}
        last_read |= {value.name: len(graph.node) + _PIECE_NODES for value in graph.output}
        for start in range(0, len(graph.node), _PIECE_NODES):
            end = start + _PIECE_NODES
            nodes = graph.node[start:end]
            read, made = dict.fromkeys(name for node in nodes for name in reads(node)), producers(nodes)
            fed = (name for name in read if name not in made and name not in stored)
            piece = ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
            piece.graph.node.extend(nodes)
            piece.graph.initializer.extend(stored[name] for name in read if name in stored)
            piece.graph.input.extend(declared.get(name, ValueInfoProto(name=name)) for name in fed)
            piece.graph.value_info.extend(declared[name] for name in made if name in declared)
            piece.graph.output.extend(ValueInfoProto(name=name) for name in made if last_read.get(name, 0) >= end)
            yield piece.SerializeToString()

    def _with_weights(self, proto: ModelProto) -> Model | None:
        for tensor in all_tensors(proto):
            if weight := self._weights.get(tensor.raw_data):
                make_external(tensor, *weight)
            elif _TAG in tensor.raw_data:
                return None
        return externalized(proto, self._folder)


def optimized_sketches(sketches: Sequence[bytes], stages: Sequence[Stage]) -> list[bytes] | None:
    """None if the passes fail on one, as those do that read a weight."""
    try:
        with step("apply the pass"):
            return [OnnxOptimizer().optimize(sketch, stages) for sketch in sketches]
    except (RuntimeError, ValueError, IndexError, MemoryError):
        return None
