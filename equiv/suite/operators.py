"""Finds the operators of a rewrite that were never meant to run here, so that its failure to load is no fault."""

from functools import cache

from onnx import ModelProto, NodeProto, defs
from onnxruntime.capi import _pybind_state as native

from equiv.graph.model import Model
from equiv.graph.walk import all_nodes
from equiv.ops.call import domain_of, op
from equiv.runtime.providers import Runtime
from equiv.runtime.session import RuntimeFailure, Session
from equiv.suite.reasons import Reason


def unrunnable_operators(original: Model, optimized: Model, runtime: Runtime) -> tuple[Reason, str] | None:
    known = {op(node) for node in _nodes(original.proto)}  # which loads
    functions = {(function.domain, function.name) for function in optimized.proto.functions}
    new = [node for node in _nodes(optimized.proto) if op(node) not in known]
    new = [node for node in new if (node.domain, node.op_type) not in functions]
    placeholders = [node for node in new if domain_of(node.domain) not in _domains()]
    if not placeholders:
        return None
    try:
        Session(optimized, runtime, "optimized", lean=True)
    except RuntimeFailure:
        return Reason.PLACEHOLDER, f"nothing defines {_listed(placeholders)}"
    return None  # a library of custom operators has it


def _nodes(model: ModelProto) -> list[NodeProto]:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return [node for body in bodies for node in all_nodes(body)]


def _listed(nodes: list[NodeProto]) -> str:
    return ", ".join(dict.fromkeys(map(op, nodes)))


@cache
def _domains() -> set[str]:
    return {schema.domain for schema in (*defs.get_all_schemas(), *native.get_all_operator_schema())}
