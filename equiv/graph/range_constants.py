"""Which values are constants, found without reading any tensor."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

_LITERALS = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def find_constants(model: ir.Model) -> dict[ir.Value, ir.TensorProtocol]:
    """Initializers, Constant outputs and their Identity copies, in the main graph and its subgraphs."""
    constants: dict[ir.Value, ir.TensorProtocol] = {}
    for graph in model.graphs():
        # From IR 4 an initializer that is also an input is only a default. Before, every one had to be an input.
        inputs_are_fixed = model.ir_version < 4 and graph is model.graph
        for value in graph.initializers.values():
            if value.const_value is not None and (inputs_are_fixed or not value.is_graph_input()):
                constants[value] = value.const_value
    for node in model.graph.all_nodes():
        if node.domain != "":
            continue
        if node.op_type == "Constant" and (tensor := _tensor_of(node)) is not None:
            constants[node.outputs[0]] = tensor
        elif node.op_type == "Identity" and (source := node.inputs[0]) is not None and source in constants:
            constants[node.outputs[0]] = constants[source]
    return constants


def _tensor_of(constant: ir.Node) -> ir.TensorProtocol | None:
    """The node's value, or None for the string and sparse forms."""
    for name, attribute in constant.attributes.items():
        if name == "value":
            return attribute.as_tensor()
        if name in _LITERALS:
            return ir.tensor(np.array(attribute.value, dtype=_LITERALS[name]))
    return None
