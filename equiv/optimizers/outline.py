"""A rule's pattern, written as a ModelProto with no types or shapes.

A name that nothing defines is a free variable, and an initializer is a literal. An attribute with a `ref_attr_name`
may have any value. The metadata bounds the opset, and a node's `doc_string` says whether it may have more inputs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

_TAKES_MORE = "takes more inputs"
_NO_LIMIT = 1000


class Outline:
    def __init__(self, first_opset: int = 1, last_opset: int | None = None) -> None:
        self.proto = ModelProto()
        helper.set_model_props(self.proto, {"first": str(first_opset), "last": str(last_opset or _NO_LIMIT)})
        self._names_used = 0

    def fresh_name(self) -> str:
        self._names_used += 1
        return f"#{self._names_used}"

    def add_literal(self, value: Any) -> str:
        name = self.fresh_name()
        self.proto.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
        return name

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        domain: str = "",
        literals: Mapping[str, Any] | None = None,
        variables: Mapping[str, str] | None = None,
        takes_more: bool = False,
    ) -> None:
        """`literals` gives attributes their values, and `variables` gives others the names of their variables."""
        node = self.proto.graph.node.add(op_type=op_type, domain=domain, input=inputs, output=outputs)
        node.doc_string = _TAKES_MORE if takes_more else ""
        node.attribute.extend(helper.make_attribute(name, value) for name, value in (literals or {}).items())
        for name, variable in (variables or {}).items():
            node.attribute.add(name=name, ref_attr_name=variable)


def outline_of_one(op_type: str) -> ModelProto:
    """Any node of this operator."""
    outline = Outline()
    outline.add_node(op_type, ["x"], [outline.fresh_name()], takes_more=True)
    return outline.proto


def takes_more(node: NodeProto) -> bool:
    return node.doc_string == _TAKES_MORE


def opsets(pattern: ModelProto) -> range:
    bounds = {entry.key: int(entry.value) for entry in pattern.metadata_props}
    return range(bounds.get("first", 1), bounds.get("last", _NO_LIMIT) + 1)
