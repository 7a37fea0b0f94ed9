"""A model's graph, with what is read off it on demand. Every analysis works on this form."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from equiv.graph.hashes import Numbering
from equiv.graph.interpreter import Interpreter, Point, Trace, fact_of_tensor
from equiv.graph.model import Model, is_external, location
from equiv.graph.signature import inputs
from equiv.graph.walk import all_nodes, constant_tensors, dependents, opsets, producers, reads, subgraphs
from equiv.graph.weights import elements, place_of
from equiv.ops import record_of
from equiv.ops.call import Call, domain_of
from equiv.ops.fact import UNKNOWN, Fact
from equiv.ops.interval import REALS
from equiv.tolerance import Array


class Graph:
    def __init__(self, model: Model, premises: Mapping[str, Fact] | None = None) -> None:
        self.model, self.proto, self.premises = model, model.proto, premises or {}
        self.nodes = list(self.proto.graph.node)
        self.position = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}
        self.ports = {port.name: port for port in inputs(self.proto)}
        self.outputs = [value.name for value in self.proto.graph.output]
        self.opsets = opsets(self.proto)
        self._traces: dict[object, Trace] = {}

    @cached_property
    def all_nodes(self) -> list[NodeProto]:
        return list(all_nodes(self.nodes))

    @cached_property
    def makers(self) -> dict[str, NodeProto]:
        return producers(self.all_nodes)

    @cached_property
    def readers(self) -> dict[str, list[NodeProto]]:
        found: dict[str, list[NodeProto]] = {}
        for node in self.all_nodes:
            for name in dict.fromkeys(node.input):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def counters(self) -> dict[str, str]:
        """For each loop's iteration number, the tensor that says how many turns there are."""
        loops = ((node, record_of(node).counts_to) for node in self.all_nodes)
        return {
            value.name: node.input[slot]
            for node, slot in loops
            if slot is not None
            for body in subgraphs(node)
            for value in body.input[:1]
        }

    @cached_property
    def reads(self) -> list[list[str]]:
        return list(map(reads, self.nodes))

    @cached_property
    def constants(self) -> dict[str, TensorProto]:
        """Defaults of inputs included."""
        return constant_tensors(self.proto.graph)

    @cached_property
    def dynamic(self) -> set[str]:
        """The tensors that follow from the inputs, be it only from their shapes."""
        return dependents(self.proto.graph, self.ports)

    @cached_property
    def live(self) -> set[str]:
        """The tensors that follow from the inputs' values."""
        return dependents(self.proto.graph, self.ports, through_shapes=False)

    @cached_property
    def numbering(self) -> Numbering:
        return Numbering(self.proto)

    @cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.proto, self.premises)

    @cached_property
    def facts(self) -> dict[str, Fact]:
        """What holds at any size."""
        return self.interpreter.trace().facts

    def trace_at(self, point: Point) -> Trace:
        if (key := tuple(point.items())) not in self._traces:
            self._traces[key] = self.interpreter.trace(point)
        return self._traces[key]

    def call(self, node: NodeProto, facts: Mapping[str, Fact] | None = None) -> Call:
        facts = self.facts if facts is None else facts
        operands = [facts.get(name, UNKNOWN) if name else None for name in node.input]
        result = facts.get(node.output[0], UNKNOWN) if node.output else UNKNOWN
        return Call(node, operands, self.opsets.get(domain_of(node.domain), 1), result.dtype)

    def is_a_float_size(self, name: str) -> bool:
        """Whether it follows from shapes alone, and rounds."""
        return name in self.dynamic and name not in self.live and self.facts.get(name, UNKNOWN).dtype in REALS

    def array(self, name: str) -> Array | None:
        """The value of a constant, a weight included, or of a small tensor computed from constants."""
        tensor = self.constants.get(name)
        if tensor is not None and is_external(tensor):
            return elements(tensor, place_of(location(tensor), self.model.folder))
        # Where sibling subgraphs reuse a name, its fact holds no value.
        fact = self.facts.get(name, UNKNOWN)
        fact = fact_of_tensor(tensor) if fact.raw is None and tensor is not None else fact
        return fact.data if fact.raw is not None else None

    def upstream(self, names: Iterable[str], stop: Callable[[str], bool] = lambda _: False) -> list[int]:
        """The positions of the nodes that compute `names` from the tensors at which to `stop`."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self.position and self.position[name] not in found and not stop(name):
                found.add(self.position[name])
                pending += self.reads[self.position[name]]
        return sorted(found)

    def extract(self, outputs: Iterable[str], new_inputs: Iterable[ValueInfoProto] = ()) -> Model:
        """What computes `outputs` from `new_inputs` and the model's own inputs."""
        graph, source = self.proto.graph, self.proto
        cuts, names = {value.name: value for value in new_inputs}, list(dict.fromkeys(outputs))
        positions = self.upstream(names, cuts.__contains__)
        made = dict.fromkeys(name for at in positions for name in self.nodes[at].output)
        used = dict.fromkeys([*(name for at in positions for name in self.reads[at]), *names])
        ports = ({value.name: value for value in graph.input} | cuts).values()
        part = GraphProto(
            name=graph.name,
            node=[self.nodes[at] for at in positions],
            input=[value for value in ports if value.name in used and value.name not in made],
            output=[self._described.get(name) or ValueInfoProto(name=name) for name in names],
            initializer=[self._stored[name] for name in used if name in self._stored and name not in cuts],
            sparse_initializer=[sparse for sparse in graph.sparse_initializer if sparse.values.name in used],
            value_info=[self._described[name] for name in made if name in self._described and name not in names],
        )
        proto = ModelProto(
            ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions, graph=part
        )
        return Model(proto, self.model.folder)

    @cached_property
    def _described(self) -> dict[str, ValueInfoProto]:
        return {value.name: value for value in (*self.proto.graph.value_info, *self.proto.graph.output)}

    @cached_property
    def _stored(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}
