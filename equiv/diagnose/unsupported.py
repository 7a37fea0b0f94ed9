"""Finds the operator for which a runtime declines a model."""

import contextlib
import re

from onnx import NodeProto

from equiv.diagnose import cutting
from equiv.graph.index import Graph
from equiv.graph.model import Model
from equiv.graph.walk import all_nodes
from equiv.inputs.domain import Domain
from equiv.isolation.worker import Caller, WorkerFailed
from equiv.ops.call import op
from equiv.runtime.backend import RuntimeFailure, Unsupported
from equiv.runtime.providers import Runtime
from equiv.runtime.session import Session
from equiv.search.search import any_input
from equiv.search.task import Task

_MOST_TRIED = 60  # kinds of node, which is more than a real model has; each is a load


def declined_operator(caller: Caller, task: Task, complaint: str) -> str | None:
    """The first that it declines alone, or else one that the complaint names."""
    nodes = list(all_nodes(task.original.proto.graph.node))
    named = next((op(node) for node in nodes if _is_named(node, complaint)), None)
    with contextlib.suppress(WorkerFailed):
        if task.settings.diagnose_time and task.effort.generated_inputs + len(task.domain.samples):
            arguments = task.original, task.runtime, task.domain, complaint
            return caller.call(_declined_alone, *arguments, timeout=task.settings.timeout) or named
    return named


def _is_named(node: NodeProto, complaint: str) -> bool:
    return bool(re.search(rf"\b{re.escape(node.op_type)}\b", complaint))


def _declined_alone(model: Model, runtime: Runtime, domain: Domain, complaint: str) -> str | None:
    graph, feeds = Graph(model), any_input(model, runtime.on_cpu, domain)

    def kind(node: NodeProto) -> object:
        types = [graph.facts[name].dtype if name in graph.facts else None for name in node.input]
        return op(node), repr([(entry.name, entry.s) for entry in node.attribute]), *types

    nodes = {kind(node): node for node in reversed(cutting.operators(graph).values())}.values()
    suspects = sorted(nodes, key=lambda node: not _is_named(node, complaint))[:_MOST_TRIED]
    for node in suspects if feeds is not None else ():
        if found := cutting.piece(model, {cutting.key_of(node)}, feeds or {}, runtime, loose=False):
            try:
                Session(found[0], runtime, "piece").run(found[1])
            except Unsupported:
                return op(node)
            except RuntimeFailure:
                continue
    return None
