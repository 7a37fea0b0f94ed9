"""Value numbering: two tensors with one number are computed in the same way from the same inputs."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Callable, MutableMapping

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from equiv.graph.model import is_external, location
from equiv.graph.signature import inputs, tensor_type
from equiv.graph.walk import all_nodes, constant_tensor, opsets
from equiv.ops import record_of
from equiv.ops.call import Call, attempt, domain_of, op
from equiv.ops.fact import UNKNOWN

_Scope = MutableMapping[str, str]


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def tensor_digest(tensor: TensorProto) -> str:
    """The same for equal bits, however they are stored."""
    data: object = tensor.raw_data
    if is_external(tensor):
        data = location(tensor)
    elif tensor.data_type == TensorProto.STRING:
        data = list(tensor.string_data)
    elif not data:
        try:
            data = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
        except (ValueError, TypeError):  # a broken pass can leave a tensor without its data
            data = tensor.SerializeToString()
    return digest(tensor.data_type, list(tensor.dims), hashlib.sha256(data).digest() if type(data) is bytes else data)


class Numbering:
    def __init__(
        self, model: ModelProto, adopt: Callable[[str, str], str] = lambda name, number: number, undefined: str = ""
    ) -> None:
        """What reads a tensor of the main graph sees the number that `adopt` gives it in place of its own.

        What is not defined yet equals nothing in another graph, unless it gets the number `undefined`.
        """
        self._undefined = undefined
        # Each tensor's own number, nested ones too, and each subgraph's, by its node's first result and its attribute.
        self.own: dict[str, str] = {}
        self.subgraphs: dict[tuple[str, str], str] = {}
        self._adopt, self._opsets = adopt, opsets(model)
        self._functions = {(function.domain, function.name) for function in model.functions}
        # One function may call another, so a call depends on them all.
        self._bodies = digest(sorted(function.SerializeToString() for function in model.functions))
        self._visit(model.graph, {entry.name: entry.name for entry in inputs(model)}, {}, 0)

    def _visit(self, graph: GraphProto, fed: dict[str, str], outer: _Scope, depth: int) -> list[str]:
        own: _Scope = {}
        scope = ChainMap(own, outer) if depth else own

        def define(name: str, number: str) -> None:
            # Sibling subgraphs may reuse a name, which then stands for both tensors.
            self.own[name] = (
                digest(self.own[name], number) if depth and self.own.get(name, number) != number else number
            )
            scope[name] = number if depth else self._adopt(name, number)

        for sparse in graph.sparse_initializer:
            define(sparse.values.name, digest(sparse.SerializeToString()))
        for tensor in graph.initializer:
            define(tensor.name, tensor_digest(tensor))
        for name, identity in fed.items():
            define(name, digest("input", identity, own.get(name)))
        for node in graph.node:
            for name, number in zip(node.output, self._results(node, scope, depth), strict=False):
                if name:
                    define(name, number)
        return [scope.get(value.name, "") for value in graph.output]

    def _results(self, node: NodeProto, scope: _Scope, depth: int) -> list[str]:
        if (tensor := constant_tensor(node)) is not None:
            return [tensor_digest(tensor)]
        operands = [name and (scope.get(name) or self._undefined or digest(name, id(self))) for name in node.input]
        if op(node) == "Identity":
            return operands
        call = Call(
            node, [UNKNOWN if name else None for name in node.input], self._opsets.get(domain_of(node.domain), 1)
        )
        nested = {
            e.name: self._subgraph(node, e, scope, depth) for e in node.attribute if e.type == AttributeProto.GRAPH
        }
        whole = digest(
            op(node),
            call.formal.schema.since_version if call.formal else call.opset,
            (node.overload, self._bodies) if (node.domain, node.op_type) in self._functions else None,
            # Two draws are two values, however alike their nodes.
            list(node.output) if attempt(record_of(node).random, call) and "seed" not in call.attributes else None,
            operands,
            attribute_digests(call) | dict(sorted(nested.items())),
            [bool(name) for name in node.output],
        )
        return [f"{whole}.{index}" for index in range(len(node.output))]

    def _subgraph(self, node: NodeProto, entry: AttributeProto, scope: _Scope, depth: int) -> str:
        fed = {value.name: f"{depth}/{index}" for index, value in enumerate(entry.g.input)}
        counters = entry.g.input[:2] if record_of(node).counts_to is not None else ()
        ranks = [len(tensor_type(value).shape.dim) for value in counters]  # the runtime gives them these
        number = digest(self._visit(entry.g, fed, scope, depth + 1), shared_buffers(entry.g), *ranks)
        self.subgraphs["".join(node.output[:1]), entry.name] = number
        return number


def shared_buffers(graph: GraphProto) -> dict[int, tuple[bool, int]]:
    """The results that are an input or another result too. ONNX Runtime overwrites such a one, or never writes it."""
    fed, results = {value.name for value in graph.input}, [value.name for value in graph.output]
    shared = fed.union(name for name, count in Counter(results).items() if count > 1)
    return {at: (name in fed, results.index(name)) for at, name in enumerate(results) if name in shared}


def attribute_digests(call: Call) -> dict[str, str]:
    """Of those that are neither graphs nor at their defaults. By their bits, since 0.0 == -0.0."""
    defaults = call.defaults if call.node.attribute else {}
    return {
        entry.name: _plain_attribute(entry)
        for entry in sorted(call.node.attribute, key=lambda entry: entry.name)
        if entry.type != AttributeProto.GRAPH
        if entry.name not in defaults or repr(defaults[entry.name]) != repr(call.attributes[entry.name])
    }


def _plain_attribute(entry: AttributeProto) -> str:
    if entry.type == AttributeProto.TENSOR:
        return tensor_digest(entry.t)
    return entry.SerializeToString().hex()


def structure(model: ModelProto) -> str:
    """The same for the same graph: when a tool only annotates, or names or reorders nodes."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    used = {domain_of(node.domain) for nodes in bodies for node in all_nodes(nodes)}
    versions = [entry for entry in opsets(model).items() if entry[0] in used]
    functions = sorted(
        digest(
            f.domain, f.name, f.overload, f.input, f.output, f.attribute_proto, f.opset_import, list(map(_node, f.node))
        )
        for f in model.functions
    )
    return digest(_graph(model.graph), [port.outline for port in inputs(model)], versions, functions)


def _graph(graph: GraphProto) -> str:
    constants = sorted((tensor.name, tensor_digest(tensor)) for tensor in graph.initializer)
    sparse = sorted(tensor.SerializeToString() for tensor in graph.sparse_initializer)
    return digest(sorted(map(_node, graph.node)), constants, sparse, [value.name for value in graph.output])


def _node(node: NodeProto) -> str:
    attributes = sorted(
        (
            e.name,
            digest(_graph(e.g), [v.name for v in e.g.input]) if e.type == AttributeProto.GRAPH else _plain_attribute(e),
        )
        for e in node.attribute
    )
    return digest(op(node), node.overload, list(node.input), list(node.output), attributes)
