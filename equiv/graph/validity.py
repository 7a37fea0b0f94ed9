"""Asks the ONNX checker about a model."""

import re

import onnx

from equiv.errors import brief
from equiv.graph.model import Model, is_external, make_external
from equiv.graph.walk import all_nodes, all_tensors, opsets
from equiv.isolation.steps import step
from equiv.ops.call import MICROSOFT

_IN_MEMORY = "#"  # a location that starts so is not looked for on disk
_UNKNOWN_OPERATOR = re.compile("No Op registered for|No schema registered for")


def checker_complaint(model: Model, role: str) -> str | None:
    """Why the full checker refuses the model. An operator that it does not know is the runtime's to judge."""
    # ONNX Runtime needs no import of its own domains, and some of its tools write none.
    domains = {node.domain for node in all_nodes(model.proto.graph.node) if node.domain.startswith(MICROSOFT)}
    unimported = sorted(domains - opsets(model.proto).keys())
    proto = model.copy().proto if model.weight_bytes or unimported else model.proto
    proto.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in unimported)
    for tensor in filter(is_external, all_tensors(proto)):
        make_external(tensor, _IN_MEMORY, 0, 0)
    try:
        with step(f"check {role}"):
            onnx.checker.check_model(proto, full_check=True)
    except Exception as error:
        return None if _UNKNOWN_OPERATOR.search(str(error)) else brief(error)
    return None
