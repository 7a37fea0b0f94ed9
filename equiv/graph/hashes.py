"""Structural hashes: two tensors with one hash are computed in the same way from the same inputs."""

import hashlib
from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping
from functools import lru_cache

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from equiv.graph.model import is_external, location
from equiv.graph.signature import inputs
from equiv.graph.walk import constant_tensor, reads, subgraphs
from equiv.ops.call import op

RANDOM_OPERATORS = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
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


def tensor_hashes(model: ModelProto, leaves: Collection[str] = ()) -> Mapping[str, str]:
    """A hash for every tensor, nested ones too. Whatever reads one of `leaves` sees only its name."""
    return _tensor_hashes(model.SerializeToString(), frozenset(leaves))


@lru_cache(maxsize=6)  # the steps of one search, and the searches of one model, ask for the same ones
def _tensor_hashes(serialized: bytes, leaves: frozenset[str]) -> Mapping[str, str]:
    model = ModelProto.FromString(serialized)
    hasher = _Hasher(model, leaves)
    hasher.visit(model.graph, {entry.name: entry.name for entry in inputs(model)}, {}, 0)
    return hasher.found


class _Hasher:
    def __init__(self, model: ModelProto, leaves: Collection[str]) -> None:
        self.found: dict[str, str] = {}
        self._leaves = leaves
        self._opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
        self._functions = {(function.domain, function.name) for function in model.functions}
        # One function may call another, so a call depends on them all.
        self._bodies = digest(sorted(function.SerializeToString() for function in model.functions))

    def visit(self, graph: GraphProto, fed: dict[str, str], outer: _Scope, depth: int) -> list[str]:
        own: _Scope = {}
        scope = ChainMap(own, outer) if depth else own
        for sparse in graph.sparse_initializer:
            self._define(scope, sparse.values.name, digest(sparse.SerializeToString()))
        for tensor in graph.initializer:
            self._define(scope, tensor.name, tensor_digest(tensor))
        for name, identity in fed.items():
            self._define(scope, name, digest("input", identity, own.get(name)))
        for node in graph.node:
            for name, value in zip(node.output, self._outputs(node, scope, depth), strict=False):
                self._define(scope, name, value)
        return [scope.get(value.name, "") for value in graph.output]

    def _define(self, scope: _Scope, name: str, value: str) -> None:
        if name:
            # Sibling subgraphs may reuse a name, which then stands for both tensors.
            self.found[name] = digest(self.found[name], value) if self.found.get(name, value) != value else value
            scope[name] = digest("leaf", name) if name in self._leaves else value

    def _outputs(self, node: NodeProto, scope: _Scope, depth: int) -> list[str]:
        if (tensor := constant_tensor(node)) is not None:
            return [tensor_digest(tensor)]
        operands = [scope.get(name, name) for name in node.input]
        if op(node) == "Identity":
            return operands
        attributes = sorted((entry.name, self._attribute(entry, scope, depth)) for entry in node.attribute)
        seeded = any(entry.name == "seed" for entry in node.attribute)
        whole = digest(
            op(node),
            self._opsets.get(node.domain.removeprefix("ai.onnx")),
            (node.overload, self._bodies) if (node.domain, node.op_type) in self._functions else None,
            node.output[0] if op(node) in RANDOM_OPERATORS and not seeded else None,
            operands,
            attributes,
            [bool(name) for name in node.output],
        )
        return [f"{whole}.{index}" for index in range(len(node.output))]

    def _attribute(self, entry: AttributeProto, scope: _Scope, depth: int) -> str:
        if entry.type == AttributeProto.GRAPH:
            fed = {value.name: f"{depth}/{index}" for index, value in enumerate(entry.g.input)}
            return digest(self.visit(entry.g, fed, scope, depth + 1))
        return _plain_attribute(entry)


def _plain_attribute(entry: AttributeProto) -> str:
    if entry.type == AttributeProto.TENSOR:
        return tensor_digest(entry.t)
    return entry.SerializeToString().hex()


def structure(model: ModelProto) -> str:
    """Changes when a pass fires, and not when a tool only annotates, names or reorders nodes."""
    functions = sorted((entry.domain, entry.name, list(map(_node, entry.node))) for entry in model.functions)
    ports = [
        (p.name, p.elem_type, [dim if isinstance(dim, int) else None for dim in p.shape or ()]) for p in inputs(model)
    ]
    return digest(_graph(model.graph), ports, functions)


def _graph(graph: GraphProto) -> str:
    constants = sorted((tensor.name, tensor_digest(tensor)) for tensor in graph.initializer)
    return digest(sorted(map(_node, graph.node)), constants, [value.name for value in graph.output])


def _node(node: NodeProto) -> str:
    plain = sorted((e.name, _plain_attribute(e)) for e in node.attribute if e.type != AttributeProto.GRAPH)
    return digest(
        op(node), list(node.input), reads(node), list(node.output), plain, sorted(map(_graph, subgraphs(node)))
    )
