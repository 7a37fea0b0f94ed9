"""Follows concrete input shapes through a graph without running it.

Small integer tensors are computed too, since exported models do their shape arithmetic in the graph.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto

from equiv.graph.model import is_external
from equiv.graph.signature import inputs
from equiv.graph.walk import ancestors, attribute, constant_tensor, reads
from equiv.inputs.arithmetic import MAX_COMPUTED, Known, evaluate
from equiv.inputs.demands import Demand, demand_of, work_of
from equiv.ops.call import op

Point = Mapping[str, int]
_SHAPE_DATA = 64  # ONNX's inference reads only short tensors
# Where shapes depend on data, guess that each weight is used this often for each position of the input.
_UNTRACED_USES = 10
_SAME_SHAPE = {f"com.microsoft.{name}" for name in ("Gelu", "FastGelu", "BiasGelu", "SkipLayerNormalization")}


@dataclass(frozen=True)
class Conflict:
    position: int
    node: NodeProto
    demand: Demand


@dataclass
class Trace:
    known: dict[str, Known]
    conflict: Conflict | None = None
    demands: dict[int, Demand] = field(default_factory=dict)
    work: float = 0  # roughly, multiply-adds
    largest_bytes: int = 0
    untraced_weights: int = 0


class Tracer:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._ports = [port for port in inputs(model) if not port.has_default]
        self._opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
        self._nodes = list(model.graph.node)
        self._constants = {tensor.name: _of_tensor(tensor) for tensor in model.graph.initializer}
        self._computing: list[int] = []
        for position, node in enumerate(self._nodes):
            if (tensor := constant_tensor(node)) is not None:
                self._constants[node.output[0]] = _of_tensor(tensor)
            else:
                self._computing.append(position)
        self._names = [(list(node.input), list(node.output)) for node in self._nodes]
        self._memo: dict[object, tuple[list[Known | None], Demand | None, float]] = {}

    def leading_to(self, positions: Iterable[int]) -> list[int]:
        """These nodes and their ancestors, for a quicker trace."""
        chosen = set(positions)
        chosen.update(ancestors(self._nodes, [name for position in chosen for name in reads(self._nodes[position])]))
        return [position for position in self._computing if position in chosen]

    def trace(self, point: Point, only: Sequence[int] | None = None) -> Trace:
        """Stops at the first node whose operands do not fit."""
        trace = Trace(dict(self._constants))
        for port in self._ports:
            if port.shape is not None and not port.wrappers:
                shape = tuple(dim if isinstance(dim, int) else point[dim] for dim in port.shape)
                trace.known[port.name] = Known(port.elem_type, shape)
        for position in self._computing if only is None else only:
            demand = self._visit(self._nodes[position], *self._names[position], trace)
            if demand:
                trace.demands[position] = demand
                if not demand.met:
                    trace.conflict = Conflict(position, self._nodes[position], demand)
                    break
        trace.work += _UNTRACED_USES * trace.untraced_weights * math.prod(sorted(point.values())[-2:])
        return trace

    def _visit(self, node: NodeProto, operands: list[str], results: list[str], trace: Trace) -> Demand | None:
        if node.op_type == "If":
            return self._branch(node, trace)
        known = [trace.known.get(name) for name in operands]
        if any(entry is None and name for entry, name in zip(known, operands, strict=True)):
            trace.untraced_weights += sum(self._constants[name].size for name in operands if name in self._constants)
            return None
        if node.op_type in ("Loop", "Scan"):
            return None
        # Transformers repeat one layer, and most nodes are alike from one trace to the next.
        signature = (node.domain, node.op_type, len(results), *(entry.SerializeToString() for entry in node.attribute))
        key = (signature, *(entry and entry.key for entry in known))
        if key not in self._memo:
            self._memo[key] = self._compute(node, known)
        outputs, demand, work = self._memo[key]
        trace.work += work
        for name, entry in zip(results, outputs, strict=False):
            if entry:
                trace.known[name] = entry
                trace.largest_bytes = max(trace.largest_bytes, 4 * entry.size)
        return demand

    def _branch(self, node: NodeProto, trace: Trace) -> Demand | None:
        condition = trace.known.get(node.input[0])
        if condition is None or condition.value is None or condition.size != 1:
            return None
        graph = attribute(node, "then_branch" if condition.value.item() else "else_branch")
        trace.known |= {tensor.name: _of_tensor(tensor) for tensor in graph.initializer}
        for inner in graph.node:
            if (tensor := constant_tensor(inner)) is not None:
                trace.known[inner.output[0]] = _of_tensor(tensor)
            elif (demand := self._visit(inner, list(inner.input), list(inner.output), trace)) and not demand.met:
                return demand
        for name, value in zip(node.output, graph.output, strict=False):
            if value.name in trace.known:
                trace.known[name] = trace.known[value.name]
        return None

    def _compute(self, node: NodeProto, known: list[Known | None]) -> tuple[list[Known | None], Demand | None, float]:
        demand = demand_of(node, known)
        if demand and not demand.met:
            return [], demand, 0
        if op(node) in _SAME_SHAPE and known[0]:
            return [Known(known[0].elem_type, known[0].shape)], demand, known[0].size
        try:
            outputs = self._infer(node, known)
        except onnx.shape_inference.InferenceError:
            return [], Demand(False, None, "its operands' shapes must fit"), 0
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, KeyError, ValueError, RuntimeError):
            return [], demand, 0
        if outputs and (first := outputs[0]):
            if min(first.shape, default=0) < 0:
                return [], Demand(False, None, "its result cannot have a negative size"), 0
            if first.size <= MAX_COMPUTED:
                outputs[0] = Known(first.elem_type, first.shape, evaluate(node, known, first))
            return outputs, demand, work_of(node, known, first)
        return outputs, demand, 0

    def _infer(self, node: NodeProto, known: list[Known | None]) -> list[Known | None]:
        domain = "" if node.domain == "ai.onnx" else node.domain
        schema = onnx.defs.get_schema(node.op_type, self._opsets[domain.removeprefix("ai.onnx")], domain)
        operands = {name: entry for name, entry in zip(node.input, known, strict=True) if entry}
        types = {name: onnx.helper.make_tensor_type_proto(e.elem_type, e.shape) for name, e in operands.items()}
        data = {
            name: onnx.numpy_helper.from_array(entry.value)
            for name, entry in operands.items()
            if entry.value is not None and entry.size <= _SHAPE_DATA
        }
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=list(self._model.opset_import)
        )
        return [_of_type(found[name]) if name in found else None for name in node.output]


def _of_type(kind: onnx.TypeProto) -> Known | None:
    dims = kind.tensor_type.shape.dim
    if not kind.tensor_type.HasField("shape") or not all(dim.HasField("dim_value") for dim in dims):
        return None
    return Known(kind.tensor_type.elem_type, tuple(dim.dim_value for dim in dims))


def _of_tensor(tensor: TensorProto) -> Known:
    shape = tuple(tensor.dims)
    is_weight = tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16) and math.prod(shape) > _SHAPE_DATA
    if is_external(tensor) or is_weight or tensor.data_type == TensorProto.STRING:
        return Known(tensor.data_type, shape)
    return Known(tensor.data_type, shape, np.asarray(onnx.numpy_helper.to_array(tensor)))
