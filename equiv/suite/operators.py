"""Finds the operators of a rewrite that were never meant to run here, so that its failure to load is no fault."""

import difflib
import re
from functools import cache

from onnx import ModelProto, NodeProto, defs
from onnxruntime.capi import _pybind_state as native

from equiv.graph.model import Model
from equiv.graph.walk import all_nodes
from equiv.ops.call import MICROSOFT, domain_of, op
from equiv.runtime.backend import RuntimeFailure
from equiv.runtime.providers import CPU, Runtime
from equiv.runtime.session import Session
from equiv.suite.reasons import Reason

_LIKENESS = 0.8  # of two names; a wrong letter in five, or a doubled one in three, is more alike than this
_KERNEL_IS_MISSING = re.compile("Could not find an implementation|Kernel not found|Failed to find kernel")


def unrunnable_operators(original: Model, optimized: Model, runtime: Runtime) -> tuple[Reason, str] | None:
    """The original is known to load."""
    old = {op(node) for node in _nodes(original.proto)}
    functions = {(function.domain, function.name) for function in optimized.proto.functions}
    new = [node for node in _nodes(optimized.proto) if op(node) not in old]
    new = [node for node in new if (node.domain, node.op_type) not in functions]
    placeholders = [node for node in new if _is_a_placeholder(node, optimized.proto)]
    for_other_providers = [node for node in new if _has_no_kernel(node, runtime)]
    if not placeholders and not for_other_providers:
        return None
    try:
        Session(optimized, runtime, "optimized", lean=True)
    except RuntimeFailure as failure:
        if placeholders:
            return Reason.PLACEHOLDER, f"nothing defines {_listed(placeholders)}"
        if _KERNEL_IS_MISSING.search(str(failure)):  # so the graph has passed the runtime's checks
            return Reason.NO_KERNEL, f"{runtime.provider.name} has no kernel for {_listed(for_other_providers)}"
    return None


def _is_a_placeholder(node: NodeProto, model: ModelProto) -> bool:
    """A domain that is not imported is a mistake. So is a real operator that is misspelt, misplaced or too new."""
    domain = domain_of(node.domain)
    imports = [*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)]
    if domain not in {domain_of(entry.domain) for entry in imports}:
        return False
    if domain not in {known for known, _ in _operators()}:
        return True
    name, real_names = node.op_type.lower(), {real.lower() for _, real in _operators()}
    is_cut_short = any(real.startswith(name) for real in real_names)
    return not is_cut_short and not difflib.get_close_matches(name, real_names, 1, _LIKENESS)


def _has_no_kernel(node: NodeProto, runtime: Runtime) -> bool:
    """For any type: the runtime's own operator is then one for a GPU. A standard one has to run everywhere."""
    if not node.domain.startswith(MICROSOFT):
        return False
    providers = {runtime.provider.full_name, CPU.full_name}
    return not any((provider, node.domain, node.op_type) in _kernels() for provider in providers)


def _nodes(model: ModelProto) -> list[NodeProto]:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return [node for body in bodies for node in all_nodes(body)]


def _listed(nodes: list[NodeProto]) -> str:
    return ", ".join(dict.fromkeys(map(op, nodes)))


@cache
def _operators() -> set[tuple[str, str]]:
    return {(schema.domain, schema.name) for schema in (*defs.get_all_schemas(), *native.get_all_operator_schema())}


@cache
def _kernels() -> set[tuple[str, str, str]]:
    return {(kernel.provider, kernel.domain, kernel.op_name) for kernel in native.get_all_opkernel_def()}
